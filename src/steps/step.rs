//! A step: as declared, as left by a commit, and as registered.

use std::{fmt, marker::PhantomData, panic::catch_unwind, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::work::{attempt::Run, commit::Plan};
use crate::{Response, error::BoxError, store::random};

const MAX_INPUT_BYTES: usize = 256 * 1024;

/// An effect outside DynamoDB, such as a card charge, with the input `I`.
///
/// Its commit answers with an `A`. A background step answers nobody, so it is a `Step<I, ()>`.
/// Register its code with [`Idempotency::step`](crate::Idempotency::step).
pub struct Step<I, A = Response> {
    pub(crate) name: &'static str,
    run_for: Duration,
    types: PhantomData<fn(I) -> A>,
}

impl<I, A> Step<I, A> {
    /// The name, like the input's JSON, is stored data: keep both while any such step is unfinished.
    pub const fn new(name: &'static str) -> Self {
        Self { name, run_for: Duration::from_hours(2), types: PhantomData }
    }

    /// How long after its first run the step is parked, if it has not ended: two hours by default,
    /// and at most a year. Keep it below the time for which the provider remembers a key.
    pub const fn park_after(self, run_for: Duration) -> Self {
        let seconds = run_for.as_secs();
        assert!(seconds >= 1 && seconds <= 365 * 86_400, "park_after takes a second to a year");
        Self { run_for, ..self }
    }
}

impl<I, A> fmt::Debug for Step<I, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.name).finish()
    }
}

/// A step in a commit that has not landed yet.
pub(crate) struct NewStep {
    pub name: &'static str,
    /// Random, since a token derived from the key would come again when the key is used again.
    pub token: Uuid,
    pub run_for: Duration,
    input: Option<String>,
}

impl NewStep {
    pub fn new<I: Serialize, A>(step: &Step<I, A>, input: &I) -> Self {
        let token = uuid::Builder::from_random_bytes(random()).into_uuid();
        Self {
            name: step.name,
            token,
            run_for: step.run_for,
            input: serde_json::to_string(input).ok(),
        }
    }

    pub fn input(&self) -> Result<&str, BoxError> {
        let name = self.name;
        match &self.input {
            None => Err(format!("the input of step `{name}` cannot be serialized as JSON").into()),
            Some(input) if input.len() > MAX_INPUT_BYTES => Err(format!(
                "the input of step `{name}` takes {} bytes; the limit is 256 KB",
                input.len()
            )
            .into()),
            Some(input) => Ok(input),
        }
    }
}

/// Inputs are never logged.
impl fmt::Debug for NewStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.name).finish()
    }
}

type Code = dyn Fn(&str, Run) -> BoxFuture<'static, Result<Plan, BoxError>> + Send + Sync;

/// A step's code, with its types erased.
#[derive(Clone)]
pub(crate) struct Registered {
    pub understands: fn(&str) -> bool,
    pub run: Arc<Code>,
}

impl Registered {
    pub fn new<I, F>(code: impl Fn(I, Run) -> F + Send + Sync + 'static) -> Self
    where
        I: DeserializeOwned,
        F: Future<Output = Result<Plan, BoxError>> + Send + 'static,
    {
        let run = move |input: &str, run| -> BoxFuture<'static, _> {
            // Not serde's message, which would quote the input.
            let running = serde_json::from_str(input).ok().map(|input| code(input, run));
            Box::pin(async { running.ok_or("its input is not of the registered type")?.await })
        };
        let understands = |input: &str| {
            catch_unwind(|| serde_json::from_str::<I>(input).is_ok()).unwrap_or(false)
        };
        Self { understands, run: Arc::new(run) }
    }
}

impl fmt::Debug for Registered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Registered")
    }
}
