//! One line for each request, each run of a step, and each tick of the finisher.

pub(crate) mod entry;
pub(crate) mod line;
