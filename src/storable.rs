//! The work's response, made ready to store.

use lambda_http::{
    Body,
    http::{HeaderValue, StatusCode, header},
};

use crate::{
    BoxError, Response,
    record::{EXPIRES, REPLAYED},
};

/// Puts a response in the one form that every gateway delivers intact, or says why it has none.
pub(crate) fn storable(response: &Response) -> Result<Response, BoxError> {
    let status = response.status();
    if !(200..500).contains(&status.as_u16()) || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(format!(
            "a {status} is not a final answer and cannot be stored; \
             for a passing failure, return Error::Unavailable from the work"
        )
        .into());
    }
    let mut stored = Response::new(response.body().clone());
    *stored.status_mut() = status;
    let headers = stored.headers_mut();
    for name in response.headers().keys().filter(|name| ![EXPIRES, REPLAYED].contains(name)) {
        let values = response.headers().get_all(name).iter();
        if name == header::SET_COOKIE {
            // Payload 2.0 would send it empty.
            if response.headers().get_all(name).iter().any(|value| value.to_str().is_err()) {
                return Err("header set-cookie is not ASCII".into());
            }
            headers.extend(values.map(|value| (name.clone(), value.clone())));
        } else {
            // Payload 2.0 would keep only the first of several values.
            let values: Vec<&[u8]> = values.map(HeaderValue::as_bytes).collect();
            headers.insert(name, values.join(&b", "[..]).try_into()?);
        }
    }
    if let Body::Binary(_) = response.body() {
        // Without a type, lambda_http would decode the bytes as text.
        let unknown = HeaderValue::from_static("application/octet-stream");
        headers.entry(header::CONTENT_TYPE).or_insert(unknown);
    }
    if would_be_recoded(response.body(), headers.get(header::CONTENT_TYPE)) {
        // Any encoding makes lambda_http pass the bytes on as they are.
        headers.entry(header::CONTENT_ENCODING).or_insert(HeaderValue::from_static("identity"));
    }
    Ok(stored)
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
