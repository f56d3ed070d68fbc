//! How many steps of one name to run at once, as plain functions of how they have been doing.
//!
//! It starts afresh in each tick, with a few probes. Successes widen it. A failure narrows it and
//! pauses it, and a few pauses in a row close it for the tick. Times count from the tick's start.

use std::time::Duration;

pub(super) const PROBES: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSES: u32 = 5;
/// Once anything has failed, a failure takes back twice what a success adds. So a provider that
/// limits its rate settles at about two successes for each 429.
const GAIN: f64 = 0.25;
const LOSS: f64 = 0.5;

/// What a run says of its provider.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Signal {
    Success,
    /// With the wait that the provider asked for, or zero.
    Failure(Duration),
    /// Nothing: the step was not run, or is itself at fault.
    Silence,
}

#[derive(Debug)]
pub(super) struct Throttle {
    cap: usize,
    /// The tick's length.
    end: Duration,
    width: f64,
    running: usize,
    has_failed: bool,
    /// Pauses that successes have not made up for.
    pauses: u32,
    paused_until: Duration,
    /// How long the slowest of the latest runs took.
    slowest: Option<Duration>,
}

impl Throttle {
    pub fn new(cap: usize, end: Duration) -> Self {
        Self {
            cap,
            end,
            width: PROBES.min(cap) as f64,
            running: 0,
            has_failed: false,
            pauses: 0,
            paused_until: Duration::ZERO,
            slowest: None,
        }
    }

    pub fn running(&self) -> usize {
        self.running
    }

    /// When another run may start. `None` if only the end of one that is running can change that.
    pub fn next_start(&self, now: Duration) -> Option<Duration> {
        let start = now.max(self.paused_until);
        let has_room = self.running < self.width as usize && self.pauses < MAX_PAUSES;
        (has_room && has_time(self.slowest, start, self.end)).then_some(start)
    }

    pub fn pause_until(&mut self, time: Duration) {
        self.paused_until = self.paused_until.max(time);
    }

    pub fn start(&mut self) {
        self.running += 1;
    }

    pub fn finish(&mut self, signal: Signal, took: Duration, now: Duration) {
        self.running -= 1;
        match signal {
            Signal::Silence => return,
            Signal::Success => {
                let gain = if self.has_failed { GAIN } else { 1.0 };
                self.width = (self.width + gain).min(self.cap as f64);
                self.pauses = self.pauses.saturating_sub(1);
            }
            Signal::Failure(wait) => {
                self.has_failed = true;
                self.width = (self.width - LOSS).max(1.0);
                // Runs that were in flight together fail together, and make one pause.
                if now >= self.paused_until {
                    self.pause_until(now + FIRST_PAUSE * 2_u32.pow(self.pauses.min(MAX_PAUSES)));
                    self.pauses += 1;
                }
                self.pause_until(now + wait);
            }
        }
        self.slowest = self.slowest.map(|slowest| slowest * 9 / 10).max(Some(took));
    }
}

/// Whether a run that begins at `start` can be expected to finish, if others have taken `usual`.
fn has_time(usual: Option<Duration>, start: Duration, end: Duration) -> bool {
    // More than a run keeps back to store its call's value.
    let spare = (end / 3).min(Duration::from_secs(1));
    start + usual.map_or(spare.max(end / 4), |usual| usual * 3 / 2 + spare) < end
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{Signal::*, *};

    const MINUTE: Duration = Duration::from_secs(60);
    const FAILURE: Signal = Failure(Duration::ZERO);

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// A whole tick with no end of steps. Gives how many calls succeeded, and how many did not.
    fn tick(
        cap: usize,
        latency: Duration,
        mut provider: impl FnMut(Duration) -> Signal,
    ) -> (u32, u32) {
        let mut throttle = Throttle::new(cap, MINUTE);
        let mut running = BTreeMap::new();
        let mut successes = 0;
        let mut failures = 0;
        for now in (0..60_000).map(ms) {
            while let Some(call) = running.first_entry().filter(|call| *call.key() < (now, 0)) {
                throttle.finish(call.remove(), latency, now);
            }
            while throttle.next_start(now) == Some(now) {
                throttle.start();
                let signal = provider(now);
                *(if signal == Success { &mut successes } else { &mut failures }) += 1;
                running.insert((now + latency, successes + failures), signal);
                assert!(throttle.running() == running.len() && running.len() <= cap);
            }
        }
        assert!(running.is_empty(), "a call was started too late");
        (successes, failures)
    }

    #[test]
    fn a_healthy_provider_is_driven_up_to_the_cap() {
        assert_eq!(tick(128, ms(999), |_| Success), (8 + 16 + 32 + 64 + 54 * 128, 0));
        assert_eq!(tick(3, ms(7999), |_| Success), (3 * 6, 0));
    }

    #[test]
    fn a_provider_that_is_down_gets_a_few_probes() {
        for latency in [1, 130, 5000] {
            assert_eq!(tick(128, ms(latency), |_| FAILURE), (0, 8 + 4 + 2 + 1 + 1));
        }
        assert_eq!(tick(128, ms(1), |_| Failure(MINUTE)), (0, 8));
    }

    #[test]
    fn a_rate_limit_is_mostly_used_and_seldom_hit() {
        for (latency, wait) in [5, 130, 1000].into_iter().flat_map(|l| [(l, 0), (l, 1000)]) {
            let refusal = Failure(ms(wait));
            let mut seconds = BTreeMap::<u64, u32>::new();
            let by_second = |now: Duration| {
                let calls = seconds.entry(now.as_secs()).or_default();
                *calls += 1;
                if *calls <= 25 { Success } else { refusal }
            };
            let mut empty_at = -1.0_f64;
            let by_bucket = |now: Duration| {
                empty_at = empty_at.max(now.as_secs_f64() - 1.0);
                let has_token = empty_at + 0.04 <= now.as_secs_f64();
                empty_at += if has_token { 0.04 } else { 0.0 };
                if has_token { Success } else { refusal }
            };
            let ticks = [tick(128, ms(latency), by_second), tick(128, ms(latency), by_bucket)];
            for (successes, failures) in ticks {
                // A slow call and a wait leave room for only one round in two seconds.
                let least = if latency + wait == 2000 { 700 } else { 1100 };
                assert!(
                    successes > least && failures < successes * 2 / 3,
                    "{latency} {wait} {ticks:?}"
                );
            }
        }
    }

    #[test]
    fn pauses_double_and_successes_undo_them() {
        let mut throttle = Throttle::new(128, MINUTE);
        let mut after = |signal, now| {
            throttle.start();
            throttle.finish(signal, ms(10), ms(now));
            throttle.next_start(ms(now)).map(|start| start.as_millis())
        };
        assert_eq!([after(FAILURE, 0), after(FAILURE, 249)], [Some(250); 2]);
        assert_eq!([after(FAILURE, 250), after(Silence, 750)], [Some(750); 2]);
        assert_eq!([after(Success, 800), after(FAILURE, 900)], [Some(800), Some(1400)]);
        assert_eq!(after(Failure(ms(5000)), 2000), Some(7000));
    }

    #[test]
    fn a_run_starts_only_if_it_can_be_expected_to_finish() {
        let starts = |usual, times: [u64; 2], end| times.map(|at| has_time(usual, ms(at), ms(end)));
        assert_eq!(starts(None, [44_999, 45_000], 60_000), [true, false]);
        assert_eq!(starts(Some(ms(8000)), [46_999, 47_000], 60_000), [true, false]);
        assert_eq!(starts(Some(ms(100)), [1049, 1050], 1800), [true, false]);
        assert_eq!(starts(None, [1199, 1200], 1800), [true, false]);

        let mut throttle = Throttle::new(128, MINUTE);
        for (took, latest_start) in [(10_000, 43_999), (0, 45_499)] {
            throttle.start();
            throttle.finish(Success, ms(took), ms(0));
            let starts = [0, 1].map(|more| throttle.next_start(ms(latest_start + more)).is_some());
            assert_eq!(starts, [true, false]);
        }
    }
}
