//! Look up, commit, settle. docs/guarantee.md says why this is safe.

use std::time::SystemTime;

use aws_sdk_dynamodb::types::TransactWriteItem;

use crate::{
    BoxError, Commit, Error, Idempotency, Item, Lookup, Record, Response, budget::Budget,
    commit::IfFailed, failure::Failure, limits, scope::Scope, storable::storable,
};

/// One parsed request on its way to an answer.
pub(crate) struct Protocol<'a> {
    pub settings: &'a Idempotency,
    pub budget: &'a Budget,
    pub scope: &'a Scope,
    pub hash: [u8; 32],
    pub request_id: &'a str,
    /// Read once, in whole seconds, so that every read and every guard agree on what has expired.
    pub now: SystemTime,
}

pub(crate) enum Settled {
    Written(Record),
    Replayed(Record),
}

impl Protocol<'_> {
    /// The one retry loop. It has no end of its own: the budget cuts it off at the deadline.
    pub async fn run<F>(&self, mut work: impl FnMut() -> F) -> Result<Settled, Error>
    where
        F: Future<Output = Result<Commit, Error>>,
    {
        let table = &self.settings.table;
        let mut skip_look = self.settings.lookup == Lookup::Skip;
        // The work's commit, or a defect that is reported only if one more look finds no twin's record.
        let mut next: Option<Result<Commit, Error>> = None;
        let mut sent = false;
        let mut unsettled = false;

        let defect = loop {
            if !std::mem::take(&mut skip_look) {
                let found = table.get_record(self.scope, self.budget).await;
                match found.and_then(|item| table.live(item, self.now)) {
                    Ok(Some(record)) => return self.settle(record, sent),
                    Ok(None) => {}
                    Err(Error::Unavailable(cause)) => {
                        self.budget.pause(with_pending_defect(cause, &next)).await;
                        continue;
                    }
                    Err(defect) => break defect,
                }
            }
            let commit = match next.take() {
                Some(Ok(commit)) => commit,
                Some(Err(defect)) => break defect,
                None => match work().await {
                    Ok(commit) => commit,
                    Err(Error::Unavailable(cause)) => {
                        self.budget.pause(cause).await;
                        continue;
                    }
                    Err(defect) => {
                        next = Some(Err(defect));
                        continue;
                    }
                },
            };
            sent = true;
            match self.send(&commit).await {
                Ok(record) => return Ok(Settled::Written(record)),
                Err(Failure::Taken(winner)) => match table.live(winner, self.now) {
                    Ok(Some(record)) => return self.settle(record, sent),
                    Ok(None) => {
                        self.budget.pause("the winning record was not returned".into()).await;
                        next = Some(Ok(commit));
                    }
                    Err(defect) => break defect,
                },
                Err(Failure::Unknown(cause)) => {
                    unsettled = true;
                    self.budget.pause(cause).await;
                    next = Some(Ok(commit));
                }
                Err(Failure::Busy(cause)) => {
                    self.budget.pause(cause).await;
                    next = Some(Ok(commit));
                }
                Err(Failure::Conditions(failed)) => match commit.instead(&failed).transpose() {
                    None => self.budget.pause("a version check failed".into()).await,
                    // A refusal goes under the same guard, or an unsettled send could land after the "no".
                    refusal => (skip_look, next) = (matches!(refusal, Some(Ok(_))), refusal),
                },
                Err(Failure::Defect(cause)) => next = Some(Err(Error::Defect(cause))),
            }
        };
        match defect {
            Error::Defect(cause) if unsettled => Err(Error::Unavailable(cause)),
            defect => Err(defect),
        }
    }

    fn settle(&self, record: Record, sent: bool) -> Result<Settled, Error> {
        if record.hash != self.hash {
            Err(Error::KeyReused)
        } else if sent && record.request_id == self.request_id {
            // Our own commit, whose reply was lost: the client has not seen this answer before.
            Ok(Settled::Written(record))
        } else {
            Ok(Settled::Replayed(record))
        }
    }

    async fn send(&self, commit: &Commit) -> Result<Record, Failure> {
        // A refusal that could not be stored is found now, not on the day that stock runs out.
        for if_failed in &commit.if_failed {
            if let IfFailed::Refuse(refusal) = if_failed {
                self.prepare(refusal, &[]).map_err(Failure::Defect)?;
            }
        }
        let (record, item) =
            self.prepare(&commit.response, &commit.writes).map_err(Failure::Defect)?;
        self.settings.table.commit(item, &commit.writes, self.now, self.budget).await?;
        Ok(record)
    }

    fn prepare(
        &self,
        response: &Response,
        writes: &[TransactWriteItem],
    ) -> Result<(Record, Item), BoxError> {
        let record = Record {
            hash: self.hash,
            request_id: self.request_id.into(),
            created_at: self.now,
            retry_until: self.now + self.settings.retry_window,
            expires_at: self.now + self.settings.retention,
            response: storable(response)?,
        };
        let item = self.settings.table.item(self.scope, &record)?;
        limits::check(&item, writes)?;
        Ok((record, item))
    }
}

/// Keeps a defect in the log when the look that would confirm it cannot be made.
fn with_pending_defect(cause: BoxError, next: &Option<Result<Commit, Error>>) -> BoxError {
    let Some(Err(defect)) = next else { return cause };
    let [defect, cause] =
        [defect.causes(), Error::Unavailable(cause).causes()].map(Option::unwrap_or_default);
    format!("{defect}; and then: {cause}").into()
}
