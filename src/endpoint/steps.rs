//! Registering steps, finishing them, and looking at them.

use std::time::SystemTime;

use serde::de::DeserializeOwned;
use tracing::Instrument;
use uuid::Uuid;

use super::{answer::Answer, call::time_until, idempotency::Idempotency};
use crate::{
    error::{BoxError, Error},
    log::line::Tick,
    steps::{
        Steps,
        finisher::{FINISHER, Finisher},
        operator::UnfinishedStep,
        run::Run,
        step::Step,
    },
    work::commit::Commit,
};

impl Idempotency {
    /// Keeps unfinished steps in `table`, which has the string partition key `pk`, no TTL, and
    /// nothing else in it. Each record table needs a steps table of its own.
    pub fn steps_table(mut self, table: impl Into<String>) -> Self {
        self.registry.table = Some(table.into());
        self
    }

    /// Keeps [timers](Commit::later_at) in `table` until they are due. It has the string keys `pk`
    /// and `sk`, no TTL, and nothing else in it. Each steps table needs a timers table of its own.
    pub fn timers_table(mut self, table: impl Into<String>) -> Self {
        self.registry.timers_table = Some(table.into());
        self
    }

    /// Registers a step's code. Do so before making any operation that leaves the step.
    ///
    /// The code may run more than once, so it makes its outside call inside [`Run::once`]. An error
    /// means "not settled", and the step runs again: a declined card is a [`Commit`].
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
        A: Answer<Via> + 'static,
        F: Future<Output = Result<Commit<A>, BoxError>> + Send + 'static,
    {
        self.registry.add(step, code, A::store);
        self
    }

    /// [`step`](Self::step) for code that needs shared state, such as an `Arc` of your clients.
    /// Each run gets a clone of `state` as its first argument.
    pub fn step_with<S, I, A, Via, F>(
        self,
        step: &Step<I, A>,
        state: &S,
        code: impl Fn(S, I, Run) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
        I: DeserializeOwned,
        A: Answer<Via> + 'static,
        F: Future<Output = Result<Commit<A>, BoxError>> + Send + 'static,
    {
        let state = state.clone();
        self.step(step, move |input, run| code(state.clone(), input, run))
    }

    /// One tick of the finisher: runs whatever steps and timers are due, and ends before `deadline`.
    ///
    /// A [`Function`](crate::Function) does this on its schedule. Any number may run at once.
    pub async fn finish_steps(&self, deadline: SystemTime) -> Result<Tick, Error> {
        let request_id = Uuid::new_v4().to_string();
        let span = tracing::info_span!("invocation", requestId = request_id);
        self.finisher(&request_id, deadline).tick().instrument(span).await
    }

    /// Every unfinished step and timer, the oldest first. An item that cannot be read is logged instead.
    pub async fn unfinished_steps(&self) -> Result<Vec<UnfinishedStep>, Error> {
        let steps = self.steps();
        let mut listing = steps.list()?;
        let mut all = Vec::new();
        while let Some(page) = listing.next().await {
            for step in page? {
                match step {
                    Ok(step) => all.push(steps.view(&step)),
                    Err(cause) => self.settings.log.failure(FINISHER, "", &Error::Defect(cause)),
                }
            }
        }
        all.sort_by_key(|step| step.left_at);
        Ok(all)
    }

    /// Makes a parked step due again, with its token and input. False if no parked step has this token.
    ///
    /// The provider may have forgotten the token by now, so first ask it what became of the step.
    pub async fn resume_step(&self, token: Uuid) -> Result<bool, Error> {
        let steps = self.steps();
        match steps.find(token).await? {
            Some(step) if steps.is_parked(&step) => Ok(steps.resume(step).await?),
            _ => Ok(false),
        }
    }

    pub(crate) fn steps(&self) -> Steps<'_> {
        Steps { settings: &self.settings, registry: &self.registry }
    }

    pub(crate) fn finisher<'a>(
        &'a self,
        request_id: &'a str,
        deadline: SystemTime,
    ) -> Finisher<'a> {
        Finisher::new(self.steps(), request_id, time_until(deadline))
    }
}
