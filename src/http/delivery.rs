//! A stored answer, made ready for any gateway to deliver intact.

use aws_sdk_dynamodb::primitives::{DateTime, DateTimeFormat};
use lambda_http::{
    Body,
    http::{HeaderMap, HeaderValue, header},
};

use super::stored::{EXPIRES, REPLAYED, load};
use crate::{Response, error::BoxError, store::record::Answered};

pub(crate) fn deliver(answered: Answered, is_replay: bool) -> Result<Response, BoxError> {
    let (mut parts, body) = load(answered.answer)?.into_parts();
    let headers = &mut parts.headers;
    join_repeated(headers);
    if let Body::Binary(_) = body {
        // Without a type, lambda_http would decode the bytes as text.
        let unknown = HeaderValue::from_static("application/octet-stream");
        headers.entry(header::CONTENT_TYPE).or_insert(unknown);
    }
    if would_be_recoded(&body, headers.get(header::CONTENT_TYPE)) {
        // Any encoding makes lambda_http pass the bytes on as they are.
        headers.entry(header::CONTENT_ENCODING).or_insert(HeaderValue::from_static("identity"));
    }
    headers.insert(
        EXPIRES,
        DateTime::from(answered.retry_until).fmt(DateTimeFormat::HttpDate)?.try_into()?,
    );
    if is_replay {
        headers.insert(REPLAYED, HeaderValue::from_static("true"));
    }
    Ok(Response::from_parts(parts, body))
}

/// Payload 2.0 would keep only the first of several values.
pub(crate) fn join_repeated(headers: &mut HeaderMap) {
    if headers.len() == headers.keys_len() {
        return;
    }
    let names: Vec<_> =
        headers.keys().filter(|name| *name != header::SET_COOKIE).cloned().collect();
    for name in names {
        let values: Vec<&[u8]> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
        let joined = values.join(&b", "[..]).try_into().expect("values and commas are a value");
        headers.insert(name, joined);
    }
}

/// lambda_http decodes what it takes for text: by its charset, lossily, and less a byte-order mark.
fn would_be_recoded(body: &[u8], content_type: Option<&HeaderValue>) -> bool {
    let kind = content_type.map_or("text", |kind| kind.to_str().unwrap_or_default()).to_lowercase();
    let is_text =
        ["text", "json", "javascript", "xml", "yaml"].iter().any(|word| kind.contains(word));
    let other_charset = kind.contains("charset") && !kind.contains("utf-8");
    is_text
        && (other_charset || !str::from_utf8(body).is_ok_and(|text| !text.starts_with('\u{feff}')))
}
