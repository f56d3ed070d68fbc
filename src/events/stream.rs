//! A record from DynamoDB Streams.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_dynamodb::{primitives::Blob, types::AttributeValue};
use serde::{Deserialize, Deserializer, de};

use super::batch::Delivery;
use crate::{identity::scope::RECORD_PREFIX, steps::stored::StepId, store::Item};

/// One change to one item.
#[derive(Debug, Deserialize)]
pub struct Change {
    #[serde(rename = "eventID")]
    id: String,
    #[serde(rename = "eventName")]
    kind: String,
    #[serde(rename = "eventSourceARN")]
    stream: Option<String>,
    #[serde(rename = "userIdentity")]
    by: Option<Identity>,
    dynamodb: Images,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    principal_id: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Images {
    keys: Image,
    new_image: Option<Image>,
    old_image: Option<Image>,
    sequence_number: String,
}

impl Change {
    /// `INSERT`, `MODIFY` or `REMOVE`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Whether the table's TTL removed the item, and no client did.
    pub fn is_expiry(&self) -> bool {
        let by = self.by.as_ref().and_then(|by| by.principal_id.as_deref());
        self.kind == "REMOVE" && by == Some("dynamodb.amazonaws.com")
    }

    /// The name of the item's table.
    pub fn table(&self) -> &str {
        self.stream.as_deref().and_then(|arn| arn.split('/').nth(1)).unwrap_or_default()
    }

    /// The item's key.
    pub fn keys(&self) -> &Item {
        &self.dynamodb.keys.0
    }

    /// The item afterwards, if the stream has new images and it was not removed.
    pub fn new_image(&self) -> Option<&Item> {
        self.dynamodb.new_image.as_ref().map(|image| &image.0)
    }

    /// The item before, if the stream has old images and there was one.
    pub fn old_image(&self) -> Option<&Item> {
        self.dynamodb.old_image.as_ref().map(|image| &image.0)
    }

    /// In the steps table's stream, the background step that has just been left.
    pub(crate) fn background_step(&self) -> Option<StepId> {
        let id: StepId = self.keys().values().next()?.as_s().ok()?.parse().ok()?;
        (self.kind == "INSERT" && matches!(id, StepId::Later(_))).then_some(id)
    }
}

impl Delivery for Change {
    const SOURCE: &str = "dynamodb";

    fn id(&self) -> &str {
        &self.id
    }

    fn item_identifier(&self) -> &str {
        &self.dynamodb.sequence_number
    }

    /// A stream promises order only for each item.
    fn group(&self) -> Option<String> {
        Some(format!("{:?}", BTreeMap::from_iter(self.keys())))
    }

    /// In a shared table, each record would otherwise cause another, for ever.
    fn is_ours(&self) -> bool {
        let is_record =
            |key: &String| key.strip_prefix(RECORD_PREFIX).is_some_and(|digest| digest.len() == 64);
        self.keys().values().any(|key| key.as_s().is_ok_and(is_record))
    }
}

#[derive(Debug, Deserialize)]
#[serde(from = "HashMap<String, Typed>")]
struct Image(Item);

impl From<HashMap<String, Typed>> for Image {
    fn from(image: HashMap<String, Typed>) -> Self {
        Self(image.into_iter().map(|(name, value)| (name, value.into())).collect())
    }
}

/// DynamoDB's JSON, for which the SDK exports no parser.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Typed {
    S(String),
    N(String),
    B(Base64),
    Bool(bool),
    Null(bool),
    L(Vec<Typed>),
    M(Image),
    Ss(Vec<String>),
    Ns(Vec<String>),
    Bs(Vec<Base64>),
}

impl From<Typed> for AttributeValue {
    fn from(typed: Typed) -> Self {
        match typed {
            Typed::S(text) => Self::S(text),
            Typed::N(number) => Self::N(number),
            Typed::B(bytes) => Self::B(bytes.0),
            Typed::Bool(value) => Self::Bool(value),
            Typed::Null(value) => Self::Null(value),
            Typed::L(list) => Self::L(list.into_iter().map(Into::into).collect()),
            Typed::M(map) => Self::M(map.0),
            Typed::Ss(set) => Self::Ss(set),
            Typed::Ns(set) => Self::Ns(set),
            Typed::Bs(set) => Self::Bs(set.into_iter().map(|bytes| bytes.0).collect()),
        }
    }
}

struct Base64(Blob);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = aws_smithy_types::base64::decode(String::deserialize(deserializer)?);
        bytes.map(|bytes| Self(Blob::new(bytes))).map_err(de::Error::custom)
    }
}
