//! What to make of work that fails or panics.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::setback::Meaning;
use crate::{
    error::{BoxError, Error},
    store::{
        failure::{Failure, Kind},
        wrapped,
    },
};

/// Awaits the work, and takes a panic for a defect. `started` is from [`catch_unwind`](std::panic::catch_unwind),
/// since a closure can panic before it returns its future.
pub(crate) async fn contained<T>(
    started: std::thread::Result<impl Future<Output = Result<T, BoxError>>>,
) -> Result<T, BoxError> {
    let ended = async { AssertUnwindSafe(started?).catch_unwind().await };
    ended.await.unwrap_or_else(|_| Err(Error::Defect("the work panicked".into()).into()))
}

pub(crate) fn failure_of(error: BoxError) -> Failure {
    let kind = match Meaning::of(&*error).wait {
        Some(_) => Kind::Deferred,
        None => wrapped::kind_of(&*error),
    };
    match error.downcast().map(|error| *error) {
        Ok(Error::Unavailable(cause) | Error::Defect(cause)) | Err(cause) => {
            Failure::new(kind, cause)
        }
        // Unstored, it would say "no" while a twin's send may still land.
        Ok(refusal) => Failure::defect(format!(
            "the work failed with `{}`; to refuse a request, return a Commit",
            refusal.code()
        )),
    }
}
