//! Attributes in and out of a map.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::{
    primitives::{Blob, DateTime, DateTimeFormat},
    types::AttributeValue::{self, B, M, N, S},
};

use super::Item;
use crate::error::BoxError;

/// Stored numbers are added to, so one that could overflow counts as malformed.
const MAX_COUNT: u32 = u32::MAX / 2;
const MAX_TIME: Duration = Duration::from_hours(24 * 365 * 2000);

/// A value with a stored form.
pub(crate) trait Attribute: Sized {
    fn encode(self) -> AttributeValue;
    fn decode(value: AttributeValue) -> Option<Self>;
}

#[derive(Default)]
pub(crate) struct Fields(pub Item);

impl Fields {
    pub fn with(mut self, name: &str, value: impl Attribute) -> Self {
        self.0.insert(name.into(), value.encode());
        self
    }

    pub fn with_some(self, name: &str, value: Option<impl Attribute>) -> Self {
        value.into_iter().fold(self, |fields, value| fields.with(name, value))
    }

    pub fn take<T: Attribute>(&mut self, name: &str) -> Result<T, BoxError> {
        let value = self.0.remove(name).and_then(T::decode);
        value.ok_or_else(|| format!("the stored item's `{name}` is missing or malformed").into())
    }

    pub fn take_some<T: Attribute>(&mut self, name: &str) -> Result<Option<T>, BoxError> {
        self.0.contains_key(name).then(|| self.take(name)).transpose()
    }
}

/// Whole epoch seconds, as TTL needs them.
pub(crate) struct Seconds(pub SystemTime);
/// RFC 3339, as people read it.
pub(crate) struct Date(pub SystemTime);

macro_rules! attribute {
    ($type:ty: $value:pat => $encode:expr, $stored:pat => $decode:expr) => {
        impl Attribute for $type {
            fn encode(self) -> AttributeValue {
                let $value = self;
                $encode
            }

            fn decode(value: AttributeValue) -> Option<Self> {
                let $stored = value else { return None };
                $decode
            }
        }
    };
}

attribute!(String: text => S(text), S(text) => Some(text));
attribute!(u16: number => N(number.to_string()), N(text) => text.parse().ok());
attribute!(u32: number => N(number.to_string()),
    N(text) => text.parse().ok().filter(|count| *count < MAX_COUNT));
attribute!(bool: flag => AttributeValue::Bool(flag), AttributeValue::Bool(flag) => Some(flag));
attribute!([u8; 8]: bytes => B(Blob::new(bytes)), B(bytes) => bytes.as_ref().try_into().ok());
attribute!([u8; 32]: bytes => B(Blob::new(bytes)), B(bytes) => bytes.as_ref().try_into().ok());
attribute!(Fields: fields => M(fields.0), M(item) => Some(Fields(item)));
attribute!(Duration: duration => N(duration.as_secs().to_string()),
    N(text) => in_range(Duration::from_secs(text.parse().ok()?)));
attribute!(SystemTime: time => N(since_epoch(time).as_millis().to_string()),
    N(text) => Some(UNIX_EPOCH + in_range(Duration::from_millis(text.parse().ok()?))?));
attribute!(Seconds: Seconds(time) => since_epoch(time).encode(),
    N(text) => UNIX_EPOCH.checked_add(Duration::from_secs(text.parse().ok()?)).map(Seconds));
attribute!(Date: Date(time) => S(DateTime::from(time).fmt(DateTimeFormat::DateTime).unwrap_or_default()),
    S(text) => DateTime::from_str(&text, DateTimeFormat::DateTime).ok()?.try_into().ok().map(Date));
attribute!(Vec<String>: lines => AttributeValue::L(lines.into_iter().map(S).collect()),
    AttributeValue::L(lines) => lines.into_iter().map(String::decode).collect());

fn in_range(time: Duration) -> Option<Duration> {
    (time <= MAX_TIME).then_some(time)
}

pub(crate) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}
