//! A Standard Webhooks receiver: it verifies the signature, keys on the event's id, and answers
//! every redelivery with a 2xx.
//!
//!     cargo run --example webhook

use std::time::Duration;

use aws_sdk_dynamodb::types::{
    AttributeValue::{N, S},
    Update,
};
use idempost::{
    Actor, Attempt, BoxError, Call, Commit, Error, Idempotency, Operation, Request, Response,
    Setback, json_body_up_to, testing::TestDb,
};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use standardwebhooks::Webhook;

/// Senders' events can be far larger than a client's request.
const MAX_EVENT_BYTES: usize = 1024 * 1024;

/// `data` stays unparsed until the type is known, so that a field which nobody reads cannot fail.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    data: &'a RawValue,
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
        let signed = signed.map_err(|_| Error::Unauthenticated);
        let call = Call::from_request(&request, Actor::authenticated("payments"));
        let payment = match signed.and_then(|()| payment_in(request.body())) {
            Ok(payment) => payment,
            Err(error) => return self.operation.reject(call, error),
        };
        let work = |(), attempt: Attempt| {
            let payment = payment.as_ref();
            async move {
                let done = Commit::new(Response::default());
                // The sender would retry anything but a 2xx for days.
                let Some(Payment { account, cents }) = payment else { return Ok(done) };
                if attempt.get(&self.accounts, [("pk", S(account.clone()))]).await?.is_none() {
                    // A 404 would be stored, and replayed for ever.
                    let wait = Duration::from_secs(30);
                    return Err(Setback::retry_after(wait, "the account is not open yet").into());
                }
                let credit = Update::builder()
                    .table_name(&self.accounts)
                    .key("pk", S(account.clone()))
                    .update_expression("ADD cents :cents")
                    .expression_attribute_values(":cents", N(cents.to_string()));
                Ok(done.write(credit.build()?))
            }
        };
        // No request fields: the id alone says which event it is, however its envelope has changed.
        self.operation.run(call, Ok(()), work).await
    }
}

fn payment_in(body: &[u8]) -> Result<Option<Payment>, Error> {
    let Envelope { kind, data } = json_body_up_to(body, MAX_EVENT_BYTES)?;
    let parse = || json_body_up_to(data.get().as_bytes(), MAX_EVENT_BYTES);
    (kind == "payment_succeeded").then(parse).transpose()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (db, secret) = (TestDb::start(), || Webhook::from_bytes(b"an example's secret".into()));
    let receiver = Receiver::new(&db.idempotency().await, secret()?, db.table(&["pk"]).await);
    let deliver = async |sender: Webhook, id: &str, kind: &str, attempt: u32| {
        let data = json!({"account": "alice", "cents": 500, "note": "x".repeat(135_000) + "CUT"});
        let body = json!({"type": kind, "attempt": attempt, "data": data}).to_string();
        // A sender that shortens a note can cut an emoji in half.
        let body = body.replace("CUT", r"\ud83d");
        let now = std::time::UNIX_EPOCH.elapsed()?.as_secs() as i64;
        let request = lambda_http::http::Request::post("/webhooks")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", sender.sign(id, now, body.as_bytes())?);
        Ok::<_, BoxError>(receiver.receive(request.body(body.into())?).await.status())
    };

    let forger = Webhook::from_bytes(b"a guess".into())?;
    assert_eq!(deliver(forger, "msg_1", "payment_succeeded", 1).await?, 401);
    assert_eq!(deliver(secret()?, "msg_1", "payment_succeeded", 1).await?, 503);
    db.put(&receiver.accounts, [("pk", S("alice".into()))]).await;
    db.wire().lose_next_reply();
    for attempt in 2..=4 {
        assert_eq!(deliver(secret()?, "msg_1", "payment_succeeded", attempt).await?, 200);
        db.advance(Duration::from_hours(16 * 24));
    }
    assert_eq!(deliver(secret()?, "msg_2", "payment_succeeded", 1).await?, 200);
    assert_eq!(deliver(secret()?, "msg_3", "something_new", 1).await?, 200);

    let balance = db.items(&receiver.accounts).await[0]["cents"].clone();
    println!("Two payments of 500, delivered five times over a month, left {balance:?}");
    assert_eq!(balance, N("1000".into()));
    Ok(())
}

#[test]
fn each_event_is_credited_once() -> Result<(), BoxError> {
    main()
}
