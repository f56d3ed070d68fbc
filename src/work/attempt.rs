//! What the work, and a step, are given.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::types::AttributeValue;
use uuid::Uuid;

use crate::{
    error::Error,
    identity::{actor::Actor, key::Key, scope::Scope},
    pacing::budget::Budget,
    store::{Item, dynamo::Dynamo},
};

/// What the work of [`Operation::read`](crate::Operation::read) is given.
#[derive(Clone, Debug)]
pub struct Reader {
    pub(crate) dynamo: Dynamo,
    pub(crate) budget: Arc<Budget>,
    pub(crate) actor: Actor,
}

impl Reader {
    /// The caller.
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// Reads one item consistently, and tries again beside a call that stalls. Pass the error on
    /// with `?`: if the failure is temporary, the work is then run again.
    pub async fn get<const N: usize>(
        &self,
        table: &str,
        key: [(&str, AttributeValue); N],
    ) -> Result<Option<Item>, Error> {
        let key = Item::from(key.map(|(name, value)| (name.into(), value)));
        Ok(self.budget.call(|| self.dynamo.get(table, key.clone())).await?)
    }
}

/// What the work of [`Operation::run`](crate::Operation::run) is given.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(crate) reader: Reader,
    pub(crate) scope: Arc<Scope>,
    pub(crate) now: SystemTime,
}

impl Attempt {
    /// The caller.
    pub fn actor(&self) -> &Actor {
        self.reader.actor()
    }

    /// The key, as it is stored: a UUID is in lower case with hyphens, however it was sent. Two
    /// actors may send the same one.
    pub fn key(&self) -> Key {
        self.scope.key
    }

    /// The partition key of the item that a [`one_write`](crate::Operation::one_write) operation adds.
    pub fn item_id(&self) -> Uuid {
        self.scope.item_id()
    }

    /// When the request began, to the second: the record's creation time.
    pub fn now(&self) -> SystemTime {
        self.now
    }

    /// See [`Reader::get`].
    pub async fn get<const N: usize>(
        &self,
        table: &str,
        key: [(&str, AttributeValue); N],
    ) -> Result<Option<Item>, Error> {
        self.reader.get(table, key).await
    }
}

/// What a [`Step`](crate::Step)'s code is given.
#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) reader: Reader,
    pub(crate) token: Uuid,
    pub(crate) is_first: bool,
    pub(crate) since_first: Duration,
}

impl Run {
    /// The same in every run of this step, and different for any other. Give it to the provider
    /// as its idempotency key.
    pub fn token(&self) -> Uuid {
        self.token
    }

    /// Whether no earlier run can have reached the outside. At most one run of a step is told so.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// How long ago the first run began, or the first since an operator resumed the step.
    pub fn since_first(&self) -> Duration {
        self.since_first
    }

    /// How long until this run is dropped.
    pub fn time_left(&self) -> Duration {
        self.reader.budget.left()
    }

    /// The caller whose request left the step.
    pub fn actor(&self) -> &Actor {
        self.reader.actor()
    }

    /// See [`Reader::get`].
    pub async fn get<const N: usize>(
        &self,
        table: &str,
        key: [(&str, AttributeValue); N],
    ) -> Result<Option<Item>, Error> {
        self.reader.get(table, key).await
    }
}
