//! A response to a stored answer and back, unchanged.

use lambda_http::{
    Body,
    http::{HeaderName, HeaderValue, StatusCode, header::SET_COOKIE},
};

use crate::{
    Response,
    error::BoxError,
    store::record::{self, StoredAnswer},
};

pub(super) const EXPIRES: HeaderName = HeaderName::from_static("idempotency-expires");
pub(super) const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// Refuses a response that is not final, or that a gateway could not deliver once it is committed.
pub(crate) fn store(response: Response) -> Result<StoredAnswer, BoxError> {
    let (parts, body) = response.into_parts();
    let status = parts.status;
    if !(200..500).contains(&status.as_u16()) || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(format!(
            "a {status} is not a final answer and cannot be stored; \
             for a temporary failure, return Error::Unavailable from the work"
        )
        .into());
    }
    let headers = parts.headers.iter().filter(|(name, _)| ![EXPIRES, REPLAYED].contains(name));
    let headers = headers.map(|(name, value)| match str::from_utf8(value.as_bytes()) {
        Err(_) => Err(format!("header {name} is not UTF-8")),
        // lambda_http would send it empty.
        Ok(value) if name == SET_COOKIE && !value.is_ascii() => {
            Err(format!("header {name} is not ASCII"))
        }
        Ok(value) => Ok([name.as_str(), ":", value].concat()),
    });
    let body = match body {
        Body::Empty => record::Body::Empty,
        Body::Text(text) => record::Body::Text(text),
        bytes => record::Body::Binary(bytes.to_vec()),
    };
    Ok(StoredAnswer { status: status.as_u16(), headers: headers.collect::<Result<_, _>>()?, body })
}

pub(crate) fn load(answer: StoredAnswer) -> Result<Response, BoxError> {
    let mut response = Response::new(match answer.body {
        record::Body::Empty => Body::Empty,
        record::Body::Text(text) => Body::Text(text),
        record::Body::Binary(bytes) => Body::Binary(bytes),
    });
    *response.status_mut() = answer.status.try_into()?;
    for line in answer.headers {
        let (name, value) = line.split_once(':').ok_or("the stored `headers` are malformed")?;
        response
            .headers_mut()
            .append(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?);
    }
    Ok(response)
}
