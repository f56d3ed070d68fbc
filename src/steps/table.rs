//! The table of unfinished steps.

use aws_sdk_dynamodb::types::{AttributeValue::S, Delete, Put};

use super::stored::{KEY, STATE, SUMMARY, StepId, StepState, StoredStep};
use crate::error::BoxError;
use crate::store::{Item, attributes::Attribute, dynamo::Dynamo, failure::Failure};

#[derive(Clone, Copy)]
pub(crate) struct Steps<'a> {
    pub dynamo: &'a Dynamo,
    pub table: &'a str,
}

pub(crate) struct Page {
    /// An item that cannot be read spoils no other.
    pub steps: Vec<Result<StoredStep, BoxError>>,
    pub next: Option<Item>,
}

impl Steps<'_> {
    pub fn add(self, step: &StoredStep) -> Result<Put, BoxError> {
        Ok(Put::builder().table_name(self.table).set_item(Some(step.encode())).build()?)
    }

    /// The guard of a step's commit: of any number of sends, one finds the step to delete.
    pub fn end(self, id: StepId) -> Result<Delete, BoxError> {
        let delete = Delete::builder().table_name(self.table).set_key(Some(key(id)));
        Ok(delete.condition_expression(format!("attribute_exists({KEY})")).build()?)
    }

    pub async fn get(self, id: StepId) -> Result<Option<StoredStep>, Failure> {
        let item = self.dynamo.get(self.table, key(id)).await?;
        item.map(StoredStep::decode).transpose().map_err(Failure::defect)
    }

    /// Replaces a step's state with its next version. False if it has changed or ended meanwhile.
    pub async fn update(self, id: StepId, state: &StepState) -> Result<bool, Failure> {
        let update = self.dynamo.client.update_item().table_name(self.table).set_key(Some(key(id)));
        let update = update
            .update_expression("SET #state = :state")
            .condition_expression("#state.#version = :read")
            .expression_attribute_names("#state", STATE)
            .expression_attribute_names("#version", "version")
            .expression_attribute_values(":state", state.encode().encode())
            .expression_attribute_values(":read", (state.version - 1).encode());
        match Box::pin(update.send()).await {
            Ok(_) => Ok(true),
            Err(error)
                if error
                    .as_service_error()
                    .is_some_and(|e| e.is_conditional_check_failed_exception()) =>
            {
                Ok(false)
            }
            Err(error) => Err(self.dynamo.failure("UpdateItem", self.table, error)),
        }
    }

    /// Up to a megabyte of steps, without their inputs.
    pub async fn list(self, from: Option<Item>) -> Result<Page, Failure> {
        let names = SUMMARY.map(|name| (format!("#{name}"), name.to_owned()));
        let scan = self.dynamo.client.scan().table_name(self.table).consistent_read(true);
        let scan = scan
            .set_exclusive_start_key(from)
            .projection_expression(names.clone().map(|(alias, _)| alias).join(","))
            .set_expression_attribute_names(Some(names.into()));
        let page = Box::pin(scan.send()).await;
        let page = page.map_err(|error| self.dynamo.failure("Scan", self.table, error))?;
        let decode = |item: Item| {
            let id = item.get(KEY).and_then(|id| id.as_s().ok()).cloned().unwrap_or_default();
            StoredStep::decode(item).map_err(|cause| format!("step {id:?}: {cause}").into())
        };
        let steps = page.items.into_iter().flatten().map(decode).collect();
        Ok(Page { steps, next: page.last_evaluated_key })
    }
}

fn key(id: StepId) -> Item {
    Item::from([(KEY.into(), S(id.to_string()))])
}
