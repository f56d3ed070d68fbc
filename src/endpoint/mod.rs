//! The protocol's public face: settings, operations, and a call's way to its answer and log line.

pub(crate) mod answer;
pub(crate) mod call;
pub(crate) mod ending;
pub(crate) mod idempotency;
pub(crate) mod inspect;
pub(crate) mod operation;
pub(crate) mod perform;
mod request;
mod respond;
mod steps;
