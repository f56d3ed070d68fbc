//! Steps: calls to the outside world that a commit leaves, and all that finishes them.
//!
//! | | |
//! |---|---|
//! | `step`, `run`, `registry` | What users declare, what their code is given, and where it is kept |
//! | `stored`, `table`, `scan`, `timers` | The stored format, and the calls to DynamoDB |
//! | `lease`, `verdict` | The decisions, as plain functions: whose turn it is, and what follows a failure |
//! | `runner` | Leaves a step, takes it, runs it, and lets it go |
//! | `finisher`, `operator` | The steps that no request finishes |

pub(crate) mod finisher;
pub(crate) mod lease;
pub(crate) mod operator;
mod registry;
pub(crate) mod run;
mod runner;
mod scan;
pub(crate) mod step;
pub(crate) mod stored;
mod table;
mod timers;
mod verdict;

use std::time::SystemTime;

#[cfg(feature = "lambda")]
pub(crate) use self::runner::off_thread::is_code_blocked;
use self::table::Table;
pub(crate) use self::{registry::Registry, runner::Runner, stored::StoredStep};
use crate::{protocol::settings::Settings, store::failure::Failure};

/// One function's steps: their tables, their code, and the records that wait for them.
#[derive(Clone, Copy)]
pub(crate) struct Steps<'a> {
    pub settings: &'a Settings,
    pub registry: &'a Registry,
}

impl<'a> Steps<'a> {
    fn table(self) -> Result<Table<'a>, Failure> {
        let missing = "there is no steps table: name one with `Idempotency::steps_table`";
        let name = self.registry.table.as_deref().ok_or_else(|| Failure::defect(missing))?;
        Ok(Table { dynamo: &self.settings.dynamo, name })
    }

    fn now(self) -> SystemTime {
        self.settings.dynamo.now()
    }
}
