//! What users' code is given, and what it returns.

pub(crate) mod attempt;
pub(crate) mod commit;
