//! Taking hold of a stored step.

use super::{Runner, log_failure};
use crate::{
    log::line::Outcome,
    redact::causes,
    steps::{
        lease::{self, Role, StepStatus},
        stored::{StepId, StoredStep},
        table,
    },
    store::{
        failure::{Failure, Kind},
        record::Progress,
    },
    work::setback::Setback,
};

pub(in crate::steps) enum Taken {
    Held(Box<StoredStep>),
    /// It has ended.
    Gone,
    /// It is not the finisher's to run now. A request waits or fails instead.
    Passed,
}

/// What the record says of a step that owes it an answer.
enum RecordIs {
    Waiting,
    /// The step ended once, and a backup has brought it back.
    Answered,
    /// It is missing, or waits for another step.
    Elsewhere,
}

impl Runner<'_> {
    /// `known` is the step, if the caller has just read it.
    pub(in crate::steps) async fn take(
        &self,
        id: StepId,
        mut known: Option<Box<StoredStep>>,
    ) -> Result<Taken, Failure> {
        self.budget.retry(|| self.try_to_take(id, known.take())).await
    }

    async fn try_to_take(
        &self,
        id: StepId,
        known: Option<Box<StoredStep>>,
    ) -> Result<Taken, Failure> {
        let step = match known {
            Some(step) => Some(step),
            None => self.load(id).await?.map(Box::new),
        };
        let Some(mut step) = step else { return Ok(Taken::Gone) };
        // By our own commit, or by a claim whose reply was lost.
        if step.state.holder == Some(self.nonce) {
            return Ok(Taken::Held(step));
        }
        let now = self.steps.now();
        match self.role {
            Role::Request => self.check_for_request(&step)?,
            Role::Finisher if lease::status(&step.state, now) != StepStatus::Due => {
                return Ok(Taken::Passed);
            }
            // A request has just read the record itself.
            Role::Finisher if step.owes.is_some() => match self.read_record(&step).await? {
                RecordIs::Waiting => {}
                RecordIs::Answered => return self.remove_restored(&step).await,
                RecordIs::Elsewhere => {
                    step.state.is_orphan = true;
                    let why = "no record waits for this step, so it is not run; was one table restored without the other?";
                    return self.pass_over(step, Failure::defect(why)).await;
                }
            },
            Role::Finisher => {}
        }
        if let Err(cause) = self.steps.registry.check(&step.name, &step.input) {
            return self.pass_over(step, Failure::defect(cause)).await;
        }
        step.state = lease::claimed(&step.state, self.hold(), step.run_for, now);
        if !self.update(&step).await? {
            let name = &step.name;
            return Err(Failure::new(Kind::Twin, format!("another run has claimed step `{name}`")));
        }
        Ok(Taken::Held(step))
    }

    /// A client does not wait for the finisher's back-off, but does for all else.
    fn check_for_request(&self, step: &StoredStep) -> Result<(), Failure> {
        let name = &step.name;
        let now = self.steps.now();
        Err(match (lease::status(&step.state, now), lease::wait_left(&step.state, now)) {
            (StepStatus::Running, _) => {
                Failure::new(Kind::Twin, format!("another run holds step `{name}`"))
            }
            (StepStatus::Parked, _) => {
                Failure::new(Kind::Deferred, format!("step `{name}` is parked"))
            }
            (_, Some(wait)) => {
                let why = format!("the provider of step `{name}` asked for time");
                Failure::new(Kind::Deferred, Setback::retry_after(wait, why))
            }
            (_, None) => return Ok(()),
        })
    }

    async fn read_record(&self, step: &StoredStep) -> Result<RecordIs, Failure> {
        let record = self.steps.settings.record(&step.origin, self.budget).await?;
        let its_own = record.filter(|record| {
            record.origin.request_id == step.origin.request_id
                && record.origin.created_at == step.origin.created_at
        });
        Ok(match its_own.map(|record| record.progress) {
            Some(Progress::Owed { token, .. }) if token == step.id.token() => RecordIs::Waiting,
            Some(Progress::Answered(_)) => RecordIs::Answered,
            _ => RecordIs::Elsewhere,
        })
    }

    async fn remove_restored(&self, step: &StoredStep) -> Result<Taken, Failure> {
        let table = self.steps.table()?;
        let delete = table.delete(table::key(step.id)).map_err(Failure::defect)?;
        self.budget.call(|| table.dynamo.write(vec![delete.clone()])).await?;
        let mut entry = self.entry(step);
        entry.cause = Some("its request has its answer already, so it was removed unrun".into());
        entry.end(Outcome::StepDone);
        Ok(Taken::Gone)
    }

    /// Leaves a step that must not run as things are. In time it parks.
    async fn pass_over(&self, mut step: Box<StoredStep>, why: Failure) -> Result<Taken, Failure> {
        if self.role == Role::Request {
            return Err(why);
        }
        step.state = lease::passed_over(&step.state, step.run_for, causes(&why), self.steps.now());
        if self.update(&step).await? {
            log_failure(self.entry(&step), &why);
        }
        Ok(Taken::Passed)
    }

    async fn update(&self, step: &StoredStep) -> Result<bool, Failure> {
        let table = self.steps.table()?;
        self.budget.call(|| table.update(step)).await
    }
}
