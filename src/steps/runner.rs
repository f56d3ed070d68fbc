//! One step: take it, run it, and commit what it returns.

use std::{panic::AssertUnwindSafe, sync::Mutex};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::{
    lease::{self, Role, StepStatus},
    stored::{StepId, StepState, StoredStep},
};
use crate::protocol::{
    runner::Runner,
    states::State,
    transaction::{Guard, Left},
};
use crate::{
    log::{
        entry::{Entry, intern},
        line::{Outcome, StepRun},
    },
    redact::causes,
    store::failure::{Failure, Kind},
    work::{attempt::Run, commit::Plan},
};

impl<'a> Runner<'a> {
    /// Holds the step. `None` if it has ended or, for the finisher, is not to be run now.
    pub(crate) async fn take(&self, id: StepId) -> Result<Option<StoredStep>, Failure> {
        self.budget.retry(|| self.try_to_take(id)).await
    }

    pub(crate) async fn load(&self, id: StepId) -> Result<Option<StoredStep>, Failure> {
        let steps = self.settings.steps().map_err(Failure::defect)?;
        self.budget.call(|| steps.get(id)).await
    }

    pub(crate) async fn update(&self, id: StepId, state: &StepState) -> Result<bool, Failure> {
        let steps = self.settings.steps().map_err(Failure::defect)?;
        self.budget.call(|| steps.update(id, state)).await
    }

    async fn try_to_take(&self, id: StepId) -> Result<Option<StoredStep>, Failure> {
        let Some(step) = self.load(id).await? else { return Ok(None) };
        let (name, now) = (&step.name, self.settings.dynamo.now());
        match (lease::status(&step.state, now), self.role) {
            // Our own commit or claim, whose reply was lost.
            _ if step.state.holder == Some(self.nonce) => return Ok(Some(step)),
            (StepStatus::Due, _) | (StepStatus::Waiting, Role::Request) => {}
            (_, Role::Finisher) => return Ok(None),
            (StepStatus::Running, _) => {
                return Err(Failure::new(Kind::Twin, format!("another run holds step `{name}`")));
            }
            (StepStatus::Parked, _) => {
                return Err(Failure::defect(format!("step `{name}` is parked")));
            }
        }
        if let Err(cause) = self.settings.code_for(name, step.input.as_deref().unwrap_or_default())
        {
            let failure = Failure::defect(cause);
            fail(self.entry(&step), &failure);
            if self.role == Role::Request {
                return Err(failure);
            }
            self.update(
                id,
                &lease::not_understood(&step.state, step.run_for, causes(&failure), now),
            )
            .await?;
            return Ok(None);
        }
        let state = lease::claimed(&step.state, self.hold(), step.run_for, now);
        if !self.update(id, &state).await? {
            return Err(Failure::new(Kind::Twin, format!("another run has claimed step `{name}`")));
        }
        Ok(Some(StoredStep { state, ..step }))
    }

    pub(crate) async fn run(&self, step: &StoredStep) -> Result<Left, Failure> {
        // The line of a run that has returned, and waits to hear of its commit.
        let returned: Mutex<Option<Entry>> = Mutex::new(None);
        let take_returned = || returned.lock().expect("nothing panics while holding it").take();
        let mut is_first = step.state.runs == 1;
        let work = || {
            if let Some(entry) = take_returned() {
                fail(entry, &Failure::defect("a version check failed"));
            }
            let (is_first, returned) = (std::mem::take(&mut is_first), &returned);
            async move {
                let entry = self.entry(step);
                let plan = self.run_once(step, is_first).await;
                match &plan {
                    Ok(_) => {
                        *returned.lock().expect("nothing panics while holding it") = Some(entry)
                    }
                    Err(failure) => fail(entry, failure),
                }
                plan
            }
        };
        let ended = self.commit(Guard::Step(step), State::Work, work).await;
        let entry = take_returned();
        let is_dynamodb_in_trouble =
            entry.is_some() && ended.as_ref().is_err_and(Failure::is_temporary);
        match (entry, &ended) {
            (Some(entry), Ok(_)) => entry.end(Outcome::StepDone),
            (Some(entry), Err(failure)) => fail(entry, failure),
            (None, _) => {}
        }
        if let (Err(failure), false) = (&ended, is_dynamodb_in_trouble) {
            let state = lease::released(
                &step.state,
                self.role,
                causes(failure),
                self.settings.dynamo.now(),
            );
            // If this fails, the hold lapses at the deadline.
            let _ = self.update(step.id, &state).await;
        }
        ended
    }

    /// The outside call gets all the time that is left, and no second one beside it.
    async fn run_once(&self, step: &StoredStep, is_first: bool) -> Result<Plan, Failure> {
        let input = step.input.as_deref().unwrap_or_default();
        let code = self.settings.code_for(&step.name, input).map_err(Failure::defect)?;
        let run = Run {
            reader: self.reader(&step.origin.scope.actor),
            token: step.id.token,
            is_first,
            since_first: lease::since_first(&step.state, step.run_for, self.settings.dynamo.now()),
        };
        let failure = match AssertUnwindSafe(async { (code.run)(input, run).await })
            .catch_unwind()
            .await
        {
            Ok(Ok(plan)) => return Ok(plan),
            Ok(Err(cause)) if self.role == Role::Request => Failure::new(Kind::Throttled, cause),
            // The finisher has other steps to run, and comes back to this one in a later tick.
            Ok(Err(cause)) => Failure::defect(cause),
            Err(_) => Failure::defect("it panicked"),
        };
        Err(failure.context(format!("step `{}` failed", step.name)))
    }

    fn entry(&self, step: &StoredStep) -> Entry<'a> {
        let (origin, scope) = (&step.origin, &step.origin.scope);
        let mut entry =
            self.settings.log.entry(intern(&scope.operation), &origin.request_id, Instant::now());
        (entry.actor, entry.key) = (Some(scope.actor.clone()), Some(scope.key));
        entry.step = Some(StepRun {
            step: step.name.clone(),
            token: step.id.token,
            run_by: self.request_id.into(),
        });
        entry
    }
}

fn fail(mut entry: Entry, failure: &Failure) {
    entry.cause = Some(causes(failure));
    entry.end(Outcome::StepFailed);
}
