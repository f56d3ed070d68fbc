//! Which request this is. All of it is stored data: a change makes retries duplicate or fail.

pub(crate) mod actor;
mod canonical;
pub(crate) mod fingerprint;
pub(crate) mod key;
pub(crate) mod scope;
mod spelling;
