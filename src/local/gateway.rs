//! A stand-in for API Gateway, whose authorizer believes any bearer name.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use ::axum::{
    Router,
    body::Body,
    extract::{RawPathParams, Request, State, rejection::RawPathParamsRejection},
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, HOST, ORIGIN},
        uri::Authority,
    },
    routing::{any, post},
};
use http_body_util::BodyExt;
use lambda_http::{RequestExt, aws_lambda_events::query_map::QueryMap};
use serde_json::value::RawValue;
use tokio::{sync::RwLock, time::timeout};
use tracing::Instrument;

use super::{TIMEOUT, stand_in::through_gateway};
use crate::{
    Response,
    error::Error,
    function::{Function, context, span_of},
    http::{
        body::{json_body_up_to, json_response},
        problem::Problem,
    },
};

/// Lambda's limit.
const MAX_BODY: usize = 6 * 1024 * 1024;
/// API Gateway's. Up to it a body is read whole, so that the client gets to see its 413.
const MAX_PAYLOAD: usize = 10 * 1024 * 1024;

#[derive(Clone)]
pub(super) struct Gateway {
    pub function: Arc<Function>,
    /// Each request holds it for reading, so that stopping can wait for them.
    pub busy: Arc<RwLock<()>>,
}

pub(super) fn router(gateway: Gateway, routes: &[String]) -> Router {
    let add = |router: Router<_>, route: &String| {
        // API Gateway's greedy `{name+}` is axum's `{*name}`.
        let greedy = route.strip_suffix("+}").and_then(|route| route.rsplit_once('{'));
        router.route(
            &greedy.map_or(route.clone(), |(start, name)| format!("{start}{{*{name}}}")),
            any(handle),
        )
    };
    crate::axum::outlive_clients(
        routes.iter().fold(Router::new().route("/_event", post(invoke)), add).fallback(handle),
    )
    .with_state(gateway)
}

async fn handle(
    State(gateway): State<Gateway>,
    parameters: Result<RawPathParams, RawPathParamsRejection>,
    request: Request,
) -> Response {
    let (mut parts, body) = request.into_parts();
    // A function's own router would add its path parameters to this one's.
    parts.extensions.clear();
    let user = bearer(&parts.headers).map(str::to_owned);
    let body = read(body).await;
    let query: QueryMap = parts.uri.query().unwrap_or_default().parse().unwrap_or_default();
    let parameters =
        parameters.iter().flatten().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut request =
        through_gateway(lambda_http::Request::from_parts(parts, ().into()), user.as_deref())
            .with_query_string_parameters(query)
            .with_path_parameters(parameters.collect::<HashMap<_, _>>());
    match body {
        Ok(body) => *request.body_mut() = body,
        Err(error) => return gateway.function.reject(&request, error),
    }
    let _busy = gateway.busy.read().await;
    let context = context(TIMEOUT);
    let span = span_of(&context);
    gateway.function.handle(request.with_lambda_context(context)).instrument(span).await
}

/// Gives the function any Lambda event, as `sam local invoke` would.
async fn invoke(State(gateway): State<Gateway>, headers: HeaderMap, body: Body) -> Response {
    if !is_from_this_machine(&headers) {
        let detail = "Events are taken only at a loopback address, and not from a web page.";
        return Problem::new(StatusCode::FORBIDDEN, "forbidden", detail).into_response();
    }
    let event = read(body).await.and_then(|body| json_body_up_to::<Box<RawValue>>(&body, MAX_BODY));
    let event = match event {
        Ok(event) => event,
        Err(error) => return error.problem(None).into_response(),
    };
    let _busy = gateway.busy.read().await;
    let answer = gateway.function.invoke(&event, context(TIMEOUT)).await;
    answer.and_then(|answer| json_response(StatusCode::OK, &answer)).unwrap_or_else(|cause| {
        Problem::new(StatusCode::BAD_GATEWAY, "invocation_failed", cause.to_string())
            .into_response()
    })
}

/// The server listens on loopback, but a browser or a tunnel can bring others' requests there.
fn is_from_this_machine(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: Authority| {
        host.host() == "localhost" || host.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let is_relayed = headers.contains_key(ORIGIN) || headers.contains_key("x-forwarded-for");
    host.is_some_and(is_loopback) && !is_relayed
}

async fn read(body: Body) -> Result<lambda_http::Body, Error> {
    let stalled = |_| Error::invalid("The body took too long to arrive. Send it again.");
    timeout(TIMEOUT, read_whole(body)).await.map_err(stalled)?
}

async fn read_whole(mut body: Body) -> Result<lambda_http::Body, Error> {
    let mut kept = Vec::new();
    let mut seen = 0;
    while seen <= MAX_PAYLOAD
        && let Some(frame) = body.frame().await
    {
        let data = frame.map_err(|_| Error::invalid("The body broke off. Send it again."))?;
        let data = data.into_data().unwrap_or_default();
        seen += data.len();
        if seen <= MAX_BODY {
            kept.extend_from_slice(&data);
        }
    }
    match String::from_utf8(kept) {
        _ if seen > MAX_BODY => Err(Error::TooLarge { limit: MAX_BODY }),
        _ if seen == 0 => Ok(lambda_http::Body::Empty),
        Ok(text) => Ok(text.into()),
        Err(binary) => Ok(binary.into_bytes().into()),
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, name) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(name.trim())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ::axum::extract::Path;
    use lambda_http::tower::ServiceExt;
    use tokio::sync::mpsc;

    use super::*;
    use crate::{endpoint::idempotency::Idempotency, local::engine};

    #[tokio::test]
    async fn a_routed_request_reaches_axum_with_its_parameter_and_outlives_its_client() {
        let (ended, mut ids) = mpsc::unbounded_channel();
        let slow = async move |Path(id): Path<String>| {
            tokio::time::sleep(Duration::from_millis(50)).await;
            ended.send(id).unwrap();
        };
        let unused = engine::client("http://127.0.0.1:9", engine::connector());
        let function = Function::new(&Idempotency::new(unused, "records"));
        let function = function.router(Router::new().route("/tickets/{id}", any(slow)));
        let gateway = Gateway { function: function.into(), busy: Arc::default() };
        let request = Request::post("/tickets/7").body(Body::empty()).unwrap();
        let answer = router(gateway, &["/tickets/{id}".into()]).oneshot(request);
        assert!(timeout(Duration::from_millis(1), answer).await.is_err());
        assert_eq!(ids.recv().await.as_deref(), Some("7"));
    }
}
