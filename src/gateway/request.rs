//! An HTTP event as a request. lambda_http's own conversion panics on what clients can send, and
//! parses an event once for each format that it tries.

use std::collections::HashMap;

use lambda_http::{
    Body, Request, RequestExt,
    aws_lambda_events::query_map::QueryMap,
    http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header, uri::Authority},
    request::RequestContext,
};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    context,
    event::{Event, Gateway},
    lenient::{members, text, texts},
};

const NOT_IN_QUERY: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');
const NOT_IN_PATH: &AsciiSet = &NOT_IN_QUERY.add(b'?');

/// The request and, if a part that matters cannot be read, what to tell the client.
pub(crate) fn build(event: &Event, gateway: Gateway) -> (Request, Option<&'static str>) {
    let context = event.get("requestContext").and_then(|json| context::read(json, gateway));
    let (method, path) = match (&context, gateway) {
        (Some(RequestContext::ApiGatewayV2(context)), _) => {
            (Some(context.http.method.clone()), event.text("rawPath").or(context.http.path.clone()))
        }
        (_, Gateway::V2) => (None, None),
        _ => (
            event.text("httpMethod").and_then(|name| name.parse::<Method>().ok()),
            event.text("path"),
        ),
    };
    let path = path.unwrap_or_default();
    let query = query(event, gateway);
    let headers = headers(event);
    let uri = uri(&path, &query, &headers);
    let body = body(event);
    let unreadable = (method.is_none().then_some("The request's method cannot be read."))
        .or(uri.is_none().then_some("The request's path is too long."))
        .or(body.as_ref().err().copied());

    let mut request = Request::new(body.unwrap_or_default()).with_raw_http_path(path);
    *request.method_mut() = method.unwrap_or_default();
    *request.uri_mut() = uri.unwrap_or_default();
    *request.headers_mut() = headers;
    if let Some(context) = context {
        request = request.with_request_context(context);
    }
    if !query.is_empty() {
        request =
            request.with_query_string_parameters(query.parse::<QueryMap>().unwrap_or_default());
    }
    if let Some(parameters) = strings(event, "pathParameters") {
        request = request.with_path_parameters(parameters);
    }
    if let Some(variables) = strings(event, "stageVariables") {
        request = request.with_stage_variables(variables);
    }
    (request, unreadable)
}

fn body(event: &Event) -> Result<Body, &'static str> {
    let Some(bytes) = event.get("body").and_then(text) else { return Ok(Body::Empty) };
    let text = String::from_utf8(bytes.0.into_owned()).map_err(|_| "The body is not UTF-8.")?;
    if event.get("isBase64Encoded").is_none_or(|flag| flag.get() != "true") {
        return Ok(Body::Text(text));
    }
    let bytes = aws_smithy_types::base64::decode(text);
    bytes.map(Body::Binary).map_err(|_| "The body is marked as base64, but is not.")
}

/// Less those that HTTP does not allow.
fn headers(event: &Event) -> HeaderMap {
    let each = |list| {
        members(event.get(list)).into_iter().flat_map(|(name, values)| {
            let name = HeaderName::from_bytes(&name.0).ok();
            texts(values)
                .filter_map(move |value| name.clone().zip(HeaderValue::from_bytes(&value.0).ok()))
        })
    };
    let mut headers = HeaderMap::with_capacity(16);
    for (name, value) in each("multiValueHeaders") {
        let _ = headers.try_append(name, value);
    }
    for (name, value) in each("headers") {
        if !headers.get_all(&name).iter().any(|listed| *listed == value) {
            let _ = headers.try_insert(name, value);
        }
    }
    if let Some(cookies) = event.get("cookies") {
        let cookies = texts(cookies).filter(|cookie| HeaderValue::from_bytes(&cookie.0).is_ok());
        let cookies: Vec<_> = cookies.map(|cookie| cookie.0).collect();
        let _ = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
            .map(|all| headers.try_insert(header::COOKIE, all));
    }
    headers
}

fn query(event: &Event, gateway: Gateway) -> String {
    if let Some(raw) = event.text("rawQueryString") {
        return raw;
    }
    // A load balancer passes them on as they were sent.
    let encode = |text: String| match gateway {
        Gateway::LoadBalancer { .. } => text,
        _ => utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string(),
    };
    let parameters =
        event.get("multiValueQueryStringParameters").or(event.get("queryStringParameters"));
    let pairs = members(parameters).into_iter().flat_map(|(name, values)| {
        texts(values)
            .map(move |value| format!("{}={}", encode(name.lossy()), encode(value.lossy())))
    });
    pairs.collect::<Vec<_>>().join("&")
}

/// With the host and the query, if a URI can hold them.
fn uri(path: &str, query: &str, headers: &HeaderMap) -> Option<Uri> {
    let path =
        format!("/{}", utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), NOT_IN_PATH));
    let whole =
        (!query.is_empty()).then(|| format!("{path}?{}", utf8_percent_encode(query, NOT_IN_QUERY)));
    let uri = whole.and_then(|whole| Uri::try_from(whole).ok()).or_else(|| path.try_into().ok())?;
    let Some(host) =
        headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok())
    else {
        return Some(uri);
    };
    let is_plain = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "http");
    let uri = lambda_http::http::uri::Builder::from(uri).authority(host);
    uri.scheme(if is_plain { "http" } else { "https" }).build().ok()
}

fn strings(event: &Event, name: &str) -> Option<HashMap<String, String>> {
    let all = members(Some(event.get(name)?));
    Some(
        all.into_iter()
            .filter_map(|(name, value)| Some((name.lossy(), text(value)?.lossy())))
            .collect(),
    )
}
