//! Test your function on an embedded engine, through lost replies, races, crashes and time.
//!
//! [`TestDb`] is the place to start, and docs/testing.md has examples. Like any test helper, it
//! panics when something goes wrong.

mod clock;
mod conflicts;
mod db;
pub mod events;
mod fault;
mod process;
#[doc(hidden)]
pub mod proxy;
mod wire;

use lambda_http::{Body, Request};

pub use self::{
    db::TestDb,
    fault::{Fault, Reply},
    process::{Process, lambda_command},
    wire::Wire,
};
#[doc(hidden)]
pub use crate::local::engine;
pub use crate::local::stand_in::through_gateway;

/// A POST to `path` from `user`, with `key` as its `Idempotency-Key`.
pub fn post(path: &str, user: &str, key: impl ToString, body: impl Into<Body>) -> Request {
    let request = lambda_http::http::Request::post(path)
        .header("idempotency-key", key.to_string().into_bytes());
    through_gateway(request.body(body.into()).expect("a valid path and key"), Some(user))
}
