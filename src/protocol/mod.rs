//! How one commit lands at most once. docs/guarantee.md says why it is safe.
//!
//! `states` decides, without I/O, and `commit` carries its decisions out. Neither knows HTTP or
//! Lambda, or how a step is stored and run.

pub(crate) mod commit;
pub(crate) mod settings;
pub(crate) mod states;
