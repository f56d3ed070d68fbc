//! The table of unfinished steps.

use aws_sdk_dynamodb::types::{AttributeValue::S, Delete, Put, TransactWriteItem};

use super::stored::{GIVEN, KEY, STATE, StepId, StoredStep, VALUE};
use crate::{
    error::BoxError,
    store::{
        Item,
        attributes::Attribute,
        dynamo::{Dynamo, put_action},
        failure::Failure,
    },
};

const IS_AS_READ: &str = "#state.version = :read";

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub dynamo: &'a Dynamo,
    pub name: &'a str,
}

impl Table<'_> {
    pub fn put(self, item: Item) -> Result<TransactWriteItem, BoxError> {
        Ok(put_action(Put::builder().table_name(self.name).set_item(Some(item)).build()?))
    }

    /// A put that cannot replace another item.
    pub fn add(self, item: Item) -> Result<TransactWriteItem, BoxError> {
        let put = Put::builder().table_name(self.name).set_item(Some(item));
        Ok(put_action(put.condition_expression(format!("attribute_not_exists({KEY})")).build()?))
    }

    /// A guard: of any number of sends, one finds the item to delete.
    pub fn delete(self, key: Item) -> Result<TransactWriteItem, BoxError> {
        let delete = Delete::builder().table_name(self.name).set_key(Some(key));
        let delete = delete.condition_expression(format!("attribute_exists({KEY})")).build()?;
        Ok(TransactWriteItem::builder().delete(delete).build())
    }

    pub async fn get(self, id: StepId) -> Result<Option<StoredStep>, Failure> {
        let item = self.dynamo.get(self.name, key(id)).await?;
        item.map(StoredStep::decode).transpose().map_err(Failure::defect)
    }

    /// Stores the step's values, and its state as the next version. False if it has changed or
    /// ended meanwhile.
    pub async fn update(self, step: &StoredStep) -> Result<bool, Failure> {
        let mut update = (self.dynamo.client.update_item())
            .table_name(self.name)
            .set_key(Some(key(step.id)))
            .condition_expression(IS_AS_READ)
            .expression_attribute_names("#state", STATE)
            .expression_attribute_values(":state", step.state.encode().encode())
            .expression_attribute_values(":read", (step.state.version - 1).encode());
        let mut set = vec!["#state = :state".to_owned()];
        let mut remove = Vec::new();
        for (name, json) in [(VALUE, &step.value), (GIVEN, &step.given)] {
            update = update.expression_attribute_names(format!("#{name}"), name);
            match json {
                Some(json) => {
                    update =
                        update.expression_attribute_values(format!(":{name}"), S(json.clone()));
                    set.push(format!("#{name} = :{name}"));
                }
                None => remove.push(format!("#{name}")),
            }
        }
        let mut expression = format!("SET {}", set.join(", "));
        if !remove.is_empty() {
            expression += &format!(" REMOVE {}", remove.join(", "));
        }
        let Err(error) = Box::pin(update.update_expression(expression).send()).await else {
            return Ok(true);
        };
        match error.as_service_error() {
            Some(refused) if refused.is_conditional_check_failed_exception() => Ok(false),
            _ => Err(self.dynamo.failure("UpdateItem", self.name, error)),
        }
    }

    /// Deletes a step without its commit. False if it has changed or ended since it was read.
    #[cfg(feature = "cli")]
    pub async fn discard(self, step: &StoredStep) -> Result<bool, Failure> {
        let delete = (self.dynamo.client.delete_item())
            .table_name(self.name)
            .set_key(Some(key(step.id)))
            .condition_expression(IS_AS_READ)
            .expression_attribute_names("#state", STATE)
            .expression_attribute_values(":read", step.state.version.encode());
        let Err(error) = delete.send().await else { return Ok(true) };
        match error.as_service_error() {
            Some(refused) if refused.is_conditional_check_failed_exception() => Ok(false),
            _ => Err(self.dynamo.failure("DeleteItem", self.name, error)),
        }
    }
}

pub(super) fn key(id: StepId) -> Item {
    Item::from([(KEY.into(), S(id.to_string()))])
}
