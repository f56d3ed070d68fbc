//! An effect outside DynamoDB, made safe: the transaction writes an outbox item, and a consumer of
//! the table's stream sends the email afterwards. All three items share one table.
//!
//!     cargo run --example outbox

use aws_sdk_dynamodb::types::{AttributeValue::S, Put};
use futures_util::future::join_all;
use idempost::{
    Attempt, BoxError, Call, Commit, Idempotency, Operation, Response, json_body, json_response,
    testing::{TestDb, post},
};
use lambda_http::{Request, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

#[derive(Clone, Serialize, Deserialize)]
struct Invitation {
    email: String,
}

async fn invite(operation: &Operation, table: &str, request: Request) -> Response {
    let work = |invitation: Invitation, attempt: Attempt| async move {
        let id = Uuid::new_v4();
        let item = |kind: &str| {
            let put = Put::builder().table_name(table).item("PK", S(format!("invitation#{id}")));
            put.item("SK", S(kind.into())).item("email", S(invitation.email.clone()))
        };
        // A stream can deliver an item twice, so the consumer gives this token to the mail provider.
        let message = item("outbox").item("token", S(attempt.token().to_string()));
        let accepted = json_response(StatusCode::ACCEPTED, &json!({"invitationId": id}))?;
        Ok(Commit::new(accepted).write(item("details").build()?).write(message.build()?))
    };
    operation.run(Call::from_lambda(&request), json_body(request.body()), work).await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let db = TestDb::start();
    let table = db.table(&["PK", "SK"]).await;
    let idempotency = Idempotency::new(db.client(), &table)
        .partition_key("PK")
        .sort_key("SK")
        .ttl_attribute("ttl");
    let operation = idempotency.log_to(|_| {}).operation("invite");

    // All five run the work. Had it sent the email itself, there would be five emails.
    db.wire().race(5);
    db.wire().lose_next_reply();
    let key = Uuid::new_v4();
    let send =
        |_| invite(&operation, &table, post("/", "alice", key, r#"{"email":"bob@example.com"}"#));
    let answers = join_all((0..5).map(send)).await;
    assert!(
        answers.iter().all(|answer| answer.status() == 202 && answer.body() == answers[0].body())
    );

    let items = db.items(&table).await;
    let outbox: Vec<_> = items.iter().filter(|item| item["SK"] == S("outbox".into())).collect();
    println!("Five racing requests left this in the outbox: {outbox:?}");
    assert_eq!((outbox.len(), items.len()), (1, 3));
    Ok(())
}

#[test]
fn racing_requests_leave_one_message() -> Result<(), BoxError> {
    main()
}
