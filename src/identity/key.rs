//! The client's idempotency key.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::error::Error;

const MAX_CHARACTERS: usize = 255;

/// An idempotency key. [`parse`](str::parse) takes only a UUID, and [`Key::text`] any text.
///
/// A UUID is the same key under either rule. Its case, hyphens, braces and surrounding double
/// quotes make no difference, and it displays in lower case with hyphens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(Arc<str>);

impl Key {
    /// Any text of 1 to 255 characters. Unless it is a UUID, it is compared exactly.
    pub fn text(text: &str) -> Result<Self, Error> {
        text.parse().or_else(|_| match text.chars().take(MAX_CHARACTERS + 1).count() {
            0 => Err(Error::KeyMissing),
            1..=MAX_CHARACTERS => Ok(Self(text.into())),
            _ => Err(Error::KeyInvalid),
        })
    }

    /// The form that is stored and logged.
    pub fn as_str(&self) -> &str {
        &self.0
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
            Ok(uuid) if !uuid.is_nil() && !uuid.is_max() => {
                Ok(Self(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).into()))
            }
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
        self.as_str().fmt(f)
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
