//! Where records are kept, and the guards that they are written under.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use aws_sdk_dynamodb::types::{AttributeValue::S, Put, ReturnValuesOnConditionCheckFailure};
use uuid::Uuid;

use super::{
    Item,
    attributes::{Attribute, Seconds},
    record::{ATTRIBUTE, NEXT_PREFIX, Record},
};
use crate::{error::BoxError, identity::scope::Scope};

/// A record's sort key, in a table that has one.
const SORT_VALUE: &str = "idempost";

#[derive(Clone, Debug)]
pub(crate) struct Records {
    pub table: String,
    pub partition_key: String,
    pub sort_key: Option<String>,
    pub ttl: String,
    /// Each record is kept in the one item that its request adds, and never expires.
    pub in_items: bool,
    pub has_been_read: Arc<AtomicBool>,
}

impl Records {
    pub fn new(table: String) -> Self {
        Self {
            table,
            partition_key: "pk".into(),
            sort_key: None,
            ttl: "expiresAt".into(),
            in_items: false,
            has_been_read: Arc::default(),
        }
    }

    /// These records, each kept in its request's item in `table`.
    pub fn in_items_of(&self, table: String) -> Self {
        Self { table, in_items: true, has_been_read: Arc::default(), ..self.clone() }
    }

    /// If the table's real key were among the work's own attributes, each retry would add an item.
    /// DynamoDB takes such a put, but refuses a read, so the first request has to make one.
    pub fn is_key_trusted(&self) -> bool {
        !self.in_items || self.has_been_read.load(Relaxed)
    }

    pub fn key(&self, scope: &Scope) -> Item {
        let id = if self.in_items { scope.item_id().to_string() } else { scope.stored_key() };
        let mut key = Item::from([(self.partition_key.clone(), S(id))]);
        key.extend(self.sort_key.clone().map(|name| (name, S(SORT_VALUE.into()))));
        key
    }

    fn ttl(&self) -> Option<&str> {
        (!self.in_items).then_some(&self.ttl)
    }

    pub fn decode(&self, item: Item, scope: &Arc<Scope>) -> Result<Record, BoxError> {
        Record::decode(item, scope, self.ttl())
    }

    /// The record in `item`, unless it has expired. The boundary is the guard's.
    pub fn live(
        &self,
        item: Item,
        scope: &Arc<Scope>,
        now: SystemTime,
    ) -> Result<Option<Record>, BoxError> {
        let expiry = self.ttl().and_then(|ttl| Seconds::decode(item.get(ttl)?.clone()));
        if expiry.is_some_and(|Seconds(expiry)| expiry <= now) {
            return Ok(None);
        }
        self.decode(item, scope).map(Some)
    }

    /// Puts a key's first record, unless it has a live one.
    pub fn create(&self, record: &Record, now: SystemTime) -> Result<Put, BoxError> {
        let put = Put::builder()
            .table_name(&self.table)
            .set_item(Some(self.item(record)))
            .expression_attribute_names("#pk", &self.partition_key)
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld);
        let put = match self.ttl() {
            None => put.condition_expression("attribute_not_exists(#pk)"),
            Some(ttl) => put
                .condition_expression("attribute_not_exists(#pk) OR #ttl <= :now")
                .expression_attribute_names("#ttl", ttl)
                .expression_attribute_values(":now", Seconds(now).encode()),
        };
        Ok(put.build()?)
    }

    /// Replaces the record that waits for the step with this token.
    pub fn advance(&self, record: &Record, token: Uuid) -> Result<Put, BoxError> {
        let put = Put::builder()
            .table_name(&self.table)
            .set_item(Some(self.item(record)))
            .condition_expression("#record.#step = :step")
            .expression_attribute_names("#record", ATTRIBUTE)
            .expression_attribute_names("#step", "step")
            .expression_attribute_values(":step", S(format!("{NEXT_PREFIX}{token}")));
        Ok(put.build()?)
    }

    /// Moves the attributes of the work's one item into the put of its record.
    pub fn merge(&self, mut record: Put, item: &Put) -> Result<Put, BoxError> {
        if item.table_name != self.table || item.condition_expression.is_some() {
            let table = &self.table;
            return Err(format!("its item must go to table {table}, with no condition").into());
        }
        for (name, value) in &item.item {
            if *name == self.ttl {
                return Err(format!("its item must never expire, but has `{name}`").into());
            }
            if record.item.entry(name.clone()).or_insert_with(|| value.clone()) != value {
                return Err(format!("its item's `{name}` is idempost's to set").into());
            }
        }
        Ok(record)
    }

    fn item(&self, record: &Record) -> Item {
        let mut item = record.encode(&self.ttl);
        item.extend(self.key(&record.origin.scope));
        item
    }
}
