//! The library under an endpoint of a user's own.

use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use aws_sdk_dynamodb::{
    error::SdkError,
    operation::get_item::GetItemError,
    types::{ConditionCheck, Delete, Put},
};
use futures_util::future::join_all;
use idempost::{
    Call, Commit, Error, Idempotency, Lookup, Operation, Response, json_body,
    testing::{Fault, Reply, post},
};
use lambda_http::Body;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::support::*;

/// Runs work that needs no reads and no fields.
async fn commit(operation: &Operation, key: Uuid, commit: impl Fn() -> Commit) -> Response {
    operation.run(call(key), Ok(()), |(), _| async { Ok(commit()) }).await
}

async fn open() -> (Shop, Operation, String) {
    let shop = Shop::open().await;
    let (operation, table) = (shop.idempotency().operation("test"), shop.orders_table.clone());
    (shop, operation, table)
}

#[tokio::test]
async fn operations_are_apart_and_a_path_parameter_is_a_request_field() {
    let (shop, refund, table) = open().await;
    let (cancel, key) = (shop.idempotency().operation("cancel"), key());
    let send = async |operation: &Operation, id: u64| {
        let work =
            |_, _| async { Ok(Commit::new(response(200, ())).write(put(&table, self::key()))) };
        operation.run(call(key), Ok((id, "body")), work).await.status()
    };
    assert_eq!(send(&refund, u64::MAX).await, 200);
    assert_eq!(send(&cancel, u64::MAX).await, 200);
    assert_eq!(send(&refund, u64::MAX - 1).await, 409);
    assert_eq!(shop.counts().await, (2, 2));
}

#[tokio::test]
async fn a_deploy_may_add_an_optional_field() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Later {
        note: Option<String>,
        ids: Vec<u8>,
    }
    let (_shop, operation, _) = open().await;
    let key = key();
    let first = operation
        .run(call(key), Ok(json!({"ids": [1, 2]})), |_, _| async {
            Ok(Commit::new(response(201, "x")))
        })
        .await;
    let later = async |body: &str| {
        operation
            .run(call(key), json_body(body.as_bytes()), |_: Later, _| async {
                Err("must not run".into())
            })
            .await
    };
    assert_replay(&later(r#"{"ids":[1,2]}"#).await, &first);
    assert_eq!(later(r#"{"ids":[1,2],"note":""}"#).await.status(), 409);
    assert_eq!(later(r#"{"ids":[2,1]}"#).await.status(), 409);
    assert_eq!(later(" [null,[1,2]]").await.status(), 400);
    assert!(
        assert_problem(&later(r#"{"ids":[1,256]}"#).await, 400, "invalid_request")
            .contains("ids[1]")
    );
}

#[tokio::test]
async fn all_four_kinds_of_write_commit_together_or_give_the_first_refusal() {
    let (shop, operation, table) = open().await;
    let build = || {
        let check = ConditionCheck::builder().table_name(&table).key("pk", s("open"));
        Commit::new(response(201, ()))
            .write(put(&table, "new"))
            .write(Delete::builder().table_name(&table).key("pk", s("old")).build().unwrap())
            .write_or(
                check.condition_expression("attribute_exists(pk)").build().unwrap(),
                response(403, "closed"),
            )
            .write_or(take_unit(&table), response(422, "sold out"))
    };
    shop.db.put(&table, [("pk", s("old"))]).await;
    let closed_key = key();
    let closed = commit(&operation, closed_key, build).await;
    assert_eq!((closed.status().as_u16(), shop.calls()), (403, (1, 2)));
    assert!(closed.headers().contains_key("idempotency-expires"));
    assert_eq!(shop.last_line()["outcome"], "refused");

    shop.db.put(&table, [("pk", s("open"))]).await;
    assert_eq!(commit(&operation, key(), build).await.status(), 422);
    shop.db.put(&table, [("pk", s("stock")), ("units", n(2))]).await;
    assert_replay(&commit(&operation, closed_key, build).await, &closed);
    assert_created(&commit(&operation, key(), build).await);

    let mut items = shop.orders().await;
    items.sort_by_key(|item| item["pk"].as_s().unwrap().clone());
    assert_eq!(
        items.iter().map(|item| item["pk"].clone()).collect::<Vec<_>>(),
        ["new", "open", "stock"].map(s)
    );
    assert_eq!(items[2]["units"], n(1));

    // "new" exists now, and nothing is attached to that write: no refusal may hide the defect.
    shop.db.put(&table, [("pk", s("stock")), ("units", n(0))]).await;
    assert_problem(&commit(&operation, key(), build).await, 500, "internal_error");
    assert_eq!(shop.records().await.len(), 3);
}

#[tokio::test]
async fn a_send_that_lands_after_a_refusal_changes_nothing() {
    let (shop, operation, table) = open().await;
    let buy =
        || Commit::new(response(201, ())).write_or(take_unit(&table), response(422, "sold out"));
    shop.db.wire().fail_next_transaction(Fault::Late(Reply::Reset));
    shop.db.wire().lose_next_reply();
    assert_eq!(commit(&operation, key(), buy).await.status(), 422);
    shop.db.put(&table, [("pk", s("stock")), ("units", n(1))]).await;
    assert_eq!(shop.db.wire().land_late().await, 1);
    assert_eq!(shop.orders().await[0]["units"], n(1));
}

#[tokio::test]
async fn a_failed_version_check_runs_the_work_again_on_fresh_reads() {
    let (shop, operation, table) = open().await;
    shop.db.put(&table, [("pk", s("counter")), ("seen", n(0))]).await;
    let table = &table;
    let increment = |(), attempt: idempost::Attempt| async move {
        let seen = attempt.get(table, [("pk", s("counter"))]).await?.unwrap()["seen"].clone();
        let next = seen.as_n().unwrap().parse::<u32>()? + 1;
        let counter =
            Put::builder().table_name(table).item("pk", s("counter")).item("seen", n(next));
        let counter =
            counter.condition_expression("seen = :seen").expression_attribute_values(":seen", seen);
        // A stale read makes the first write fail too, and that is no defect.
        Ok(Commit::new(response(200, next.to_string()))
            .write(put(table, next))
            .write_or_rerun(counter.build()?))
    };
    shop.db.wire().race(6);
    let answers = join_all((0..6).map(|_| operation.run(call(key()), Ok(()), increment))).await;
    let mut numbers: Vec<u64> =
        answers.iter().map(|answer| json(answer).as_u64().unwrap()).collect();
    numbers.sort();
    assert_eq!(numbers, [1, 2, 3, 4, 5, 6]);
    assert_eq!(shop.counts().await, (7, 6));
}

#[tokio::test]
async fn work_that_fails_because_a_twin_committed_replays_the_twin() {
    for lookup in LOOKUPS {
        let shop = Shop::with(lookup).await;
        let (operation, key) = (shop.idempotency().operation("test"), key());
        let overtaken = |(), _| async {
            commit(&operation, key, || Commit::new(response(201, "twin"))).await;
            Err("the basket is already empty".into())
        };
        let answer = operation.run(call(key), Ok(()), overtaken).await;
        assert!(is_replay(&answer) && answer.body() == &"twin".into());
    }
}

#[tokio::test]
async fn failed_work_stores_nothing_and_is_rerun_only_if_the_failure_is_passing() {
    let (shop, operation, table) = open().await;
    let (key, runs) = (key(), AtomicU32::new(0));
    let failing =
        operation.run(call(key), Ok(()), |(), _| async { Err("no price list".into()) }).await;
    assert!(!assert_problem(&failing, 500, "internal_error").contains("price"));
    assert_eq!(shop.last_cause(), "no price list");
    let unstored = operation
        .run(call(key), Ok(()), |(), _| async { Err(Error::invalid("sold out").into()) })
        .await;
    assert_problem(&unstored, 500, "internal_error");
    let unsendable =
        |(), _| async { Err(SdkError::<GetItemError>::construction_failure("no table").into()) };
    assert_problem(&operation.run(call(key), Ok(()), unsendable).await, 500, "internal_error");
    assert_eq!(shop.counts().await, (0, 0));

    let config = shop.db.client().config().to_builder();
    let own = config.retry_config(aws_config::retry::RetryConfig::disabled()).build();
    let own = aws_sdk_dynamodb::Client::from_conf(own);
    let mut throttled = Some(Fault::Before(Reply::Error(400, "ThrottlingException")));
    shop.db.wire().inject(move |operation| throttled.take_if(|_| operation == "Scan"));
    let flaky = |(), _| async {
        if runs.fetch_add(1, SeqCst) == 0 {
            return Err(Error::Unavailable("the provider is down".into()).into());
        }
        own.scan().table_name(&table).send().await?;
        Ok(Commit::new(response(201, ())))
    };
    assert_created(&operation.run(call(key), Ok(()), flaky).await);
    assert_eq!(runs.into_inner(), 3);
}

#[tokio::test]
async fn work_that_hangs_gets_a_503_in_time() {
    let shop = Shop::with(Lookup::Skip).await;
    tokio::time::pause();
    let mut lambda = lambda_http::Context::default();
    lambda.request_id = "r-1".into();
    lambda.deadline = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + 20_000;
    let on_lambda =
        lambda_http::RequestExt::with_lambda_context(post("/", "alice", key(), ""), lambda);
    for (call, millis) in [
        (call(key()).within(Duration::from_secs(1)), 900.0..902.0),
        (Call::from_lambda(&on_lambda).within(Duration::MAX), 15_000.0..19_752.0),
        (call(key()).within(Duration::from_secs(30)), 29_750.0..29_752.0),
    ] {
        let answer = shop
            .idempotency()
            .operation("test")
            .run(call, Ok(()), |(), _| std::future::pending())
            .await;
        assert_problem(&answer, 503, "retry_with_same_key");
        let line = shop.last_line();
        assert!(
            line["outcome"] == "unknown" && millis.contains(&line["durationMs"].as_f64().unwrap()),
            "{line}"
        );
    }
}

#[tokio::test]
async fn empty_null_and_binary_responses_replay_exactly() {
    let (_shop, operation, _) = open().await;
    for (status, body) in [
        (204, Body::Empty),
        (200, "null".into()),
        (200, "".into()),
        (200, vec![0, 0xff, 0xfe].into()),
    ] {
        let key = key();
        let first = commit(&operation, key, || Commit::new(response(status, body.clone()))).await;
        assert_eq!((first.status().as_u16(), first.body()), (status, &body));
        let replay = commit(&operation, key, || unreachable!()).await;
        assert_replay(&replay, &first);
        let delivered = lambda_http::IntoResponse::into_response(replay).await;
        assert_eq!(delivered.body().as_ref(), body.as_ref());
    }
}

#[tokio::test]
async fn repeated_headers_survive_any_gateway_and_ours_cannot_be_forged() {
    let (_shop, operation, _) = open().await;
    let build = || {
        let mut response = lambda_http::Response::builder();
        for name in ["link", "set-cookie", "idempotent-replayed", "idempotency-expires"] {
            response = response.header(name, "true").header(name, "b");
        }
        Commit::new(response.body(Body::Empty).unwrap())
    };
    let key = key();
    let first = commit(&operation, key, build).await;
    assert_eq!(first.headers()["link"], "true, b");
    assert_eq!(first.headers().get_all("set-cookie").iter().collect::<Vec<_>>(), ["true", "b"]);
    assert!(
        !is_replay(&first)
            && first.headers()["idempotency-expires"].to_str().unwrap().ends_with("GMT")
    );
    assert_replay(&commit(&operation, key, build).await, &first);
}

#[tokio::test]
async fn what_cannot_be_stored_is_caught_before_it_is_sent() {
    let (shop, operation, table) = open().await;
    let puts = |count, bytes: usize| {
        let put = |i| {
            Put::builder()
                .table_name(&table)
                .item("pk", s(format!("{i:02}")))
                .item("x", s("x".repeat(bytes - 5)))
        };
        (0..count)
            .fold(Commit::new(response(201, ())), |commit, i| commit.write(put(i).build().unwrap()))
    };
    let refused = async |build: &dyn Fn() -> Commit, cause: &str| {
        assert_problem(&commit(&operation, key(), build).await, 500, "internal_error");
        assert!(shop.last_cause().contains(cause), "{}", shop.last_cause());
        assert_eq!(shop.calls().1, 0);
    };
    let huge = || response(400, "x".repeat(409_600));
    refused(&|| puts(100, 10), "99").await;
    refused(&|| puts(1, 409_601), "write 0 takes 409601 bytes; DynamoDB's limit is 400 KB").await;
    refused(&|| puts(11, 400_000), "4096 KB").await;
    refused(&|| Commit::new(huge()), "400 KB").await;
    refused(&|| puts(0, 10).write_or(take_unit(&table), huge()), "400 KB").await;
    for status in [101, 429, 500, 503] {
        refused(&|| Commit::new(response(status, ())), &status.to_string()).await;
    }
    let not_text = || {
        lambda_http::Response::builder()
            .header("x-name", &b"caf\xe9"[..])
            .body(Body::Empty)
            .unwrap()
    };
    refused(&|| Commit::new(not_text()), "x-name").await;
    let cookie = || {
        lambda_http::Response::builder()
            .header("set-cookie", "a=é".as_bytes())
            .body(Body::Empty)
            .unwrap()
    };
    refused(&|| Commit::new(cookie()), "set-cookie").await;
    assert_eq!(shop.counts().await, (0, 0));

    assert_created(&commit(&operation, key(), || puts(99, 10)).await);
    assert_created(&commit(&operation, key(), || puts(1, 400_000)).await);
    assert_created(
        &commit(&operation, key(), || Commit::new(response(201, "x".repeat(400_000)))).await,
    );
    assert_eq!(shop.counts().await, (99, 3));
}

#[tokio::test]
async fn fields_too_deep_to_hash_are_refused_and_not_a_stack_overflow() {
    let (_shop, operation, _) = open().await;
    for (depth, status) in [(128, 204), (129, 400), (30_000, 400)] {
        let fields =
            serde_json::value::RawValue::from_string("[".repeat(depth) + &"]".repeat(depth))
                .unwrap();
        let work = |_, _| async { Ok(Commit::new(response(204, ()))) };
        assert_eq!(operation.run(call(key()), Ok(("id", fields)), work).await.status(), status);
    }
}

#[tokio::test]
async fn records_can_share_a_single_table_with_any_key_names() {
    let (shop, key) = (Shop::open().await, key());
    let table = shop.db.table(&["key", "sort key"]).await;
    let operation = Idempotency::new(shop.db.client(), &table)
        .partition_key("key")
        .sort_key("sort key")
        .ttl_attribute("ttl")
        .lookup(Lookup::Skip)
        .log_to(|_| {})
        .operation("test");
    let build = || {
        let item = Put::builder()
            .table_name(&table)
            .item("key", s("customer"))
            .item("sort key", s(self::key()));
        Commit::new(response(201, ())).write(item.build().unwrap())
    };
    shop.db.wire().lose_next_reply();
    let first = commit(&operation, key, build).await;
    assert_replay(&commit(&operation, key, build).await, &first);
    let items = shop.db.items(&table).await;
    assert_eq!((items.len(), items.iter().filter(|item| item.contains_key("ttl")).count()), (2, 1));
}

#[tokio::test]
async fn errors_keep_their_source_and_can_be_mapped() {
    let (shop, key) = (Shop::open().await, key());
    let idempotency = shop.idempotency().map_errors(|error, mut problem| {
        match error {
            Error::KeyReused => problem.status = 422.try_into().unwrap(),
            Error::Defect(source) if source.is::<std::num::ParseIntError>() => {
                problem.code = "not_a_number"
            }
            _ => {}
        }
        problem.into_response()
    });
    let operation = idempotency.operation("test");
    let work = |text: &'static str, _| async move { Ok(Commit::new(response(text.parse()?, ()))) };
    assert_problem(&operation.run(call(key), Ok("x"), work).await, 500, "not_a_number");
    assert_created(&operation.run(call(key), Ok("201"), work).await);
    assert_problem(&operation.run(call(key), Ok("202"), work).await, 422, "idempotency_key_reused");
    assert_eq!(shop.last_line()["status"], 422);
}

#[tokio::test]
async fn every_type_counts_towards_an_items_size_as_dynamodb_documents() {
    use aws_sdk_dynamodb::{primitives::Blob, types::AttributeValue::*};
    let (shop, operation, table) = open().await;
    for (value, bytes) in [
        (s("é"), 2),
        (n("-0.0012300"), 3),
        (B(Blob::new([0; 5])), 5),
        (Bool(true), 1),
        (Ss(vec!["ab".into(), "c".into()]), 3),
        (Ns(vec!["1".into(), "100".into()]), 4),
        (Bs(vec![Blob::new([0; 2]), Blob::new([1])]), 3),
        (L(vec![s("ab"), Null(true)]), 3 + 2 + 3),
        (M([("ab".into(), s("c"))].into()), 3 + 1 + 3),
    ] {
        let put = Put::builder()
            .table_name(&table)
            .item("v", value)
            .item("x", s("x".repeat(500_000 - 2)));
        commit(&operation, key(), || {
            Commit::new(response(201, ())).write(put.clone().build().unwrap())
        })
        .await;
        assert!(
            shop.last_cause().contains(&format!("takes {} bytes", 500_000 + bytes)),
            "{}",
            shop.last_cause()
        );
    }
}

#[tokio::test]
async fn text_that_is_not_plain_utf8_is_delivered_byte_for_byte() {
    let (_shop, operation, _) = open().await;
    for (kind, bytes, marked) in [
        ("text/csv; charset=windows-1252", &b"caf\xe9"[..], true),
        ("text/csv; charset=windows-1252", "café".as_bytes(), true),
        ("text/csv", "\u{feff}café".as_bytes(), true),
        ("application/json", b"\xff", true),
        ("application/json; charset=UTF-8", "\"café\"".as_bytes(), false),
        ("image/png", b"\xff", false),
    ] {
        let response = || {
            lambda_http::Response::builder()
                .header("content-type", kind)
                .body(bytes.into())
                .unwrap()
        };
        let answer = commit(&operation, key(), || Commit::new(response())).await;
        let delivered = lambda_http::IntoResponse::into_response(answer).await;
        assert_eq!(
            (&delivered.body()[..], delivered.headers().contains_key("content-encoding")),
            (bytes, marked)
        );
    }
}

#[tokio::test]
async fn a_defect_that_cannot_be_confirmed_is_still_logged() {
    let shop = Shop::with(Lookup::Skip).await;
    tokio::time::pause();
    shop.db.wire().inject(|_| Some(Fault::Before(Reply::Error(400, "ThrottlingException"))));
    let work = |(), _| async { Err("no price list".into()) };
    let answer = shop.idempotency().operation("test").run(call(key()), Ok(()), work).await;
    assert_problem(&answer, 503, "retry_with_same_key");
    assert!(
        shop.last_cause().starts_with("no price list") && shop.last_cause().contains("Throttling")
    );
}
