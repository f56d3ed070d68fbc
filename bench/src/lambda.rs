//! What the functions are started with and sent.

use std::{ffi::OsStr, process::Command};

pub use idempost::testing::Process;
use idempost::testing::lambda_command;
use serde_json::Value;
use uuid::Uuid;

use crate::database::{ORDERS, RECORDS, STEPS, TIMERS};

/// Every function's business table is the same one, by whichever name it knows it.
pub fn command(program: impl AsRef<OsStr>, endpoint: &str) -> Command {
    let mut command = lambda_command(program, endpoint);
    command.envs(
        ["ORDERS_TABLE", "TICKETS_TABLE", "LEDGER_TABLE", "SHOP_TABLE"].map(|name| (name, ORDERS)),
    );
    command.envs([
        ("IDEMPOTENCY_TABLE", RECORDS),
        ("STEPS_TABLE", STEPS),
        ("TIMERS_TABLE", TIMERS),
    ]);
    command
}

/// `events/create-order.json` with this path, key and body.
pub fn event(path: &str, key: Uuid, body: Value) -> Value {
    let mut event: Value =
        serde_json::from_str(include_str!("../../events/create-order.json")).unwrap();
    (event["rawPath"], event["body"]) = (path.into(), body.to_string().into());
    event["requestContext"]["routeKey"] = format!("POST {path}").into();
    event["headers"]["idempotency-key"] = key.to_string().into();
    event
}
