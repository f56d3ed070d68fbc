//! Input as people send it gives the clean result, and bad input costs nothing.

use idempost::testing::{post, through_gateway};

use crate::support::*;

#[tokio::test]
async fn every_spelling_of_a_key_is_one_key() {
    let (shop, key) = (Shop::open().await, key());
    let first = shop.order(key, A).await;
    let simple = key.simple();
    for spelling in [
        format!("{key:X}"),
        format!("{simple}"),
        format!("{{{key}}}"),
        format!("{{{simple:X}}}"),
        format!("\"{key}\""),
        format!(" \"{{{key}}}\"\t"),
    ] {
        assert_replay(&shop.order(spelling, A).await, &first);
    }
    assert_eq!(shop.counts().await, (1, 1));
}

#[tokio::test]
async fn a_missing_or_unusable_key_is_a_400() {
    let (shop, key) = (Shop::open().await, key());
    for body in [A, B] {
        let mut request = post("/orders", "alice", key, body);
        request.headers_mut().clear();
        assert_problem(&shop.instance().handle(request).await, 400, "idempotency_key_missing");
        for empty in ["", " ", "\"\""] {
            assert_problem(&shop.order(empty, body).await, 400, "idempotency_key_missing");
        }
    }
    let unusable =
        [uuid::Uuid::nil().to_string(), uuid::Uuid::max().to_string(), format!("{key},{key}")];
    for text in unusable.into_iter().chain(["abc".into(), format!("\"{key}"), format!("{key}é")]) {
        assert_problem(&shop.order(text, A).await, 400, "idempotency_key_invalid");
    }
    let mut twice = post("/orders", "alice", key, A);
    twice.headers_mut().append("idempotency-key", self::key().to_string().parse().unwrap());
    assert_problem(&shop.instance().handle(twice).await, 400, "idempotency_key_invalid");
    assert_eq!((shop.calls(), shop.counts().await), ((0, 0), (0, 0)));
}

#[tokio::test]
async fn no_actor_is_a_401_whatever_the_request_claims() {
    let shop = Shop::open().await;
    for user in [None, Some(""), Some(" ")] {
        let mut request =
            post("/orders", "", key(), r#"{"productId":"a","quantity":1,"actorId":"alice"}"#);
        request.headers_mut().insert("authorization", "Bearer alice".parse().unwrap());
        assert_problem(
            &shop.instance().handle(through_gateway(request, user)).await,
            401,
            "unauthenticated",
        );
    }
    assert_eq!((shop.calls(), shop.counts().await), ((0, 0), (0, 0)));
}

#[tokio::test]
async fn every_spelling_of_an_order_is_one_order() {
    let (shop, key) = (Shop::open().await, key());
    let first = shop.order(key, r#"{"productId":"café 🎁","quantity":20}"#).await;
    assert_eq!(shop.orders().await[0]["productId"], s("café 🎁"));
    for body in [
        "\u{feff}{\r\n\t\"quantity\" : 20,\r\n\t\"productId\" : \"café 🎁\"\r\n}\r\n",
        r#"{"\u0070roductId":"caf\u00E9 \ud83c\udf81","quantity":20.0}"#,
        r#"{"productId":"café 🎁","quantity":2E+1,"note":{"a":[1e999]},"note":null}"#,
        r#"{"productId":"café 🎁","quantity":0.2000000000000000000000e2}"#,
    ] {
        assert_replay(&shop.order(key, body).await, &first);
    }
    assert_eq!(shop.counts().await, (1, 1));
}

#[tokio::test]
async fn a_bad_body_names_its_cause_and_does_not_use_up_the_key() {
    let (shop, key) = (Shop::open().await, key());
    let mut cases: Vec<(Vec<u8>, &str)> = vec![
        ("".into(), "JSON"),
        ("productId=a&quantity=1".into(), "JSON"),
        (format!("{A}{A}").into(), "trailing"),
        ("null".into(), "object"),
        (r#"["sku-1",1]"#.into(), "object"),
        (r#"{"quantity":1}"#.into(), "productId"),
        (r#"{"productId":"a"}"#.into(), "quantity"),
        (r#"{"productId":"a","quantity":1,"quantity":2}"#.into(), "quantity"),
        (b"{\"productId\":\"caf\xe9\",\"quantity\":1}".into(), "UTF-8"),
        (format!("\u{feff}{A}").encode_utf16().flat_map(u16::to_le_bytes).collect(), "UTF-8"),
    ];
    for quantity in
        ["0", "-1", "1.5", "1000001", "1e999", "\"2\"", "null", "true", "1.99999999999999999999"]
    {
        cases.push((format!(r#"{{"productId":"a","quantity":{quantity}}}"#).into(), "quantity"));
    }
    let long = format!("\"{}\"", "é".repeat(129));
    for id in ["\"\"", "\" \"", "7", "null", r#""a\nb""#, r#""a\u0085""#, r#""\ud800""#, &long] {
        cases.push((format!(r#"{{"productId":{id},"quantity":1}}"#).into(), "productId"));
    }
    for (body, cause) in cases {
        let detail = assert_problem(&shop.order(key, &body).await, 400, "invalid_request");
        assert!(detail.contains(cause), "{detail}");
    }
    assert_eq!((shop.calls(), shop.counts().await), ((0, 0), (0, 0)));
    assert_created(&shop.order(key, A).await);
}

#[tokio::test]
async fn the_limits_are_inclusive() {
    let (shop, key) = (Shop::open().await, key());
    let largest = format!(r#"{{"productId":"{}","quantity":1000000}}"#, "🎁".repeat(128));
    let padded = |size: usize| largest.clone() + &" ".repeat(size - largest.len());
    assert_problem(&shop.order(key, padded(65_537)).await, 413, "request_too_large");
    assert_eq!(shop.calls(), (0, 0));
    assert_created(&shop.order(key, padded(65_536)).await);
    assert_eq!(shop.orders().await[0]["quantity"], n(1_000_000));
}
