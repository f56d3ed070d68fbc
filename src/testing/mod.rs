//! Test your endpoints on an embedded engine, through lost replies and races.
//!
//! [`TestDb`] is the place to start; the [crate's guide](crate#testing) has an example. Like any
//! test helper, it panics when something goes wrong.

mod conflicts;
mod db;
pub mod engine;
mod wire;

use lambda_http::{
    Body, Request, RequestExt,
    aws_lambda_events::apigw::{
        ApiGatewayRequestAuthorizer, ApiGatewayRequestAuthorizerJwtDescription,
        ApiGatewayV2httpRequestContext,
    },
    request::RequestContext,
};

pub use db::TestDb;
pub use wire::{Fault, Reply, Wire};

/// A POST to `path` from `user`, with `key` as its `Idempotency-Key`.
pub fn post(path: &str, user: &str, key: impl ToString, body: impl Into<Body>) -> Request {
    let request = lambda_http::http::Request::post(path)
        .header("idempotency-key", key.to_string().into_bytes());
    through_gateway(request.body(body.into()).expect("a valid path and key"), Some(user))
}

/// Makes `request` look as if an HTTP API had delivered it, and its JWT authorizer had found
/// `user`, whose actor is then `jwt:local#USER`.
pub fn through_gateway(request: Request, user: Option<&str>) -> Request {
    let mut context = ApiGatewayV2httpRequestContext::default();
    context.authorizer = user.map(|user| {
        let mut jwt = ApiGatewayRequestAuthorizerJwtDescription::default();
        jwt.claims = [("iss".into(), "local".into()), ("sub".into(), user.into())].into();
        let mut authorizer = ApiGatewayRequestAuthorizer::default();
        authorizer.jwt = Some(jwt);
        authorizer
    });
    let path = request.uri().path().to_owned();
    request.with_raw_http_path(path).with_request_context(RequestContext::ApiGatewayV2(context))
}
