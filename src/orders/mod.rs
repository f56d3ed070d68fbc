//! The order endpoint, `POST /orders` and `GET /orders/{orderId}`, on the public API alone.

mod order;

use std::sync::Arc;

use aws_sdk_dynamodb::types::AttributeValue::S;
use idempost::{
    BoxError, Call, Commit, Env, Error, Function, Idempotency, Operation, Response, json_response,
    route_path,
};
use lambda_http::{
    Request,
    http::{Method, StatusCode, header::LOCATION},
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
        let path = route_path(&request);
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let refusal = match (&segments[..], request.method()) {
            (["orders"], &Method::POST) => return self.create(call, request.body()).await,
            (["orders"], _) => Error::MethodNotAllowed { allow: "POST" },
            (["orders", ""], _) => Error::NotFound(NO_ROUTE),
            (["orders", id], &Method::GET) => return self.get(call, id).await,
            (["orders", _], _) => Error::MethodNotAllowed { allow: "GET" },
            _ => Error::NotFound(NO_ROUTE),
        };
        self.unrouted.reject(call, refusal)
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
