//! Telling requests apart: by writer, by fields and by key.

use std::{
    assert_matches,
    collections::{BTreeSet, HashSet},
    hash::{BuildHasherDefault, DefaultHasher},
};

use futures_util::future::join_all;
use idempost::{Actor, Call, Commit, Operation, Performed, Response, testing::post};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::support::*;

async fn send(operation: &Operation, call: Call, fields: impl Serialize + Clone) -> Response {
    operation
        .run(call, Ok(fields), |_, _| async { Ok(Commit::new(response(201, key().to_string()))) })
        .await
}

#[tokio::test]
async fn of_twins_under_one_invocation_id_one_is_created_and_one_replayed() {
    for lookup in LOOKUPS {
        let (shop, key) = (Shop::with(lookup).await, key());
        let operation = shop.idempotency().operation("test");
        let twin = || send(&operation, call(key).with_request_id("shared"), ());
        shop.db.wire().race(2);
        let mut answers = join_all([twin(), twin()]).await;
        answers.push(twin().await);
        assert_eq!(answers.iter().filter(|answer| !is_replay(answer)).count(), 1);
        assert_eq!(shop.log().iter().filter(|line| line["outcome"] == "created").count(), 1);
    }
}

/// As serde_with's `double_option` has it: `null` is `Some(None)`, and is written as a plain `None`.
#[derive(Clone, Serialize, Deserialize)]
struct Patch {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "flattened", deserialize_with = "present")]
    nickname: Option<Option<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    children: Vec<Patch>,
}

fn flattened<S: Serializer>(
    value: &Option<Option<String>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    value.clone().flatten().serialize(serializer)
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

#[tokio::test]
async fn a_field_left_alone_differs_from_one_that_is_cleared_and_a_deploy_may_still_add_either() {
    let shop = Shop::open().await;
    let operation = shop.idempotency().operation("test");
    let patch = |json| serde_json::from_str::<Patch>(json).unwrap();
    let cleared = r#"{"nickname":null}"#;
    for (first, second) in [
        ("{}", cleared),
        (cleared, "{}"),
        (r#"{"children":[{},{"nickname":null}]}"#, r#"{"children":[{"nickname":null},{}]}"#),
    ] {
        let key = key();
        let answer = send(&operation, call(key), patch(first)).await;
        assert_eq!(send(&operation, call(key), patch(second)).await.status(), 409);
        assert_replay(&send(&operation, call(key), patch(first)).await, &answer);
    }

    #[derive(Clone, Serialize)]
    struct Later {
        note: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        nickname: Option<u8>,
    }
    let key = key();
    let answer = send(&operation, call(key), patch("{}")).await;
    assert_replay(
        &send(&operation, call(key), Later { note: None, nickname: None }).await,
        &answer,
    );
    assert_replay(&send(&operation, call(key), serde_json::json!({})).await, &answer);
}

#[tokio::test]
async fn a_hash_set_is_the_same_in_any_order_and_a_list_is_not() {
    #[derive(Clone, Serialize)]
    struct Tagged {
        sets: Vec<HashSet<u32>>,
        note: Option<u8>,
    }
    let shop = Shop::open().await;
    let (operation, key) = (shop.idempotency().operation("test"), key());
    let tagged = |last| Tagged { sets: vec![(0..50).collect(), (0..last).collect()], note: None };
    let first = send(&operation, call(key), tagged(50)).await;
    for _ in 0..5 {
        assert_replay(&send(&operation, call(key), tagged(50)).await, &first);
    }
    assert_eq!(send(&operation, call(key), tagged(51)).await.status(), 409);

    let key = self::key();
    send(&operation, call(key), vec![HashSet::from([1]), HashSet::from([2])]).await;
    assert_eq!(
        send(&operation, call(key), vec![BTreeSet::from([2]), BTreeSet::from([1])]).await.status(),
        409
    );

    // Format 1 hashed a set as the list that it iterates as, which a fixed hasher repeats.
    let (key, fixed) =
        (self::key(), (0..50).collect::<HashSet<u32, BuildHasherDefault<DefaultHasher>>>());
    let first = send(&operation, call(key), Vec::from_iter(&fixed)).await;
    assert_replay(&send(&operation, call(key), &fixed).await, &first);
}

#[tokio::test]
async fn text_keys_are_exact_but_a_uuid_is_one_key_under_either_rule() {
    let (shop, uuid) = (Shop::open().await, key());
    let (strict, text) =
        (shop.idempotency().operation("test"), shop.idempotency().operation("test").text_keys());
    let first = send(&strict, call(uuid), ()).await;
    assert_replay(&send(&text, call(format!("\"{:X}\"", uuid.simple())), ()).await, &first);

    let (stripe, longest) = (format!("stripe-node-retry-{uuid}"), "🎁".repeat(255));
    for key in
        [&*stripe, &stripe.to_uppercase(), "auto_1", "\"auto_1\"", "a\t\"b\\ #pk", "0", &longest]
    {
        let first = send(&text, call(key), ()).await;
        assert_created(&first);
        assert_eq!(shop.last_line()["key"], key);
        assert_replay(&send(&text, call("ignored").with_key(key), ()).await, &first);
        assert_eq!(send(&strict, call(key), ()).await.status(), 400);
    }
    let detail =
        assert_problem(&send(&text, call(longest + "a"), ()).await, 400, "idempotency_key_invalid");
    assert!(
        detail.contains("Idempotency-Key") && detail.contains("255") && !detail.contains("UUID")
    );
}

#[tokio::test]
async fn errors_name_the_header_that_is_in_force() {
    let shop = Shop::open().await;
    let operation = shop.idempotency().operation("test").key_header("X-Request-Id");
    let with = |key: &str| {
        let mut request = post("/", "alice", self::key(), "");
        request.headers_mut().insert("x-request-id", key.parse().unwrap());
        Call::from_lambda(&request)
    };
    let key = key().to_string();
    assert_created(&send(&operation, with(&key), 1).await);
    for (call, status) in [(call(&key), 400), (with("abc"), 400), (with(&key), 409)] {
        let answer = send(&operation, call, 2).await;
        let detail = json(&answer)["detail"].to_string();
        assert!(
            answer.status() == status
                && detail.contains("X-Request-Id")
                && !detail.contains("Idempotency-Key"),
            "{detail}"
        );
    }
    let extracted = send(&operation, call(&key).with_key(""), ()).await;
    assert!(!assert_problem(&extracted, 400, "idempotency_key_missing").contains("header"));
}

#[tokio::test]
async fn without_http_every_ending_is_a_typed_outcome() {
    let shop = Shop::open().await;
    let (operation, table) = (shop.idempotency().operation("test").text_keys(), &shop.orders_table);
    shop.db.put(table, [("pk", s("stock")), ("units", n(1))]).await;
    let perform = async |key: &str, seat: u8| {
        let call = Call::new(Actor::authenticated("cron").unwrap(), key, soon())
            .within(std::time::Duration::from_secs(2));
        let work = |seat, _| async move {
            Ok(Commit::new(Ok((seat, f64::from(seat) / f64::from(seat))))
                .write_or(take_unit(table), Err("sold out".to_owned())))
        };
        operation.perform(call, Ok(seat), work).await
    };
    // JSON has no NaN, so a replay could not read this value back.
    assert_matches!(perform("a", 0).await, Performed::Defect(_));
    assert_matches!(perform("a", 7).await, Performed::DoneNow(Ok((7, _))));
    assert_matches!(perform("a", 7).await, Performed::DoneBefore(Ok((7, _))));
    assert_matches!(perform("a", 8).await, Performed::KeyReused);
    assert_matches!(perform("b", 8).await, Performed::DoneNow(Err(refusal)) if refusal == "sold out");
    assert_matches!(perform("", 8).await, Performed::Invalid(idempost::Error::KeyMissing));
    shop.db
        .wire()
        .inject(|_| Some(idempost::testing::Fault::Before(idempost::testing::Reply::Reset)));
    assert_matches!(perform("c", 8).await, Performed::NotSettled(_));
    assert!(shop.log().iter().all(|line| line.get("status").is_none()) && shop.log().len() == 7);
}
