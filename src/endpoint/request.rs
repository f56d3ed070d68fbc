//! One request, from its key and its work to how it ends.

use std::sync::Arc;

use aws_sdk_dynamodb::types::{Put, TransactWriteItem};

use super::ending::Ending;
use crate::{
    error::{BoxError, Error},
    pacing::budget::Budget,
    protocol::{
        commit::{Guard, carry_out},
        settings::{Lookup, Settings},
        states::{self, State},
    },
    steps::{Runner, Steps, StoredStep},
    store::{
        Item,
        dynamo::put_action,
        failure::Failure,
        limits, random,
        record::{Nonce, Origin, Progress, Record, Retention},
    },
    work::{
        attempt::{Attempt, Reader},
        commit::{Plan, Then},
    },
};

pub(super) struct Request<'a> {
    settings: &'a Settings,
    budget: &'a Arc<Budget>,
    origin: &'a Origin,
    retention: Retention,
    /// Marks the record that this request writes.
    nonce: Nonce,
    key: KeyIs,
    /// Stores and runs any steps that the commit leaves.
    steps: Runner<'a>,
}

/// What the last read of the request's key showed.
#[derive(Clone, Copy, PartialEq)]
enum KeyIs {
    Unread,
    Free,
    Unreadable,
}

/// The record under the key, whichever request wrote it.
pub(super) struct Winner {
    record: Record,
    /// The step that this request's own commit left for it to run.
    held: Option<Box<StoredStep>>,
}

impl<'a> Request<'a> {
    pub fn new(
        steps: Steps<'a>,
        budget: &'a Arc<Budget>,
        origin: &'a Origin,
        retention: Retention,
    ) -> Self {
        let nonce = random();
        Self {
            settings: steps.settings,
            budget,
            origin,
            retention,
            nonce,
            key: KeyIs::Unread,
            steps: Runner::for_request(steps, budget, &origin.request_id, nonce),
        }
    }

    pub async fn settle<F>(mut self, work: impl FnMut(Attempt) -> F) -> Ending
    where
        F: Future<Output = Result<Plan, Failure>>,
    {
        let budget = self.budget;
        let Winner { mut record, mut held } = match budget.in_time(self.commit(work)).await {
            Ok(winner) => winner,
            Err(failure) if self.may_have_happened(&failure) => return Ending::Unsettled(failure),
            Err(defect) => return Ending::Defect(defect),
        };
        loop {
            if !record.origin.fingerprint.matches(&self.origin.fingerprint) {
                return Ending::Rejected(Error::KeyReused);
            }
            let token = match record.progress {
                Progress::Answered(answer) if record.writer == Some(self.nonce) => {
                    return Ending::Created(answer);
                }
                Progress::Answered(answer) => return Ending::Replayed(answer),
                Progress::Owed { token, .. } => token,
            };
            // Boxed, so that an endpoint without steps does not carry their state.
            let finished = Box::pin(self.steps.finish(self.origin, token, held.take()));
            record = match budget.in_time(finished).await {
                Ok(record) => record,
                Err(failure) => return Ending::Owed(failure),
            };
        }
    }

    /// Runs the work and sends what it returns, until some commit has won the key.
    async fn commit<F>(&mut self, mut work: impl FnMut(Attempt) -> F) -> Result<Winner, Failure>
    where
        F: Future<Output = Result<Plan, Failure>>,
    {
        let Self { settings, budget, .. } = *self;
        let mut state = match settings.lookup {
            Lookup::Skip if settings.records.is_key_trusted() => State::Work,
            _ => states::look(State::Work),
        };
        loop {
            if let Some(winner) = carry_out(state, self, &settings.dynamo, budget).await? {
                return Ok(winner);
            }
            let plan = work(self.attempt()).await;
            state = states::after_work(plan, self.key != KeyIs::Unread);
        }
    }

    /// A 500 says that nothing happened. That is not known while a write may still land, or while
    /// a record that could not be read may be waiting for its charge.
    fn may_have_happened(&self, failure: &Failure) -> bool {
        let can_owe = self.steps.has_table() && !self.settings.records.in_items;
        failure.is_temporary()
            || self.budget.has_write_in_doubt()
            || (can_owe && self.key != KeyIs::Free)
    }

    fn attempt(&self) -> Attempt {
        let scope = self.origin.scope.clone();
        let reader = Reader::new(&self.settings.dynamo, self.budget, &scope.actor);
        Attempt { reader, scope, now: self.origin.created_at }
    }

    /// The work's one item, with the record inside it.
    fn one_write(&self, record: Put, plan: &Plan) -> Result<Put, BoxError> {
        let merged = match (&plan.then, &plan.writes[..]) {
            (Then::Step(_), _) => Err("the commit must answer, and cannot go on to a step".into()),
            (_, []) => Ok(record),
            (_, [TransactWriteItem { put: Some(item), .. }]) => {
                self.settings.records.merge(record, item)
            }
            _ => Err("the only write can be one Put".into()),
        };
        merged.map_err(|rule| format!("in a one-write operation, {rule}").into())
    }
}

impl Guard for Request<'_> {
    type Winner = Winner;

    /// The guarded record, the work's writes, and then any steps.
    fn transaction(&self, plan: &Plan) -> Result<(Vec<TransactWriteItem>, Winner), BoxError> {
        let record = Record {
            origin: self.origin.clone(),
            writer: Some(self.nonce),
            progress: self.settings.progress(plan, self.retention),
        };
        let guarded = self.settings.records.create(&record, self.origin.created_at)?;
        let (guarded, writes) = match self.settings.records.in_items {
            true => (self.one_write(guarded, plan)?, &[][..]),
            false => (guarded, &plan.writes[..]),
        };
        let mut actions = vec![put_action(guarded)];
        actions.extend_from_slice(writes);
        let held = self.steps.leave(plan, self.origin, Some(self.retention), &mut actions)?;
        limits::check(&actions, writes.len())?;
        Ok((actions, Winner { record, held }))
    }

    async fn look(&mut self) -> Result<Option<Winner>, Failure> {
        self.key = KeyIs::Unreadable;
        let record = self.settings.record(self.origin, self.budget).await?;
        if record.is_none() {
            self.key = KeyIs::Free;
        }
        Ok(record.map(|record| Winner { record, held: None }))
    }

    fn winner(&self, item: Option<Item>) -> Result<Option<Winner>, Failure> {
        let record = self.settings.live_record(item, self.origin)?;
        Ok(record.map(|record| Winner { record, held: None }))
    }
}
