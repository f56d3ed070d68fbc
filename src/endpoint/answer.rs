//! What a commit can answer with.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Response,
    error::BoxError,
    http::stored,
    store::record::{Body, StoredAnswer},
    work::json,
};

/// A [`Response`], or any value that goes to JSON and back, `()` included.
///
/// `Via` only keeps the two apart, and is always inferred.
pub trait Answer<Via> {
    #[doc(hidden)]
    fn store(self) -> Result<StoredAnswer, BoxError>;
}

#[derive(Debug)]
pub enum ViaHttp {}

#[derive(Debug)]
pub enum ViaJson {}

impl Answer<ViaHttp> for Response {
    fn store(self) -> Result<StoredAnswer, BoxError> {
        stored::store(self)
    }
}

impl<V: Serialize + DeserializeOwned> Answer<ViaJson> for V {
    fn store(self) -> Result<StoredAnswer, BoxError> {
        // The record's own limit applies to its size.
        let json = json::to_stored(&self, usize::MAX).map_err(|why| format!("the value {why}"))?;
        Ok(StoredAnswer { status: 200, headers: Vec::new(), body: Body::Text(json) })
    }
}

pub(super) fn value<V: DeserializeOwned>(answer: &StoredAnswer) -> Result<V, BoxError> {
    let json = match &answer.body {
        Body::Empty => b"null",
        Body::Text(text) => text.as_bytes(),
        Body::Binary(bytes) => bytes,
    };
    // Not serde's message, which would quote the value in the log.
    let unreadable =
        |_| format!("the value does not read back as a `{}`", std::any::type_name::<V>());
    Ok(serde_json::from_slice(json).map_err(unreadable)?)
}
