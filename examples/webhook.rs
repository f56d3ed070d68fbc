//! A Standard Webhooks receiver: it verifies the signature, keys on the event's id, and answers
//! every redelivery with a 2xx.
//!
//!     cargo run --example webhook

use aws_sdk_dynamodb::types::{
    AttributeValue::{N, S},
    Update,
};
use idempost::{
    Actor, BoxError, Call, Commit, Error, Idempotency, Operation, Request, Response, json_body,
    testing::TestDb,
};
use serde::Deserialize;
use serde_json::json;
use standardwebhooks::Webhook;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    PaymentSucceeded {
        data: Payment,
    },
    /// The sender would retry anything else for days.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Payment {
    account: String,
    cents: u64,
}

struct Receiver {
    operation: Operation,
    signatures: Webhook,
    accounts: String,
}

impl Receiver {
    fn new(idempotency: &Idempotency, signatures: Webhook, accounts: String) -> Self {
        let operation =
            idempotency.operation("payment-webhook").text_keys().key_header("webhook-id");
        Self { operation, signatures, accounts }
    }

    async fn receive(&self, request: Request) -> Response {
        // The signature covers the id, and is all that vouches for the sender.
        let signed = self.signatures.verify(request.body(), request.headers());
        let actor =
            signed.map_err(|_| Error::Unauthenticated).and(Actor::authenticated("payments"));
        let (event, error) = match json_body::<Event>(request.body()) {
            Ok(event) => (event, None),
            Err(error) => (Event::Other, Some(error)),
        };
        let work = |(), _| async {
            let done = Commit::new(Response::default());
            let Event::PaymentSucceeded { data } = &event else { return Ok(done) };
            let credit = Update::builder()
                .table_name(&self.accounts)
                .key("pk", S(data.account.clone()))
                .update_expression("ADD cents :cents")
                .expression_attribute_values(":cents", N(data.cents.to_string()));
            Ok(done.write(credit.build()?))
        };
        // No request fields: the id alone says which event it is, however its envelope has changed.
        self.operation
            .run(Call::from_request(&request, actor), error.map_or(Ok(()), Err), work)
            .await
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (db, secret) = (TestDb::start(), || Webhook::from_bytes(b"an example's secret".into()));
    let receiver = Receiver::new(&db.idempotency().await, secret()?, db.table(&["pk"]).await);
    let deliver = async |sender: Webhook, id: &str, kind: &str, attempt: u32| {
        let body =
            json!({"type": kind, "attempt": attempt, "data": {"account": "alice", "cents": 500}});
        let (body, now) = (body.to_string(), std::time::UNIX_EPOCH.elapsed()?.as_secs() as i64);
        let request = lambda_http::http::Request::post("/webhooks")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", sender.sign(id, now, body.as_bytes())?);
        Ok::<_, BoxError>(receiver.receive(request.body(body.into())?).await.status())
    };

    let forger = Webhook::from_bytes(b"a guess".into())?;
    assert_eq!(deliver(forger, "msg_1", "payment_succeeded", 1).await?, 401);
    db.wire().lose_next_reply();
    for attempt in 1..=3 {
        assert_eq!(deliver(secret()?, "msg_1", "payment_succeeded", attempt).await?, 200);
    }
    assert_eq!(deliver(secret()?, "msg_2", "payment_succeeded", 1).await?, 200);
    assert_eq!(deliver(secret()?, "msg_3", "something_new", 1).await?, 200);

    let balance = db.items(&receiver.accounts).await[0]["cents"].clone();
    println!("Two payments of 500, delivered four times, left {balance:?}");
    assert_eq!(balance, N("1000".into()));
    Ok(())
}

#[test]
fn each_event_is_credited_once() -> Result<(), BoxError> {
    main()
}
