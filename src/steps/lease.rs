//! Whose turn it is to run a step, as plain functions of its state and the time.
//!
//! A hold only saves wasted runs. Safety rests on the token and on the guard of the step's commit,
//! so a wrong clock can delay or repeat a run, and nothing worse.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::stored::StepState;
use crate::store::record::Nonce;

const MAX_BACKOFF_MINUTES: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// A client waits for the answer.
    Request,
    Finisher,
}

/// A runner's claim, until its own deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub by: Nonce,
    pub role: Role,
    pub until: SystemTime,
}

/// Where an unfinished step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    /// A runner holds it, or did when it died.
    Running,
    /// The finisher's next tick takes it.
    Due,
    /// It is backing off after a failure.
    Waiting,
    /// Automatic runs have stopped, until an operator resumes it.
    Parked,
}

pub(crate) fn status(state: &StepState, now: SystemTime) -> StepStatus {
    if state.held_until > now {
        StepStatus::Running
    } else if state.parks_at.is_some_and(|parks_at| parks_at <= now) {
        StepStatus::Parked
    } else if state.due_at > now {
        StepStatus::Waiting
    } else {
        StepStatus::Due
    }
}

/// A step that nobody holds, due by any clock.
pub(crate) fn unheld() -> StepState {
    StepState {
        version: 0,
        runs: 0,
        failures: 0,
        holder: None,
        held_until: UNIX_EPOCH,
        due_at: UNIX_EPOCH,
        parks_at: None,
        last_failure: None,
    }
}

/// A finisher's run counts as failed from the start, so that one that kills its process backs off too.
pub(crate) fn claimed(
    state: &StepState,
    hold: Hold,
    run_for: Duration,
    now: SystemTime,
) -> StepState {
    let failures = state.failures + u32::from(hold.role == Role::Finisher);
    StepState {
        version: state.version + 1,
        runs: state.runs + 1,
        failures,
        holder: Some(hold.by),
        held_until: hold.until,
        due_at: hold.until
            + if hold.role == Role::Finisher { backoff(failures) } else { Duration::ZERO },
        parks_at: state.parks_at.filter(|_| state.runs > 0).or(Some(now + run_for)),
        last_failure: state.last_failure.clone(),
    }
}

/// The first run set the time to park.
pub(crate) fn since_first(state: &StepState, run_for: Duration, now: SystemTime) -> Duration {
    let since = state.parks_at.and_then(|parks_at| (now + run_for).duration_since(parks_at).ok());
    since.unwrap_or_default()
}

/// Its holder has given up early, so a retry need not wait.
pub(crate) fn released(state: &StepState, role: Role, cause: String, now: SystemTime) -> StepState {
    StepState {
        version: state.version + 1,
        holder: None,
        held_until: UNIX_EPOCH,
        due_at: if role == Role::Finisher { now + backoff(state.failures) } else { state.due_at },
        last_failure: Some(cause),
        ..*state
    }
}

/// This deploy cannot run it. That is a failure but no run, so a later deploy's may still be the first.
pub(crate) fn not_understood(
    state: &StepState,
    run_for: Duration,
    cause: String,
    now: SystemTime,
) -> StepState {
    let parks_at = state.parks_at.or(Some(now + run_for));
    let failed = StepState { failures: state.failures + 1, parks_at, last_failure: None, ..*state };
    released(&failed, Role::Finisher, cause, now)
}

/// It keeps its count of runs: the next is not told that it is the first.
pub(crate) fn resumed(state: &StepState) -> StepState {
    let last_failure = state.last_failure.clone();
    StepState { version: state.version + 1, runs: state.runs, last_failure, ..unheld() }
}

/// None after one failure, which the next tick follows; then 1, 3, 7 and 10 minutes.
fn backoff(failures: u32) -> Duration {
    let minutes = 2_u64.saturating_pow(failures.saturating_sub(1)) - 1;
    Duration::from_mins(minutes.min(MAX_BACKOFF_MINUTES))
}

#[cfg(test)]
mod tests {
    use super::{StepStatus::*, *};

    const RUN_FOR: Duration = Duration::from_secs(7200);

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_000_000 + seconds)
    }

    fn claim(state: &StepState, role: Role, now: u64) -> StepState {
        claimed(state, Hold { by: [1; 8], role, until: at(now + 5) }, RUN_FOR, at(now))
    }

    fn statuses<const N: usize>(state: &StepState, times: [u64; N]) -> [StepStatus; N] {
        times.map(|time| status(state, at(time)))
    }

    #[test]
    fn a_step_is_due_at_once_or_as_soon_as_its_request_is_past_its_deadline() {
        assert_eq!(statuses(&unheld(), [0, 999_999]), [Due, Due]);
        let held = claim(&unheld(), Role::Request, 0);
        assert_eq!((held.version, held.runs, held.failures, held.holder), (1, 1, 0, Some([1; 8])));
        assert_eq!(statuses(&held, [4, 5, 7199, 7200]), [Running, Due, Due, Parked]);
        let freed = released(&held, Role::Request, "x".into(), at(1));
        assert_eq!((freed.version, freed.holder), (2, None));
        assert_eq!(
            (statuses(&freed, [1, 5]), freed.last_failure),
            ([Waiting, Due], Some("x".into()))
        );
    }

    #[test]
    fn only_the_finishers_own_failures_back_off_whether_it_lives_or_dies() {
        let mut state = unheld();
        for minutes in [0, 1, 3, 7, 10, 10] {
            let died = claim(&state, Role::Finisher, 100);
            state = released(&died, Role::Finisher, "x".into(), at(101));
            assert_eq!(
                (died.due_at, state.due_at),
                (at(105 + minutes * 60), at(101 + minutes * 60))
            );
        }
        let retried = claim(&state, Role::Request, 200);
        assert_eq!((retried.due_at, retried.parks_at, retried.runs), (at(205), Some(at(7300)), 7));
    }

    #[test]
    fn a_step_that_is_not_understood_parks_without_having_run() {
        let once = not_understood(&unheld(), RUN_FOR, "x".into(), at(0));
        let twice = not_understood(&once, RUN_FOR, "x".into(), at(60));
        assert_eq!((twice.version, twice.runs), (2, 0));
        assert_eq!(statuses(&twice, [119, 120, 7200]), [Waiting, Due, Parked]);
        let understood = claim(&twice, Role::Finisher, 600);
        let ages = [599, 600, 645].map(|now| since_first(&understood, RUN_FOR, at(now)).as_secs());
        assert_eq!(ages, [0, 0, 45]);
    }

    #[test]
    fn resuming_gives_a_parked_step_its_time_again() {
        let failed =
            released(&claim(&unheld(), Role::Finisher, 0), Role::Finisher, "x".into(), at(1));
        let state = resumed(&failed);
        assert_eq!((state.version, state.runs, state.failures), (3, 1, 0));
        assert_eq!((status(&state, at(9000)), state.last_failure.as_deref()), (Due, Some("x")));
        assert_eq!(claim(&state, Role::Finisher, 9000).parks_at, Some(at(16_200)));
    }
}
