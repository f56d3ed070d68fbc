//! Which trigger an event is from.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::lenient::{Bytes, members, text};
use crate::{events::Records, redact};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gateway {
    /// Payload 2.0: an HTTP API or a Function URL.
    V2,
    /// Payload 1.0: a REST API, or an HTTP API that is set to it.
    V1,
    LoadBalancer {
        has_lists: bool,
    },
}

pub(crate) enum Trigger {
    Http(Gateway),
    Queue,
    Stream,
    Schedule,
    EmptyBatch,
}

/// An object's members, each still unparsed.
pub(crate) struct Event<'a>(Vec<(Bytes<'a>, &'a RawValue)>);

impl<'a> Event<'a> {
    pub fn new(json: Option<&'a RawValue>) -> Self {
        Self(members(json))
    }

    /// A member, unless it is null.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let member = self.0.iter().find(|(found, _)| *found.0 == *name.as_bytes());
        member.map(|(_, value)| *value).filter(|value| value.get() != "null")
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(text(self.get(name)?)?.lossy())
    }

    pub fn inner(&self, name: &str) -> Self {
        Self::new(self.get(name))
    }

    pub fn trigger(&self) -> Result<Trigger, &'static str> {
        if self.get("requestContext").is_some() {
            let context = || self.inner("requestContext");
            if self.text("version").as_deref() == Some("2.0") || context().get("http").is_some() {
                return Ok(Trigger::Http(Gateway::V2));
            } else if context().get("elb").is_some() {
                let has_lists = self.get("multiValueHeaders").is_some();
                return Ok(Trigger::Http(Gateway::LoadBalancer { has_lists }));
            } else if self.get("httpMethod").is_some() {
                return Ok(Trigger::Http(Gateway::V1));
            }
        }
        if let Some(Ok(records)) =
            self.get("Records").map(|all| serde_json::from_str::<Vec<&RawValue>>(all.get()))
        {
            return match records.first().map(|first| Self::new(Some(first)).text("eventSource")) {
                None => Ok(Trigger::EmptyBatch),
                Some(Some(source)) if source == "aws:sqs" => Ok(Trigger::Queue),
                Some(Some(source)) if source == "aws:dynamodb" => Ok(Trigger::Stream),
                Some(_) => Err("its records are from neither SQS nor DynamoDB Streams"),
            };
        }
        match self.text("detail-type").as_deref() {
            Some("Scheduled Event") => Ok(Trigger::Schedule),
            _ => Err(
                "it is not from API Gateway, a Function URL, a load balancer, SQS, a stream or a schedule",
            ),
        }
    }
}

pub(crate) fn records<D: DeserializeOwned>(json: &RawValue) -> Result<Records<D>, String> {
    let malformed = |cause: serde_json::Error| {
        format!("its records are malformed: {}", redact::unquoted(&cause.to_string()))
    };
    serde_json::from_str(json.get()).map_err(malformed)
}
