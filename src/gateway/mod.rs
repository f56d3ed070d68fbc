//! Lambda's JSON: which trigger an event is from, and each gateway's requests and replies.

mod context;
pub(crate) mod event;
mod lenient;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod route;
