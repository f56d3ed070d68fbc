//! What the real binaries are started with and sent.

use std::{ffi::OsStr, process::Command};

pub use idempost::testing::Process;
use idempost::testing::lambda_command;
use serde_json::Value;
use uuid::Uuid;

pub fn command(program: impl AsRef<OsStr>, endpoint: &str, orders: &str, records: &str) -> Command {
    let mut command = lambda_command(program, endpoint);
    command.envs([("ORDERS_TABLE", orders), ("IDEMPOTENCY_TABLE", records)]);
    command
}

/// `events/create-order.json` with this key and quantity.
pub fn order_event(key: Uuid, quantity: u32) -> Value {
    let mut event: Value =
        serde_json::from_str(include_str!("../../../events/create-order.json")).unwrap();
    event["headers"]["idempotency-key"] = key.to_string().into();
    event["body"] = format!(r#"{{"productId":"sku-1","quantity":{quantity}}}"#).into();
    event
}
