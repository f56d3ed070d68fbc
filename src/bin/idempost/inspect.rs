//! `idempost inspect`.

use std::{io::Write, path::PathBuf, process::ExitCode, time::SystemTime};

use aws_config::BehaviorVersion;
use aws_sdk_dynamodb::{
    Client,
    primitives::{DateTime, DateTimeFormat},
};
use idempost::{Actor, BoxError, Idempotency, Key, Record, orders::CREATE_ORDER, testing::engine};
use lambda_http::Body;
use serde_json::{Value, json};

use crate::{data, https};

/// Show what is stored for an actor and key
///
/// It only reads: from a local data file or, with --table, from DynamoDB, using the standard AWS
/// variables and profiles.
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 a record was found, 1 there is none, 2 the look-up failed.")]
pub struct Options {
    /// The actor, as in the log line: 'jwt:local#alice', say
    #[arg(long, value_parser = actor)]
    actor: Actor,
    /// The idempotency key
    #[arg(long)]
    key: Key,
    /// The operation, as in the log line
    #[arg(long, default_value = CREATE_ORDER)]
    operation: String,
    /// The data file of `idempost serve`
    #[arg(long, value_name = "FILE", default_value = data::DEFAULT_FILE)]
    data: PathBuf,
    /// A deployed record table, instead of a file
    #[arg(long, value_name = "NAME", conflicts_with = "data")]
    table: Option<String>,
    /// The table's partition key
    #[arg(long, value_name = "NAME", default_value = "pk")]
    partition_key: String,
    /// The table's sort key, if it has one
    #[arg(long, value_name = "NAME")]
    sort_key: Option<String>,
    /// The table's TTL attribute
    #[arg(long, value_name = "NAME", default_value = "expiresAt")]
    ttl_attribute: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn actor(text: &str) -> Result<Actor, &'static str> {
    Actor::from_log(text).ok_or("copy the whole `actor` of the log line, such as 'jwt:local#alice'")
}

pub async fn run(options: Options) -> Result<ExitCode, BoxError> {
    let idempotency = match options.table {
        Some(table) => Idempotency::new(aws_client().await?, table),
        None => {
            let url = engine::serve(data::snapshot(&options.data)?, ([127, 0, 0, 1], 0).into())?;
            Idempotency::new(engine::client(&url, engine::connector()), data::RECORDS)
        }
    };
    let mut idempotency =
        idempotency.partition_key(options.partition_key).ttl_attribute(options.ttl_attribute);
    if let Some(name) = options.sort_key {
        idempotency = idempotency.sort_key(name);
    }
    let operation = &*options.operation.leak();
    let found = idempotency.operation(operation).inspect(options.actor.clone(), options.key).await;
    let found = found.map_err(|error| {
        format!("cannot read the record: {}", error.causes().unwrap_or_default())
    })?;

    let mut report = vec![
        ("state", json!(found.as_ref().map_or("absent", state))),
        ("actor", json!(options.actor.as_str())),
        ("operation", json!(operation)),
        ("key", json!(options.key)),
    ];
    if let Some(record) = &found {
        report.extend(details(record)?);
    }
    let mut out = std::io::stdout();
    if options.json {
        writeln!(out, "{:#}", Value::from_iter(report))?;
    } else {
        report.iter().try_for_each(|(name, value)| writeln!(out, "{name:<11}{}", text(value)))?;
    }
    Ok(ExitCode::from(u8::from(found.is_none())))
}

async fn aws_client() -> Result<Client, BoxError> {
    let config =
        aws_config::defaults(BehaviorVersion::latest()).http_client(https::client()).load().await;
    config
        .region()
        .ok_or("no Region is set. Set AWS_REGION, or choose a profile with AWS_PROFILE.")?;
    Ok(Client::new(&config))
}

fn state(record: &Record) -> &'static str {
    if record.expires_at > SystemTime::now() { "stored" } else { "expired" }
}

fn details(record: &Record) -> Result<[(&'static str, Value); 8], BoxError> {
    let time = |time| DateTime::from(time).fmt(DateTimeFormat::DateTime).map(Value::from);
    let headers = record.response.headers().iter();
    let headers = headers
        .map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())));
    let body = match record.response.body() {
        Body::Binary(bytes) => ("bodyBase64", json!(aws_smithy_types::base64::encode(bytes))),
        text => ("body", json!(String::from_utf8_lossy(text))),
    };
    Ok([
        ("requestId", json!(record.request_id)),
        ("createdAt", time(record.created_at)?),
        ("retryUntil", time(record.retry_until)?),
        ("expiresAt", time(record.expires_at)?),
        ("hash", json!(hex::encode(record.hash))),
        ("status", json!(record.response.status().as_u16())),
        ("headers", headers.collect()),
        body,
    ])
}

fn text(value: &Value) -> String {
    match value {
        Value::Array(lines) => lines.iter().map(text).collect::<Vec<_>>().join("\n           "),
        // Stored text must not drive the terminal.
        Value::String(string) if string.contains(char::is_control) => format!("{string:?}"),
        Value::String(string) => string.clone(),
        other => other.to_string(),
    }
}
