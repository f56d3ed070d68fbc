//! The caller that a gateway vouches for. No header is ever trusted.

use lambda_http::{RequestExt, http::Request, request::RequestContext};
use serde_json::Value;

use crate::{error::Error, identity::actor::Actor};

impl Actor {
    /// Whom API Gateway's authorizer vouches for: the issuer and `sub` of a JWT or Cognito
    /// authorizer, or a Lambda authorizer's `principalId` (in payload 2.0, from its context).
    pub fn from_authorizer<B>(request: &Request<B>) -> Result<Self, Error> {
        let context = request.request_context_ref().ok_or(Error::Unauthenticated)?;
        let authorizer = context.authorizer().ok_or(Error::Unauthenticated)?;
        if let Some(jwt) = &authorizer.jwt {
            return Self::from_claims(|name| jwt.claims.get(name).map(String::as_str));
        }
        let fields = &authorizer.fields;
        match (fields.get("principalId"), fields.get("claims"), context) {
            (Some(Value::String(id)), ..) => Self::prefixed("principal", id),
            // Payload 1.0 turns a number into a string, and 2.0 does not.
            (Some(Value::Number(id)), ..) => Self::prefixed("principal", &id.to_string()),
            (_, Some(claims), RequestContext::ApiGatewayV1(_)) => {
                Self::from_claims(|name| claims[name].as_str())
            }
            _ => Err(Error::Unauthenticated),
        }
    }

    /// The caller's Cognito identity id if there is one, or else their IAM ARN.
    ///
    /// An assumed role's ARN holds a session name. If that changes between retries, the retry is
    /// a new request; if users share it, they share their keys. Use this only when neither happens.
    pub fn from_iam<B>(request: &Request<B>) -> Result<Self, Error> {
        let (identity, arn) = match request.request_context_ref() {
            Some(RequestContext::ApiGatewayV1(context)) => {
                let caller = &context.identity;
                (caller.cognito_identity_id.as_deref(), &caller.user_arn)
            }
            context => {
                let iam = context.and_then(|context| context.authorizer()?.iam.as_ref());
                let iam = iam.ok_or(Error::Unauthenticated)?;
                let cognito = iam.cognito_identity.as_ref();
                (cognito.and_then(|c| c.identity_id.as_deref()), &iam.user_arn)
            }
        };
        Self::prefixed("identity", identity.unwrap_or_default())
            .or_else(|_| Self::prefixed("iam", arn.as_deref().unwrap_or_default()))
    }
}
