//! Seeded random inputs.

use std::collections::HashSet;

use fastrand::Rng;
use idempost::{
    Actor, Call, Commit, json_body,
    testing::{post, through_gateway},
};
use lambda_http::{Body, http::HeaderValue};
use serde_json::{Value, json, value::RawValue};

use crate::support::*;

/// Short texts of awkward characters, so that near misses are common.
fn text(rng: &mut Rng, longest: usize) -> String {
    let characters = ['a', '#', ':', '%', '"', '\\', '\0', ' ', 'é', '🎁'];
    (0..rng.usize(..=longest)).map(|_| rng.choice(characters).unwrap()).collect()
}

#[tokio::test]
async fn distinct_scopes_never_share_a_record() {
    let (shop, mut rng) = (Shop::open().await, Rng::with_seed(1));
    let keys = [key(), key()];
    let long = "a".repeat(5000);
    let mut scopes: HashSet<_> = [("a#b", "c"), ("a", "b#c"), (&long, "c"), (&long[1..], "ac")]
        .map(|(actor, operation)| (actor.to_owned(), operation.to_owned(), keys[0]))
        .into();
    for _ in 0..30 {
        // Every way to cut one text into an actor and an operation.
        let whole = format!("u{}", text(&mut rng, 6));
        for (cut, _) in whole.char_indices().skip(1) {
            scopes.extend(keys.map(|key| (whole[..cut].into(), whole[cut..].into(), key)));
        }
    }
    let (idempotency, mut ids) = (shop.idempotency(), HashSet::new());
    for (actor, operation, key) in scopes.clone() {
        let call = Call::from_request(&post("/", "", key, ""), Actor::authenticated(&actor));
        let work = |(), attempt: idempost::Attempt| async move {
            Ok(Commit::new(response(201, attempt.item_id().to_string())))
        };
        let answer = idempotency.operation(operation.leak()).run(call, Ok(()), work).await;
        assert_created(&answer);
        ids.insert(answer.body().to_vec());
    }
    assert_eq!((shop.records().await.len(), ids.len()), (scopes.len(), scopes.len()));
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => json!(rng.bool().then(|| rng.bool())),
        1 => json!(rng.i64(-11..11)),
        2 => json!(u64::MAX - rng.u64(..3)),
        3 => json!(text(rng, 2)),
        4 | 5 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng, 2), value(rng, depth - 1))).collect(),
    }
}

/// One of the many JSON texts that mean `value`.
fn spell(rng: &mut Rng, value: &Value) -> String {
    let space = rng.choice(["", " ", "\r\n\t"]).unwrap();
    let spelled = match value {
        Value::Object(members) => {
            let member =
                |(name, value)| format!("{}:{}", spell(rng, &json!(name)), spell(rng, value));
            let mut members: Vec<String> = members.iter().map(member).collect();
            rng.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        Value::Array(all) => {
            format!("[{}]", all.iter().map(|v| spell(rng, v)).collect::<Vec<_>>().join(","))
        }
        Value::String(text) if rng.bool() => {
            format!(
                "\"{}\"",
                text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>()
            )
        }
        Value::Number(number) if number.as_i64() != Some(0) => {
            format!("{number}{}", rng.choice(["", ".0", "e0", "00E-2", "0.00e-1"]).unwrap())
        }
        other => other.to_string(),
    };
    format!("{space}{spelled}{space}")
}

/// Changes one part of `value`, or by chance nothing.
fn alter(rng: &mut Rng, value: &mut Value) {
    match value {
        Value::Array(all) if rng.bool() => all.reverse(),
        Value::Array(all) if !all.is_empty() => alter(rng, &mut all[0]),
        Value::Object(members) if !members.is_empty() => {
            alter(rng, members.values_mut().last().unwrap())
        }
        _ => *value = self::value(rng, 0),
    }
}

#[tokio::test]
async fn requests_match_exactly_when_they_mean_the_same() {
    let (shop, mut rng) = (Shop::open().await, Rng::with_seed(2));
    let (operation, mut differing) = (shop.idempotency().operation("test"), 0);
    for _ in 0..150 {
        let (key, first) = (key(), value(&mut rng, 3));
        let mut second = first.clone();
        alter(&mut rng, &mut second);
        differing += usize::from(first != second);
        for sent in [&first, &first, &second] {
            let body = spell(&mut rng, sent);
            let work = |_: Box<RawValue>, _| async { Ok(Commit::new(response(201, ()))) };
            let answer = operation
                .run(Call::from_lambda(&post("/", "a", key, "")), json_body(body.as_bytes()), work)
                .await;
            assert_eq!(
                answer.status(),
                if *sent == first { 201 } else { 409 },
                "{first} then {body}"
            );
        }
    }
    assert!(differing > 100 && shop.records().await.len() == 150);
}

#[tokio::test]
async fn any_storable_response_comes_back_as_it_went_in() {
    let (shop, mut rng) = (Shop::open().await, Rng::with_seed(3));
    let operation = shop.idempotency().operation("test");
    for _ in 0..150 {
        let body = match rng.u8(..3) {
            0 => Body::Empty,
            1 => Body::Text(text(&mut rng, 40)),
            _ => Body::Binary((0..rng.u8(..)).map(|_| rng.u8(..)).collect()),
        };
        let mut sent =
            response(Some(rng.u16(200..500)).filter(|status| *status != 429).unwrap_or(499), body);
        for name in ["content-type", "x-a", "link"] {
            sent.headers_mut().append(
                name,
                text(&mut rng, 8).replace('\0', "\t").into_bytes().try_into().unwrap(),
            );
        }
        let key = key();
        for replay in [false, true] {
            let call = Call::from_lambda(&post("/", "a", key, ""));
            let mut got =
                operation.run(call, Ok(()), |(), _| async { Ok(Commit::new(sent.clone())) }).await;
            assert!(got.headers_mut().remove("idempotency-expires").is_some());
            assert_eq!((answer(&got), is_replay(&got)), (answer(&sent), replay));
        }
    }
}

#[tokio::test]
async fn no_header_or_body_panics_the_handler_or_gets_a_5xx() {
    let (shop, mut rng) = (Shop::open().await, Rng::with_seed(4));
    let mut mangle = |clean: &str| {
        let mut bytes = clean.as_bytes().to_vec();
        for _ in 0..rng.u8(..3) {
            let noise =
                if rng.bool() { rng.u8(..) } else { *rng.choice(b"\"\\{}[],:.eE-+0 ").unwrap() };
            let at = rng.usize(..bytes.len());
            bytes.splice(at..at + rng.usize(..2), rng.bool().then_some(noise));
        }
        bytes
    };
    let (orders, mut created, mut refused) = (shop.instance(), 0, 0);
    for i in 1..1500 {
        let mut request = through_gateway(
            post("/orders", "", "", mangle(A)),
            Some(&String::from_utf8_lossy(&mangle("alice"))),
        );
        if let Ok(key) =
            HeaderValue::from_bytes(&mangle(&uuid::Uuid::from_u128(i * 0x1_0001_0001).to_string()))
        {
            request.headers_mut().insert("idempotency-key", key);
        }
        match orders.handle(request).await.status().as_u16() {
            201 => created += 1,
            400 => refused += 1,
            other => panic!("request {i} got a {other}"),
        }
    }
    assert!(created > 100 && refused > 100);
    assert_eq!(shop.counts().await, (created, created));
}
