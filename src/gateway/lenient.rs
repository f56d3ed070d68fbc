//! Reading JSON that a client had a hand in, where one odd part must not spoil the rest.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// A JSON string, even one with a lone surrogate, which is then not UTF-8.
pub(super) struct Bytes<'a>(pub Cow<'a, [u8]>);

impl Bytes<'_> {
    pub fn lossy(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

/// The members of an object. Anything else has none.
pub(super) fn members(json: Option<&RawValue>) -> Vec<(Bytes<'_>, &RawValue)> {
    let object = json.map(RawValue::get).filter(|json| json.starts_with('{'));
    object
        .and_then(|json| serde_json::from_str::<Members>(json).ok())
        .map_or(Vec::new(), |all| all.0)
}

/// A string's text, or how any other value but null is written.
pub(super) fn text(json: &RawValue) -> Option<Bytes<'_>> {
    match json.get() {
        "null" => None,
        string if string.starts_with('"') => serde_json::from_str(string).ok(),
        other => Some(Bytes(other.as_bytes().into())),
    }
}

/// The [`text`] of each element of an array, or of a lone value.
pub(super) fn texts(json: &RawValue) -> impl Iterator<Item = Bytes<'_>> {
    let elements =
        json.get().starts_with('[').then(|| serde_json::from_str::<Vec<&RawValue>>(json.get()));
    let lone = elements.is_none().then_some(json);
    elements.and_then(Result::ok).into_iter().flatten().chain(lone).filter_map(text)
}

impl<'de> Deserialize<'de> for Bytes<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl<'de> Visitor<'de> for Text {
            type Value = Bytes<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Bytes<'de>, E> {
                Ok(Bytes(bytes.into()))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Bytes<'de>, E> {
                Ok(Bytes(bytes.to_vec().into()))
            }
        }
        deserializer.deserialize_bytes(Text)
    }
}

#[derive(Default)]
struct Members<'a>(Vec<(Bytes<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
