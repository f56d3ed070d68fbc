//! Who is calling. An actor's text is stored data: changing it makes retries duplicate.

use lambda_http::{RequestExt, http::Request, request::RequestContext};
use serde_json::Value;

use crate::Error;

/// The authenticated caller. Keys are scoped by it, so no caller can replay another's answer.
///
/// Each source has its own prefix, so ids from different sources never merge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Actor(String);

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

    /// A user whom your own code has authenticated. The id must never change for that user, and
    /// is logged, so it must not be a secret. A blank id is [`Error::Unauthenticated`].
    pub fn authenticated(user_id: &str) -> Result<Self, Error> {
        Self::prefixed("user", user_id)
    }

    /// The actor that a log line or a record shows, for [`Operation::inspect`](crate::Operation::inspect).
    /// `None` if no actor is written that way.
    pub fn from_log(text: &str) -> Option<Self> {
        match text.split_once(':')? {
            (source @ ("jwt" | "principal" | "identity" | "iam" | "user"), id) => {
                Self::prefixed(source, id).ok()
            }
            _ => None,
        }
    }

    /// The form that is stored and logged, such as `jwt:https://issuer.example#alice`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn from_claims<'a>(claim: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Error> {
        let claim = |name| claim(name).filter(|value| !value.trim().is_empty());
        let (issuer, subject) = claim("iss").zip(claim("sub")).ok_or(Error::Unauthenticated)?;
        // Escaped so that the first `#` always ends the issuer.
        let issuer = issuer.replace('%', "%25").replace('#', "%23");
        Ok(Self(format!("jwt:{issuer}#{subject}")))
    }

    fn prefixed(source: &str, id: &str) -> Result<Self, Error> {
        if id.trim().is_empty() {
            return Err(Error::Unauthenticated);
        }
        Ok(Self(format!("{source}:{id}")))
    }
}
