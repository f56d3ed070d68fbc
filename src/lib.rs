#![cfg_attr(feature = "cli", doc = include_str!("../docs/library.md"))]
#![cfg_attr(
    not(feature = "cli"),
    doc = "Endpoints that a client can retry without creating a duplicate."
)]
//!
//! The manual is in the repository's `docs` folder, where this page's links to `.md` pages work.

#[cfg(all(feature = "lambda", panic = "abort"))]
compile_error!(
    "idempost needs panics to unwind, or one step's or message's panic would kill all the others. \
     `sam build` chooses \"abort\" unless told otherwise: put `panic = \"unwind\"` under \
     `[profile.release]` in the Cargo.toml at the root of your project or workspace."
);

// Lets `orders` name this crate as any user's endpoint does.
extern crate self as idempost;

// Each module imports only from those above it.
mod redact;

mod error;

mod identity;

mod store;

mod pacing;

mod log;

mod work;

mod protocol;

mod steps;

mod http;

mod endpoint;

pub mod events;

mod gateway;

mod function;

#[cfg(feature = "axum")]
pub mod axum;

#[cfg(feature = "lambda")]
pub mod lambda;

#[cfg(any(feature = "local", feature = "testing"))]
pub mod local;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "function")]
#[doc(hidden)]
pub mod orders;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use endpoint::{
    answer::Answer,
    call::Call,
    idempotency::Idempotency,
    inspect::{OwedBy, Record},
    operation::Operation,
    perform::Performed,
};
pub use error::{BoxError, Error};
pub use function::{Function, env::Env};
pub use gateway::route::route_path;
pub use http::{
    body::{MAX_BODY_BYTES, json_body, json_body_up_to, json_response},
    problem::Problem,
};
pub use identity::{actor::Actor, key::Key};
pub use lambda_http::{self, Request, http::StatusCode};
pub use log::line::{LogLine, Outcome, StepRun, Tick};
pub use protocol::settings::Lookup;
pub use steps::{lease::StepStatus, operator::UnfinishedStep, run::Run, step::Step};
pub use store::Item;
pub use work::{
    attempt::{Attempt, Reader},
    commit::{Commit, Write},
    setback::Setback,
};

/// An HTTP response, as both `lambda_http` and axum accept it.
pub type Response = lambda_http::Response<lambda_http::Body>;

/// The code on the manual's other pages is tested too.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/events.md")]
    struct Events;
    #[doc = include_str!("../docs/reference.md")]
    struct Reference;
    #[doc = include_str!("../docs/running.md")]
    struct Running;
    #[doc = include_str!("../docs/steps.md")]
    struct Steps;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../CHANGELOG.md")]
    struct Changelog;
}
