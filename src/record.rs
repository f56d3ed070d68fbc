//! What is remembered about a key, and its stored format (docs/format.md).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::{
    primitives::{Blob, DateTime, DateTimeFormat},
    types::AttributeValue::{self, B, L, M, N, S},
};
use lambda_http::{
    Body,
    http::{HeaderName, HeaderValue},
};

use crate::{BoxError, Item, Response, scope::Scope};

/// All but the key and the TTL sit in this one map, so that in a shared table no name such as
/// `status` can collide with the key of an index.
const ATTRIBUTE: &str = "idempost";
const FORMAT: &str = "1";
pub(crate) const EXPIRES: HeaderName = HeaderName::from_static("idempotency-expires");
pub(crate) const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// A stored record, as [`Operation::inspect`](crate::Operation::inspect) finds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// The SHA-256 of the request's owned fields.
    pub hash: [u8; 32],
    /// The id of the request that wrote it.
    pub request_id: String,
    /// When that request began, to the second.
    pub created_at: SystemTime,
    /// The end of the retry window that the client was promised.
    pub retry_until: SystemTime,
    /// From this time on the record counts as absent.
    pub expires_at: SystemTime,
    /// The answer, without the two headers that idempost adds.
    pub response: Response,
}

impl Record {
    pub(crate) fn into_response(self) -> Response {
        let mut response = self.response;
        let date = DateTime::from(self.retry_until).fmt(DateTimeFormat::HttpDate);
        let date = date.ok().and_then(|date| HeaderValue::try_from(date).ok());
        response.headers_mut().extend(date.map(|date| (EXPIRES, date)));
        response
    }

    /// The item, less the table's key.
    pub(crate) fn encode(&self, scope: &Scope, ttl: &str) -> Result<Item, BoxError> {
        let headers = self.response.headers().iter().map(|(name, value)| {
            let value = str::from_utf8(value.as_bytes());
            Ok(S(format!("{name}:{}", value.map_err(|_| format!("header {name} is not UTF-8"))?)))
        });
        let body = match self.response.body() {
            Body::Empty => AttributeValue::Null(true),
            Body::Text(text) => S(text.clone()),
            bytes => B(Blob::new(bytes.to_vec())),
        };
        let fields = [
            ("format", N(FORMAT.into())),
            ("actor", S(scope.actor.as_str().into())),
            ("operation", S(scope.operation.into())),
            ("key", S(scope.key.to_string())),
            ("requestId", S(self.request_id.clone())),
            ("createdAt", S(DateTime::from(self.created_at).fmt(DateTimeFormat::DateTime)?)),
            ("retryUntil", epoch_seconds(self.retry_until)),
            ("hash", B(Blob::new(self.hash))),
            ("status", N(self.response.status().as_str().into())),
            ("headers", L(headers.collect::<Result<_, BoxError>>()?)),
            ("body", body),
        ];
        let fields = M(fields.into_iter().map(|(name, value)| (name.into(), value)).collect());
        Ok(Item::from([(ATTRIBUTE.into(), fields), (ttl.into(), epoch_seconds(self.expires_at))]))
    }

    /// Ignores what it does not know, the format's number included: formats only grow.
    pub(crate) fn decode(mut item: Item, ttl: &str) -> Result<Self, BoxError> {
        let expires_at = time_in(&item, ttl)?;
        let Some(M(mut fields)) = item.remove(ATTRIBUTE) else {
            return Err(unreadable(ATTRIBUTE));
        };
        let body = match fields.remove("body") {
            Some(AttributeValue::Null(_)) => Body::Empty,
            Some(S(text)) => Body::Text(text),
            Some(B(bytes)) => Body::Binary(bytes.into_inner()),
            _ => return Err(unreadable("body")),
        };
        let mut response = Response::new(body);
        *response.status_mut() = read(&fields, "status", |v| v.as_n().ok()?.parse().ok())?;
        *response.headers_mut() = read(&fields, "headers", |lines| {
            let header = |line: &AttributeValue| {
                let (name, value) = line.as_s().ok()?.split_once(':')?;
                Some((
                    HeaderName::try_from(name).ok()?,
                    HeaderValue::from_bytes(value.as_bytes()).ok()?,
                ))
            };
            lines.as_l().ok()?.iter().map(header).collect()
        })?;
        Ok(Self {
            hash: read(&fields, "hash", |v| v.as_b().ok()?.as_ref().try_into().ok())?,
            request_id: read(&fields, "requestId", |v| v.as_s().ok().cloned())?,
            created_at: read(&fields, "createdAt", |v| {
                DateTime::from_str(v.as_s().ok()?, DateTimeFormat::DateTime).ok()?.try_into().ok()
            })?,
            retry_until: time_in(&fields, "retryUntil")?,
            expires_at,
            response,
        })
    }
}

pub(crate) fn epoch_seconds(time: SystemTime) -> AttributeValue {
    N(DateTime::from(time).secs().to_string())
}

pub(crate) fn time_in(item: &Item, name: &str) -> Result<SystemTime, BoxError> {
    read(item, name, |v| UNIX_EPOCH.checked_add(Duration::from_secs(v.as_n().ok()?.parse().ok()?)))
}

fn read<T>(
    item: &Item,
    name: &str,
    parse: impl Fn(&AttributeValue) -> Option<T>,
) -> Result<T, BoxError> {
    item.get(name).and_then(parse).ok_or_else(|| unreadable(name))
}

fn unreadable(name: &str) -> BoxError {
    format!("the stored record's `{name}` is missing or malformed").into()
}
