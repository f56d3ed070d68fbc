//! An event's request context, as lambda_http types it, less any part that does not fit.

use lambda_http::request::RequestContext;
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};
use serde_path_to_error::Segment;

use super::{event::Gateway, lenient::members};

/// More than a context has fields.
const MAX_REPAIRS: usize = 64;
/// As deep as an actor's id lies.
const MAX_DEPTH: usize = 5;

/// `None` if it cannot be read at all.
pub(super) fn read(json: &RawValue, gateway: Gateway) -> Option<RequestContext> {
    match gateway {
        Gateway::V2 => typed(json).map(RequestContext::ApiGatewayV2),
        Gateway::V1 => typed(json).map(RequestContext::ApiGatewayV1),
        Gateway::LoadBalancer { .. } => typed(json).map(RequestContext::Alb),
    }
}

fn typed<T: DeserializeOwned>(json: &RawValue) -> Option<T> {
    serde_json::from_str(json.get()).ok().or_else(|| repaired(readable(json, MAX_DEPTH)))
}

/// Leaves out what serde_json refuses: lone surrogates, huge numbers and great depth.
fn readable(json: &RawValue, depth: usize) -> Value {
    serde_json::from_str(json.get()).unwrap_or_else(|_| {
        let members = members((depth > 0).then_some(json));
        members.iter().map(|(name, value)| (name.lossy(), readable(value, depth - 1))).collect()
    })
}

fn repaired<T: DeserializeOwned>(mut context: Value) -> Option<T> {
    if let Some(Value::Object(claims)) = context.pointer_mut("/authorizer/jwt/claims") {
        let is_actor = |name: &str| name == "iss" || name == "sub";
        // Made text, an odd `sub` could be the same for two users.
        claims.retain(|name, claim| !is_actor(name) || claim.is_string() || claim.is_number());
        claims
            .values_mut()
            .filter(|claim| !claim.is_string())
            .for_each(|claim| *claim = claim.to_string().into());
    }
    if let Some(Value::Object(identity)) = context.pointer_mut("/authorizer/iam/cognitoIdentity") {
        identity.insert("amr".into(), Value::Array(Vec::new()));
    }
    for _ in 0..MAX_REPAIRS {
        let error = match serde_path_to_error::deserialize(&context) {
            Ok(context) => return Some(context),
            Err(error) => error,
        };
        let names = error.path().iter().map_while(|segment| match segment {
            Segment::Map { key } => Some(key.as_str()),
            _ => None,
        });
        let mut names: Vec<&str> = names.collect();
        // Without this id the caller would pass for the role that all of its pool's users share.
        if names.iter().any(|name| ["cognitoIdentity", "cognitoIdentityId"].contains(name)) {
            names.truncate(1);
        }
        let name = names.pop()?;
        let parent =
            names.into_iter().try_fold(&mut context, |parent, name| parent.get_mut(name))?;
        parent.as_object_mut()?.remove(name)?;
    }
    None
}
