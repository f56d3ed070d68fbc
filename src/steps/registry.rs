//! A function's steps as they were registered: their tables and their code.

use std::{collections::HashMap, fmt, panic::catch_unwind, sync::Arc};

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;

use super::{run::Run, step::Step};
use crate::{
    error::BoxError,
    store::record::StoredAnswer,
    work::commit::{Commit, Plan},
};

/// For a name that this deploy does not have. Such a step is not run: only its failure is stored.
const UNKNOWN_AT_ONCE: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Registry {
    pub table: Option<String>,
    pub timers_table: Option<String>,
    code: HashMap<&'static str, Code>,
}

/// How a step's code ended.
pub(super) enum Returned {
    Plan(Plan),
    /// A commit whose answer cannot be stored.
    Unstorable(BoxError),
    Error(BoxError),
}

type Start = dyn Fn(&str, Run) -> BoxFuture<'static, Returned> + Send + Sync;

/// A step's code, with its types erased.
#[derive(Clone)]
pub(super) struct Code {
    pub start: Arc<Start>,
    understands: fn(&str) -> bool,
    at_once: usize,
}

impl Registry {
    pub fn add<I, A, F>(
        &mut self,
        step: &Step<I, A>,
        code: impl Fn(I, Run) -> F + Send + Sync + 'static,
        store: fn(A) -> Result<StoredAnswer, BoxError>,
    ) where
        I: DeserializeOwned,
        A: 'static,
        F: Future<Output = Result<Commit<A>, BoxError>> + Send + 'static,
    {
        let start = move |input: &str, run| -> BoxFuture<'static, _> {
            // Not serde's message, which would quote the input.
            let running = serde_json::from_str(input).ok().map(|input| code(input, run));
            Box::pin(async move {
                let Some(running) = running else {
                    return Returned::Error("its input is not of the registered type".into());
                };
                match running.await {
                    Ok(commit) => {
                        commit.into_plan(store).map_or_else(Returned::Unstorable, Returned::Plan)
                    }
                    Err(cause) => Returned::Error(cause),
                }
            })
        };
        let understands = |input: &str| {
            catch_unwind(|| serde_json::from_str::<I>(input).is_ok()).unwrap_or(false)
        };
        let code = Code { start: Arc::new(start), understands, at_once: step.at_once };
        let earlier = self.code.insert(step.name, code);
        assert!(earlier.is_none(), "two steps are named `{}`", step.name);
    }

    pub(super) fn code(&self, name: &str) -> Result<&Code, BoxError> {
        let missing = || format!("step `{name}` is not registered with `Idempotency::step`").into();
        self.code.get(name).ok_or_else(missing)
    }

    /// Fails unless this deploy can run this step on this input.
    pub(super) fn check(&self, name: &str, input: &str) -> Result<(), BoxError> {
        if (self.code(name)?.understands)(input) {
            return Ok(());
        }
        Err(format!("the input of step `{name}` does not read back as its type").into())
    }

    pub(super) fn at_once(&self, name: &str) -> usize {
        self.code.get(name).map_or(UNKNOWN_AT_ONCE, |code| code.at_once)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.code.keys()).finish()
    }
}
