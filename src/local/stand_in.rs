//! What API Gateway would add to a request.

use lambda_http::{
    Request, RequestExt,
    aws_lambda_events::apigw::{
        ApiGatewayRequestAuthorizer, ApiGatewayRequestAuthorizerJwtDescription,
        ApiGatewayV2httpRequestContext,
    },
    request::RequestContext,
};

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
