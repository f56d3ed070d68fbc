//! Where records are kept, and for how long.

use std::sync::atomic::Ordering::Relaxed;

use crate::{
    log::entry::Log,
    pacing::budget::Budget,
    store::{
        Item,
        dynamo::Dynamo,
        failure::Failure,
        record::{Answered, Origin, Progress, Record, Retention, whole_seconds},
        records::Records,
    },
    work::commit::{Plan, Then},
};

/// Whether a request reads its record before running the work. The guarantee is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// Read first: a new request makes two calls, and a retry one cheap read. The default.
    First,
    /// Write first: a new request makes one call, but a retry runs the work again and pays for a
    /// cancelled transaction.
    Skip,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub dynamo: Dynamo,
    pub records: Records,
    pub lookup: Lookup,
    pub retention: Retention,
    pub log: Log,
}

impl Settings {
    /// Reads the record under a request's key.
    pub async fn record(
        &self,
        origin: &Origin,
        budget: &Budget,
    ) -> Result<Option<Record>, Failure> {
        let get = || self.dynamo.get(&self.records.table, self.records.key(&origin.scope));
        let item = budget.call(get).await?;
        self.records.has_been_read.store(true, Relaxed);
        self.live_record(item, origin)
    }

    /// Expiry is judged at the request's start, so that every read and every guard agree.
    pub fn live_record(
        &self,
        item: Option<Item>,
        origin: &Origin,
    ) -> Result<Option<Record>, Failure> {
        let Some(item) = item else { return Ok(None) };
        self.records.live(item, &origin.scope, origin.created_at).map_err(Failure::defect)
    }

    /// What the record says once `plan` has committed.
    pub fn progress(&self, plan: &Plan, retention: Retention) -> Progress {
        match &plan.then {
            Then::Step(step) => Progress::Owed { token: step.token, name: step.name.into() },
            Then::Answer(answer) => {
                // From the send and not from the request's start, or slow work could outlast it.
                let now = whole_seconds(self.dynamo.now());
                Progress::Answered(Answered {
                    answer: answer.clone(),
                    retry_until: now + retention.retry_window,
                    expires_at: (!self.records.in_items).then_some(now + retention.keep),
                })
            }
        }
    }
}
