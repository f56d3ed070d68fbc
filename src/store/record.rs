//! What is remembered about a key, and its stored format (docs/format.md).

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_sdk_dynamodb::{
    primitives::Blob,
    types::AttributeValue::{self, B, Null, S},
};
use uuid::Uuid;

use super::{
    Item,
    attributes::{Attribute, Date, Fields, Seconds, since_epoch},
};
use crate::{
    error::BoxError,
    identity::{actor::Actor, fingerprint::Fingerprint, key::Key, scope::Scope},
};

/// All but the key and the TTL sit in this one map, so that in a shared table no name such as
/// `status` can collide with the key of an index.
pub(super) const ATTRIBUTE: &str = "idempost";
const FORMAT: u32 = 3;
/// How the key of a step that owes an answer begins.
pub(crate) const NEXT_PREFIX: &str = "next#";

/// Tells one request's writes from any other's, even under one invocation id.
pub(crate) type Nonce = [u8; 8];

/// What a request is answered with. A plain value is stored as the JSON body of a 200.
#[derive(Clone, Debug)]
pub struct StoredAnswer {
    pub(crate) status: u16,
    /// Each is `name:value`.
    pub(crate) headers: Vec<String>,
    pub(crate) body: Body,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Empty,
    Text(String),
    Binary(Vec<u8>),
}

/// The request that a record, or a step, belongs to.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub scope: Arc<Scope>,
    pub request_id: String,
    /// In whole seconds.
    pub created_at: SystemTime,
    pub fingerprint: Fingerprint,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub retry_window: Duration,
    pub keep: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub origin: Origin,
    pub writer: Option<Nonce>,
    pub progress: Progress,
}

#[derive(Clone, Debug)]
pub(crate) enum Progress {
    Answered(Answered),
    /// This step owes the answer.
    Owed {
        token: Uuid,
        name: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Answered {
    pub answer: StoredAnswer,
    pub retry_until: SystemTime,
    /// `None` in an item that holds its own record.
    pub expires_at: Option<SystemTime>,
}

pub(crate) fn whole_seconds(time: SystemTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(since_epoch(time).as_secs())
}

impl Origin {
    pub(crate) fn encode(&self) -> Fields {
        Fields(Item::with_capacity(14))
            .with("format", FORMAT)
            .with("actor", self.scope.actor.0.clone())
            .with("operation", self.scope.operation.clone())
            .with("key", self.scope.key.to_string())
            .with("requestId", self.request_id.clone())
            .with("createdAt", Date(self.created_at))
            .with("hash", self.fingerprint.hash)
            .with_some("sorted", self.fingerprint.sorted)
            .with_some("blanks", self.fingerprint.blanks)
    }

    /// Reads the scope too, unless the caller knows it.
    pub(crate) fn decode(
        fields: &mut Fields,
        scope: Option<&Arc<Scope>>,
    ) -> Result<Self, BoxError> {
        let scope = match scope {
            Some(scope) => scope.clone(),
            None => Arc::new(Scope::new(
                Actor(fields.take("actor")?),
                &fields.take::<String>("operation")?,
                Key::text(&fields.take::<String>("key")?)?,
            )),
        };
        Ok(Self {
            scope,
            request_id: fields.take("requestId")?,
            created_at: fields.take::<Date>("createdAt")?.0,
            fingerprint: Fingerprint {
                hash: fields.take("hash")?,
                sorted: fields.take_some("sorted")?,
                blanks: fields.take_some("blanks")?,
            },
        })
    }
}

impl Record {
    /// The item, less the table's key.
    pub(super) fn encode(&self, ttl: &str) -> Item {
        let fields = self.origin.encode().with_some("by", self.writer);
        let item = match &self.progress {
            Progress::Owed { token, name } => {
                let fields = fields
                    .with("step", format!("{NEXT_PREFIX}{token}"))
                    .with("stepName", name.clone());
                Fields::default().with(ATTRIBUTE, fields)
            }
            Progress::Answered(Answered { answer, retry_until, expires_at }) => {
                let fields = fields
                    .with("retryUntil", Seconds(*retry_until))
                    .with("status", answer.status)
                    .with("headers", answer.headers.clone())
                    .with("body", answer.body.clone());
                Fields::default().with(ATTRIBUTE, fields).with_some(ttl, expires_at.map(Seconds))
            }
        };
        item.0
    }

    /// Ignores what it does not know, the format's number included: formats only grow.
    pub(super) fn decode(
        item: Item,
        scope: &Arc<Scope>,
        ttl: Option<&str>,
    ) -> Result<Self, BoxError> {
        let mut item = Fields(item);
        let mut fields: Fields = item.take(ATTRIBUTE)?;
        let progress = match fields.take_some::<String>("step")? {
            Some(step) => Progress::Owed {
                token: step.trim_start_matches(NEXT_PREFIX).parse()?,
                name: fields.take("stepName")?,
            },
            None => Progress::Answered(Answered {
                answer: StoredAnswer {
                    status: fields.take("status")?,
                    headers: fields.take("headers")?,
                    body: fields.take("body")?,
                },
                retry_until: fields.take::<Seconds>("retryUntil")?.0,
                expires_at: match ttl {
                    Some(ttl) => Some(item.take::<Seconds>(ttl)?.0),
                    None => None,
                },
            }),
        };
        let origin = Origin::decode(&mut fields, Some(scope))?;
        Ok(Self { origin, writer: fields.take_some("by")?, progress })
    }
}

impl Attribute for Body {
    fn encode(self) -> AttributeValue {
        match self {
            Self::Empty => Null(true),
            Self::Text(text) => S(text),
            Self::Binary(bytes) => B(Blob::new(bytes)),
        }
    }

    fn decode(value: AttributeValue) -> Option<Self> {
        match value {
            Null(_) => Some(Self::Empty),
            S(text) => Some(Self::Text(text)),
            B(bytes) => Some(Self::Binary(bytes.into_inner())),
            _ => None,
        }
    }
}
