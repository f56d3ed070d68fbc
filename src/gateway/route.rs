//! The route that a gateway matched.
//!
//! A REST API passes `/orders/` for the resource `/orders`. Handlers see only the second, and
//! their relative `Location` leads to the same place from both.

use lambda_http::{
    Request, RequestExt,
    http::{HeaderValue, Uri, header::LOCATION},
    request::RequestContext,
};

use crate::Response;

/// The request's path as your API's routes spell it, without a stage or a custom domain's base
/// path. Behind a catch-all route such as `/{proxy+}`, it is the part that the catch-all took.
pub fn route_path(request: &Request) -> String {
    let path = request.raw_http_path();
    let (route, stage) = route_and_stage(request);
    let Some(route) = route.filter(|route| route.starts_with('/')) else {
        let rest = stage.and_then(|stage| path.strip_prefix('/')?.strip_prefix(stage));
        return rest.filter(|rest| rest.starts_with('/')).unwrap_or(path).into();
    };
    let parameter = |name| request.path_parameters_ref()?.first(name);
    if let Some((_, name)) = route.strip_suffix("+}").and_then(|route| route.rsplit_once('{')) {
        return parameter(name).map_or(path.into(), |rest| format!("/{rest}"));
    }
    // From the end, since a stage or a base path can only be in front.
    let mut sent = path.rsplit('/');
    let segments = route.rsplit('/').map(|segment| {
        let sent = sent.next().unwrap_or_default();
        match segment.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
            // The gateway has decoded its own copy.
            Some(name) if sent.contains('%') => {
                parameter(name).filter(|p| !p.contains('/')).unwrap_or(sent)
            }
            Some(_) => sent,
            None => segment,
        }
    });
    let mut segments: Vec<&str> = segments.collect();
    segments.reverse();
    segments.join("/")
}

/// The route is without its method.
fn route_and_stage(request: &Request) -> (Option<&str>, Option<&str>) {
    let (route, stage) = match request.request_context_ref() {
        Some(RequestContext::ApiGatewayV1(context)) => (&context.resource_path, &context.stage),
        Some(RequestContext::ApiGatewayV2(context)) => (&context.route_key, &context.stage),
        _ => return (None, None),
    };
    (route.as_deref().and_then(|route| route.rsplit(' ').next()), stage.as_deref())
}

/// The request without the slashes after the route that the gateway matched, and how many there were.
pub(crate) fn as_matched(mut request: Request) -> (Request, usize) {
    let (route, _) = route_and_stage(&request);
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
