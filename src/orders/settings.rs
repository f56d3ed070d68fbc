//! The function's environment variables.

use std::time::Duration;

use aws_sdk_dynamodb::Client;
use idempost::{Idempotency, Lookup};

/// The arguments of [`Orders::new`](super::Orders::new), from environment variables as `variable`
/// gives them. The error names the one at fault.
pub fn settings(
    client: Client,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(Idempotency, String), String> {
    // A template declares a variable that is not in use as empty.
    let variable = |name| variable(name).map(|v| v.trim().to_owned()).filter(|v| !v.is_empty());
    let table = |name| {
        let table = variable(name)
            .ok_or(format!("{name} is not set. Set it to a DynamoDB table's name."))?;
        let is_name = table.len() >= 3
            && table.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/".contains(c));
        is_name
            .then_some(table.clone())
            .ok_or(format!("{name} must be a DynamoDB table's name or ARN, not {table:?}."))
    };
    let hours = |name, default: u32| {
        let parse = |text: String| {
            text.parse()
                .map_err(|_| format!("{name} must be a whole number of hours, not {text:?}."))
        };
        variable(name).map_or(Ok(default), parse).map(|hours| Duration::from_secs(3600) * hours)
    };

    let lookup = match variable("IDEMPOTENCY_LOOKUP").as_deref() {
        None | Some("first") => Lookup::First,
        Some("skip") => Lookup::Skip,
        Some(other) => {
            return Err(format!("IDEMPOTENCY_LOOKUP must be `first` or `skip`, not {other:?}."));
        }
    };
    let mut idempotency = Idempotency::new(client, table("IDEMPOTENCY_TABLE")?)
        .lookup(lookup)
        .retention(hours("RETRY_WINDOW_HOURS", 24)?, hours("RETENTION_HOURS", 168)?)
        .map_err(|rule| format!("RETRY_WINDOW_HOURS and RETENTION_HOURS: {rule}."))?;
    if let Some(namespace) = variable("METRICS_NAMESPACE") {
        idempotency = idempotency.metrics_namespace(namespace);
    }
    Ok((idempotency, table("ORDERS_TABLE")?))
}
