//! A log line, and the metrics embedded in it.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use uuid::Uuid;

use crate::{error::Error, identity::key::Key};

/// How a request, a run of a step, or a tick ended.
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
    /// It was told to retry, or was dropped, and may or may not have committed.
    Unknown,
    /// It met a fault in code, permissions or tables. The client may still have been told to retry.
    Defect,
    /// It was answered by [`Operation::read`](crate::Operation::read).
    Read,
    /// A step ran, and has ended.
    StepDone,
    /// A step's run did not end it.
    StepFailed,
    /// The finisher looked through the unfinished steps.
    Tick,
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

/// What is logged. It holds no header but the key, no body, and no step's input.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LogLine<'a> {
    /// How it ended.
    pub outcome: Outcome,
    /// The HTTP status that was sent, or 0 if none was.
    #[serde(skip_serializing_if = "is_zero")]
    pub status: u16,
    /// The problem's code, for an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
    /// The operation's name.
    pub operation: &'a str,
    /// The caller, if there was one.
    pub actor: Option<&'a str>,
    /// The key, if there was a usable one.
    pub key: Option<Key>,
    /// On Lambda, the invocation's id. For a step, that of the request that began it.
    pub request_id: &'a str,
    /// For a message or a stream's record, its own id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_id: Option<&'a str>,
    /// One, and one more for each retry within the request.
    pub attempts: u32,
    /// Milliseconds from the start to the line.
    pub duration_ms: f64,
    /// What lay behind a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// For a run of a step, which.
    #[serde(flatten)]
    pub step: Option<&'a StepRun>,
    /// For a tick, what it did and left.
    #[serde(flatten)]
    pub tick: Option<Tick>,
    #[serde(skip)]
    pub(crate) namespace: &'a str,
}

/// The run of a step that a [`LogLine`] is about.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepRun {
    /// The step's name.
    pub step: String,
    /// Its token.
    pub token: Uuid,
    /// The id of the request or invocation that ran it.
    pub run_by: String,
}

/// What one tick of the finisher did, and left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tick {
    /// How many steps it ended.
    pub finished_steps: usize,
    /// How many it found and did not end, the parked ones included.
    pub unfinished_steps: usize,
    /// How many wait for an operator.
    pub parked_steps: usize,
    /// The age of the oldest unfinished one that is not parked.
    pub oldest_step_seconds: u64,
    /// Whether it could not look at every step and every due timer, so that there may be more.
    pub is_partial: bool,
}

impl Tick {
    /// A partial tick publishes only bad news. The alarms treat its silence as trouble.
    fn metrics(self) -> Option<&'static [Metric]> {
        const PARKED: Metric = Metric { name: "parkedSteps" };
        match self {
            Self { is_partial: false, .. } => Some(&[PARKED, Metric { name: "oldestStepSeconds" }]),
            Self { parked_steps: 1.., .. } => Some(&[PARKED]),
            _ => None,
        }
    }
}

fn is_zero(status: &u16) -> bool {
    *status == 0
}

#[derive(Serialize)]
struct Embedded<'a> {
    #[serde(flatten)]
    line: &'a LogLine<'a>,
    #[serde(rename = "_aws", skip_serializing_if = "Option::is_none")]
    metadata: Option<Metadata<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Metadata<'a> {
    timestamp: u64,
    cloud_watch_metrics: [Directive<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Directive<'a> {
    namespace: &'a str,
    dimensions: [&'a [&'a str]; 1],
    metrics: &'a [Metric],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Metric {
    name: &'static str,
}

impl LogLine<'_> {
    /// One line of JSON that is also a CloudWatch embedded metric.
    pub fn to_emf(&self) -> String {
        // Few, because every metric is billed monthly for every value of its dimensions.
        let metrics: Option<(&[&str], &[Metric])> = match self.outcome {
            Outcome::StepDone | Outcome::StepFailed => None,
            Outcome::Tick => self.tick.and_then(Tick::metrics).map(|metrics| (&[][..], metrics)),
            _ => Some((&["outcome"], &[Metric { name: "attempts" }])),
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let metadata = metrics.map(|(dimensions, metrics)| Metadata {
            timestamp: now.as_millis() as u64,
            cloud_watch_metrics: [Directive {
                namespace: self.namespace,
                dimensions: [dimensions],
                metrics,
            }],
        });
        serde_json::to_string(&Embedded { line: self, metadata }).expect("strings and numbers")
    }
}
