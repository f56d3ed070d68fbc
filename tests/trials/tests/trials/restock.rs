//! Restocking from SQS.

use std::time::Duration;

use idempost::testing::{Fault, Reply, events};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use trials::world::*;

use crate::{run_apart, shop};

fn restock(id: impl ToString, units: i64) -> Value {
    json!({"restockId": id.to_string(), "sku": "lamp", "units": units})
}

fn batch(size: usize) -> Value {
    events::batch((0..size).map(|id| events::message(id, restock(id, 1))))
}

#[tokio::test]
async fn a_restock_id_adds_its_units_once_and_a_bad_message_goes_back() {
    let world = shop().await;
    let bodies = [
        restock("a b/é", 5),
        restock("a b/é", 5),
        restock("", 1),
        restock("c", -1),
        json!("junk"),
        restock("d", 2),
    ];
    let function = world.start().await;
    let answer = function
        .invoke(
            &events::batch((0..).zip(bodies).map(|(id, body)| events::message(id, body))),
            AMPLE,
        )
        .await
        .unwrap();
    assert_eq!(events::failures(&answer), ["2", "3", "4"]);
    let answer = function
        .invoke(&events::batch([events::message("new", restock("d", 3))]), AMPLE)
        .await
        .unwrap();
    assert_eq!((events::failures(&answer), world.stock().await), (vec!["new"], STOCK + 7));
}

#[tokio::test]
async fn kills_in_mid_batch_and_overlapping_redeliveries_add_each_unit_once() {
    for size in [1, 10, 60] {
        let (world, event) = (shop().await, batch(size));
        for _ in 0..3 {
            let ((called, mut calls), function) = (mpsc::unbounded_channel(), world.start().await);
            world.db.wire().inject(move |call| {
                (call != "GetItem" && called.send(()).is_ok() && fastrand::bool())
                    .then_some(Fault::Late(Reply::Hang))
            });
            let moment = async {
                for _ in 0..size.div_ceil(8) {
                    calls.recv().await;
                }
            };
            tokio::select! {
                _ = function.invoke(&event, AMPLE) => {}
                () = moment => {}
            }
        }
        world.db.wire().heal();
        let deliver = async || world.start().await.invoke(&event, 3 * AMPLE).await.unwrap();
        let (one, other, _) = tokio::join!(deliver(), deliver(), world.db.wire().land_late());
        assert!(events::failures(&one).is_empty() && events::failures(&other).is_empty());
        assert_eq!(world.stock().await, STOCK + size as i64);
    }
}

#[test]
fn in_an_outage_everything_goes_back_before_the_deadline() {
    run_apart([Reply::Hang, Reply::Error(400, "ThrottlingException")].map(async |reply| {
        let world = shop().await;
        let function = world.start().await;
        world.db.wire().inject(move |_| Some(Fault::Before(reply.clone())));
        let answer = function.invoke(&batch(10_000), AMPLE).await.unwrap();
        assert_eq!((events::failures(&answer).len(), world.stock().await), (10_000, STOCK));
    }));
}

#[tokio::test]
#[ignore = "needs a server with SQS's API, such as moto, in CHECKOUT_TEST_SQS"]
async fn through_a_real_queue_each_message_ends_as_stock_or_in_the_dead_letter_queue() {
    let (world, endpoint) = (shop().await, std::env::var("CHECKOUT_TEST_SQS").unwrap());
    let sqs = async |action: &str, body: Value| {
        let request = checkout::client_builder()
            .unwrap()
            .no_proxy()
            .build()
            .unwrap()
            .post(&endpoint)
            .header("x-amz-target", format!("AmazonSQS.{action}"));
        let request = request.header(
            "authorization",
            "AWS4-HMAC-SHA256 Credential=test/20270101/us-east-1/sqs/aws4_request",
        );
        let response = request
            .header("content-type", "application/x-amz-json-1.0")
            .body(body.to_string())
            .send()
            .await;
        response.unwrap().error_for_status().unwrap().json::<Value>().await.unwrap_or_default()
    };
    let create = async |attributes| {
        sqs("CreateQueue", json!({"QueueName": uuid::Uuid::new_v4(), "Attributes": attributes}))
            .await["QueueUrl"]
            .take()
    };
    let receive = async |queue: &Value| -> Vec<Value> {
        let mut received =
            sqs("ReceiveMessage", json!({"QueueUrl": queue, "MaxNumberOfMessages": 10})).await;
        serde_json::from_value(received["Messages"].take()).unwrap_or_default()
    };
    let dead = create(json!({})).await;
    let arn = sqs("GetQueueAttributes", json!({"QueueUrl": dead, "AttributeNames": ["QueueArn"]}))
        .await["Attributes"]["QueueArn"]
        .take();
    let redrive = json!({"deadLetterTargetArn": arn, "maxReceiveCount": 3}).to_string();
    let queue = create(json!({"VisibilityTimeout": "1", "RedrivePolicy": redrive})).await;
    for body in [restock("a", 5), restock("a", 5), restock("b", 2), json!("junk")] {
        sqs("SendMessage", json!({"QueueUrl": queue, "MessageBody": body.to_string()})).await;
    }

    // What Lambda's poller does. It loses the first answer, so that all four come again.
    let function = world.start().await;
    for round in 0..5 {
        let messages = receive(&queue).await;
        let text = |message: &Value, name| message[name].as_str().unwrap().to_owned();
        let event = events::batch(
            messages.iter().map(|m| events::message(text(m, "MessageId"), text(m, "Body"))),
        );
        let answer = function.invoke(&event, AMPLE).await.unwrap();
        for done in messages
            .iter()
            .filter(|m| round > 0 && !events::failures(&answer).contains(&&*text(m, "MessageId")))
        {
            sqs(
                "DeleteMessage",
                json!({"QueueUrl": queue, "ReceiptHandle": done["ReceiptHandle"]}),
            )
            .await;
        }
        tokio::time::sleep(Duration::from_millis(1200)).await;
    }
    assert_eq!((world.stock().await, receive(&queue).await.len()), (STOCK + 7, 0));
    assert_eq!(
        Vec::from_iter(receive(&dead).await.iter().map(|message| message["Body"].clone())),
        ["\"junk\""]
    );
}
