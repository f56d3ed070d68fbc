//! Queues and streams. The checkout example's tests have the real binary.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_sdk_dynamodb::{primitives::Blob, types::AttributeValue};
use idempost::{
    BoxError, Commit, Error, Function,
    events::{Change, Delivery, Message},
    json_body,
    testing::events::{self, batch, change, fifo_message, message},
};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::support::*;

/// Adds an item for each delivery, and notes the order in which they ran.
struct Consumer {
    shop: Shop,
    function: Function,
    ran: Arc<Mutex<Vec<String>>>,
}

impl Consumer {
    async fn start() -> Self {
        let (shop, ran) = (Shop::open().await, Arc::new(Mutex::new(Vec::new())));
        let (table, noted, ten) =
            (shop.orders_table.clone(), ran.clone(), Arc::new(Barrier::new(10)));
        let work = move |text: String, _| {
            let (table, ten) = (table.clone(), ten.clone());
            noted.lock().unwrap().push(text.clone());
            async move {
                match &*text {
                    "fail" => return Err::<_, BoxError>("a bug".into()),
                    "panic" => panic!("a bug"),
                    "hang" => std::future::pending().await,
                    "meet" => _ = ten.wait().await,
                    _ => {}
                }
                Ok(Commit::new(()).write(put(&table, key())))
            }
        };
        let (operation, idempotency) =
            (shop.idempotency().operation("consume"), shop.idempotency());
        let (for_stream, stream_work) = (operation.clone(), work.clone());
        let text = |change: &Change| {
            change.keys()["pk"].as_s().cloned().map_err(|_| Error::invalid("no text"))
        };
        let function = Function::new(&idempotency)
            .queue(move |batch| {
                let (operation, work) = (operation.clone(), work.clone());
                async move { operation.consume(batch, Message::json, work).await }
            })
            .stream(move |batch| {
                let (operation, work) = (for_stream.clone(), stream_work.clone());
                async move { operation.consume(batch, text, work).await }
            });
        Self { shop, function, ran }
    }

    /// The ids that go back.
    async fn take(&self, records: impl IntoIterator<Item = Value>) -> String {
        let answer =
            events::invoke(&self.function, &batch(records), Duration::from_secs(3)).await.unwrap();
        events::failures(&answer).join(" ")
    }
}

#[tokio::test]
async fn each_message_commits_once_and_only_the_unfinished_go_back() {
    let consumer = Consumer::start().await;
    let bodies = [
        (1, "\"a\""),
        (1, "\"a\""),
        (2, "{\"secret"),
        (3, "\"fail\""),
        (4, "\"hang\""),
        (5, "\"b\""),
        (6, "{\"secret\":1}"),
    ];
    for _ in 0..2 {
        assert_eq!(consumer.take(bodies.map(|(id, body)| message(id, body))).await, "2 3 4 6");
        assert_eq!(consumer.shop.counts().await, (2, 2));
    }
    assert_eq!(consumer.take([message(1, "\"other\"")]).await, "1");
    assert_eq!(consumer.take([]).await, "");
    let log = consumer.shop.log();
    assert_eq!(log.iter().filter(|line| line["outcome"] == "created").count(), 2);
    let malformed = log.iter().find(|line| line["deliveryId"] == "2").unwrap();
    assert!(
        malformed["code"] == "invalid_request"
            && malformed["cause"].is_string()
            && !json!(log).to_string().contains("secret")
    );
    assert_eq!(
        (log.len(), &log[14]["outcome"], &log[14]["actor"]),
        (15, &json!("key_reused"), &json!("event:sqs"))
    );
}

#[tokio::test]
async fn a_panic_in_the_parser_or_the_work_fails_only_its_own_message() {
    let Consumer { shop, function, ran } = Consumer::start().await;
    let operation = shop.idempotency().operation("consume");
    let unwrapping = Function::new(&shop.idempotency()).queue(move |batch| {
        let (operation, parse) = (operation.clone(), |m: &Message| Ok(m.json::<u8>().unwrap()));
        async move { operation.consume(batch, parse, async |_, _| Ok(Commit::new(()))).await }
    });
    let mut consumer = Consumer { shop, function, ran };
    assert_eq!(consumer.take([message(1, "\"panic\""), message(2, "\"a\"")]).await, "1");
    consumer.function = unwrapping;
    assert_eq!(consumer.take([message(3, "1"), message(4, "x"), message(5, "1")]).await, "4");
    assert_eq!((consumer.shop.records().await.len(), consumer.shop.log().len()), (3, 5));
}

#[tokio::test]
async fn what_a_message_holds_stays_out_of_the_log() {
    #[derive(Clone, serde::Serialize, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Credits {
        credits: std::collections::HashMap<String, u32>,
    }
    let shop = Shop::open().await;
    for (fields, cause) in [
        (json_body(br#"{"credits":{"secret":"x"}}"#), "invalid at line 1 column 24"),
        (json_body(br#"{"secret":1}"#), "invalid at line 1 column 9"),
        (json_body(b"{}"), "missing field `credits` at line 1 column 2"),
        (Err::<Credits, _>(Error::invalid("secret is not allowed")), "invalid"),
    ] {
        let operation = shop.idempotency().operation("consume");
        let ended = operation.perform(call(key()), fields, async |_, _| Ok(Commit::new(()))).await;
        assert!(ended.into_result().is_err());
        assert_eq!(shop.last_cause(), format!("its fields are unusable: {cause}"));
    }
}

#[tokio::test]
async fn independent_messages_run_at_once_but_within_a_bound() {
    let consumer = Consumer::start().await;
    assert_eq!(consumer.take((0..10).map(|id| message(id, "\"meet\""))).await, "");
    assert_eq!(
        consumer.take((10..110).map(|id| message(id, "\"hang\""))).await.split(' ').count(),
        100
    );
    assert_eq!(consumer.ran.lock().unwrap().len(), 10 + 32);
    assert!(consumer.shop.last_cause().starts_with("68 deliveries go back untried"));
}

#[tokio::test]
async fn a_fifo_group_keeps_its_order_and_stops_at_its_first_failure() {
    let consumer = Consumer::start().await;
    let sent = [("a", "a1"), ("b", "b1"), ("a", "a2"), ("b", "fail"), ("b", "b3"), ("a", "a3")];
    let messages =
        sent.iter().enumerate().map(|(id, (group, body))| fifo_message(id, group, json!(body)));
    assert_eq!(consumer.take(messages).await, "3 4");
    let ran = consumer.ran.lock().unwrap().clone();
    assert_eq!(Vec::from_iter(ran.iter().filter(|body| body.starts_with('a'))), ["a1", "a2", "a3"]);
    assert!(!ran.contains(&"b3".into()));
}

#[tokio::test]
async fn a_stream_keeps_each_items_order_and_skips_idemposts_own_records() {
    let consumer = Consumer::start().await;
    let own = format!("idempost#{}", "0".repeat(64));
    let changes = ["a", &own, "fail", "b", "fail"]
        .into_iter()
        .zip(1..)
        .map(|(pk, at)| change("t", at, json!({"pk": {"S": pk}})));
    for _ in 0..2 {
        assert_eq!(consumer.take(changes.clone()).await, "3 5");
    }
    let mut ran = consumer.ran.lock().unwrap().clone();
    ran.sort();
    assert_eq!(ran, ["a", "b", "fail", "fail"]);
}

#[tokio::test]
async fn a_messages_record_outlives_a_queue_and_its_dead_letter_queue() {
    let consumer = Consumer::start().await;
    for (days, items) in [(0, 1), (34, 1), (2, 2)] {
        consumer.shop.db.advance(Duration::from_hours(24 * days));
        consumer.take([message(1, "\"a\"")]).await;
        assert_eq!(consumer.shop.orders().await.len(), items);
    }
}

#[test]
fn a_change_gives_its_images_as_the_sdks_items() {
    use AttributeValue::*;
    let image = json!({"pk": {"S": "a"}, "all": {"L": [
        {"N": "1"}, {"B": "/w=="}, {"BOOL": true}, {"NULL": true}, {"M": {}}, {"SS": ["a"]}, {"NS": ["1"]}, {"BS": ["/w=="]},
    ]}});
    let change: Change = serde_json::from_value(change("orders", 7, image)).unwrap();
    let bytes = Blob::new([0xff]);
    let all = [
        n(1),
        B(bytes.clone()),
        Bool(true),
        Null(true),
        M([].into()),
        Ss(vec!["a".into()]),
        Ns(vec!["1".into()]),
        Bs(vec![bytes]),
    ];
    assert_eq!(change.new_image().unwrap()["all"], L(all.into()));
    assert_eq!(
        (change.id(), change.table(), change.kind(), change.old_image()),
        ("orders-7", "orders", "INSERT", None)
    );
}
