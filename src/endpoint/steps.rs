//! Registering steps, finishing them, and what an operator does with them.

use std::time::SystemTime;

use serde::de::DeserializeOwned;
use tokio::time::Instant;
use uuid::Uuid;

use super::{answer::Answer, call::time_until, idempotency::Idempotency};
use crate::{
    error::{BoxError, Error},
    log::line::Tick,
    pacing::budget::Budget,
    steps::{
        finisher::Finisher,
        operator::UnfinishedStep,
        step::{Registered, Step},
    },
    work::{attempt::Run, commit::Commit},
};

impl Idempotency {
    /// Keeps unfinished steps in `table`, which has the string partition key `pk`, no TTL, and
    /// nothing else in it. Each record table needs a steps table of its own.
    pub fn steps_table(mut self, table: impl Into<String>) -> Self {
        self.settings.steps_table = Some(table.into());
        self
    }

    /// Registers a step's code. Do so before making any operation that leaves the step.
    ///
    /// The code may call the outside world, with [`Run::token`] as its idempotency key there. Any
    /// error means "not settled", and it runs again: a declined card is a [`Commit`].
    ///
    /// # Panics
    ///
    /// If a step of that name is registered already.
    pub fn step<I, A, Via, F>(
        mut self,
        step: &Step<I, A>,
        code: impl Fn(I, Run) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned,
        A: Answer<Via>,
        F: Future<Output = Result<Commit<A>, BoxError>> + Send + 'static,
    {
        let registered = Registered::new(move |input, run| {
            let commit = code(input, run);
            async { commit.await?.into_plan(A::store) }
        });
        let earlier = self.settings.registered.insert(step.name, registered);
        assert!(earlier.is_none(), "two steps are named `{}`", step.name);
        self
    }

    /// One tick of the finisher: runs whatever steps are due, and ends before `deadline`.
    ///
    /// A [`Function`](crate::Function) does this on its schedule. Any number may run at once.
    pub async fn finish_steps(&self, deadline: SystemTime) -> Result<Tick, Error> {
        self.finisher(&Uuid::new_v4().to_string(), deadline).tick().await
    }

    /// Every unfinished step, the oldest first. An item that cannot be read is logged instead.
    pub async fn unfinished_steps(&self) -> Result<Vec<UnfinishedStep>, Error> {
        Ok(self.settings.unfinished_steps().await?)
    }

    /// Makes a parked step due again, with its token and input. False if no parked step has this token.
    ///
    /// The provider may have forgotten the token by now, so first ask it what became of the step.
    pub async fn resume_step(&self, token: Uuid) -> Result<bool, Error> {
        Ok(self.settings.resume(token).await?)
    }

    pub(crate) fn finisher<'a>(
        &'a self,
        request_id: &'a str,
        deadline: SystemTime,
    ) -> Finisher<'a> {
        let budget = Budget::new(Instant::now(), Instant::now() + time_until(deadline));
        Finisher { settings: &self.settings, budget, request_id }
    }
}
