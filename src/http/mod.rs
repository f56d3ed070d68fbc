//! HTTP's side of things: who calls, with which key and body, and what is sent back.

mod authorizer;
pub(crate) mod body;
pub(crate) mod delivery;
pub(crate) mod keys;
pub(crate) mod problem;
pub(crate) mod stored;
