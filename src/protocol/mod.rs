//! Look up, commit, settle, and finish what a commit leaves. docs/guarantee.md says why it is safe.
//!
//! It knows no HTTP and no Lambda. `states` and `lease` decide, without I/O; the rest carries
//! their decisions out.

mod commit;
pub(crate) mod request;
pub(crate) mod runner;
pub(crate) mod settings;
pub(crate) mod states;
pub(crate) mod transaction;
