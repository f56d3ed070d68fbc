//! A request's time: how long a call may stall, how long to pause, and when to give up.

use std::{sync::Mutex, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{BoxError, Error};

const MAX_MARGIN: Duration = Duration::from_millis(250);
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(320);

pub(crate) struct Budget {
    deadline: Instant,
    state: Mutex<State>,
}

struct State {
    attempts: u32,
    patience: Duration,
    pause: Duration,
    /// Why the last attempt failed, for the log line of a 503.
    cause: Option<BoxError>,
}

impl Budget {
    pub fn new(started: Instant, total: Duration) -> Self {
        let margin = MAX_MARGIN.min(total / 10);
        let state =
            State { attempts: 1, patience: FIRST_PATIENCE, pause: FIRST_PAUSE, cause: None };
        Self { deadline: started + (total - margin), state: Mutex::new(state) }
    }

    /// Runs a retry loop until it ends or only the margin to answer in is left.
    pub async fn spend<T>(
        &self,
        retries: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        timeout_at(self.deadline, retries).await.unwrap_or_else(|_| {
            Err(Error::Unavailable(match self.state().cause.take() {
                Some(cause) => cause,
                None => "the deadline came during the first attempt".into(),
            }))
        })
    }

    /// Waits for one DynamoDB call, but leaves half of the remaining time for another.
    pub async fn limit<T>(&self, call: impl Future<Output = T>) -> Result<T, BoxError> {
        let half = self.deadline.saturating_duration_since(Instant::now()) / 2;
        let limit = self.state().patience.min(half).max(FIRST_PAUSE);
        timeout(limit, call).await.map_err(|_| {
            // DynamoDB may be slow rather than stuck, and must get to answer in the end.
            self.state().patience = limit * 2;
            format!("DynamoDB did not answer within {} ms", limit.as_millis()).into()
        })
    }

    /// Pauses before the next attempt, with full jitter so that rivals drift apart.
    pub async fn pause(&self, cause: BoxError) {
        let pause = {
            let mut state = self.state();
            let longest = state.pause;
            state.pause = MAX_PAUSE.min(longest * 2);
            state.cause = Some(cause);
            longest.mul_f32(fastrand::f32())
        };
        sleep(pause).await;
        self.state().attempts += 1;
    }

    pub fn attempts(&self) -> u32 {
        self.state().attempts
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while holding the state")
    }
}
