//! `idempost inspect`.

use std::{io::Write, process::ExitCode, time::SystemTime};

use lambda_http::Body;
use serde_json::{Value, json};

use super::{
    report::{self, Report, time},
    source::{self, Access, Source},
};
use crate::{Actor, BoxError, Idempotency, Key, Record, orders::CREATE_ORDER};

/// Show what is stored for an actor and key
///
/// It only reads: from a local data file or, with --table, from a deployed record table.
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 a record was found, 1 there is none, 2 the look-up failed.")]
pub struct Options {
    /// The actor, as in the log line: 'jwt:local#alice', say
    #[arg(long, value_parser = actor)]
    actor: Actor,
    /// The idempotency key
    #[arg(long, allow_hyphen_values = true)]
    key: String,
    /// The operation, as in the log line
    #[arg(long, default_value = CREATE_ORDER)]
    operation: String,
    #[command(flatten)]
    source: Source,
    /// The steps table, to show where an unfinished request's step stands
    #[arg(long, value_name = "NAME")]
    steps_table: Option<String>,
    /// The operation keeps each record in its item, in --table
    #[arg(long, requires = "table")]
    one_write: bool,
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
    // A mistyped key must not pass for an order that did not go through.
    let key = match &*options.operation {
        CREATE_ORDER => {
            options.key.parse().map_err(|_| "--key must be a UUID for create-order. For another operation, name it with --operation")?
        }
        _ => Key::text(&options.key).map_err(|_| "--key must have 1 to 255 characters")?,
    };
    let source = options.source.open(source::RECORDS, Access::Read).await?;
    let mut idempotency = Idempotency::new(source.client.clone(), &source.table)
        .partition_key(options.partition_key)
        .ttl_attribute(options.ttl_attribute);
    if let Some(name) = options.sort_key {
        idempotency = idempotency.sort_key(name);
    }
    if let Some(name) = options.steps_table.or(source.is_file.then(|| source::STEPS.into())) {
        idempotency = idempotency.steps_table(name);
    }
    let name = &*options.operation.leak();
    let mut operation = idempotency.operation(name);
    if options.one_write {
        operation = operation.one_write(&source.table);
    }
    let found = operation
        .inspect(options.actor.clone(), key.clone())
        .await
        .map_err(source::failed("read the record"))?;

    let mut report = vec![
        ("state", json!(found.as_ref().map_or("absent", state))),
        ("actor", json!(options.actor.as_str())),
        ("operation", json!(name)),
        ("key", json!(key)),
    ];
    match &found {
        Some(record) => report.extend(details(record)),
        None => {
            let note = format!(
                "Only the operation {name:?} was looked under. If the request's log line has another, name it with --operation."
            );
            report.push(("note", json!(note)));
        }
    }
    match options.json {
        true => writeln!(std::io::stdout(), "{:#}", Value::from_iter(report))?,
        false => report::print(&mut std::io::stdout(), &report)?,
    }
    Ok(ExitCode::from(u8::from(found.is_none())))
}

fn state(record: &Record) -> &'static str {
    match record.owed_by {
        Some(_) => "unfinished",
        None if record.expires_at.is_none_or(|time| time > SystemTime::now()) => "stored",
        None => "expired",
    }
}

fn details(record: &Record) -> Report {
    let mut report = vec![
        ("requestId", json!(record.request_id)),
        ("createdAt", time(record.created_at)),
        ("hash", json!(hex::encode(record.hash))),
    ];
    if let Some(owed) = &record.owed_by {
        report.extend([("step", json!(owed.name)), ("token", json!(owed.token))]);
        report.extend(owed.step.iter().flat_map(report::progress));
    }
    let Some(response) = &record.response else { return report };
    let headers = response.headers().iter();
    let headers = headers
        .map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())));
    report.extend([
        ("retryUntil", json!(record.retry_until.map(time))),
        ("expiresAt", json!(record.expires_at.map(time))),
        ("status", json!(response.status().as_u16())),
        ("headers", headers.collect()),
        match response.body() {
            Body::Binary(bytes) => ("bodyBase64", json!(aws_smithy_types::base64::encode(bytes))),
            text => ("body", json!(String::from_utf8_lossy(text))),
        },
    ]);
    report
}
