//! An operation, and the part of a call's way that is the same with HTTP and without.

use std::sync::Arc;

use serde::Serialize;

use super::{answer::Answer, call::Call, idempotency::Idempotency};
use crate::{
    error::{BoxError, Error},
    http::keys::KeyRule,
    identity::{actor::Actor, fingerprint::Fingerprint, key::Key, scope::Scope},
    log::entry::Entry,
    pacing::budget::Budget,
    protocol::{
        request::Ending,
        runner::Runner,
        settings::{Lookup, Settings},
    },
    store::{failure::Failure, record::Answered, wrapped},
    work::{attempt::Attempt, commit::Commit},
};

/// One endpoint or consumer, made by [`Idempotency::operation`]. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Operation {
    pub(crate) shared: Arc<Idempotency>,
    pub(crate) name: &'static str,
    keys: KeyRule,
}

impl Idempotency {
    /// One endpoint. Its name is part of every stored key: rename it, and retries duplicate.
    pub fn operation(&self, name: &'static str) -> Operation {
        let keys = KeyRule { header: Some("Idempotency-Key"), takes_text: false };
        Operation { shared: Arc::new(self.clone()), name, keys }
    }
}

/// A call that has begun, and will log one line however it ends.
pub(super) struct Begun<'a> {
    pub entry: Entry<'a>,
    pub budget: Arc<Budget>,
    pub keys: KeyRule,
}

impl Operation {
    /// Takes any text of 1 to 255 characters as a key, and not only a UUID. A UUID is the same key
    /// under either rule, so switching makes no duplicate.
    #[must_use]
    pub fn text_keys(mut self) -> Self {
        self.keys.takes_text = true;
        self
    }

    /// Takes the key from this header, and not from `Idempotency-Key`.
    #[must_use]
    pub fn key_header(mut self, name: &'static str) -> Self {
        self.keys.header = Some(name);
        self
    }

    /// Keeps each record inside the one item that the work adds to `table`, so that a request is
    /// one conditional `PutItem`. The item must never be replaced or deleted.
    ///
    /// The work's only write is a `Put` with no condition. idempost sets its partition key, to
    /// [`Attempt::item_id`]. The table's key names are the record table's, and the operation's
    /// first request makes one read to check that. Choose this when the operation is new: it does
    /// not see records that were stored the other way.
    #[must_use]
    pub fn one_write(mut self, table: impl Into<String>) -> Self {
        let settings = &mut Arc::make_mut(&mut self.shared).settings;
        settings.records = settings.records.in_items_of(table.into());
        settings.lookup = Lookup::Skip;
        self
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub(super) fn begin(
        &self,
        call: Call,
    ) -> (Begun<'_>, Result<Actor, Error>, Result<Key, Error>) {
        let (keys, key) = match &call.key {
            Some(key) => (KeyRule { header: None, ..self.keys }, self.keys.parse(key)),
            None => (self.keys, self.keys.read(&call.headers)),
        };
        let budget = Arc::new(call.budget());
        let mut entry = self.settings().log.entry(self.name, &call.request_id, budget.started);
        (entry.actor, entry.key) = (call.actor.as_ref().ok().cloned(), key.as_ref().ok().copied());
        (entry.budget, entry.delivery_id) = (Some(budget.clone()), call.delivery_id);
        (Begun { entry, budget, keys }, call.actor, key)
    }

    /// The stored answer, and whether it is a replay.
    pub(super) async fn settle<T, A, Via, F>(
        &self,
        begun: &Begun<'_>,
        request: Result<(Actor, Key, T), Error>,
        mut work: impl FnMut(T, Attempt) -> F,
    ) -> Result<(Answered, bool), Error>
    where
        T: Serialize + Clone,
        A: Answer<Via>,
        F: Future<Output = Result<Commit<A>, BoxError>>,
    {
        let (actor, key, fields) = request?;
        let (scope, fingerprint) = (Scope::new(actor, self.name, key), Fingerprint::of(&fields)?);
        let work = move |attempt| {
            let commit = work(fields.clone(), attempt);
            async {
                commit.await.map_err(work_failed)?.into_plan(A::store).map_err(Failure::defect)
            }
        };
        let runner = Runner::for_request(self.settings(), &begun.budget, &begun.entry.request_id);
        match runner.request(scope, fingerprint, work).await {
            Ending::Now(answered) => Ok((answered, false)),
            Ending::Before(answered) => Ok((answered, true)),
            Ending::KeyReused => Err(Error::KeyReused),
            Ending::Unsettled(failure) => Err(Error::Unavailable(failure.cause)),
            Ending::Defect(failure) => Err(Error::Defect(failure.cause)),
        }
    }
}

pub(super) fn work_failed(error: BoxError) -> Failure {
    let kind = wrapped::kind_of(&*error);
    match error.downcast().map(|error| *error) {
        Ok(Error::Unavailable(cause) | Error::Defect(cause)) | Err(cause) => {
            Failure::new(kind, cause)
        }
        // Unstored, it would say "no" while a twin's send may still land.
        Ok(refusal) => Failure::defect(format!(
            "the work failed with `{}`; to refuse a request, return a Commit",
            refusal.code()
        )),
    }
}
