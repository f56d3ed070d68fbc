//! What API Gateway and Lambda would add to a request.

use std::time::{Duration, SystemTime};

use lambda_http::{
    Context, Request, RequestExt,
    aws_lambda_events::apigw::{
        ApiGatewayRequestAuthorizer, ApiGatewayRequestAuthorizerJwtDescription,
        ApiGatewayV2httpRequestContext,
    },
    request::RequestContext,
};

use crate::store::attributes::since_epoch;

/// A new invocation's context, with `within` until its deadline.
pub(crate) fn context(within: Duration) -> Context {
    let mut context = Context::default();
    context.request_id = uuid::Uuid::new_v4().to_string();
    context.deadline = since_epoch(SystemTime::now() + within).as_millis() as u64;
    context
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
