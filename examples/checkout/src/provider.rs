//! What Stripe and the mail service have in common.

use std::time::Duration;

use idempost::{BoxError, Setback};
use reqwest::{Response, header::RETRY_AFTER};

/// An answer that settles nothing, with the wait that it asks for.
pub fn failure(who: &str, response: &Response) -> BoxError {
    let cause = format!("{who} answered {}", response.status());
    let seconds =
        response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    match seconds {
        Some(seconds) => Setback::retry_after(Duration::from_secs(seconds), cause).into(),
        None => cause.into(),
    }
}
