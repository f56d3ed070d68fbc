//! What an operator sees of the steps, and the one thing that they can do.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;
use uuid::Uuid;

use super::{
    finisher::FINISHER,
    lease,
    stored::{StepId, StoredStep},
};
use crate::protocol::{runner::Runner, settings::Settings};
use crate::{
    error::Error,
    identity::{actor::Actor, key::Key},
    pacing::budget::Budget,
    store::failure::Failure,
};

pub use super::lease::StepStatus;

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
    /// When a commit left it.
    pub left_at: SystemTime,
    /// When automatic runs stop, once there has been one.
    pub parks_at: Option<SystemTime>,
    /// How many requests and finishers have run it.
    pub runs: u32,
    /// Why its last run failed, unless that run died.
    pub last_failure: Option<String>,
}

/// The time that an operator's look at one item or page may take.
pub(crate) fn errand() -> Arc<Budget> {
    Arc::new(Budget::new(Instant::now(), Instant::now() + Duration::from_secs(5)))
}

impl Settings {
    pub async fn unfinished_steps(&self) -> Result<Vec<UnfinishedStep>, Failure> {
        let steps = self.steps().map_err(Failure::defect)?;
        let (mut all, mut from) = (Vec::new(), None);
        loop {
            let budget = errand();
            let page =
                budget.in_time(budget.retry(|| budget.call(|| steps.list(from.clone())))).await?;
            for step in page.steps {
                match step {
                    Ok(step) => all.push(self.view(step)),
                    Err(cause) => self.log.failure(FINISHER, "", &Error::Defect(cause)),
                }
            }
            from = page.next;
            if from.is_none() {
                all.sort_by_key(|step| step.left_at);
                return Ok(all);
            }
        }
    }

    pub async fn unfinished_step(&self, id: StepId) -> Result<Option<UnfinishedStep>, Failure> {
        let budget = errand();
        let runner = Runner::for_request(self, &budget, "");
        Ok(budget.in_time(budget.retry(|| runner.load(id))).await?.map(|step| self.view(step)))
    }

    /// False if no parked step has this token.
    pub async fn resume(&self, token: Uuid) -> Result<bool, Failure> {
        let budget = errand();
        let runner = Runner::for_request(self, &budget, "");
        for id in [true, false].map(|is_later| StepId { token, is_later }) {
            let Some(step) = budget.in_time(budget.retry(|| runner.load(id))).await? else {
                continue;
            };
            if lease::status(&step.state, self.dynamo.now()) != StepStatus::Parked {
                break;
            }
            // Nothing else changes a parked step, so a lost race was lost to another resumption.
            let state = lease::resumed(&step.state);
            return budget.in_time(budget.retry(|| runner.update(id, &state))).await.and(Ok(true));
        }
        Ok(false)
    }

    fn view(&self, step: StoredStep) -> UnfinishedStep {
        let scope = step.origin.scope;
        UnfinishedStep {
            token: step.id.token,
            name: step.name,
            status: lease::status(&step.state, self.dynamo.now()),
            actor: scope.actor.clone(),
            operation: scope.operation.clone(),
            key: scope.key,
            request_id: step.origin.request_id,
            owes_answer: step.owes.is_some(),
            left_at: step.left_at,
            parks_at: step.state.parks_at,
            runs: step.state.runs,
            last_failure: step.state.last_failure,
        }
    }
}
