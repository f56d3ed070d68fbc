//! Actors from each kind of authorizer. The expected texts are stored data.

use idempost::Actor;
use lambda_http::Request;
use serde_json::{Value, json};

fn event(file: &str, field: &str, value: Value) -> Request {
    let mut event: Value = serde_json::from_str(file).unwrap();
    event["requestContext"][field] = value;
    lambda_http::request::from_str(&event.to_string()).unwrap()
}

fn v1(field: &str, value: Value) -> Request {
    event(include_str!("../../events/create-order-rest.json"), field, value)
}

fn v2(authorizer: Value) -> Request {
    event(include_str!("../../events/create-order.json"), "authorizer", authorizer)
}

fn actor(request: Request) -> Option<String> {
    Actor::from_authorizer(&request).ok().map(|actor| actor.as_str().into())
}

#[test]
fn one_user_is_one_actor_in_both_payloads() {
    for (issuer, subject, expected) in [
        ("https://issuer.example", "alice", "jwt:https://issuer.example#alice"),
        ("a#b", "c", "jwt:a%23b#c"),
        ("a", "b#c", "jwt:a#b#c"),
        ("a%23b", "c", "jwt:a%2523b#c"),
    ] {
        let claims = json!({"claims": {"iss": issuer, "sub": subject}});
        assert_eq!(actor(v2(json!({"jwt": claims}))).unwrap(), expected);
        assert_eq!(actor(v1("authorizer", claims)).unwrap(), expected);
        assert_eq!(Actor::from_log(expected).unwrap().as_str(), expected);
    }
    for id in [json!("42"), json!(42)] {
        let context = json!({"principalId": id, "claims": {"iss": "i", "sub": "s"}});
        assert_eq!(actor(v2(json!({"lambda": context}))).unwrap(), "principal:42");
        assert_eq!(actor(v1("authorizer", context)).unwrap(), "principal:42");
    }
}

#[test]
fn there_is_no_fallback_actor() {
    for authorizer in [
        json!(null),
        json!({}),
        json!({"jwt": {"claims": {"iss": "i"}}}),
        json!({"jwt": {"claims": {"sub": "s"}}}),
        json!({"lambda": {"principalId": ""}}),
        json!({"lambda": {"claims": {"iss": "i", "sub": "s"}}}),
        json!({"iam": {"userArn": "arn:aws:iam::123456789012:user/a"}}),
    ] {
        assert_eq!(actor(v2(authorizer.clone())), None, "{authorizer}");
    }
    for authorizer in [json!({}), json!({"claims": null}), json!({"principalId": null})] {
        assert_eq!(actor(v1("authorizer", authorizer)), None);
    }
    assert_eq!(actor(Request::default()), None);
    assert!(Actor::authenticated(" ").is_err());
    assert_eq!(Actor::from_log("alice"), None);
}

#[test]
fn iam_and_own_authentication_are_explicit_choices() {
    let iam = |request| Actor::from_iam(&request).ok().map(|actor| actor.as_str().to_owned());
    assert_eq!(iam(v2(json!({"iam": {"userArn": "arn:a"}}))).unwrap(), "iam:arn:a");
    assert_eq!(iam(v1("identity", json!({"userArn": "arn:a"}))).unwrap(), "iam:arn:a");
    let pooled =
        json!({"userArn": "arn:shared", "cognitoIdentity": {"amr": [], "identityId": "r:1"}});
    assert_eq!(iam(v2(json!({"iam": pooled}))).unwrap(), "identity:r:1");
    let pooled = json!({"userArn": "arn:shared", "cognitoIdentityId": "r:1"});
    assert_eq!(iam(v1("identity", pooled)).unwrap(), "identity:r:1");
    assert_eq!((iam(v2(json!({}))), iam(v1("identity", json!({})))), (None, None));
    assert_eq!(Actor::authenticated("principal:42").unwrap().as_str(), "user:principal:42");
}
