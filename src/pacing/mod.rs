//! When to call again, and when to give up.

pub(crate) mod budget;
mod pace;
pub(crate) mod turns;
