//! A REST API passes `/orders/` for the resource `/orders`. Handlers see only the second, and
//! their relative `Location` leads to the same place from both.

use lambda_http::{
    Request, RequestExt,
    http::{HeaderValue, Uri, header::LOCATION},
    request::RequestContext,
};

use crate::Response;

/// The request without the slashes after the route that the gateway matched, and how many there were.
pub(crate) fn as_matched(mut request: Request) -> (Request, usize) {
    let route = match request.request_context_ref() {
        Some(RequestContext::ApiGatewayV1(context)) => context.resource_path.as_deref(),
        Some(RequestContext::ApiGatewayV2(context)) => context.route_key.as_deref(),
        _ => None,
    };
    let is_exact = route
        .is_some_and(|route| route.contains('/') && !route.ends_with('/') && !route.contains('+'));
    let path = request.raw_http_path().trim_end_matches('/');
    let slashes = request.raw_http_path().len() - path.len();
    if !is_exact || slashes == 0 {
        return (request, 0);
    }
    let path = path.to_owned();
    let mut uri = request.uri().clone().into_parts();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    uri.path_and_query =
        format!("{}{query}", request.uri().path().trim_end_matches('/')).parse().ok();
    if let Ok(uri) = Uri::from_parts(uri) {
        *request.uri_mut() = uri;
    }
    (request.with_raw_http_path(path), slashes)
}

pub(crate) fn rebase_location(mut response: Response, slashes: usize) -> Response {
    let location = response.headers_mut().get_mut(LOCATION).filter(|_| slashes > 0);
    if let Some(location) = location.filter(|location| is_relative_path(location.as_bytes())) {
        let rebased = ["../".repeat(slashes).as_bytes(), location.as_bytes()].concat();
        *location = HeaderValue::from_bytes(&rebased).expect("a value with a prefix is a value");
    }
    response
}

fn is_relative_path(reference: &[u8]) -> bool {
    let first_segment = reference.split(|byte| b"/?#".contains(byte)).next().unwrap_or_default();
    !first_segment.is_empty() && !first_segment.contains(&b':')
}
