//! A message from SQS.

use std::collections::HashMap;

use serde::{Deserialize, de::DeserializeOwned};

use super::batch::Delivery;
use crate::{error::Error, http::body::json_body_up_to};

/// A message from a standard or a FIFO queue.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    message_id: String,
    body: Option<String>,
    attributes: Option<SystemAttributes>,
    message_attributes: Option<HashMap<String, Attribute>>,
    #[serde(rename = "eventSourceARN")]
    queue: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SystemAttributes {
    message_group_id: Option<String>,
    sequence_number: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attribute {
    string_value: Option<String>,
}

impl Message {
    /// The body.
    pub fn body(&self) -> &str {
        self.body.as_deref().unwrap_or_default()
    }

    /// The body as JSON, by the rules of [`json_body`](crate::json_body) but of any size.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        json_body_up_to(self.body().as_bytes(), usize::MAX)
    }

    /// A message attribute that is a string or a number.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.message_attributes.as_ref()?.get(name)?.string_value.as_deref()
    }

    /// The ARN of its queue.
    pub fn queue(&self) -> &str {
        self.queue.as_deref().unwrap_or_default()
    }
}

impl Delivery for Message {
    const SOURCE: &str = "sqs";

    fn id(&self) -> &str {
        &self.message_id
    }

    fn item_identifier(&self) -> &str {
        &self.message_id
    }

    fn group(&self) -> Option<String> {
        let attributes = self.attributes.as_ref()?;
        // A standard queue's groups are for fairness, and have no order.
        let is_fifo = attributes.sequence_number.is_some() || self.queue().ends_with(".fifo");
        attributes.message_group_id.clone().filter(|_| is_fifo)
    }

    fn is_ours(&self) -> bool {
        false
    }
}
