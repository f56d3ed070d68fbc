//! Steps within a transaction: those that a commit leaves, and the one that it ends.

use aws_sdk_dynamodb::types::TransactWriteItem;

use super::Runner;
use crate::{
    error::BoxError,
    protocol::{
        commit::{Guard, carry_out},
        states::State,
    },
    steps::{
        lease::{self, Role},
        stored::{StepId, StoredStep},
        table,
    },
    store::{
        Item,
        dynamo::put_action,
        failure::Failure,
        limits,
        record::{Origin, Record, Retention},
    },
    work::commit::{NewStep, Plan, Then},
};

/// What a step's commit left for its runner.
pub(in crate::steps) enum Ended {
    Answered(Box<Record>),
    /// The step that comes next.
    Next(Box<StoredStep>),
    /// Nothing that this runner knows of: it owed no answer, or the commit's reply never came.
    Quietly,
}

impl Runner<'_> {
    /// Adds the steps of `plan` to a transaction. Gives the one that comes next.
    pub fn leave(
        &self,
        plan: &Plan,
        origin: &Origin,
        owes: Option<Retention>,
        actions: &mut Vec<TransactWriteItem>,
    ) -> Result<Option<Box<StoredStep>>, BoxError> {
        for new in &plan.later {
            let step = self.stored(new, StepId::Later(new.token), origin)?;
            actions.push(match new.due_at {
                Some(time) => self.steps.put_timer(step, time)?,
                None => self.steps.table()?.put(step.encode())?,
            });
        }
        let Then::Step(new) = &plan.then else { return Ok(None) };
        let mut step = self.stored(new, StepId::Next(new.token), origin)?;
        step.owes = owes;
        // A request holds it from the start, so that the usual path needs no claim. In the
        // finisher it waits its turn, since its name has a pace of its own.
        if self.role == Role::Request {
            step.state = lease::claimed(&step.state, self.hold(), step.run_for, step.left_at);
        }
        actions.push(self.steps.table()?.put(step.encode())?);
        Ok(Some(Box::new(step)))
    }

    fn stored(&self, new: &NewStep, id: StepId, origin: &Origin) -> Result<StoredStep, BoxError> {
        let unfit = |why| format!("the input of step `{}` {why}", new.name);
        let input = new.input.clone().map_err(unfit)?;
        self.steps.registry.code(new.name)?;
        Ok(StoredStep {
            id,
            name: new.name.into(),
            input,
            value: None,
            given: None,
            origin: origin.clone(),
            owes: None,
            left_at: self.steps.now(),
            run_for: new.run_for,
            state: lease::unheld(),
        })
    }

    /// Commits what a step's code returned, and ends the step. `None` if a version check failed.
    pub(super) async fn commit(
        &self,
        step: &StoredStep,
        plan: Plan,
    ) -> Result<Option<Ended>, Failure> {
        let mut plans = plan.refusals();
        plans.push(&plan);
        let nexts = plans.into_iter().filter_map(|plan| match &plan.then {
            Then::Step(next) => Some(StepId::Next(next.token)),
            Then::Answer(_) => None,
        });
        let nexts: Vec<StepId> = nexts.collect();
        let mut guard = NotEnded { runner: self, step };
        let dynamo = &self.steps.settings.dynamo;
        let ended = carry_out(State::Send(Box::new(plan)), &mut guard, dynamo, self.budget).await?;
        if let Some(Ended::Quietly) = ended {
            // If it was our own commit that landed, its next step is there.
            for id in nexts {
                if let Ok(Some(next)) = self.budget.retry(|| self.load(id)).await {
                    return Ok(Some(Ended::Next(Box::new(next))));
                }
            }
        }
        Ok(ended)
    }
}

/// The guard of a step's commit: that the step is still there to delete.
struct NotEnded<'a> {
    runner: &'a Runner<'a>,
    step: &'a StoredStep,
}

impl Guard for NotEnded<'_> {
    type Winner = Ended;

    /// The step's delete, its code's writes, the record that waits for it, and then any new steps.
    fn transaction(&self, plan: &Plan) -> Result<(Vec<TransactWriteItem>, Ended), BoxError> {
        let Self { runner, step } = *self;
        let settings = runner.steps.settings;
        let mut actions = vec![runner.steps.table()?.delete(table::key(step.id))?];
        actions.extend_from_slice(&plan.writes);
        let record = step.owes.map(|retention| Record {
            origin: step.origin.clone(),
            writer: Some(runner.nonce),
            progress: settings.progress(plan, retention),
        });
        if let Some(record) = &record {
            actions.push(put_action(settings.records.advance(record, step.id.token())?));
        }
        let next = runner.leave(plan, &step.origin, step.owes, &mut actions)?;
        limits::check(&actions, plan.writes.len())?;
        let ended = match (next, record) {
            (Some(next), _) => Ended::Next(next),
            (None, Some(record)) => Ended::Answered(Box::new(record)),
            (None, None) => Ended::Quietly,
        };
        Ok((actions, ended))
    }

    async fn look(&mut self) -> Result<Option<Ended>, Failure> {
        Ok(self.runner.load(self.step.id).await?.is_none().then_some(Ended::Quietly))
    }

    fn winner(&self, _: Option<Item>) -> Result<Option<Ended>, Failure> {
        Ok(Some(Ended::Quietly))
    }
}
