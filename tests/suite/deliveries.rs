//! Webhooks, messages and changes, as they are really redelivered.

use std::time::Duration;

use idempost::{
    Commit, Error, Function, Operation,
    events::{Change, Message},
    testing::events::{self, batch, change, message},
};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::{
    steps::{REFUND, Till, accepted},
    support::*,
};

async fn going_back(function: &Function, records: impl IntoIterator<Item = Value>) -> Vec<String> {
    let answer = events::invoke(function, &batch(records), Duration::from_secs(4)).await.unwrap();
    events::failures(&answer).into_iter().map(Into::into).collect()
}

fn on_queue(
    shop: &Shop,
    operation: Operation,
    commit: impl Fn() -> Commit<()> + Clone + Send + Sync + 'static,
) -> Function {
    Function::new(&shop.idempotency()).queue(move |batch| {
        let (operation, commit) = (operation.clone(), commit.clone());
        async move {
            let work = |(), _| std::future::ready(Ok(commit()));
            operation.consume(batch, |_: &Message| Ok(()), work).await
        }
    })
}

#[tokio::test]
async fn a_message_whose_commit_has_landed_does_not_go_back_and_so_is_never_redriven() {
    let till = Till::open(0).await;
    let function =
        on_queue(&till.shop, till.idempotency().operation("pay"), || Commit::next(&REFUND, &5));
    till.provider.books().is_down = true;
    assert_eq!(going_back(&function, [message(1, "")]).await, [""; 0]);
    till.provider.books().is_down = false;
    assert_eq!(till.tick_after(60).await.finished_steps, 1);
    assert_eq!(till.provider.books().cents.len(), 1);
}

#[tokio::test]
async fn a_webhook_that_is_resent_on_day_31_is_a_replay() {
    let shop = Shop::open().await;
    let operation = || shop.idempotency().operation("webhook");
    type Way = (Operation, fn(uuid::Uuid) -> idempost::Call);
    let ways: [Way; 2] =
        [(operation().text_keys(), call), (operation(), |id| call("").with_key(id))];
    for (operation, call) in ways {
        let id = key();
        for (days, is_known) in [(0, false), (10, true), (21, true)] {
            shop.db.advance(Duration::from_hours(24 * days));
            let answer = operation.run(call(id), Ok(()), async |(), _| Ok(accepted())).await;
            assert_eq!(is_replay(&answer), is_known);
        }
    }
}

#[tokio::test]
async fn ten_messages_for_one_item_make_ten_transactions() {
    let till = Till::open(10).await;
    let table = till.shop.orders_table.clone();
    let operation = till.shop.idempotency().operation("take");
    let function =
        on_queue(&till.shop, operation, move || Commit::new(()).write(take_unit(&table)));
    till.shop.db.wire().model_conflicts(Duration::from_millis(20));
    assert_eq!(going_back(&function, (0..10).map(|id| message(id, ""))).await, [""; 0]);
    assert_eq!(till.shop.calls(), (10, 10));
}

/// Its work waits until `at_once` changes are being worked on.
fn on_stream(shop: &Shop, at_once: usize) -> Function {
    let operation = shop.idempotency().operation("follow");
    let all_there = std::sync::Arc::new(Barrier::new(at_once));
    Function::new(&shop.idempotency()).stream(move |batch| {
        let (operation, all_there) = (operation.clone(), all_there.clone());
        async move {
            let work = |(), _| async {
                all_there.wait().await;
                Ok(Commit::new(()))
            };
            operation.consume(batch, |_: &Change| Ok::<_, Error>(()), work).await
        }
    })
}

#[tokio::test]
async fn changes_to_different_items_run_at_once() {
    let shop = Shop::open().await;
    let changes = (1..=10).map(|at| change("t", at, json!({"pk": {"S": at.to_string()}})));
    assert_eq!(going_back(&on_stream(&shop, 10), changes).await, [""; 0]);
}

#[tokio::test]
async fn a_record_that_cannot_be_read_spoils_none_before_it() {
    let shop = Shop::open().await;
    let item = |bytes| json!({"pk": {"S": "a"}, "photo": {"B": bytes}});
    let changes =
        [change("t", 1, item("/w==")), change("t", 2, item("!")), change("t", 3, item(""))];
    assert_eq!(going_back(&on_stream(&shop, 1), changes).await, ["2", "3"]);
    assert_eq!(shop.records().await.len(), 1);
    assert!(shop.log()[0]["cause"].as_str().unwrap().contains("record 2 cannot be read"));

    let mut odd = message(2, "");
    odd["body"] = 7.into();
    let function = on_queue(&shop, shop.idempotency().operation("take"), || Commit::new(()));
    assert_eq!(going_back(&function, [message(1, ""), odd, message(3, "")]).await, ["2"]);
}

#[test]
fn an_expiry_is_told_from_a_deletion() {
    let mut removal = change("t", 1, json!({"pk": {"S": "a"}}));
    removal["eventName"] = "REMOVE".into();
    let is_expiry =
        |record: &Value| serde_json::from_value::<Change>(record.clone()).unwrap().is_expiry();
    assert!(!is_expiry(&removal));
    removal["userIdentity"] = json!({"type": "Service", "principalId": "dynamodb.amazonaws.com"});
    assert!(is_expiry(&removal));
}
