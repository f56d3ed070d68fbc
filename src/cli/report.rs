//! Named values, as text or as JSON.

use std::{io::Write, time::SystemTime};

use aws_sdk_dynamodb::primitives::{DateTime, DateTimeFormat};
use serde_json::{Value, json};

use crate::UnfinishedStep;

pub type Report = Vec<(&'static str, Value)>;

pub fn time(time: SystemTime) -> Value {
    json!(DateTime::from(time).fmt(DateTimeFormat::DateTime).ok())
}

/// Where a step stands.
pub fn progress(step: &UnfinishedStep) -> Report {
    vec![
        ("stepStatus", json!(step.status)),
        ("leftAt", time(step.left_at)),
        ("parksAt", json!(step.parks_at.map(time))),
        ("runs", json!(step.runs)),
        ("lastFailure", json!(step.last_failure)),
    ]
}

/// A step and its request, without its input.
pub fn describe(step: &UnfinishedStep) -> Report {
    let mut report = vec![("token", json!(step.token)), ("step", json!(step.name))];
    report.extend(progress(step));
    report.extend([
        ("owesAnswer", json!(step.owes_answer)),
        ("operation", json!(step.operation)),
        ("actor", json!(step.actor.as_str())),
        ("key", json!(step.key)),
        ("requestId", json!(step.request_id)),
    ]);
    report
}

pub fn print(out: &mut impl Write, report: &Report) -> std::io::Result<()> {
    let mut shown = report.iter().filter(|(_, value)| !value.is_null());
    shown.try_for_each(|(name, value)| writeln!(out, "{name:<12}{}", text(value)))
}

fn text(value: &Value) -> String {
    match value {
        Value::Array(lines) => lines.iter().map(text).collect::<Vec<_>>().join("\n            "),
        Value::String(string) => visible(string),
        other => other.to_string(),
    }
}

/// Stored text must not drive the terminal, or hide a part of itself.
pub fn visible(text: &str) -> String {
    if text.contains(is_hidden) || text.trim() != text { format!("{text:?}") } else { text.into() }
}

fn is_hidden(character: char) -> bool {
    !"\"'\\".contains(character) && character.escape_debug().len() > 1
}
