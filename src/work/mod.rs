//! What users' code is given, and what it returns.

pub(crate) mod attempt;
pub(crate) mod commit;
pub(crate) mod failed;
pub(crate) mod json;
pub(crate) mod setback;
