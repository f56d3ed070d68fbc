//! A pretend provider, for steps that run in the test's own process.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use idempost::{BoxError, Run};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

/// Amounts that it treats as a card that goes wrong.
pub const DECLINED: u32 = 402;
pub const HOPELESS: u32 = 422;
pub const PANICS: u32 = 500;
pub const HANGS: u32 = 504;

#[derive(Clone, Default)]
pub struct Provider(Arc<Mutex<Books>>);

#[derive(Default)]
pub struct Books {
    pub is_down: bool,
    /// Some calls then fail before they act, some after, and some take four seconds.
    pub is_flaky: bool,
    pub latency: Duration,
    /// How many calls it takes in any second.
    pub limit: Option<usize>,
    /// What the next calls fail with, the last first, without acting.
    pub refusals: Vec<BoxError>,
    /// Each call's token, and whether its run was told that it is the first.
    pub calls: Vec<(Uuid, bool)>,
    /// The token of each call that returned `Ok`.
    pub returned: Vec<Uuid>,
    /// It never forgets a key.
    pub cents: HashMap<Uuid, i64>,
    pub taken_at: Vec<Instant>,
}

impl Provider {
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap()
    }

    /// Moves `cents`, once for each token.
    pub async fn call(&self, cents: i64, run: &Run) -> Result<(), BoxError> {
        let (latency, result) = self.books().take(cents, run);
        match cents.unsigned_abs() as u32 {
            PANICS => panic!("a bug"),
            HANGS => std::future::pending().await,
            _ if latency.is_zero() => {}
            _ => sleep(latency).await,
        }
        result.inspect(|()| self.books().returned.push(run.token()))
    }
}

impl Books {
    fn take(&mut self, cents: i64, run: &Run) -> (Duration, Result<(), BoxError>) {
        self.calls.push((run.token(), run.is_first()));
        self.taken_at.retain(|at| at.elapsed() < Duration::from_secs(1));
        let mishap = if self.is_flaky { fastrand::u8(..8) } else { u8::MAX };
        let amount = cents.unsigned_abs() as u32;
        let refusal = match self.refusals.pop() {
            _ if self.is_down || mishap == 0 => Some("the provider is down".into()),
            _ if self.limit.is_some_and(|limit| self.taken_at.len() >= limit) => Some("429".into()),
            _ if amount == HOPELESS => Some("no such account".into()),
            refusal => refusal,
        };
        if let Some(refusal) = refusal {
            return (self.latency, Err(refusal));
        }
        self.taken_at.push(Instant::now());
        if ![DECLINED, PANICS, HANGS].contains(&amount) {
            self.cents.insert(run.token(), cents);
        }
        match mishap {
            1 => (self.latency, Err("the connection was reset".into())),
            2 => (Duration::from_secs(4), Ok(())),
            _ => (self.latency, Ok(())),
        }
    }
}
