//! The record table, and the only calls to DynamoDB.

use std::time::SystemTime;

use aws_sdk_dynamodb::{
    Client,
    config::retry::RetryConfig,
    types::{AttributeValue::S, Put, ReturnValuesOnConditionCheckFailure, TransactWriteItem},
};

use crate::{
    BoxError, Error, Item, Record,
    budget::Budget,
    failure::{self, Failure},
    record::{epoch_seconds, time_in},
    scope::Scope,
};

/// A record's sort key, in a table that has one.
const SORT_VALUE: &str = "idempost";

#[derive(Clone)]
pub(crate) struct Table {
    client: Client,
    name: String,
    pub partition_key: String,
    pub sort_key: Option<String>,
    pub ttl: String,
}

impl Table {
    pub fn new(mut client: Client, name: String) -> Self {
        // The SDK's retries would multiply with the protocol's, and hide which sends are unsettled.
        if client.config().retry_config().is_none_or(RetryConfig::has_retry) {
            let config = client.config().to_builder().retry_config(RetryConfig::disabled());
            client = Client::from_conf(config.build());
        }
        Self { client, name, partition_key: "pk".into(), sort_key: None, ttl: "expiresAt".into() }
    }

    /// The time by the client's clock, which a test can replace.
    pub fn now(&self) -> SystemTime {
        self.client.config().time_source().map_or_else(SystemTime::now, |clock| clock.now())
    }

    /// A consistent read from any table.
    pub async fn get(
        &self,
        table: &str,
        key: Item,
        budget: &Budget,
    ) -> Result<Option<Item>, Error> {
        let get = self.client.get_item().table_name(table).set_key(Some(key)).consistent_read(true);
        let answer = budget.limit(Box::pin(get.send())).await.map_err(Error::Unavailable)?;
        Ok(answer.map_err(|error| failure::of_read(error.into()))?.item)
    }

    pub async fn get_record(&self, scope: &Scope, budget: &Budget) -> Result<Option<Item>, Error> {
        self.get(&self.name, self.key(scope), budget).await
    }

    /// The record in `item`, unless it has expired. The boundary is the guard's.
    pub fn live(&self, item: Option<Item>, now: SystemTime) -> Result<Option<Record>, Error> {
        match item {
            Some(item) if time_in(&item, &self.ttl).map_err(Error::Defect)? > now => {
                Record::decode(item, &self.ttl).map(Some).map_err(Error::Defect)
            }
            _ => Ok(None),
        }
    }

    pub fn item(&self, scope: &Scope, record: &Record) -> Result<Item, BoxError> {
        let mut item = record.encode(scope, &self.ttl)?;
        item.extend(self.key(scope));
        Ok(item)
    }

    /// Sends the guarded record and the business writes as one transaction.
    pub async fn commit(
        &self,
        record: Item,
        writes: &[TransactWriteItem],
        now: SystemTime,
        budget: &Budget,
    ) -> Result<(), Failure> {
        let record = Put::builder()
            .table_name(&self.name)
            .set_item(Some(record))
            .condition_expression("attribute_not_exists(#pk) OR #ttl <= :now")
            .expression_attribute_names("#pk", &self.partition_key)
            .expression_attribute_names("#ttl", &self.ttl)
            .expression_attribute_values(":now", epoch_seconds(now))
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld)
            .build()
            .map_err(|error| Failure::Defect(error.into()))?;
        let record = TransactWriteItem::builder().put(record).build();
        let actions = [record].into_iter().chain(writes.iter().cloned()).collect();
        let send = self.client.transact_write_items().set_transact_items(Some(actions)).send();
        let answer = budget.limit(Box::pin(send)).await.map_err(Failure::Unknown)?;
        answer.map(drop).map_err(failure::of_transaction)
    }

    fn key(&self, scope: &Scope) -> Item {
        let mut key = Item::from([(self.partition_key.clone(), S(scope.stored_key()))]);
        key.extend(self.sort_key.clone().map(|name| (name, S(SORT_VALUE.into()))));
        key
    }
}
