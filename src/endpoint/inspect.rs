//! A look at what is stored for a key.

use std::{sync::Arc, time::SystemTime};

use uuid::Uuid;

use super::operation::Operation;
use crate::{
    Response,
    error::Error,
    http::stored,
    identity::{actor::Actor, key::Key, scope::Scope},
    pacing::budget::Budget,
    protocol::settings::Settings,
    steps::operator::{PATIENCE, UnfinishedStep},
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
    /// The end of the retry window that the client was promised, once there is an answer.
    pub retry_until: Option<SystemTime>,
    /// When the record starts to count as absent, if it ever does.
    pub expires_at: Option<SystemTime>,
    /// The answer as the work gave it, unless a step still owes it.
    pub response: Option<Response>,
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

impl Operation {
    /// Reads what is stored for an actor and key, even if it has expired. Gives up after five seconds.
    pub async fn inspect(&self, actor: Actor, key: Key) -> Result<Option<Record>, Error> {
        let Settings { dynamo, records, .. } = self.settings();
        let scope = Arc::new(Scope::new(actor, self.name, key));
        let get = || dynamo.get(&records.table, records.key(&scope));
        let Some(item) = Budget::of(PATIENCE).persist(get).await? else { return Ok(None) };
        let found = records.decode(item, &scope).map_err(Error::Defect)?;
        let mut record = Record {
            hash: found.origin.fingerprint.hash,
            request_id: found.origin.request_id,
            created_at: found.origin.created_at,
            retry_until: None,
            expires_at: None,
            response: None,
            owed_by: None,
        };
        match found.progress {
            Progress::Answered(answered) => {
                record.response = Some(stored::load(answered.answer).map_err(Error::Defect)?);
                record.retry_until = Some(answered.retry_until);
                record.expires_at = answered.expires_at;
            }
            Progress::Owed { token, name } => {
                let steps = self.shared.steps();
                let step = match steps.registry.table {
                    Some(_) => steps.find(token).await?.map(|step| steps.view(&step)),
                    None => None,
                };
                record.owed_by = Some(OwedBy { name, token, step });
            }
        }
        Ok(Some(record))
    }
}
