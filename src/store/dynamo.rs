//! One read, or one guarded write.

use std::{collections::BTreeSet, time::SystemTime};

use aws_sdk_dynamodb::{
    Client,
    config::retry::RetryConfig,
    error::{ProvideErrorMetadata, SdkError},
    operation::{put_item::PutItemError, transact_write_items::TransactWriteItemsError},
    types::{CancellationReason, Put, TransactWriteItem},
};

use super::{
    Item,
    failure::{CONDITION_FAILED, Failure, Kind},
    random,
};

#[derive(Clone, Debug)]
pub(crate) struct Dynamo {
    pub client: Client,
}

/// DynamoDB's decision on a guarded write.
#[derive(Debug)]
pub(crate) enum Sent<W> {
    Committed(W),
    /// The guard failed. Holds the winner, if DynamoDB returned it.
    Taken(Option<W>),
    /// The guard held, and the conditions of these writes after it failed.
    Conditions {
        failed: Vec<usize>,
        /// Another write was invalid, perhaps only because it was built on a stale read.
        invalid: Option<Failure>,
    },
}

impl Dynamo {
    pub fn new(mut client: Client) -> Self {
        // The SDK's retries would multiply with the protocol's, and hide which sends are unsettled.
        if client.config().retry_config().is_none_or(RetryConfig::has_retry) {
            let config = client.config().to_builder().retry_config(RetryConfig::disabled());
            client = Client::from_conf(config.build());
        }
        Self { client }
    }

    /// The time by the client's clock, which a test can replace.
    pub fn now(&self) -> SystemTime {
        self.client.config().time_source().map_or_else(SystemTime::now, |clock| clock.now())
    }

    /// A consistent read.
    pub async fn get(&self, table: &str, key: Item) -> Result<Option<Item>, Failure> {
        let get = self.client.get_item().table_name(table).set_key(Some(key)).consistent_read(true);
        let answer = Box::pin(get.send()).await;
        Ok(answer.map_err(|error| self.failure("GetItem", table, error))?.item)
    }

    /// Writes all of `actions` or none. The first is the guard. A commit returns no item.
    pub async fn write(&self, mut actions: Vec<TransactWriteItem>) -> Result<Sent<Item>, Failure> {
        if let [only] = &mut actions[..]
            && let Some(put) = only.put.take()
        {
            return Box::pin(self.put(put)).await;
        }
        let tables = actions.iter().filter_map(table_of).collect::<BTreeSet<_>>();
        let tables = Vec::from_iter(tables).join(", ");
        let transaction = self.client.transact_write_items().set_transact_items(Some(actions));
        // The SDK's own tokens come from a generator that a snapshot would clone.
        let transaction = transaction.client_request_token(hex::encode(random::<16>()));
        let Err(error) = Box::pin(transaction.send()).await else {
            return Ok(Sent::Committed(Item::new()));
        };
        let reasons = match error.as_service_error() {
            Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) => {
                cancelled.cancellation_reasons().to_vec()
            }
            _ => return Err(self.failure("TransactWriteItems", &tables, error)),
        };
        // DynamoDB's own message lists only the codes; a reason's message says what was invalid.
        let messages: Vec<&str> = reasons.iter().filter_map(CancellationReason::message).collect();
        let call = format!("TransactWriteItems, cancelled ({}),", messages.join("; "));
        cancellation(reasons, self.failure(&call, &tables, error))
    }

    /// A lone put needs no transaction, which would cost twice as much and take longer.
    async fn put(&self, put: Put) -> Result<Sent<Item>, Failure> {
        let send = self.client.put_item().table_name(&put.table_name).set_item(Some(put.item));
        let send = send
            .set_condition_expression(put.condition_expression)
            .set_expression_attribute_names(put.expression_attribute_names)
            .set_expression_attribute_values(put.expression_attribute_values)
            .set_return_values_on_condition_check_failure(
                put.return_values_on_condition_check_failure,
            );
        let Err(error) = send.send().await else { return Ok(Sent::Committed(Item::new())) };
        match error.as_service_error() {
            Some(PutItemError::ConditionalCheckFailedException(lost)) => {
                Ok(Sent::Taken(lost.item.clone()))
            }
            _ => Err(self.failure("PutItem", &put.table_name, error)),
        }
    }

    pub(crate) fn failure<E>(&self, call: &str, tables: &str, error: SdkError<E>) -> Failure
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let kind = Kind::of_call(&error, self.now());
        let context = match error.raw_response() {
            Some(response) => format!("{call} on {tables} got HTTP {}", response.status()),
            None => format!("{call} on {tables} got no answer"),
        };
        Failure::new(kind, error).context(context)
    }
}

/// There is one reason for each action, in order.
fn cancellation(reasons: Vec<CancellationReason>, failure: Failure) -> Result<Sent<Item>, Failure> {
    let codes: Vec<&str> = reasons.iter().map(|reason| reason.code().unwrap_or("None")).collect();
    if codes.first() == Some(&CONDITION_FAILED) {
        return Ok(Sent::Taken(reasons[0].item.clone()));
    }
    if let Some(kind) = Kind::of_reasons(&codes) {
        return Err(Failure { kind, ..failure });
    }
    let writes = codes.iter().skip(1).enumerate();
    let failed = writes.filter(|(_, code)| **code == CONDITION_FAILED).map(|(write, _)| write);
    let failed: Vec<usize> = failed.collect();
    let is_invalid = failed.is_empty() || codes.contains(&"ValidationError");
    Ok(Sent::Conditions { failed, invalid: is_invalid.then_some(failure) })
}

fn table_of(action: &TransactWriteItem) -> Option<&str> {
    let put = action.put().map(|put| put.table_name());
    put.or(action.update().map(|update| update.table_name()))
        .or(action.delete().map(|delete| delete.table_name()))
        .or(action.condition_check().map(|check| check.table_name()))
}

pub(crate) fn put_action(put: Put) -> TransactWriteItem {
    TransactWriteItem::builder().put(put).build()
}
