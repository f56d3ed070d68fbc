//! Whoever is running steps: one request, or the finisher on one step.

mod commit;
mod execute;
pub(super) mod off_thread;
mod take;

use std::sync::Arc;

use tokio::time::Instant;
use uuid::Uuid;

pub(super) use self::{commit::Ended, take::Taken};
use super::{
    Steps,
    lease::{Hold, Role},
    stored::{StepId, StoredStep},
};
use crate::{
    log::{
        entry::Entry,
        line::{Outcome, StepRun},
    },
    pacing::budget::Budget,
    redact::causes,
    store::{
        failure::{Failure, Kind},
        record::{Nonce, Origin, Progress, Record},
    },
};

/// How often a request reads a step that its record waits for, before it takes it for lost.
const MAX_MISSES: u32 = 3;

pub(crate) struct Runner<'a> {
    pub(super) steps: Steps<'a>,
    pub(super) budget: &'a Arc<Budget>,
    /// The request's or the invocation's, for the log.
    pub(super) request_id: &'a str,
    pub(super) role: Role,
    /// Marks the steps that this runner holds, and the records that it writes.
    pub(super) nonce: Nonce,
}

impl<'a> Runner<'a> {
    pub fn for_request(
        steps: Steps<'a>,
        budget: &'a Arc<Budget>,
        request_id: &'a str,
        nonce: Nonce,
    ) -> Self {
        Self { steps, budget, request_id, role: Role::Request, nonce }
    }

    pub fn has_table(&self) -> bool {
        self.steps.registry.table.is_some()
    }

    /// Ends the step that a request's record waits for, and any that this runner goes on to.
    /// `known` is that step, if the request has just left it. Gives the record as it is afterwards.
    pub async fn finish(
        &self,
        origin: &Origin,
        token: Uuid,
        mut known: Option<Box<StoredStep>>,
    ) -> Result<Record, Failure> {
        for _ in 0..MAX_MISSES {
            let mut next = Some(StepId::Next(token));
            while let Some(id) = next.take()
                && let Taken::Held(step) = self.take(id, known.take()).await?
            {
                match self.run(*step).await.map_err(|(_, failure)| failure)? {
                    Ended::Answered(record) => return Ok(*record),
                    Ended::Next(step) => {
                        next = Some(step.id);
                        known = Some(step);
                    }
                    Ended::Quietly => {}
                }
            }
            let record = self.budget.retry(|| self.steps.settings.record(origin, self.budget));
            let deleted = || Failure::defect("the unfinished record has been deleted");
            let record = record.await?.ok_or_else(deleted)?;
            if !matches!(record.progress, Progress::Owed { token: owed, .. } if owed == token) {
                return Ok(record);
            }
            // Two reads can see one item of a transaction, and not yet the other.
            self.budget.pause(Failure::new(Kind::Twin, missing(token))).await?;
        }
        Err(Failure::defect(missing(token)))
    }

    fn hold(&self) -> Hold {
        let left = self.budget.deadline.saturating_duration_since(Instant::now());
        Hold { by: self.nonce, role: self.role, until: self.steps.now() + left }
    }

    async fn load(&self, id: StepId) -> Result<Option<StoredStep>, Failure> {
        let table = self.steps.table()?;
        self.budget.call(|| table.get(id)).await
    }

    /// The log line of one run.
    fn entry(&self, step: &StoredStep) -> Entry<'a> {
        let Origin { scope, request_id, .. } = &step.origin;
        let log = &self.steps.settings.log;
        let mut entry = log.entry(scope.operation.clone(), request_id, Instant::now());
        entry.actor = Some(scope.actor.clone());
        entry.key = Some(scope.key.clone());
        entry.step = Some(StepRun {
            step: step.name.clone(),
            token: step.id.token(),
            run_by: self.request_id.into(),
        });
        entry
    }
}

fn log_failure(mut entry: Entry, failure: &Failure) {
    entry.cause = Some(causes(failure));
    entry.end(if failure.is_temporary() { Outcome::StepFailed } else { Outcome::Defect });
}

fn missing(token: Uuid) -> String {
    format!("the record waits for step {token}, which is not in the steps table")
}
