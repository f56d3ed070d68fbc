//! The order endpoint, `POST /orders` and `GET /orders/{orderId}`, on the public API alone.

mod order;

use std::sync::Arc;

use aws_sdk_dynamodb::{Client, types::AttributeValue::S};
use idempost::{
    BoxError, Call, Commit, Env, Error, Function, Idempotency, Operation, Response, json_response,
};
use lambda_http::{
    Request, RequestExt,
    http::{Method, StatusCode, header::LOCATION},
    request::RequestContext,
};
use uuid::Uuid;

use order::{NewOrder, Order};

/// The operation under which orders' keys are stored.
pub const CREATE_ORDER: &str = "create-order";

const NO_ROUTE: &str = "There is no such route. Use POST /orders or GET /orders/{orderId}.";
const NO_ORDER: &str =
    "You have no order with this id. Check the id, and who you are signed in as.";

/// The function behind both the `orders` binary and `idempost serve`.
pub async fn function(env: Env) -> Result<Function, BoxError> {
    let idempotency = env.idempotency()?;
    let orders = Arc::new(Orders::new(&idempotency, env.table("ORDERS_TABLE")?));
    Ok(Function::new(&idempotency).http(move |request| {
        let orders = orders.clone();
        async move { orders.handle(request).await }
    }))
}

/// The arguments of [`Orders::new`], for a client and variables of your own. The error names the
/// variable at fault.
pub fn settings(
    client: Client,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(Idempotency, String), String> {
    let env = Env::new(client, variable);
    Ok((env.idempotency()?, env.table("ORDERS_TABLE")?))
}

/// The handler of both routes.
#[derive(Clone, Debug)]
pub struct Orders {
    create: Operation,
    get: Operation,
    unrouted: Operation,
    table: String,
}

impl Orders {
    /// Keeps orders in `table`, which has the string partition key `pk`.
    pub fn new(idempotency: &Idempotency, table: impl Into<String>) -> Self {
        Self {
            create: idempotency.operation(CREATE_ORDER),
            get: idempotency.operation("get-order"),
            unrouted: idempotency.operation("unrouted"),
            table: table.into(),
        }
    }

    /// Answers one request.
    pub async fn handle(&self, request: Request) -> Response {
        let call = Call::from_lambda(&request);
        let wrong_method = |allow| Error::MethodNotAllowed { allow };
        match (route(&request), request.method()) {
            (Route::Orders, &Method::POST) => self.create(call, request.body()).await,
            (Route::Order(id), &Method::GET) => self.get(call, id).await,
            (Route::Orders, _) => self.unrouted.reject(call, wrong_method("POST")),
            (Route::Order(_), _) => self.unrouted.reject(call, wrong_method("GET")),
            (Route::Unknown, _) => self.unrouted.reject(call, Error::NotFound(NO_ROUTE)),
        }
    }

    async fn create(&self, call: Call, body: &[u8]) -> Response {
        let work = |wanted, attempt| async move {
            let order = Order::new(wanted, &attempt)?;
            let mut created = json_response(StatusCode::CREATED, &order)?;
            // Relative, so that it resolves behind a stage or a base path too.
            let location = format!("orders/{}", order.order_id).try_into()?;
            created.headers_mut().insert(LOCATION, location);
            Ok(Commit::new(created).write(order.put(&self.table, &attempt)?))
        };
        self.create.run(call, NewOrder::parse(body), work).await
    }

    async fn get(&self, call: Call, id: &str) -> Response {
        let work = |reader: idempost::Reader| async move {
            let id = Uuid::try_parse(id).map_err(|_| Error::NotFound(NO_ORDER))?;
            let item = reader.get(&self.table, [("pk", S(id.to_string()))]).await?;
            let item = item.filter(|item| order::belongs_to(item, reader.actor()));
            let order = Order::from_item(&item.ok_or(Error::NotFound(NO_ORDER))?)?;
            json_response(StatusCode::OK, &order)
        };
        self.get.read(call, work).await
    }
}

enum Route<'a> {
    Orders,
    Order(&'a str),
    Unknown,
}

fn route(request: &Request) -> Route<'_> {
    let path = request.raw_http_path();
    let (matched, stage) = match request.request_context_ref() {
        Some(RequestContext::ApiGatewayV1(c)) => (c.resource_path.as_deref(), c.stage.as_deref()),
        Some(RequestContext::ApiGatewayV2(c)) => (c.route_key.as_deref(), c.stage.as_deref()),
        _ => (None, None),
    };
    // The gateway's own match holds behind any stage or base path; a catch-all route leaves it to us.
    let matched = matched.and_then(|route| route.rsplit(' ').next());
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    let segments = match (matched, &segments[..]) {
        (Some("/orders"), _) => return Route::Orders,
        (Some("/orders/{orderId}"), [.., id]) => {
            // The gateway has decoded its own copy.
            let decoded = request.path_parameters_ref().and_then(|all| all.first("orderId"));
            return Route::Order(decoded.filter(|_| id.contains('%')).unwrap_or(id));
        }
        (_, [first, rest @ ..]) if Some(*first) == stage && rest.first() == Some(&"orders") => rest,
        (_, all) => all,
    };
    match segments {
        ["orders"] => Route::Orders,
        ["orders", id] if !id.is_empty() => Route::Order(id),
        _ => Route::Unknown,
    }
}
