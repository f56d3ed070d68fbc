//! One request's time and calls.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    pace::{Pace, Verdict},
    turns::Turns,
};
use crate::{
    error::BoxError,
    store::failure::{Failure, Kind},
};

const MAX_MARGIN: Duration = Duration::from_millis(250);
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const MIN_PATIENCE: Duration = Duration::from_millis(200);

/// Set once a request has given up on this process's credentials.
pub(crate) static CREDENTIALS_FAILED: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
#[error("the function's AWS credentials are missing, expired or refused")]
pub(crate) struct Unauthorized(#[source] BoxError);

/// The time and the calls that one request, or one run of a step, may use.
#[derive(Debug)]
pub(crate) struct Budget {
    pub started: Instant,
    pub deadline: Instant,
    /// A little before the deadline, which leaves time to answer.
    pub give_up_at: Instant,
    /// From the start until it gives up. A renewed budget keeps its original's.
    pub length: Duration,
    /// Shared with whatever else the same invocation is committing.
    pub turns: Option<Arc<Turns>>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    pace: Pace,
    retries: u32,
    stalls: u32,
    /// Writes that were sent, and whose fate is not known.
    in_doubt: u32,
    last_failure: Option<Failure>,
}

impl Budget {
    pub fn new(started: Instant, deadline: Instant) -> Self {
        let margin = MAX_MARGIN.min(deadline.saturating_duration_since(started) / 10);
        let give_up_at = deadline - margin;
        let length = give_up_at.saturating_duration_since(started);
        Self { started, deadline, give_up_at, length, turns: None, state: Mutex::default() }
    }

    /// A budget that starts now.
    pub fn of(time: Duration) -> Self {
        let now = Instant::now();
        Self::new(now, now + time)
    }

    /// What is left of this budget's time, with a new allowance of calls.
    pub fn renewed(&self) -> Self {
        Self { length: self.length, turns: self.turns.clone(), ..Self::of(self.left()) }
    }

    pub fn left(&self) -> Duration {
        self.give_up_at.saturating_duration_since(Instant::now())
    }

    pub fn attempts(&self) -> u32 {
        self.state().retries + 1
    }

    pub fn has_write_in_doubt(&self) -> bool {
        self.state().in_doubt > 0
    }

    /// Cuts `work` off in time to answer. The failure is then the last real one.
    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.until(self.give_up_at, work).await
    }

    /// [`in_time`](Self::in_time), with an earlier end.
    pub async fn until<T>(
        &self,
        end: Instant,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        timeout_at(end, work).await.unwrap_or_else(|_| {
            let mut state = self.state();
            let silent = match state.stalls {
                0 => "the deadline came before anything failed",
                _ => "DynamoDB did not answer before the deadline",
            };
            Err(state.last_failure.take().unwrap_or_else(|| Failure::new(Kind::Unsettled, silent)))
        })
    }

    /// Pauses as the cause asks, or gives the failure back if that was the last try.
    pub async fn pause(&self, failure: Failure) -> Result<(), Failure> {
        sleep(self.note(failure)?).await;
        self.state().retries += 1;
        Ok(())
    }

    /// One call to DynamoDB. If it is slow it is kept alive, and others are tried beside it.
    pub async fn call<T, F>(&self, call: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut alive = FuturesUnordered::new();
        loop {
            self.state().pace.called();
            alive.push(call());
            let mut wait = self.patience();
            while let Ok(Some(answer)) = timeout(wait, alive.next()).await {
                match answer {
                    Err(failure) if failure.is_temporary() && !alive.is_empty() => {
                        // The twin is most likely the slow call itself, which must not be hurried.
                        let least = self.patience() * u32::from(failure.kind == Kind::Twin);
                        wait = self.note(failure).map_or(Duration::MAX, |pause| pause.max(least));
                    }
                    answer => return answer,
                }
            }
            if !self.may_try_beside() {
                return alive.next().await.expect("a call is alive");
            }
        }
    }

    /// A [`call`](Self::call) that writes, and so may be left in doubt.
    pub async fn write<T, F>(&self, write: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let counted = || async {
            self.state().in_doubt += 1;
            let answer = write().await;
            if !matches!(answer, Err(Failure { kind: Kind::Unsettled, .. })) {
                self.state().in_doubt -= 1;
            }
            answer
        };
        self.call(counted).await
    }

    /// Repeats `attempt` until it succeeds or the pace says to stop.
    pub async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        loop {
            match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(failure) => self.pause(failure).await?,
            }
        }
    }

    /// One call that is repeated until it succeeds, the pace says to stop, or the time is up.
    pub async fn persist<T, F>(&self, call: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.in_time(self.retry(|| self.call(&call))).await
    }

    fn note(&self, failure: Failure) -> Result<Duration, Failure> {
        let mut state = self.state();
        match state.pace.after(failure.kind, self.started.elapsed()) {
            Verdict::Pause(millis) => {
                state.last_failure = Some(failure);
                // A short deadline still gets its retries.
                let longest = (self.left() / 2).max(Duration::from_millis(10));
                Ok(Duration::from_millis(fastrand::u64(millis)).min(longest))
            }
            Verdict::GiveUp => Err(failure),
            Verdict::Unauthorized => {
                CREDENTIALS_FAILED.store(true, Relaxed);
                Err(Failure::defect(Unauthorized(failure.cause)))
            }
        }
    }

    /// Longer after each stall, since DynamoDB may be slow and not stuck.
    fn patience(&self) -> Duration {
        let patience = FIRST_PATIENCE * (self.state().stalls + 1);
        patience.min(self.left() / 2).max(MIN_PATIENCE)
    }

    fn may_try_beside(&self) -> bool {
        let mut state = self.state();
        state.stalls += 1;
        let may = state.pace.after(Kind::Unsettled, self.started.elapsed()) != Verdict::GiveUp;
        state.retries += u32::from(may);
        may
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while holding the state")
    }
}
