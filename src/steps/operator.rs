//! What an operator sees of the steps, and does with them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use super::{
    Steps,
    lease::{self, StepStatus},
    scan::Scan,
    stored::{StepId, StoredStep},
    timers,
};
use crate::{
    error::BoxError,
    identity::{actor::Actor, key::Key},
    pacing::budget::Budget,
    store::{Item, failure::Failure},
};

/// How long an operator waits for one item.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// A step that has not ended. Its input is not shown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnfinishedStep {
    /// What the provider knows it by, and what resumes it.
    pub token: Uuid,
    /// Its name.
    pub name: String,
    /// Where it stands.
    pub status: StepStatus,
    /// The caller whose request left it.
    pub actor: Actor,
    /// That request's operation.
    pub operation: String,
    /// That request's key.
    pub key: Key,
    /// That request's id.
    pub request_id: String,
    /// Whether that request still waits for its answer.
    pub owes_answer: bool,
    /// When a commit left it or, for a timer, when it is due.
    pub left_at: SystemTime,
    /// When automatic runs stop, once there has been one. `None` if a run has parked it.
    pub parks_at: Option<SystemTime>,
    /// How many requests and finishers have run it.
    pub runs: u32,
    /// Why its last run failed.
    pub last_failure: Option<String>,
}

/// Every step and then every timer, a page at a time.
pub(crate) struct Listing<'a> {
    steps: Scan<'a>,
    timers: Option<Scan<'a>>,
}

/// An item that cannot be read spoils no other.
type Page = Vec<Result<StoredStep, BoxError>>;

impl Listing<'_> {
    pub async fn next(&mut self) -> Option<Result<Page, Failure>> {
        if let Some(page) = self.steps.next().await {
            return Some(page.map(|items| items.into_iter().map(StoredStep::decode).collect()));
        }
        Some(
            self.timers
                .as_mut()?
                .next()
                .await?
                .map(|items| items.into_iter().map(decode_timer).collect()),
        )
    }
}

fn decode_timer(timer: Item) -> Result<StoredStep, BoxError> {
    StoredStep::decode(timers::as_step(timer)?)
}

impl<'a> Steps<'a> {
    pub fn list(self) -> Result<Listing<'a>, Failure> {
        let whole = |table| Scan::new(table, &[], None);
        Ok(Listing { steps: whole(self.table()?), timers: self.timers().map(whole) })
    }

    /// The step with this token, unless it has ended or is a timer that still waits.
    pub async fn find(self, token: Uuid) -> Result<Option<StoredStep>, Failure> {
        match self.read(StepId::Next(token)).await? {
            None => self.read(StepId::Later(token)).await,
            found => Ok(found),
        }
    }

    /// A timer's key begins with its time, so this has to look through them all.
    #[cfg(feature = "cli")]
    pub async fn find_timer(self, token: Uuid) -> Result<Option<StoredStep>, Failure> {
        let Some(table) = self.timers() else { return Ok(None) };
        let mut scan = Scan::new(table, &[], None);
        while let Some(page) = scan.next().await {
            let mut timers = page?.into_iter().flat_map(decode_timer);
            if let Some(timer) = timers.find(|timer| timer.id.token() == token) {
                return Ok(Some(timer));
            }
        }
        Ok(None)
    }

    pub fn is_parked(self, step: &StoredStep) -> bool {
        lease::status(&step.state, self.now()) == StepStatus::Parked
    }

    /// Makes a parked step due, with `step.given` as its call's value if there is one. False if
    /// somebody else has changed it first.
    pub async fn resume(self, mut step: StoredStep) -> Result<bool, Failure> {
        let table = self.table()?;
        step.state = lease::resumed(&step.state);
        let budget = Budget::of(PATIENCE);
        let is_done = budget.persist(|| table.update(&step)).await?;
        if is_done || budget.attempts() == 1 {
            return Ok(is_done);
        }
        // It may have been an earlier send of our own, whose reply was lost.
        Ok(self
            .read(step.id)
            .await?
            .is_none_or(|now| now.given == step.given && !self.is_parked(&now)))
    }

    /// Deletes a step without running it. False if somebody else has changed it first.
    #[cfg(feature = "cli")]
    pub async fn discard(self, step: &StoredStep) -> Result<bool, Failure> {
        let table = self.table()?;
        let budget = Budget::of(PATIENCE);
        let is_done = budget.persist(|| table.discard(step)).await?;
        // It may have been an earlier send of our own, whose reply was lost.
        Ok(is_done || (budget.attempts() > 1 && self.read(step.id).await?.is_none()))
    }

    pub fn view(self, step: &StoredStep) -> UnfinishedStep {
        let scope = &step.origin.scope;
        UnfinishedStep {
            token: step.id.token(),
            name: step.name.clone(),
            status: lease::status(&step.state, self.now()),
            actor: scope.actor.clone(),
            operation: scope.operation.clone(),
            key: scope.key.clone(),
            request_id: step.origin.request_id.clone(),
            owes_answer: step.owes.is_some() && !step.state.is_orphan,
            left_at: step.left_at,
            parks_at: step.state.parks_at.filter(|time| *time != UNIX_EPOCH),
            runs: step.state.runs,
            last_failure: lease::last_failure(&step.state, self.now()),
        }
    }

    async fn read(self, id: StepId) -> Result<Option<StoredStep>, Failure> {
        let table = self.table()?;
        Budget::of(PATIENCE).persist(|| table.get(id)).await
    }
}
