//! The log line.

use idempost::testing::{Fault, Reply, post};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn each_request_logs_one_line_that_is_an_embedded_metric() {
    let (shop, key) = (Shop::open().await, key());
    for body in [A, A, B, r#"{"productId":"secret"}"#] {
        shop.order(key, body).await;
    }
    shop.db.wire().fail_next_transaction(Fault::Before(Reply::Error(400, "ValidationException")));
    let failed = shop.order(self::key(), A).await;

    let log = shop.log();
    let seen: Vec<_> =
        log.iter().map(|line| json!([line["outcome"], line["status"], line["code"]])).collect();
    let expected = json!([
        ["created", 201, null],
        ["replayed", 201, null],
        ["key_reused", 409, "idempotency_key_reused"],
        ["refused", 400, "invalid_request"],
        ["defect", 500, "internal_error"],
    ]);
    assert_eq!(json!(seen), expected);
    assert_eq!(log[4]["requestId"], json(&failed)["requestId"]);
    assert_eq!(
        json!([log[0]["operation"], log[0]["actor"], log[0]["key"]]),
        json!(["create-order", "jwt:local#alice", key])
    );
    for line in &log {
        assert!(line["_aws"]["Timestamp"].as_u64().unwrap() > 1_000_000_000_000);
        let directive = &line["_aws"]["CloudWatchMetrics"][0];
        assert_eq!(directive["Dimensions"], json!([["outcome"]]));
        for metric in directive["Metrics"].as_array().unwrap() {
            assert!(line[metric["Name"].as_str().unwrap()].is_number());
        }
        assert!(!line.to_string().contains("secret") && !line.to_string().contains("sku-1"));
    }
}

#[tokio::test]
async fn an_actors_text_stays_text() {
    let shop = Shop::open().await;
    let user = "a\"}\n{\"outcome\":\"x\\ :now #pk";
    assert_created(&shop.instance().handle(post("/orders", user, key(), A)).await);
    assert_eq!(shop.last_line()["actor"], format!("jwt:local#{user}"));
    assert_eq!(shop.orders().await[0]["actorId"], s(format!("jwt:local#{user}")));
}

#[tokio::test]
async fn a_request_that_is_dropped_has_its_line_too() {
    let (shop, key) = (Shop::open().await, key());
    assert!(shop.db.wire().crash_at(2, true, shop.order(key, A)).await.is_none());
    let line = shop.last_line();
    assert_eq!(
        json!([line["outcome"], line["code"], line["key"]]),
        json!(["unknown", "dropped", key])
    );
    assert_eq!((shop.log().len(), shop.counts().await), (1, (1, 1)));
}

#[tokio::test]
async fn a_line_is_bounded_and_holds_no_credential() {
    let shop = Shop::open().await;
    let jwt = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIn0.c2VjcmV0";
    for user in [jwt, &"a b".repeat(50_000)] {
        assert_created(&shop.instance().handle(post("/orders", user, key(), A)).await);
    }
    for message in [
        format!("GET /?t={jwt} failed"),
        format!("token {}", "c2VjcmV0".repeat(40)),
        "Authorization: c2VjcmV0".into(),
        "é ".repeat(50_000),
    ] {
        let work = |(), _| async { Err(message.clone().into()) };
        shop.idempotency().operation("test").run(call(key()), Ok(()), work).await;
    }
    for line in shop.log().iter().map(ToString::to_string) {
        assert!(line.len() < 2500 && !line.contains("c2VjcmV0"), "{line}");
    }
}
