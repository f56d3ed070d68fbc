//! A stand-in for API Gateway, whose authorizer believes any bearer name.

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
};
use idempost::{Response, orders::Orders, testing::through_gateway};

/// API Gateway's own limit. Up to it a body is read whole, so that the client gets to see its 413.
const MAX_PAYLOAD: usize = 10 * 1024 * 1024;

pub async fn handle(
    State(orders): State<Orders>,
    request: Request,
) -> Result<Response, StatusCode> {
    let (parts, body) = request.into_parts();
    let user = bearer(&parts.headers).map(str::to_owned);
    let request = lambda_http::Request::from_parts(parts, read(body).await?.into());
    Ok(orders.handle(through_gateway(request, user.as_deref())).await)
}

/// Keeps no more of a body than the handler needs to see that it is too large.
async fn read(mut body: Body) -> Result<Vec<u8>, StatusCode> {
    let (mut kept, mut seen) = (Vec::new(), 0);
    while seen <= MAX_PAYLOAD
        && let Some(frame) =
            std::future::poll_fn(|cx| std::pin::Pin::new(&mut body).poll_frame(cx)).await
    {
        let data = frame.map_err(|_| StatusCode::BAD_REQUEST)?.into_data().unwrap_or_default();
        seen += data.len();
        if kept.len() <= idempost::MAX_BODY_BYTES {
            kept.extend_from_slice(&data);
        }
    }
    Ok(kept)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, name) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(name.trim())
}
