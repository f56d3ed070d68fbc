//! An unfinished step, and its stored format (docs/format.md).

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use uuid::Uuid;

use crate::{
    error::BoxError,
    store::{
        Item,
        attributes::Fields,
        record::{NEXT_PREFIX, Nonce, Origin, Retention},
    },
};

pub(super) const KEY: &str = "pk";
pub(super) const STATE: &str = "state";
pub(super) const VALUE: &str = "value";
pub(super) const GIVEN: &str = "given";
const LATER_PREFIX: &str = "later#";

/// A step's key. Its prefix lets a stream of keys alone pick out the background steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepId {
    /// Whoever commits it goes on to run it.
    Next(Uuid),
    /// It is left for the finisher.
    Later(Uuid),
}

impl StepId {
    pub fn token(self) -> Uuid {
        let (Self::Next(token) | Self::Later(token)) = self;
        token
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Next(token) => write!(f, "{NEXT_PREFIX}{token}"),
            Self::Later(token) => write!(f, "{LATER_PREFIX}{token}"),
        }
    }
}

impl FromStr for StepId {
    type Err = BoxError;

    fn from_str(text: &str) -> Result<Self, BoxError> {
        match (text.strip_prefix(NEXT_PREFIX), text.strip_prefix(LATER_PREFIX)) {
            (Some(token), _) => Ok(Self::Next(token.parse()?)),
            (_, Some(token)) => Ok(Self::Later(token.parse()?)),
            _ => Err("the stored key is not a step's".into()),
        }
    }
}

/// It has no `Debug`, since its input and values are never logged.
#[derive(Clone)]
pub(crate) struct StoredStep {
    pub id: StepId,
    pub name: String,
    /// JSON, as the two values are.
    pub input: String,
    /// What its outside call returned, if a run has ended without its commit since.
    pub value: Option<String>,
    /// What an operator says that the call returned. It is used in place of `value`.
    pub given: Option<String>,
    pub origin: Origin,
    /// If the step owes its request an answer, how long that is to be kept.
    pub owes: Option<Retention>,
    /// When it was committed or, for a timer, when it is due.
    pub left_at: SystemTime,
    /// How long after the first run automatic runs stop.
    pub run_for: Duration,
    pub state: StepState,
}

/// Where a step stands. It is replaced whole, if its version is still the one that was read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StepState {
    pub version: u32,
    /// How many runners may have reached the outside.
    pub runs: u32,
    /// How many of the finisher's tries have not ended it.
    pub failures: u32,
    /// How many of the finisher's latest tries, in a row, never let it go.
    pub deaths: u32,
    pub holder: Option<Nonce>,
    pub held_until: SystemTime,
    /// When the finisher may take it.
    pub due_at: SystemTime,
    /// The end of a wait that the provider asked for, which binds requests too.
    pub not_before: Option<SystemTime>,
    pub parks_at: Option<SystemTime>,
    pub last_failure: Option<String>,
    /// A run has reached `Run::once`, so a value that is given by hand will stand in for the call.
    pub uses_once: bool,
    /// It owes an answer, but no record waits for one.
    pub is_orphan: bool,
}

/// The part of a step that a tick lists.
pub(super) struct Summary {
    pub id: StepId,
    pub name: String,
    pub left_at: SystemTime,
    pub state: StepState,
}

impl Summary {
    pub const ATTRIBUTES: &[&str] = &[KEY, "name", "leftAt", STATE];

    pub fn decode(item: Item) -> Result<Self, BoxError> {
        naming_the_item(item, Self::take)
    }

    fn take(item: &mut Fields) -> Result<Self, BoxError> {
        Ok(Self {
            id: item.take::<String>(KEY)?.parse()?,
            name: item.take("name")?,
            left_at: item.take("leftAt")?,
            state: StepState::decode(item.take(STATE)?)?,
        })
    }
}

impl StoredStep {
    /// A new step's item. Values come only with [`Table::update`](super::table::Table::update).
    pub(super) fn encode(&self) -> Item {
        let owes = self.owes.map(|retention| {
            Fields::default()
                .with("retryWindow", retention.retry_window)
                .with("keep", retention.keep)
        });
        let item = Fields::default()
            .with(KEY, self.id.to_string())
            .with("name", self.name.clone())
            .with("input", self.input.clone())
            .with("request", self.origin.encode())
            .with_some("owes", owes)
            .with("leftAt", self.left_at)
            .with("runFor", self.run_for)
            .with(STATE, self.state.encode());
        item.0
    }

    pub(super) fn decode(item: Item) -> Result<Self, BoxError> {
        naming_the_item(item, Self::take)
    }

    pub(super) fn summary(&self) -> Summary {
        let Self { id, left_at, .. } = *self;
        Summary { id, name: self.name.clone(), left_at, state: self.state.clone() }
    }

    fn take(item: &mut Fields) -> Result<Self, BoxError> {
        let Summary { id, name, left_at, state } = Summary::take(item)?;
        let owes = match item.take_some::<Fields>("owes")? {
            Some(mut owes) => Some(Retention {
                retry_window: owes.take("retryWindow")?,
                keep: owes.take("keep")?,
            }),
            None => None,
        };
        Ok(Self {
            id,
            name,
            input: item.take("input")?,
            value: item.take_some(VALUE)?,
            given: item.take_some(GIVEN)?,
            origin: Origin::decode(&mut item.take("request")?, None)?,
            owes,
            left_at,
            run_for: item.take("runFor")?,
            state,
        })
    }
}

fn naming_the_item<T>(
    item: Item,
    take: fn(&mut Fields) -> Result<T, BoxError>,
) -> Result<T, BoxError> {
    let key = item.get(KEY).and_then(|key| key.as_s().ok()).cloned().unwrap_or_default();
    take(&mut Fields(item)).map_err(|cause| format!("step {key:?}: {cause}").into())
}

impl StepState {
    pub(super) fn encode(&self) -> Fields {
        Fields::default()
            .with("version", self.version)
            .with("runs", self.runs)
            .with("failures", self.failures)
            .with_some("deaths", (self.deaths > 0).then_some(self.deaths))
            .with_some("holder", self.holder)
            .with("heldUntil", self.held_until)
            .with("dueAt", self.due_at)
            .with_some("notBefore", self.not_before)
            .with_some("parksAt", self.parks_at)
            .with_some("lastFailure", self.last_failure.clone())
            .with_some("usesOnce", self.uses_once.then_some(true))
            .with_some("orphan", self.is_orphan.then_some(true))
    }

    fn decode(mut fields: Fields) -> Result<Self, BoxError> {
        Ok(Self {
            version: fields.take("version")?,
            runs: fields.take("runs")?,
            failures: fields.take("failures")?,
            deaths: fields.take_some("deaths")?.unwrap_or(0),
            holder: fields.take_some("holder")?,
            held_until: fields.take("heldUntil")?,
            due_at: fields.take("dueAt")?,
            not_before: fields.take_some("notBefore")?,
            parks_at: fields.take_some("parksAt")?,
            last_failure: fields.take_some("lastFailure")?,
            uses_once: fields.take_some("usesOnce")?.unwrap_or(false),
            is_orphan: fields.take_some("orphan")?.unwrap_or(false),
        })
    }
}
