//! What the work is given.

use std::{sync::Arc, time::SystemTime};

use aws_sdk_dynamodb::types::AttributeValue;
use uuid::Uuid;

use crate::{Actor, Error, Idempotency, Item, Key, budget::Budget, scope::Scope};

/// What the work of [`Operation::read`](crate::Operation::read) is given.
#[derive(Clone)]
pub struct Reader {
    pub(crate) settings: Arc<Idempotency>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) actor: Actor,
}

impl Reader {
    /// The caller.
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// Reads one item consistently. Pass the error on with `?`: if the call stalled or the failure
    /// is a passing one, the work is then run again.
    pub async fn get<const N: usize>(
        &self,
        table: &str,
        key: [(&str, AttributeValue); N],
    ) -> Result<Option<Item>, Error> {
        let key = key.into_iter().map(|(name, value)| (name.into(), value)).collect();
        self.settings.table.get(table, key, &self.budget).await
    }
}

/// What the work of [`Operation::run`](crate::Operation::run) is given.
#[derive(Clone)]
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

    /// The key as the client sent it. Two actors may send the same one.
    pub fn key(&self) -> Key {
        self.scope.key
    }

    /// A UUID that is the same in every run for this actor, operation and key, and differs for any
    /// other. Give it to a payment provider, say, as that provider's idempotency key.
    pub fn token(&self) -> Uuid {
        self.scope.token()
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
