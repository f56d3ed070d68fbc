//! What each failure of DynamoDB is taken for.

use aws_runtime::retries::classifiers::THROTTLING_ERRORS;
use aws_sdk_dynamodb::types::AttributeValue;
use futures_util::future::join_all;
use idempost::{
    Lookup,
    testing::{
        Fault::{self, *},
        Reply::{self, *},
        post, through_gateway,
    },
};

use crate::support::*;

const CHECK_FAILED: &str = "ConditionalCheckFailed";

/// The first calls meet these faults, in order.
fn script<const N: usize>(shop: &Shop, faults: [Option<Fault>; N]) {
    let mut faults = faults.into_iter();
    shop.db.wire().inject(move |_| faults.next().flatten());
}

fn denied() -> Option<Fault> {
    Some(Before(Error(400, "AccessDeniedException")))
}

/// Failures that leave nothing in doubt, and whether each can mean that a twin is at work.
fn busy() -> Vec<(Reply, bool)> {
    let twins = [
        Cancelled(vec!["TransactionConflict", "None"]),
        Error(400, "TransactionConflictException"),
        // The winner has gone again by the time that it is read.
        Cancelled(vec![CHECK_FAILED, "None"]),
    ];
    let others = [
        Cancelled(vec!["None", "TransactionConflict"]),
        Cancelled(vec!["None", "TransactionConflict", "ValidationError"]),
        Cancelled(vec!["None", "ThrottlingError"]),
        Cancelled(vec!["ProvisionedThroughputExceeded", CHECK_FAILED]),
        Error(400, "ExpiredTokenException"),
        Error(400, "InvalidSignatureException"),
        Error(429, "TooManyRequests"),
    ];
    let throttles = THROTTLING_ERRORS.iter().filter(|code| !code.contains("InProgress"));
    let others = others.into_iter().chain(throttles.map(|code| Error(400, code)));
    twins.map(|reply| (reply, true)).into_iter().chain(others.map(|reply| (reply, false))).collect()
}

fn unknown() -> [Reply; 8] {
    [
        Reset,
        Error(500, "InternalServerError"),
        Error(503, "ServiceUnavailable"),
        Error(502, ""),
        Error(504, ""),
        Error(408, ""),
        Error(400, "RequestTimeoutException"),
        Error(400, "TransactionInProgressException"),
    ]
}

#[tokio::test]
async fn a_lost_reply_is_settled_within_the_request_and_a_retry_replays() {
    for lookup in LOOKUPS {
        let (shop, key) = (Shop::with(lookup).await, key());
        shop.db.wire().lose_next_reply();
        let first = shop.order(key, A).await;
        assert_created(&first);
        assert_eq!(shop.calls().1, 1);
        assert_replay(&shop.order(key, A).await, &first);
        assert_eq!(shop.counts().await, (1, 1));
        assert_eq!(shop.orders().await[0]["pk"], s(json(&first)["orderId"].as_str().unwrap()));
    }
}

#[tokio::test]
async fn a_send_is_resent_and_read_for_only_if_it_or_a_twin_may_have_won() {
    let cases = busy().into_iter().chain(unknown().map(|reply| (reply, true)));
    join_all(cases.map(async |(reply, rereads)| {
        let shop = Shop::open().await;
        shop.db.wire().fail_next_transaction(Before(reply.clone()));
        assert_created(&shop.order(key(), A).await);
        assert_eq!(
            (shop.calls(), shop.counts().await),
            ((1 + usize::from(rereads), 2), (1, 1)),
            "{reply:?}"
        );
        assert_eq!(shop.last_line()["attempts"], 2);
    }))
    .await;
}

#[tokio::test]
async fn a_defect_is_a_500_with_a_logged_cause_and_the_key_still_works() {
    for (reply, cause) in [
        (Cancelled(vec!["None", CHECK_FAILED]), "the condition of write 0 failed"),
        (Cancelled(vec!["None", "ValidationError"]), "because of ValidationError"),
        (Cancelled(vec!["TransactionConflict", "SomethingNew"]), "SomethingNew"),
        (Cancelled(vec!["None", "None"]), "cancelled"),
        (Cancelled(vec![]), "cancelled"),
        (Error(400, "ValidationException"), "ValidationException"),
        (Error(403, "AccessDeniedException"), "AccessDeniedException"),
        (Error(400, "SomethingNew"), "SomethingNew"),
    ] {
        let (shop, key) = (Shop::open().await, key());
        shop.db.wire().fail_next_transaction(Before(reply));
        assert_problem(&shop.order(key, A).await, 500, "internal_error");
        assert!(shop.last_cause().contains(cause), "{}", shop.last_cause());
        assert_eq!((shop.calls().1, shop.counts().await), (1, (0, 0)));
        assert_created(&shop.order(key, A).await);
    }
}

#[tokio::test]
async fn a_real_failure_on_the_orders_side_writes_neither_item() {
    let (mut shop, key) = (Shop::open().await, key());
    let right = shop.orders_table.clone();
    let wrong_key = shop.db.table(&["id"]).await;
    for broken in [wrong_key.clone(), "idempost-test-missing".into()] {
        shop.orders_table = broken;
        assert_problem(&shop.order(key, A).await, 500, "internal_error");
        assert!(shop.records().await.is_empty() && shop.db.items(&wrong_key).await.is_empty());
    }
    shop.orders_table = right;
    assert_created(&shop.order(key, A).await);
    assert_eq!(shop.counts().await, (1, 1));
}

#[tokio::test]
async fn a_defect_is_a_503_only_while_a_send_is_unsettled() {
    let cases = busy()
        .into_iter()
        .map(|(reply, _)| (reply, 500))
        .chain(unknown().map(|reply| (reply, 503)));
    join_all(cases.map(async |(reply, status)| {
        let shop = Shop::with(Lookup::Skip).await;
        for denied_call in ["GetItem", "TransactWriteItems"] {
            shop.db.wire().fail_next_transaction(Before(reply.clone()));
            shop.db
                .wire()
                .inject(move |call| denied().filter(|_| call != "GetItem" || call == denied_call));
            assert_eq!(
                shop.order(key(), A).await.status(),
                status,
                "{reply:?}, then a denied {denied_call}"
            );
        }
        assert_eq!(shop.counts().await, (0, 0));
    }))
    .await;
}

#[tokio::test]
async fn a_winner_that_is_not_returned_is_read_back() {
    let (shop, key) = (Shop::with(Lookup::Skip).await, key());
    let first = shop.order(key, A).await;
    shop.db.wire().fail_next_transaction(Before(Cancelled(vec![CHECK_FAILED, "ValidationError"])));
    assert_replay(&shop.order(key, A).await, &first);
    assert_eq!(shop.counts().await, (1, 1));
}

#[tokio::test]
async fn a_live_record_that_cannot_be_read_is_a_500_and_never_absent() {
    for lookup in LOOKUPS {
        let (shop, key) = (Shop::with(lookup).await, key());
        shop.order(key, A).await;
        let good = shop.records().await.remove(0);
        for name in ["expiresAt", "idempost", "hash", "status", "headers", "body", "retryUntil"] {
            let mut broken = good.clone();
            let Some(AttributeValue::M(fields)) = broken.get_mut("idempost") else { panic!() };
            fields.remove(name);
            broken.remove(name);
            shop.db.put(&shop.records_table, broken).await;
            assert_problem(&shop.order(key, A).await, 500, "internal_error");
            assert!(shop.last_cause().contains(name));
        }
        assert_eq!(shop.counts().await, (1, 1));

        shop.db.put(&shop.records_table, [("pk", good["pk"].clone()), ("expiresAt", n(1))]).await;
        assert_created(&shop.order(key, A).await);
    }
}

#[tokio::test]
async fn a_get_is_retried_like_any_read() {
    let shop = Shop::open().await;
    let created = shop.order(key(), A).await;
    let path = format!("/{}", created.headers()["location"].to_str().unwrap());
    let get =
        || through_gateway(hyper::Request::get(&path).body(().into()).unwrap(), Some("alice"));
    script(&shop, [Some(Before(Reset)), Some(Before(Error(400, "ThrottlingException")))]);
    assert_eq!(shop.instance().handle(get()).await.body(), created.body());
    script(&shop, [denied()]);
    assert_problem(&shop.instance().handle(get()).await, 500, "internal_error");
}

#[tokio::test]
async fn a_silent_database_gets_a_503_just_before_the_deadline() {
    let shop = Shop::open().await;
    tokio::time::pause();
    shop.db.wire().inject(|_| Some(Before(Hang)));
    assert_problem(&shop.order(key(), A).await, 503, "retry_with_same_key");
    let line = shop.last_line();
    assert!((9750.0..9752.0).contains(&line["durationMs"].as_f64().unwrap()), "{line}");
    assert!(shop.last_cause().contains("did not answer"));
    // One loop: the SDK adds no retries of its own.
    let reads = shop.calls().0;
    assert!((3..=8).contains(&reads) && line["attempts"] == reads, "{reads} reads: {line}");
}

#[tokio::test]
async fn one_stall_takes_at_most_half_of_a_short_deadline() {
    let shop = Shop::open().await;
    tokio::time::pause();
    let (start, (called, calls)) = (tokio::time::Instant::now(), std::sync::mpsc::channel());
    shop.db
        .wire()
        .inject(move |_| called.send(start.elapsed().as_millis()).ok().map(|()| Before(Hang)));
    let call = idempost::Call::from_lambda(&post("/", "alice", key(), ""))
        .within(std::time::Duration::from_secs(1));
    shop.idempotency().operation("test").run(call, Ok(()), |(), _| std::future::pending()).await;
    let second_call = calls.try_iter().nth(1).unwrap();
    assert!((450..475).contains(&second_call), "{second_call} ms");
}
