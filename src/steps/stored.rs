//! An unfinished step, and its stored format (docs/format.md).

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use uuid::Uuid;

use crate::error::BoxError;
use crate::store::{
    Item,
    attributes::Fields,
    record::{Nonce, Origin, Retention},
};

pub(crate) const KEY: &str = "pk";
pub(crate) const STATE: &str = "state";
/// Every attribute but the input.
pub(crate) const SUMMARY: [&str; 7] = [KEY, "name", "request", "owes", "leftAt", "runFor", STATE];

/// A step's key. Its prefix lets a stream of keys alone pick out the background steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StepId {
    pub token: Uuid,
    /// No runner holds it when it is written.
    pub is_later: bool,
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", if self.is_later { "later" } else { "next" }, self.token)
    }
}

impl FromStr for StepId {
    type Err = BoxError;

    fn from_str(text: &str) -> Result<Self, BoxError> {
        match text.split_once('#') {
            Some((kind @ ("later" | "next"), token)) => {
                Ok(Self { token: token.parse()?, is_later: kind == "later" })
            }
            _ => Err("the stored key is not a step's".into()),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StoredStep {
    pub id: StepId,
    pub name: String,
    /// JSON. A listing leaves it out.
    pub input: Option<String>,
    pub origin: Origin,
    /// If the step owes its request an answer, how long that is to be kept.
    pub owes: Option<Retention>,
    pub left_at: SystemTime,
    /// How long after the first run automatic runs stop.
    pub run_for: Duration,
    pub state: StepState,
}

/// All that changes about a step. It is replaced whole, if its version is still the one read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StepState {
    pub version: u32,
    /// How many runners have been let run it.
    pub runs: u32,
    /// How many of the finisher's tries have not ended it.
    pub failures: u32,
    pub holder: Option<Nonce>,
    pub held_until: SystemTime,
    /// When the finisher may take it.
    pub due_at: SystemTime,
    pub parks_at: Option<SystemTime>,
    pub last_failure: Option<String>,
}

impl StoredStep {
    pub(crate) fn encode(&self) -> Item {
        let owes = self.owes.map(|retention| {
            Fields::default()
                .with("retryWindow", retention.retry_window)
                .with("keep", retention.keep)
        });
        let item = Fields::default()
            .with(KEY, self.id.to_string())
            .with("name", self.name.clone())
            .with_some("input", self.input.clone())
            .with("request", self.origin.encode())
            .with_some("owes", owes)
            .with("leftAt", self.left_at)
            .with("runFor", self.run_for)
            .with(STATE, self.state.encode());
        item.0
    }

    pub(crate) fn decode(item: Item) -> Result<Self, BoxError> {
        let mut item = Fields(item);
        let owes = match item.take_some::<Fields>("owes")? {
            Some(mut owes) => Some(Retention {
                retry_window: owes.take("retryWindow")?,
                keep: owes.take("keep")?,
            }),
            None => None,
        };
        Ok(Self {
            id: item.take::<String>(KEY)?.parse()?,
            name: item.take("name")?,
            input: item.take_some("input")?,
            origin: Origin::decode(&mut item.take("request")?, None)?,
            owes,
            left_at: item.take("leftAt")?,
            run_for: item.take("runFor")?,
            state: StepState::decode(item.take(STATE)?)?,
        })
    }
}

impl StepState {
    pub(crate) fn encode(&self) -> Fields {
        Fields::default()
            .with("version", self.version)
            .with("runs", self.runs)
            .with("failures", self.failures)
            .with_some("holder", self.holder)
            .with("heldUntil", self.held_until)
            .with("dueAt", self.due_at)
            .with_some("parksAt", self.parks_at)
            .with_some("lastFailure", self.last_failure.clone())
    }

    fn decode(mut fields: Fields) -> Result<Self, BoxError> {
        Ok(Self {
            version: fields.take("version")?,
            runs: fields.take("runs")?,
            failures: fields.take("failures")?,
            holder: fields.take_some("holder")?,
            held_until: fields.take("heldUntil")?,
            due_at: fields.take("dueAt")?,
            parks_at: fields.take_some("parksAt")?,
            last_failure: fields.take_some("lastFailure")?,
        })
    }
}
