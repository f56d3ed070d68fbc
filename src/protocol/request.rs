//! One request, from its scope and fields to how it ends.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    runner::Runner,
    settings::Lookup,
    states::{self, State},
    transaction::{Guard, Left},
};
use crate::{
    identity::{fingerprint::Fingerprint, scope::Scope},
    store::{
        failure::{Failure, Kind},
        record::{Answered, Origin, Progress, whole_seconds},
    },
    work::{attempt::Attempt, commit::Plan},
};

#[derive(Debug)]
pub(crate) enum Ending {
    /// This request's own commit stored the answer, even if its reply was lost on the way.
    Now(Answered),
    Before(Answered),
    KeyReused,
    /// It may have taken effect, or still may.
    Unsettled(Failure),
    Defect(Failure),
}

impl Runner<'_> {
    pub async fn request<F>(
        &self,
        scope: Scope,
        fingerprint: Fingerprint,
        mut work: impl FnMut(Attempt) -> F,
    ) -> Ending
    where
        F: Future<Output = Result<Plan, Failure>>,
    {
        let (scope, now) = (Arc::new(scope), whole_seconds(self.settings.dynamo.now()));
        let origin =
            Origin { scope, request_id: self.request_id.into(), created_at: now, fingerprint };
        let origin = &origin;
        let work = move || {
            work(Attempt {
                reader: self.reader(&origin.scope.actor),
                scope: origin.scope.clone(),
                now,
            })
        };
        let start = match self.settings.lookup {
            Lookup::Skip if self.settings.records.is_key_trusted() => State::Work,
            _ => states::look(State::Work),
        };
        let mut is_owed = false;
        let ending = async {
            let left = self.commit(Guard::Key(origin), start, work).await?;
            self.follow(origin, left, &mut is_owed).await
        };
        let ending = self.budget.in_time(ending).await;
        // A record that could not be read may be waiting for its charge.
        is_owed |= self.settings.steps_table.is_some() && !self.is_key_free.load(Relaxed);
        match ending {
            Ok(ending) => ending,
            // A 500 says that nothing happened, which is not known while anything may still land.
            Err(failure)
                if failure.is_temporary() || is_owed || self.budget.has_write_in_doubt() =>
            {
                Ending::Unsettled(failure)
            }
            Err(defect) => Ending::Defect(defect),
        }
    }

    /// Follows the record through its steps, until it has an answer.
    async fn follow(
        &self,
        origin: &Origin,
        mut left: Left,
        is_owed: &mut bool,
    ) -> Result<Ending, Failure> {
        let mut last_step = None;
        loop {
            let record = match left.record {
                Some(record) => record,
                None => {
                    let found = self.budget.retry(|| self.look(Guard::Key(origin))).await?;
                    let record = found.and_then(|left| left.record);
                    record
                        .ok_or_else(|| Failure::defect("the unfinished record has been deleted"))?
                }
            };
            let step = match record.progress {
                _ if !record.origin.fingerprint.matches(&origin.fingerprint) => {
                    return Ok(Ending::KeyReused);
                }
                Progress::Answered(answer) if record.writer == Some(self.nonce) => {
                    return Ok(Ending::Now(answer));
                }
                Progress::Answered(answer) => return Ok(Ending::Before(answer)),
                Progress::Owed { step, .. } => step,
            };
            *is_owed = true;
            if last_step.replace(step) == Some(step) {
                // Two reads can see one item of a transaction, and not yet the other.
                let missing =
                    format!("the record waits for step {step}, which is not in the steps table");
                self.budget.pause(Failure::new(Kind::Twin, missing)).await?;
            }
            // Boxed, so that an endpoint without steps does not carry their state.
            let held = match left.held {
                Some(held) => Some(held),
                None => Box::pin(self.take(step)).await?,
            };
            left = match held {
                Some(held) => Box::pin(self.run(&held)).await?,
                None => Left::default(),
            };
        }
    }
}
