//! Lambda's events for each trigger, and a way to give them to a [`Function`].

use std::time::Duration;

use serde_json::{Value, json, value::to_raw_value};

use crate::{
    error::BoxError,
    function::{Function, context},
};

/// Invokes `function` in this process, with `within` until the deadline.
pub async fn invoke(
    function: &Function,
    event: &Value,
    within: Duration,
) -> Result<Value, BoxError> {
    Ok(serde_json::from_str(function.invoke(&to_raw_value(event)?, context(within)).await?.get())?)
}

/// The ids that a partial batch response sends back.
pub fn failures(response: &Value) -> Vec<&str> {
    let failures = response["batchItemFailures"].as_array().expect("a partial batch response");
    failures.iter().map(|failure| failure["itemIdentifier"].as_str().expect("an id")).collect()
}

/// A POST to an HTTP API from `user`, whose actor is `jwt:local#USER`.
pub fn post(path: &str, user: &str, key: impl ToString, body: impl ToString) -> Value {
    json!({
        "version": "2.0",
        "rawPath": path,
        "headers": {"content-type": "application/json", "idempotency-key": key.to_string()},
        "requestContext": {
            "routeKey": format!("POST {path}"),
            "http": {"method": "POST", "path": path},
            "authorizer": {"jwt": {"claims": {"iss": "local", "sub": user}}},
        },
        "body": body.to_string(),
    })
}

/// A batch of [`message`]s, [`fifo_message`]s or [`change`]s.
pub fn batch(records: impl IntoIterator<Item = Value>) -> Value {
    json!({"Records": Value::from_iter(records)})
}

/// A message from a standard queue.
pub fn message(id: impl ToString, body: impl ToString) -> Value {
    json!({
        "messageId": id.to_string(),
        "body": body.to_string(),
        "attributes": {},
        "eventSource": "aws:sqs",
        "eventSourceARN": "arn:aws:sqs:us-east-1:123456789012:test",
    })
}

/// A message from a FIFO queue.
pub fn fifo_message(id: impl ToString, group: &str, body: impl ToString) -> Value {
    let mut message = message(id, body);
    message["attributes"]["MessageGroupId"] = group.into();
    message["eventSourceARN"] = "arn:aws:sqs:us-east-1:123456789012:test.fifo".into();
    message
}

/// The insertion of `item` into `table`, in DynamoDB's JSON: `{"pk": {"S": "a"}}`. Its key is `pk`.
pub fn change(table: &str, sequence_number: u64, item: Value) -> Value {
    json!({
        "eventID": format!("{table}-{sequence_number}"),
        "eventName": "INSERT",
        "eventSource": "aws:dynamodb",
        "eventSourceARN": format!("arn:aws:dynamodb:us-east-1:123456789012:table/{table}/stream/2027-01-01T00:00:00.000"),
        "dynamodb": {"Keys": {"pk": item["pk"]}, "NewImage": item, "SequenceNumber": sequence_number.to_string()},
    })
}

/// The event that makes the finisher tick.
pub fn schedule() -> Value {
    json!({"idempost": "tick"})
}
