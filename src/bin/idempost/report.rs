//! Named values, as text or as JSON.

use std::{io::Write, time::SystemTime};

use aws_sdk_dynamodb::primitives::{DateTime, DateTimeFormat};
use idempost::UnfinishedStep;
use serde_json::{Value, json};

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

pub fn print(out: &mut impl Write, report: &Report) -> std::io::Result<()> {
    let mut shown = report.iter().filter(|(_, value)| !value.is_null());
    shown.try_for_each(|(name, value)| writeln!(out, "{name:<12}{}", text(value)))
}

fn text(value: &Value) -> String {
    match value {
        Value::Array(lines) => lines.iter().map(text).collect::<Vec<_>>().join("\n            "),
        // Stored text must not drive the terminal, or hide a part of itself.
        Value::String(string) if string.contains(is_hidden) || string.trim() != string => {
            format!("{string:?}")
        }
        Value::String(string) => string.clone(),
        other => other.to_string(),
    }
}

fn is_hidden(character: char) -> bool {
    !"\"'\\".contains(character) && character.escape_debug().len() > 1
}
