//! Steps: calls to the outside world that a commit leaves, and all that finishes them.

pub(crate) mod finisher;
pub(crate) mod lease;
pub(crate) mod operator;
mod runner;
pub(crate) mod step;
pub(crate) mod stored;
pub(crate) mod table;
