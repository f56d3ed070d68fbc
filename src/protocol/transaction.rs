//! A plan, as the actions that commit it.

use aws_sdk_dynamodb::types::{Put, TransactWriteItem};

use super::runner::Runner;
use crate::steps::{
    lease,
    step::NewStep,
    stored::{StepId, StoredStep},
};
use crate::{
    error::BoxError,
    store::{
        limits,
        record::{Answered, Origin, Progress, Record, Retention, whole_seconds},
    },
    work::commit::{IfFailed, Plan, Then},
};

/// What lets at most one commit land.
#[derive(Clone, Copy)]
pub(crate) enum Guard<'a> {
    /// The request's key has no live record.
    Key(&'a Origin),
    /// The step has not ended.
    Step(&'a StoredStep),
}

/// What a commit left, as far as this runner knows.
#[derive(Debug, Default)]
pub(crate) struct Left {
    pub record: Option<Record>,
    /// A step that this runner holds, and runs next.
    pub held: Option<StoredStep>,
}

impl Runner<'_> {
    /// The guard, the work's writes, and then the rest of idempost's own.
    pub(crate) fn actions(
        &self,
        guard: Guard,
        plan: &Plan,
    ) -> Result<(Vec<TransactWriteItem>, Left), BoxError> {
        // A refusal that could not be sent is found now, not on the day that stock runs out.
        for if_failed in &plan.if_failed {
            if let IfFailed::Refuse(refusal) = if_failed {
                self.actions(guard, refusal)?;
            }
        }
        let records = &self.settings.records;
        let (origin, owes) = match guard {
            Guard::Key(origin) => (origin, Some(self.settings.retention)),
            Guard::Step(step) => (&step.origin, step.owes),
        };
        let left = self.left_by(plan, origin, owes)?;
        let (mut writes, mut ours) = (&plan.writes[..], Vec::new());
        let first = match (guard, &left.record) {
            (Guard::Step(step), record) => {
                ours.extend(
                    record.as_ref().map(|record| records.advance(record, step.id)).transpose()?,
                );
                TransactWriteItem::builder().delete(self.settings.steps()?.end(step.id)?).build()
            }
            (Guard::Key(_), record) => {
                let record = record.as_ref().expect("a request is owed an answer");
                let record = records.create(record, origin.created_at)?;
                if records.in_items {
                    writes = &[];
                    put(self
                        .with_item(record, plan)
                        .map_err(|rule| format!("in a one-write operation, {rule}"))?)
                } else {
                    put(record)
                }
            }
        };
        let later = plan.later.iter().map(|step| self.stored(step, true, origin, None));
        for step in later.collect::<Result<Vec<_>, _>>()?.iter().chain(&left.held) {
            ours.push(self.settings.steps()?.add(step)?);
        }
        let actions =
            [first].into_iter().chain(writes.iter().cloned()).chain(ours.into_iter().map(put));
        let actions: Vec<_> = actions.collect();
        limits::check(&actions, writes.len())?;
        Ok((actions, left))
    }

    fn left_by(
        &self,
        plan: &Plan,
        origin: &Origin,
        owes: Option<Retention>,
    ) -> Result<Left, BoxError> {
        let record =
            |progress| Record { origin: origin.clone(), writer: Some(self.nonce), progress };
        Ok(match &plan.then {
            Then::Answer(answer) => {
                // From the send and not from the request's start, or slow work could outlast it.
                let now = whole_seconds(self.settings.dynamo.now());
                let answered = |retention: Retention| Answered {
                    answer: answer.clone(),
                    retry_until: now + retention.retry_window,
                    expires_at: (!self.settings.records.in_items).then_some(now + retention.keep),
                };
                Left { record: owes.map(answered).map(Progress::Answered).map(record), held: None }
            }
            Then::Step(step) => {
                let held = self.stored(step, false, origin, owes)?;
                let owed = Progress::Owed { step: held.id, name: held.name.clone() };
                Left { record: owes.map(|_| record(owed)), held: Some(held) }
            }
        })
    }

    fn stored(
        &self,
        step: &NewStep,
        is_later: bool,
        origin: &Origin,
        owes: Option<Retention>,
    ) -> Result<StoredStep, BoxError> {
        let (input, now) = (step.input()?, self.settings.dynamo.now());
        self.settings.code_for(step.name, input)?;
        Ok(StoredStep {
            id: StepId { token: step.token, is_later },
            name: step.name.into(),
            input: Some(input.into()),
            origin: origin.clone(),
            owes,
            left_at: now,
            run_for: step.run_for,
            // Held from the start, so that the usual path needs no claim.
            state: match is_later {
                true => lease::unheld(),
                false => lease::claimed(&lease::unheld(), self.hold(), step.run_for, now),
            },
        })
    }

    fn with_item(&self, record: Put, plan: &Plan) -> Result<Put, BoxError> {
        match (&plan.then, &plan.writes[..]) {
            (Then::Step(_), _) => Err("the commit must answer, and cannot go on to a step".into()),
            (_, []) => Ok(record),
            (_, [TransactWriteItem { put: Some(item), .. }]) => {
                self.settings.records.merge(record, item)
            }
            _ => Err("the only write can be one Put".into()),
        }
    }
}

fn put(put: Put) -> TransactWriteItem {
    TransactWriteItem::builder().put(put).build()
}
