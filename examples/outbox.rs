//! An outbox: the commit answers at once and leaves a background step, and the finisher sends the
//! email afterwards. The invitation and its record share one table.
//!
//!     cargo run --example outbox

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_sdk_dynamodb::types::{AttributeValue::S, Put};
use futures_util::future::join_all;
use idempost::{
    BoxError, Call, Commit, Function, Idempotency, Operation, Request, Response, Run, StatusCode,
    Step, json_body, json_response,
    testing::{TestDb, events, post},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

#[derive(Clone, Serialize, Deserialize)]
struct Invitation {
    email: String,
}

const SEND_EMAIL: Step<Invitation, ()> = Step::new("send-invitation");

async fn invite(operation: &Operation, table: &str, request: Request) -> Response {
    let work = |invitation: Invitation, _| async move {
        let id = Uuid::new_v4();
        let item = Put::builder()
            .table_name(table)
            .item("PK", S(format!("invitation#{id}")))
            .item("SK", S("details".into()))
            .item("email", S(invitation.email.clone()));
        let accepted = json_response(StatusCode::ACCEPTED, &json!({"invitationId": id}))?;
        Ok(Commit::new(accepted).write(item.build()?).later(&SEND_EMAIL, &invitation))
    };
    operation.run(Call::from_lambda(&request), json_body(request.body()), work).await
}

/// If the call fails, or the process dies, this runs again with the same token.
async fn send_email(
    mailer: Mailer,
    invitation: Invitation,
    run: Run,
) -> Result<Commit<()>, BoxError> {
    run.once(async || mailer.send(run.token(), invitation.email)).await?;
    Ok(Commit::new(()))
}

/// A provider that sends once for each key, and whose first reply to a key is lost.
#[derive(Clone, Default)]
struct Mailer(Arc<Mutex<HashMap<Uuid, String>>>);

impl Mailer {
    fn send(&self, key: Uuid, to: String) -> Result<(), BoxError> {
        self.0.lock().unwrap().insert(key, to).map(drop).ok_or("the connection was reset".into())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (db, mailer) = (TestDb::start(), Mailer::default());
    let (table, sent) = (db.table(&["PK", "SK"]).await, mailer.0.clone());
    let idempotency = Idempotency::new(db.client(), &table)
        .partition_key("PK")
        .sort_key("SK")
        .ttl_attribute("ttl")
        .steps_table(db.table(&["pk"]).await)
        .step_with(&SEND_EMAIL, &mailer, send_email)
        .log_to(|_| {});
    let (operation, function) = (idempotency.operation("invite"), Function::new(&idempotency));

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

    for left in [1, 0] {
        let tick = events::invoke(&function, &events::schedule(), Duration::from_secs(10)).await?;
        println!("A tick of the finisher: {tick}");
        assert_eq!(tick["unfinishedSteps"], left);
    }
    let sent: Vec<String> = sent.lock().unwrap().values().cloned().collect();
    println!("Five racing requests and two runs sent an email to {sent:?}");
    assert_eq!(sent, ["bob@example.com"]);
    Ok(())
}

#[test]
fn racing_requests_send_one_email() -> Result<(), BoxError> {
    main()
}
