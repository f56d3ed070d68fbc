//! JSON in and out.

use lambda_http::http::{StatusCode, header::CONTENT_TYPE};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, Visitor},
};

use crate::{
    Response,
    error::{BoxError, Error},
};

/// The largest body that [`json_body`] accepts: 64 KiB.
pub const MAX_BODY_BYTES: usize = 64 * 1024;

/// Parses a JSON body in UTF-8, with or without a byte-order mark. The error names the field at fault.
pub fn json_body<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    json_body_up_to(body, MAX_BODY_BYTES)
}

/// [`json_body`] with another size limit, in bytes.
pub fn json_body_up_to<'a, T: Deserialize<'a>>(body: &'a [u8], limit: usize) -> Result<T, Error> {
    if body.len() > limit {
        return Err(Error::TooLarge { limit });
    }
    if body.starts_with(&[0x1f, 0x8b]) {
        return Err(encoded("gzip"));
    }
    let text = str::from_utf8(body)
        .map_err(|_| Error::invalid("The body is not UTF-8. Send JSON encoded as UTF-8."))?;
    let text = text.trim_start_matches('\u{feff}');
    // serde would fill a struct's fields from an array, by position.
    if text.trim_ascii_start().starts_with('[') && is_struct::<T>() {
        return Err(Error::invalid("The body is a JSON array. Send an object with named fields."));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let unusable = |cause: &dyn std::error::Error| {
        Error::invalid(format!(
            "The body is not the expected JSON: {cause}. Correct it and resend."
        ))
    };
    let value = serde_path_to_error::deserialize(&mut json).map_err(|cause| unusable(&cause))?;
    json.end().map_err(|cause| unusable(&cause))?;
    Ok(value)
}

pub(crate) fn encoded(encoding: &str) -> Error {
    Error::invalid(format!(
        "The body is encoded with {encoding}. Send it uncompressed, with no Content-Encoding."
    ))
}

fn is_struct<'a, T: Deserialize<'a>>() -> bool {
    struct Probe<'p>(&'p mut bool);
    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only a probe"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            _: &[&str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = true;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }
    let mut asked = false;
    let _ = T::deserialize(Probe(&mut asked));
    asked
}

/// A response with a JSON body and its `Content-Type`.
pub fn json_response(status: StatusCode, body: &impl Serialize) -> Result<Response, BoxError> {
    let response = lambda_http::Response::builder().status(status);
    let response = response.header(CONTENT_TYPE, "application/json");
    Ok(response.body(serde_json::to_string(body)?.into())?)
}
