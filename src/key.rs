//! The client's idempotency key.

use std::{fmt, str::FromStr};

use lambda_http::http::HeaderMap;
use serde::Serialize;
use uuid::Uuid;

use crate::Error;

/// A client's idempotency key: a UUID of any version but the all-zero and the all-`f` one.
///
/// Case, hyphens, braces and surrounding double quotes make no difference. It displays in lower
/// case with hyphens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Key(Uuid);

impl Key {
    pub(crate) fn from_headers(headers: &HeaderMap) -> Result<Self, Error> {
        let mut values = headers.get_all("idempotency-key").iter();
        match (values.next(), values.next()) {
            (None, _) => Err(Error::KeyMissing),
            (Some(value), None) => value.to_str().map_err(|_| Error::KeyInvalid)?.parse(),
            _ => Err(Error::KeyInvalid),
        }
    }
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = unwrap(text.trim(), '"', '"');
        if text.is_empty() {
            return Err(Error::KeyMissing);
        }
        match Uuid::try_parse(unwrap(text, '{', '}')) {
            // These two come from a client that forgot to generate a key.
            Ok(uuid) if !uuid.is_nil() && !uuid.is_max() => Ok(Self(uuid)),
            _ => Err(Error::KeyInvalid),
        }
    }
}

fn unwrap(text: &str, open: char, close: char) -> &str {
    let inner = text.strip_prefix(open).and_then(|t| t.strip_suffix(close));
    inner.unwrap_or(text)
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
