//! JSON in and out.

use lambda_http::http::{StatusCode, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};

use crate::{BoxError, Error, Response};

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
    let text = str::from_utf8(body)
        .map_err(|_| Error::invalid("The body is not UTF-8. Send JSON encoded as UTF-8."))?;
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let unusable = |cause: &dyn std::error::Error| {
        Error::invalid(format!(
            "The body is not the expected JSON: {cause}. Correct it and resend."
        ))
    };
    let value = serde_path_to_error::deserialize(&mut json).map_err(|cause| unusable(&cause))?;
    json.end().map_err(|cause| unusable(&cause))?;
    Ok(value)
}

/// A response with a JSON body and its `Content-Type`.
pub fn json_response(status: StatusCode, body: &impl Serialize) -> Result<Response, BoxError> {
    let response = lambda_http::Response::builder().status(status);
    let response = response.header(CONTENT_TYPE, "application/json");
    Ok(response.body(serde_json::to_string(body)?.into())?)
}
