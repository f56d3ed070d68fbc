//! The one line that each request logs.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::{Error, Key};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// This request's commit went through.
    Created,
    /// It got an earlier request's stored answer.
    Replayed,
    /// Its key belongs to a different request.
    KeyReused,
    /// It got a 4xx: a stored business refusal or, if the line has a `code`, an unstored error.
    Refused,
    /// It was told to retry, and may or may not have committed.
    Unknown,
    /// It met a fault in code, permissions or tables.
    Defect,
    /// It was answered by [`Operation::read`](crate::Operation::read).
    Read,
}

impl Outcome {
    pub(crate) fn of(error: &Error) -> Self {
        match error {
            Error::KeyReused => Self::KeyReused,
            Error::Unavailable(_) => Self::Unknown,
            Error::Defect(_) => Self::Defect,
            _ => Self::Refused,
        }
    }
}

/// What is logged about a request. It holds no header but the key, and no body.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LogLine<'a> {
    /// How it ended.
    pub outcome: Outcome,
    /// The HTTP status that was sent.
    pub status: u16,
    /// The problem's code, for an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
    /// The operation's name.
    pub operation: &'static str,
    /// The caller, if there was one.
    pub actor: Option<&'a str>,
    /// The key, if there was a usable one.
    pub key: Option<Key>,
    /// On Lambda, the invocation's id.
    pub request_id: &'a str,
    /// One, and one more for each retry within the request.
    pub attempts: u32,
    /// Milliseconds from the making of the [`Call`](crate::Call) to its answer.
    pub duration_ms: f64,
    /// What lay behind a defect or an unknown outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip)]
    pub(crate) namespace: &'a str,
}

/// Never the actor or the key: every value of a dimension is billed as a metric.
const DIMENSIONS_AND_METRICS: &str = concat!(
    r#""Dimensions":[["outcome"],["operation","outcome"]],"#,
    r#""Metrics":[{"Name":"durationMs","Unit":"Milliseconds"},{"Name":"attempts","Unit":"Count"}]"#
);

impl LogLine<'_> {
    /// One line of JSON that is also a CloudWatch embedded metric.
    pub fn to_emf(&self) -> String {
        let fields = serde_json::to_string(self).expect("the line is strings and numbers");
        let fields = fields.strip_suffix('}').expect("a struct is an object");
        let namespace = serde_json::Value::from(self.namespace);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        format!(
            r#"{fields},"_aws":{{"Timestamp":{now},"CloudWatchMetrics":[{{"Namespace":{namespace},{DIMENSIONS_AND_METRICS}}}]}}}}"#
        )
    }
}

impl Error {
    /// The chain of sources, as the log line shows it. Not for clients: it can name tables.
    pub fn causes(&self) -> Option<String> {
        // `Display`, because the SDK's `Debug` prints returned items.
        let chain = std::iter::successors(std::error::Error::source(self), |error| error.source());
        chain.map(ToString::to_string).reduce(|outer, inner| format!("{outer}: {inner}"))
    }
}
