//! A step as users declare it, and the ways in which a commit leaves one.

use std::{
    fmt,
    marker::PhantomData,
    time::{Duration, SystemTime},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Response,
    store::random,
    work::{
        commit::{Commit, NewStep, Then},
        json,
    },
};

const MAX_INPUT_BYTES: usize = 256 * 1024;
/// Each run may hold two connections, and Lambda allows a process 1,024 descriptors.
pub(super) const MAX_AT_ONCE: usize = 256;

/// An effect outside DynamoDB, such as a card charge, with the input `I`.
///
/// Its commit answers with an `A`. A background step answers nobody, so it is a `Step<I, ()>`.
/// Register its code with [`Idempotency::step`](crate::Idempotency::step).
pub struct Step<I, A = Response> {
    pub(super) name: &'static str,
    run_for: Duration,
    pub(super) at_once: usize,
    types: PhantomData<fn(I) -> A>,
}

impl<I, A> Step<I, A> {
    /// The name, like the input's JSON, is stored data: keep both while any such step is unfinished.
    pub const fn new(name: &'static str) -> Self {
        Self { name, run_for: Duration::from_hours(2), at_once: 128, types: PhantomData }
    }

    /// How long after its first run the step is parked, if it has not ended: two hours by default,
    /// and at most a year. Keep it below the time for which the provider remembers a key.
    pub const fn park_after(self, run_for: Duration) -> Self {
        let seconds = run_for.as_secs();
        assert!(seconds >= 1 && seconds <= 365 * 86_400, "park_after takes a second to a year");
        Self { run_for, ..self }
    }

    /// The most steps of this name that one invocation of the finisher starts at once: 128 by
    /// default, and at most 256.
    pub const fn at_once(self, at_once: usize) -> Self {
        assert!(at_once >= 1 && at_once <= MAX_AT_ONCE, "at_once takes 1 to 256");
        Self { at_once, ..self }
    }
}

impl<I: Serialize + DeserializeOwned, A> Step<I, A> {
    fn with(&self, input: &I, due_at: Option<SystemTime>) -> NewStep {
        NewStep {
            name: self.name,
            // Random, since a token derived from the key would come again when the key is used again.
            token: uuid::Builder::from_random_bytes(random()).into_uuid(),
            input: json::to_stored(input, MAX_INPUT_BYTES),
            run_for: self.run_for,
            due_at,
        }
    }
}

impl<I, A> fmt::Debug for Step<I, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.name).finish()
    }
}

impl<A> Commit<A> {
    /// Gives no answer yet. Once this has committed, `step` runs, and its commit answers.
    pub fn next<I: Serialize + DeserializeOwned>(step: &Step<I, A>, input: &I) -> Self {
        Self::of(Then::Step(step.with(input, None)))
    }

    /// Leaves a background step, which the finisher runs once this has committed.
    pub fn later<I: Serialize + DeserializeOwned>(mut self, step: &Step<I, ()>, input: &I) -> Self {
        self.later.push(step.with(input, None));
        self
    }

    /// Leaves a timer: a background step that does not run before `time`, which may be up to two
    /// years ahead. It needs a [timers table](crate::Idempotency::timers_table).
    ///
    /// A timer cannot be cancelled. Let it read its item, and do nothing if it is no longer needed.
    pub fn later_at<I: Serialize + DeserializeOwned>(
        mut self,
        step: &Step<I, ()>,
        input: &I,
        time: SystemTime,
    ) -> Self {
        self.later.push(step.with(input, Some(time)));
        self
    }
}
