//! What the work is given.

use std::{sync::Arc, time::SystemTime};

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
    pub(crate) fn new(dynamo: &Dynamo, budget: &Arc<Budget>, actor: &Actor) -> Self {
        Self { dynamo: dynamo.clone(), budget: budget.clone(), actor: actor.clone() }
    }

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
        self.scope.key.clone()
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
