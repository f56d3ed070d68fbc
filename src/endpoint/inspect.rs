//! A look at what is stored for a key.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use uuid::Uuid;

use super::operation::Operation;
use crate::{
    Response,
    error::Error,
    http::stored,
    identity::{actor::Actor, key::Key, scope::Scope},
    steps::operator::{UnfinishedStep, errand},
    store::record::Progress,
};

/// A stored record, as [`Operation::inspect`] finds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// The SHA-256 of the request fields.
    pub hash: [u8; 32],
    /// The id of the request that began it.
    pub request_id: String,
    /// When that request began, to the second.
    pub created_at: SystemTime,
    /// The end of the retry window that the client was promised, or [`Record::never`].
    pub retry_until: SystemTime,
    /// From this time on the record counts as absent. It may be [`Record::never`].
    pub expires_at: SystemTime,
    /// The answer as the work gave it. While the answer is owed, a 503.
    pub response: Response,
    /// The step that owes the answer, if one does.
    pub owed_by: Option<OwedBy>,
}

/// The step that an unfinished [`Record`] waits for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OwedBy {
    /// Its name.
    pub name: String,
    /// Its token.
    pub token: Uuid,
    /// The rest, if a steps table is set and still holds it.
    pub step: Option<UnfinishedStep>,
}

impl Record {
    /// The end of the year 9999: the expiry of an unfinished record, and of one kept in its item.
    pub fn never() -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(253_402_300_799)
    }
}

impl Operation {
    /// Reads what is stored for an actor and key, even if it has expired. Gives up after five seconds.
    pub async fn inspect(&self, actor: Actor, key: Key) -> Result<Option<Record>, Error> {
        let (settings, budget) = (self.settings(), errand());
        let (records, scope) = (&settings.records, Arc::new(Scope::new(actor, self.name, key)));
        let get = || budget.call(|| settings.dynamo.get(&records.table, records.key(&scope)));
        let Some(item) = budget.in_time(budget.retry(get)).await? else { return Ok(None) };
        let found = records.decode(item, &scope).map_err(Error::Defect)?;
        let mut record = Record {
            hash: found.origin.fingerprint.hash,
            request_id: found.origin.request_id,
            created_at: found.origin.created_at,
            retry_until: Record::never(),
            expires_at: Record::never(),
            response: Error::Unavailable("unfinished".into()).problem(None).into_response(),
            owed_by: None,
        };
        match found.progress {
            Progress::Answered(answered) => {
                record.response = stored::load(answered.answer).map_err(Error::Defect)?;
                record.retry_until = answered.retry_until;
                record.expires_at = answered.expires_at.unwrap_or(Record::never());
            }
            Progress::Owed { step: id, name } => {
                let step = match settings.steps_table {
                    Some(_) => settings.unfinished_step(id).await?,
                    None => None,
                };
                record.owed_by = Some(OwedBy { name, token: id.token, step });
            }
        }
        Ok(Some(record))
    }
}
