//! Which trigger an event is from.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::lenient::{Bytes, members, text};
use crate::{events::Delivery, redact};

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
    EmptyBatch,
    /// `{"idempost": "tick"}`.
    Tick,
    /// A schedule's event, with no input of its own.
    Schedule,
    Other,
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

    pub fn trigger(&self) -> Trigger {
        if self.get("requestContext").is_some() {
            let context = || self.inner("requestContext");
            if self.text("version").as_deref() == Some("2.0") || context().get("http").is_some() {
                return Trigger::Http(Gateway::V2);
            } else if context().get("elb").is_some() {
                let has_lists = self.get("multiValueHeaders").is_some();
                return Trigger::Http(Gateway::LoadBalancer { has_lists });
            } else if self.get("httpMethod").is_some() {
                return Trigger::Http(Gateway::V1);
            }
        }
        if let Some(records) = self.records() {
            let source = |first: &&RawValue| Event::new(Some(first)).text("eventSource");
            return match records.first().map(source) {
                None => Trigger::EmptyBatch,
                Some(Some(source)) if source == "aws:sqs" => Trigger::Queue,
                Some(Some(source)) if source == "aws:dynamodb" => Trigger::Stream,
                Some(_) => Trigger::Other,
            };
        }
        match (self.text("idempost").as_deref(), self.text("detail-type").as_deref()) {
            // Whatever its value: a mistyped tick must not run the user's own job every minute.
            (Some(_), _) => Trigger::Tick,
            (_, Some("Scheduled Event")) => Trigger::Schedule,
            _ => Trigger::Other,
        }
    }

    /// A batch's deliveries. One that cannot be read goes back, with any that must follow it.
    pub fn deliveries<D: Delivery + DeserializeOwned>(&self) -> Result<Deliveries<D>, String> {
        let mut all = Deliveries { readable: Vec::new(), going_back: Vec::new(), why: None };
        for json in self.records().unwrap_or_default() {
            match serde_json::from_str::<D>(json.get()) {
                Ok(delivery) if all.why.is_some() && delivery.group().is_some() => {
                    all.going_back.push(delivery.item_identifier().into());
                }
                Ok(delivery) => all.readable.push(delivery),
                Err(cause) => {
                    let why = redact::unquoted(&cause.to_string());
                    let record = Self::new(Some(json));
                    let id = record
                        .text("messageId")
                        .or(record.inner("dynamodb").text("SequenceNumber"));
                    let id = id.ok_or_else(|| format!("its records are malformed: {why}"))?;
                    all.why.get_or_insert(format!("record {id:.200} cannot be read: {why}"));
                    all.going_back.push(id);
                }
            }
        }
        Ok(all)
    }

    fn records(&self) -> Option<Vec<&'a RawValue>> {
        serde_json::from_str(self.get("Records")?.get()).ok()
    }
}

pub(crate) struct Deliveries<D> {
    pub readable: Vec<D>,
    pub going_back: Vec<String>,
    /// What is wrong with the first that goes back.
    pub why: Option<String>,
}
