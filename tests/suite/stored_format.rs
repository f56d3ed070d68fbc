//! Golden values. Users' tables hold these: if one changes, their retries duplicate or get 409s.
//! The digests were computed from docs/format.md, without this crate.

use aws_sdk_dynamodb::{
    Client,
    primitives::Blob,
    types::AttributeValue::{B as Bytes, L, M},
};
use aws_smithy_async::time::StaticTimeSource;
use idempost::{Call, Commit, Item, testing::post};
use serde::Serialize;
use serde_json::{json, value::RawValue};
use sha2::{Digest, Sha256};

use crate::support::*;

const KEY: &str = "6f1c2a9e-3b7d-4e58-9a41-0c5d8e7f2b13";
const NOW: u64 = 1_798_884_000;

fn item<const N: usize>(attributes: [(&str, aws_sdk_dynamodb::types::AttributeValue); N]) -> Item {
    attributes.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn body(id: &str) -> String {
    format!(
        r#"{{"orderId":"{id}","productId":"sku-1","quantity":2,"createdAt":"2027-01-02T10:00:00Z"}}"#
    )
}

fn record(id: &str, request_id: &str) -> Item {
    let hash =
        hex::decode("61d4a64c6595f5bff1cba4cb2970a592150ab79d2afa9e5814d4fa3df6de1d2d").unwrap();
    let fields = item([
        ("format", n(1)),
        ("actor", s("jwt:local#alice")),
        ("operation", s("create-order")),
        ("key", s(KEY)),
        ("requestId", s(request_id)),
        ("createdAt", s("2027-01-02T10:00:00Z")),
        ("retryUntil", n(1_798_970_400)),
        ("hash", Bytes(Blob::new(hash))),
        ("status", n(201)),
        (
            "headers",
            L(vec![s("content-type:application/json"), s(format!("location:orders/{id}"))]),
        ),
        ("body", s(body(id))),
    ]);
    item([
        ("pk", s("idempost#8fbff0acb69389d5541b62c3d475bc580580b0269ce7df513d37a56980a2d6f9")),
        ("expiresAt", n(1_799_488_800)),
        ("idempost", M(fields)),
    ])
}

#[tokio::test]
async fn an_order_and_its_record_are_written_as_in_format_1_with_the_writer_added() {
    let shop = Shop::open().await;
    let created = json(&shop.instance_at(at(NOW)).handle(post("/orders", "alice", KEY, B)).await);
    let (id, mut written) = (created["orderId"].as_str().unwrap(), shop.records().await);
    let Some(M(fields)) = written[0].get_mut("idempost") else { panic!() };
    assert_eq!(fields.remove("by").unwrap().as_b().unwrap().as_ref().len(), 8);
    assert_eq!(fields.insert("format".into(), n(1)), Some(n(3)));
    assert_eq!(written, [record(id, shop.last_line()["requestId"].as_str().unwrap())]);
    let order = item([
        ("pk", s(id)),
        ("actorId", s("jwt:local#alice")),
        ("productId", s("sku-1")),
        ("quantity", n(2)),
        ("createdAt", s("2027-01-02T10:00:00Z")),
        ("idempotencyKey", s(KEY)),
    ]);
    assert_eq!(shop.orders().await, [order]);
}

#[tokio::test]
async fn format_1_replays_and_so_does_a_later_format_that_adds_to_it() {
    let shop = Shop::open().await;
    let mut later = record("o-1", "r-1");
    later.insert("new".into(), s("x"));
    let Some(M(fields)) = later.get_mut("idempost") else { panic!() };
    fields.extend(item([("format", n(4)), ("new", s("x"))]));
    for stored in [record("o-1", "r-1"), later] {
        shop.db.put(&shop.records_table, stored).await;
        let replay = shop.instance_at(at(NOW + 60)).handle(post("/orders", "alice", KEY, B)).await;
        assert!(is_replay(&replay));
        assert_eq!((replay.status().as_u16(), replay.body()), (201, &body("o-1").into()));
        assert_eq!(replay.headers()["location"], "orders/o-1");
        assert_eq!(replay.headers()["idempotency-expires"], "Sun, 03 Jan 2027 10:00:00 GMT");
    }
    assert_eq!(shop.counts().await, (0, 1));
}

#[tokio::test]
async fn the_canonical_form_is_pinned() {
    async fn assert_hashed_as(shop: &Shop, fields: impl Serialize + Clone, canonical: &str) {
        let (operation, key) = (shop.idempotency().operation("any"), key());
        let call = Call::from_lambda(&post("/", "alice", key, ""));
        operation.run(call, Ok(fields), |_, _| async { Ok(Commit::new(response(204, ()))) }).await;
        let actor = idempost::Actor::from_log("jwt:local#alice").unwrap();
        let record =
            operation.inspect(actor, key.to_string().parse().unwrap()).await.unwrap().unwrap();
        assert_eq!(record.hash[..], Sha256::digest(canonical)[..], "{canonical}");
    }
    let shop = Shop::open().await;
    assert_hashed_as(&shop, (), "null").await;
    assert_hashed_as(&shop, (0, -0.0, 100, -1.50, 0.01_f32, 1e21), "[0,0,1e2,-15e-1,1e-2,1e21]")
        .await;
    let extremes =
        "[18446744073709551615,-9223372036854775808,340282366920938463463374607431768211455]";
    assert_hashed_as(&shop, (u64::MAX, i64::MIN, u128::MAX), extremes).await;
    let nested = json!({"é": [null, true], "b": {"z": null}, "B": "\"\\/\n\u{1}é", "": false});
    assert_hashed_as(
        &shop,
        nested,
        r#"{"":false,"B":"\"\\/\n\u0001é","b":{"z":null},"é":[null,true]}"#,
    )
    .await;
    let raw = RawValue::from_string(r#"{ "b" : 1.0E+1, "\u0061" : "\u00e9" }"#.into()).unwrap();
    assert_hashed_as(&shop, raw, r#"{"a":"é","b":1e1}"#).await;
    assert_hashed_as(&shop, [f64::NAN, f64::INFINITY, f64::NEG_INFINITY], "[NaN,inf,-inf]").await;

    // Only a struct's `None` is left out: any other null tells one request from another.
    #[derive(Clone, Serialize)]
    enum Choice {
        Unit,
        Approve(Option<u8>),
        Pair(char, Option<u8>),
        Named { absent: Option<u8>, cleared: Option<Option<u8>> },
    }
    let choices = [
        Choice::Unit,
        Choice::Approve(None),
        Choice::Pair('c', None),
        Choice::Named { absent: None, cleared: Some(None) },
    ];
    let canonical = r#"["Unit",{"Approve":null},{"Pair":["c",null]},{"Named":{"cleared":null}}]"#;
    assert_hashed_as(&shop, choices, canonical).await;
    #[derive(Clone, Serialize)]
    struct Inner {
        absent: Option<u8>,
        patch: std::collections::HashMap<u8, Option<u8>>,
    }
    #[derive(Clone, Serialize)]
    struct Flattened {
        absent_too: Option<u8>,
        #[serde(flatten)]
        inner: Inner,
    }
    let inner = Inner { absent: None, patch: [(2, None), (1, Some(1))].into() };
    assert_hashed_as(&shop, Flattened { absent_too: None, inner }, r#"{"patch":{1:1,2:null}}"#)
        .await;
}

#[tokio::test]
async fn an_orders_record_stays_under_one_kilobyte() {
    let shop = Shop::open().await;
    let mut event = lambda::order_event(key(), 1);
    event["body"] =
        json!({"productId": "日".repeat(120), "quantity": 1_000_000}).to_string().into();
    assert_created(
        &shop.instance().handle(lambda_http::request::from_str(&event.to_string()).unwrap()).await,
    );
    // The database's own measure: a write unit is a started kilobyte.
    let rewrite = shop
        .db
        .client()
        .put_item()
        .table_name(&shop.records_table)
        .set_item(shop.records().await.pop());
    let consumed =
        rewrite.return_consumed_capacity("TOTAL".into()).send().await.unwrap().consumed_capacity;
    assert_eq!(consumed.unwrap().capacity_units, Some(1.0));
}

#[tokio::test]
async fn the_further_hashes_are_pinned() {
    #[derive(Clone, Serialize)]
    struct Fields {
        set: std::collections::HashSet<u8>,
        none: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        skipped: Option<u8>,
    }
    let (shop, fields) =
        (Shop::open().await, Fields { set: [2, 12, 1].into(), none: None, skipped: None });
    let work = |_, _| async { Ok(Commit::new(response(200, vec![0xff]))) };
    shop.idempotency().operation("any").run(call(KEY), Ok(fields), work).await;
    let stored = shop.records().await[0]["idempost"].as_m().unwrap().clone();
    let marked = |none: char| {
        Sha256::digest(format!("{{\"none\":{none},\"set\":[1,12,2],\"skipped\":\u{1}}}"))
    };
    assert_eq!(stored["sorted"], Bytes(Blob::new(&Sha256::digest(r#"{"set":[1,12,2]}"#)[..])));
    assert_eq!(
        stored["blanks"],
        Bytes(Blob::new([&marked('\u{1}')[..16], &marked('\u{2}')[16..]].concat()))
    );
    assert_eq!(stored["headers"], L(Vec::new()), "what delivery adds is not stored");
}

#[tokio::test]
async fn an_unfinished_record_and_its_step_are_written_as_in_format_2() {
    let till = crate::steps::Till::open(1).await;
    let config =
        till.shop.db.client().config().to_builder().time_source(StaticTimeSource::new(at(NOW)));
    let idempotency = till.with_steps(till.shop.idempotency_on(Client::from_conf(config.build())));
    let (operation, call) =
        (idempotency.operation("create-order"), call(KEY).with_request_id("r-1"));
    let fields = json!({"productId": "sku-1", "quantity": 2});
    let request = operation
        .run(call, Ok(fields), |_, _| async { Ok(Commit::next(&crate::steps::CHARGE, &50)) });
    till.shop.db.wire().crash_at(2, true, request).await;

    let (step, mut expected) = (till.steps().await.remove(0), record("", "r-1"));
    let state = step["state"].as_m().unwrap();
    let (token, by, until) =
        (step["pk"].clone(), state["holder"].clone(), state["heldUntil"].clone());
    assert!(token.as_s().unwrap().strip_prefix("next#").unwrap().parse::<uuid::Uuid>().is_ok());
    assert!((NOW * 1000..=NOW * 1000 + 10_000).contains(&until.as_n().unwrap().parse().unwrap()));
    let Some(M(mut request)) = expected.remove("idempost") else { panic!() };
    request.retain(|name, _| !["retryUntil", "status", "headers", "body"].contains(&&**name));
    request.insert("format".into(), n(3));
    let state = item([
        ("version", n(1)),
        ("runs", n(1)),
        ("failures", n(0)),
        ("holder", by.clone()),
        ("heldUntil", until.clone()),
        ("dueAt", until),
        ("parksAt", n((NOW + 7200) * 1000)),
    ]);
    let golden = item([
        ("pk", token.clone()),
        ("name", s("charge")),
        ("input", s("50")),
        ("request", M(request.clone())),
        ("owes", M(item([("retryWindow", n(86_400)), ("keep", n(604_800))]))),
        ("leftAt", n(NOW * 1000)),
        ("runFor", n(7200)),
        ("state", M(state)),
    ]);
    assert_eq!(step, golden);
    // With no `expiresAt`, release 0.1.0 can neither read it nor pass its guard.
    request.extend(item([("by", by), ("step", token), ("stepName", s("charge"))]));
    assert_eq!(
        till.shop.records().await,
        [item([("pk", expected["pk"].clone()), ("idempost", M(request))])]
    );
}

#[tokio::test]
async fn what_format_3_adds_to_a_step_and_a_timer_are_pinned() {
    use aws_sdk_dynamodb::types::AttributeValue::Bool;
    use idempost::{Run, Setback, Step};
    const SEND: Step<u32, ()> = Step::new("send");
    let till = crate::steps::Till::open(0).await;
    let send = async |_, run: Run| {
        run.once(async || Ok("sent".to_owned())).await?;
        Err::<Commit<()>, _>(Setback::retry_after(std::time::Duration::from_secs(60), "x").into())
    };
    let config =
        till.shop.db.client().config().to_builder().time_source(StaticTimeSource::new(at(NOW)));
    let idempotency = till.shop.idempotency_on(Client::from_conf(config.build()));
    let idempotency = till.with_steps(idempotency).step(&SEND, send);
    let work = async |(), _| {
        Ok(Commit::new(response(202, ())).later(&SEND, &1).later_at(&SEND, &1, at(NOW + 900)))
    };
    idempotency.operation("any").run(call(KEY), Ok(()), work).await;

    let mut timer = till.shop.db.items(&till.timers_table).await.remove(0);
    let sort_key = timer.remove("sk").unwrap();
    let token = sort_key.as_s().unwrap().strip_prefix("001798884900000#").unwrap();
    assert_eq!(timer["pk"], s(token.parse::<uuid::Uuid>().unwrap().as_bytes()[0] % 8));
    let mut step = till.steps().await.remove(0);
    step.extend(item([("pk", timer["pk"].clone()), ("leftAt", n((NOW + 900) * 1000))]));
    let Some(M(state)) = step.get_mut("state") else { panic!() };
    state.insert("dueAt".into(), n((NOW + 900) * 1000));
    assert_eq!(timer, step);

    idempotency.finish_steps(soon()).await.unwrap();
    let step = till.steps().await.remove(0);
    let state = item([
        ("version", n(2)),
        ("runs", n(1)),
        ("failures", n(1)),
        ("heldUntil", n(0)),
        ("dueAt", n((NOW + 60) * 1000)),
        ("notBefore", n((NOW + 60) * 1000)),
        ("parksAt", n((NOW + 7200) * 1000)),
        ("lastFailure", s("step `send` failed: it must wait 60s: x")),
        ("usesOnce", Bool(true)),
    ]);
    assert_eq!((&step["value"], &step["state"]), (&s("\"sent\""), &M(state)));
}
