//! Running a step that is held: its code, its commit, and letting it go if either fails.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, instrument::WithSubscriber};

use super::{Ended, Runner, log_failure, off_thread::off_thread};
use crate::{
    error::BoxError,
    log::line::Outcome,
    pacing::budget::Unauthorized,
    redact::causes,
    steps::{
        lease::{self, Role},
        registry::Returned,
        run::{Misuse, OutsideCall, Run},
        stored::StoredStep,
        verdict::{self, Call, Next, Trouble},
    },
    store::failure::{Failure, Kind},
    work::{attempt::Reader, commit::Plan, setback::Meaning},
};

/// The most time that is kept back from a run, to store its call's value.
const MAX_RESERVE: Duration = Duration::from_millis(500);
const NO_TIME: &str = "there was no time to start it";

/// A run that did not end its step.
struct Failed {
    trouble: Trouble,
    failure: Failure,
}

impl Failed {
    fn new(step: &StoredStep, trouble: Trouble, cause: impl Into<BoxError>) -> Self {
        let kind = if verdict::is_defect(trouble) { Kind::Defect } else { Kind::Unavailable };
        let failure = Failure::new(kind, cause).context(format!("step `{}` failed", step.name));
        Self { trouble, failure }
    }
}

impl Runner<'_> {
    /// If the step does not end, the error says what was done with it, and why.
    pub(in crate::steps) async fn run(
        &self,
        mut step: StoredStep,
    ) -> Result<Ended, (Next, Failure)> {
        // A share of all the time, not of what is left: a late start makes the write no quicker.
        let reserve = MAX_RESERVE.min(self.budget.length / 5);
        let cut_off_at = self.budget.give_up_at - reserve;
        if Instant::now() >= cut_off_at {
            let context = format!("step `{}` was not started", step.name);
            // An earlier run may have sent its call.
            if step.state.runs == 1 {
                step.state = lease::unsent(&step.state);
            }
            self.let_go(step, Next::Release, NO_TIME.into()).await;
            return Err((Next::Release, Failure::new(Kind::Unavailable, NO_TIME).context(context)));
        }
        let mut is_first = step.state.runs == 1;
        loop {
            let entry = self.entry(&step);
            let ran = self.run_and_commit(&mut step, is_first, cut_off_at).await;
            let Failed { trouble, mut failure } = match ran {
                Ok(ended) => {
                    entry.end(Outcome::StepDone);
                    return Ok(ended);
                }
                Err(failed) => failed,
            };
            log_failure(entry, &failure);
            is_first &= verdict::counts_as_untried(trouble, call_of(&step), step.run_for);
            let next = verdict::after(trouble, call_of(&step), self.role);
            if next == Next::RunAgain {
                // A run that is cut off at once hides the real cause, and counts as maybe sent.
                let last_start = cut_off_at - reserve;
                match self.budget.until(last_start, self.budget.pause(failure)).await {
                    Ok(()) => continue,
                    Err(last) => failure = last,
                }
            }
            if is_first {
                step.state = lease::unsent(&step.state);
            }
            self.let_go(step, next, causes(&failure)).await;
            return Err((next, failure));
        }
    }

    /// One run, which includes any reruns that its call's value makes free.
    async fn run_and_commit(
        &self,
        step: &mut StoredStep,
        is_first: bool,
        cut_off_at: Instant,
    ) -> Result<Ended, Failed> {
        let mut reruns = 0;
        loop {
            let plan = self.run_code(step, is_first && reruns == 0, cut_off_at).await?;
            let failure = match self.budget.until(cut_off_at, self.commit(step, plan)).await {
                Ok(Some(ended)) => return Ok(ended),
                Ok(None) if verdict::may_rerun(call_of(step), reruns) => {
                    reruns += 1;
                    continue;
                }
                Ok(None) => {
                    return Err(Failed::new(step, Trouble::Stale, "a version check failed"));
                }
                Err(failure) => failure,
            };
            let is_refused = !failure.is_temporary() && !failure.cause.is::<Unauthorized>();
            let trouble = if is_refused { Trouble::Refused } else { Trouble::Unreachable };
            let failure = failure.context(format!("the commit of step `{}` failed", step.name));
            return Err(Failed { trouble, failure });
        }
    }

    /// Runs the step's code, and notes in `step` what became of its call.
    async fn run_code(
        &self,
        step: &mut StoredStep,
        is_first: bool,
        cut_off_at: Instant,
    ) -> Result<Plan, Failed> {
        let call = OutsideCall::new(step.given.clone().or(step.value.clone()));
        let run = Run {
            reader: Reader::new(&self.steps.settings.dynamo, self.budget, &step.origin.scope.actor),
            token: step.id.token(),
            is_first,
            since_first: lease::since_first(&step.state, step.run_for, self.steps.now()),
            cut_off_at,
            call: call.clone(),
        };
        let returned = timeout_at(cut_off_at, self.start(step, run)).await;

        let call = call.state().clone();
        step.state.uses_once |= call.was_entered;
        if step.given.is_none() {
            step.value = call.value;
        }
        let (trouble, cause): (Trouble, BoxError) = match (call.misuse, returned) {
            (Some(Misuse::SecondCall), _) => (Trouble::Misuse, "it used `once` twice".into()),
            (Some(Misuse::Value(why)), _) => match step.given.take() {
                Some(_) => (Trouble::Misuse, format!("the value given by hand {why}").into()),
                None => (Trouble::Misuse, format!("the value of its call {why}").into()),
            },
            (None, Ok(Some(Returned::Plan(plan)))) => return Ok(plan),
            (None, Ok(Some(Returned::Unstorable(cause)))) => (Trouble::Refused, cause),
            (None, Ok(Some(Returned::Error(cause)))) => {
                (Trouble::Error(Meaning::of(&*cause)), cause)
            }
            (None, Ok(None)) => (Trouble::Panic, "it panicked".into()),
            (None, Err(_)) => (Trouble::CutOff, "it was cut off at the deadline".into()),
        };
        Err(Failed::new(step, trouble, cause))
    }

    /// `None` if the code panics.
    async fn start(&self, step: &StoredStep, run: Run) -> Option<Returned> {
        let start = match self.steps.registry.code(&step.name) {
            Ok(code) => code.start.clone(),
            Err(cause) => return Some(Returned::Error(cause)),
        };
        let input = step.input.clone();
        let span = tracing::info_span!("step", step = step.name, token = %step.id.token());
        let code = async move { start(&input, run).await }.instrument(span);
        match self.role {
            Role::Request => AssertUnwindSafe(code).catch_unwind().await.ok(),
            Role::Finisher => off_thread(code.with_current_subscriber().boxed()).await,
        }
    }

    /// Stores the call's value, and what is to happen next. If that fails, the hold lapses at the
    /// deadline.
    async fn let_go(&self, mut step: StoredStep, next: Next, cause: String) {
        let now = self.steps.now();
        let released = lease::released(&step.state, self.role, cause, now, fastrand::f64());
        step.state = match next {
            Next::KeepHold => return,
            Next::RunAgain | Next::Release => released,
            Next::Wait(wait) => lease::deferred(&released, now + wait),
            Next::Park => lease::parked(&released),
        };
        if let Ok(table) = self.steps.table() {
            let _ = self.budget.renewed().persist(|| table.update(&step)).await;
        }
    }
}

fn call_of(step: &StoredStep) -> Call {
    if step.given.is_some() || step.value.is_some() { Call::Kept } else { Call::Repeats }
}
