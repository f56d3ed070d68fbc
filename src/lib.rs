#![doc = include_str!("../docs/library.md")]
//!
//! This guide's links to `.md` pages work in the repository's `docs` folder.

// Lets `orders` name this crate as any user's endpoint does.
extern crate self as idempost;

mod actor;
mod attempt;
mod body;
mod budget;
mod call;
mod canonical;
mod commit;
mod error;
mod failure;
mod fingerprint;
mod idempotency;
mod key;
mod limits;
mod log;
mod operation;
mod protocol;
mod record;
mod scope;
mod storable;
mod table;

#[cfg(feature = "function")]
pub mod orders;
#[cfg(feature = "testing")]
pub mod testing;

pub use actor::Actor;
pub use attempt::{Attempt, Reader};
pub use body::{MAX_BODY_BYTES, json_body, json_body_up_to, json_response};
pub use call::Call;
pub use commit::{Commit, Write};
pub use error::{BoxError, Error, Problem};
pub use idempotency::{Idempotency, Lookup};
pub use key::Key;
pub use log::{LogLine, Outcome};
pub use operation::Operation;
pub use record::Record;

/// An HTTP response, as both `lambda_http` and axum accept it.
pub type Response = lambda_http::Response<lambda_http::Body>;

/// A DynamoDB item, or the key of one.
pub type Item = std::collections::HashMap<String, aws_sdk_dynamodb::types::AttributeValue>;
