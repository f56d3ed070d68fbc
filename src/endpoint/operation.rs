//! An operation, and the part of a call's way that is the same with HTTP and without.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde::Serialize;

use super::{
    answer::Answer, call::Call, ending::Ending, idempotency::Idempotency, request::Request,
};
use crate::{
    error::{BoxError, Error},
    http::keys::KeyRule,
    identity::{actor::Actor, fingerprint::Fingerprint, key::Key, scope::Scope},
    log::entry::Entry,
    pacing::budget::Budget,
    protocol::settings::{Lookup, Settings},
    store::{
        failure::Failure,
        record::{Origin, Retention, whole_seconds},
    },
    work::{attempt::Attempt, commit::Commit, failed},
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
        Operation { shared: Arc::new(self.clone()), name, keys: KeyRule::DEFAULT }
    }
}

/// A call that has begun, and will log one line however it ends.
pub(crate) struct Begun<'a> {
    pub entry: Entry<'a>,
    pub budget: Arc<Budget>,
    pub keys: KeyRule,
}

impl Operation {
    /// Takes any text of 1 to 255 characters as a key, and not only a UUID. A UUID is the same key
    /// under either rule, so switching makes no duplicate. Records are then kept for the
    /// [`message_retention`](Idempotency::message_retention).
    #[must_use]
    pub fn text_keys(mut self) -> Self {
        self.keys.takes_text = true;
        self
    }

    /// Takes the key from this header, and not from `Idempotency-Key`. Records are then kept for
    /// the [`message_retention`](Idempotency::message_retention).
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

    pub(crate) fn begin(
        &self,
        call: Call,
    ) -> (Begun<'_>, Result<Actor, Error>, Result<Key, Error>) {
        let mut keys = self.keys;
        keys.takes_text |= call.is_delivery;
        let key = match &call.key {
            Some(key) => {
                keys.header = None;
                keys.parse(key)
            }
            None => keys.read(&call.headers),
        };
        let budget = Arc::new(call.budget());
        let mut entry = self.settings().log.entry(self.name, &call.request_id, budget.started);
        entry.actor = call.actor.as_ref().ok().cloned();
        entry.key = key.as_ref().ok().cloned();
        entry.budget = Some(budget.clone());
        entry.delivery_id = call.delivery_id;
        (Begun { entry, budget, keys }, call.actor, key)
    }

    pub(crate) async fn settle<T, A, Via, F>(
        &self,
        begun: &Begun<'_>,
        request: Result<(Actor, Key, T), Error>,
        mut work: impl FnMut(T, Attempt) -> F,
    ) -> Ending
    where
        T: Serialize + Clone,
        A: Answer<Via>,
        F: Future<Output = Result<Commit<A>, BoxError>>,
    {
        let identified = request.and_then(|(actor, key, fields)| {
            let origin = Origin {
                scope: Arc::new(Scope::new(actor, self.name, key)),
                request_id: begun.entry.request_id.clone(),
                created_at: whole_seconds(self.settings().dynamo.now()),
                fingerprint: Fingerprint::of(&fields)?,
            };
            Ok((origin, fields))
        });
        let (origin, fields) = match identified {
            Ok(identified) => identified,
            Err(error) => return Ending::Rejected(error),
        };
        let work = move |attempt| {
            let started = catch_unwind(AssertUnwindSafe(|| work(fields.clone(), attempt)));
            async {
                let commit = failed::contained(started).await.map_err(failed::failure_of)?;
                commit.into_plan(A::store).map_err(Failure::defect)
            }
        };
        let retention = self.retention(begun.keys);
        Request::new(self.shared.steps(), &begun.budget, &origin, retention).settle(work).await
    }

    /// A client is told how long it may retry. The sender of a webhook or a message is not, and
    /// may come back weeks later.
    fn retention(&self, keys: KeyRule) -> Retention {
        let mut retention = self.settings().retention;
        if keys != KeyRule::DEFAULT {
            retention.keep = retention.keep.max(self.shared.message_retention);
        }
        retention
    }
}
