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
pub(super) struct Hold {
    pub by: Nonce,
    pub role: Role,
    pub until: SystemTime,
}

/// Where an unfinished step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    /// A runner holds it. If that runner has died, the hold lapses at its deadline.
    Running,
    /// The finisher's next tick takes it.
    Due,
    /// It is backing off after a failure, or is a timer whose time has not come.
    Waiting,
    /// Automatic runs have stopped, until an operator resumes it.
    Parked,
}

pub(super) fn status(state: &StepState, now: SystemTime) -> StepStatus {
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

/// What is left of a wait that the provider asked for.
pub(super) fn wait_left(state: &StepState, now: SystemTime) -> Option<Duration> {
    state.not_before?.duration_since(now).ok().filter(|wait| !wait.is_zero())
}

/// A run that died, or was cut off with its commit in doubt, stored no failure.
pub(super) fn last_failure(state: &StepState, now: SystemTime) -> Option<String> {
    if state.holder.is_some() && state.held_until <= now {
        return Some("its last run died, or could not reach DynamoDB".into());
    }
    state.last_failure.clone()
}

/// A step that nobody holds, due by any clock.
pub(super) fn unheld() -> StepState {
    StepState {
        version: 0,
        runs: 0,
        failures: 0,
        deaths: 0,
        holder: None,
        held_until: UNIX_EPOCH,
        due_at: UNIX_EPOCH,
        not_before: None,
        parks_at: None,
        last_failure: None,
        uses_once: false,
        is_orphan: false,
    }
}

/// A finisher's run counts as failed and dead from the start, since one that kills its process
/// cannot say so afterwards.
pub(super) fn claimed(
    state: &StepState,
    hold: Hold,
    run_for: Duration,
    now: SystemTime,
) -> StepState {
    let mut claimed = StepState {
        version: state.version + 1,
        runs: state.runs + 1,
        holder: Some(hold.by),
        held_until: hold.until,
        due_at: hold.until,
        not_before: None,
        parks_at: state.parks_at.filter(|_| state.runs > 0).or(Some(now + run_for)),
        is_orphan: false,
        ..state.clone()
    };
    if hold.role == Role::Finisher {
        claimed.failures += 1;
        claimed.deaths += 1;
        claimed.due_at += backoff(claimed.failures);
    }
    claimed
}

/// The first run set the time to park.
pub(super) fn since_first(state: &StepState, run_for: Duration, now: SystemTime) -> Duration {
    let since = state.parks_at.and_then(|parks_at| (now + run_for).duration_since(parks_at).ok());
    since.unwrap_or_default()
}

/// Its holder has given up early, so a retry need not wait. `luck`, from 0 to 1, takes up to half
/// off the finisher's back-off, so that steps that failed together do not come back together.
pub(super) fn released(
    state: &StepState,
    role: Role,
    cause: String,
    now: SystemTime,
    luck: f64,
) -> StepState {
    let due_at = match role {
        Role::Request => state.due_at,
        Role::Finisher => now + backoff(state.failures).mul_f64(1.0 - luck / 2.0),
    };
    StepState {
        version: state.version + 1,
        deaths: 0,
        holder: None,
        held_until: UNIX_EPOCH,
        due_at,
        last_failure: Some(cause),
        ..*state
    }
}

/// Its first run sent nothing, so the next is the first.
pub(super) fn unsent(state: &StepState) -> StepState {
    StepState { runs: 0, parks_at: None, ..state.clone() }
}

/// Nobody may run it before `time`.
pub(super) fn deferred(state: &StepState, time: SystemTime) -> StepState {
    StepState { not_before: Some(time), due_at: state.due_at.max(time), ..state.clone() }
}

/// Parked by any clock.
pub(super) fn parked(state: &StepState) -> StepState {
    StepState { parks_at: Some(UNIX_EPOCH), ..state.clone() }
}

/// It cannot be run as things are. That is a failure but no run, so a later run may still be the first.
pub(super) fn passed_over(
    state: &StepState,
    run_for: Duration,
    cause: String,
    now: SystemTime,
) -> StepState {
    let parks_at = state.parks_at.or(Some(now + run_for));
    let failed = StepState { failures: state.failures + 1, parks_at, ..state.clone() };
    released(&failed, Role::Finisher, cause, now, 0.0)
}

/// It keeps its count of runs, so the next is not told that it is the first. If it killed its
/// process, it is still run apart.
pub(super) fn resumed(state: &StepState) -> StepState {
    StepState {
        version: state.version + 1,
        runs: state.runs,
        deaths: state.deaths,
        last_failure: state.last_failure.clone(),
        uses_once: state.uses_once,
        ..unheld()
    }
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
        let freed = released(&held, Role::Request, "x".into(), at(1), 0.0);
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
            state = released(&died, Role::Finisher, "x".into(), at(101), 0.0);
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
        let once = passed_over(&unheld(), RUN_FOR, "x".into(), at(0));
        let twice = passed_over(&once, RUN_FOR, "x".into(), at(60));
        assert_eq!((twice.version, twice.runs), (2, 0));
        assert_eq!(statuses(&twice, [119, 120, 7200]), [Waiting, Due, Parked]);
        let understood = claim(&twice, Role::Finisher, 600);
        let ages = [599, 600, 645].map(|now| since_first(&understood, RUN_FOR, at(now)).as_secs());
        assert_eq!(ages, [0, 0, 45]);
    }

    #[test]
    fn resuming_gives_a_parked_step_its_time_again() {
        let failed =
            released(&claim(&unheld(), Role::Finisher, 0), Role::Finisher, "x".into(), at(1), 0.0);
        let state = resumed(&failed);
        assert_eq!((state.version, state.runs, state.failures), (3, 1, 0));
        assert_eq!((status(&state, at(9000)), state.last_failure.as_deref()), (Due, Some("x")));
        assert_eq!(claim(&state, Role::Finisher, 9000).parks_at, Some(at(16_200)));
    }

    #[test]
    fn luck_takes_up_to_half_off_a_back_off() {
        let failing = StepState { failures: 9, ..unheld() };
        let due = |luck| released(&failing, Role::Finisher, "x".into(), at(0), luck).due_at;
        assert_eq!([0.0, 0.5, 1.0].map(due), [600, 450, 300].map(at));
    }

    #[test]
    fn deaths_are_counted_until_a_run_lets_go_and_are_shown_as_a_failure() {
        let orphan = StepState { is_orphan: true, uses_once: true, ..unheld() };
        let twice = claim(&claim(&orphan, Role::Finisher, 0), Role::Finisher, 10);
        assert!(!twice.is_orphan && resumed(&twice).uses_once);
        let after = [claim(&twice, Role::Request, 20), resumed(&twice)];
        assert_eq!((twice.deaths, after.map(|state| state.deaths)), (2, [2, 2]));
        assert_eq!(last_failure(&twice, at(14)), None);
        assert!(last_failure(&twice, at(15)).unwrap().contains("died"));
        let freed = released(&twice, Role::Finisher, "x".into(), at(11), 0.0);
        assert_eq!((freed.deaths, freed.held_until), (0, UNIX_EPOCH));
        assert_eq!(last_failure(&freed, at(15)).as_deref(), Some("x"));
    }

    #[test]
    fn a_run_can_leave_its_step_unsent_waiting_or_parked() {
        let freed =
            released(&claim(&unheld(), Role::Request, 0), Role::Request, "x".into(), at(1), 0.0);
        assert_eq!(status(&unsent(&freed), at(999_999)), Due);
        assert_eq!(claim(&unsent(&freed), Role::Finisher, 9).runs, 1);
        assert_eq!(status(&parked(&freed), UNIX_EPOCH), Parked);
        let waiting = deferred(&freed, at(60));
        assert_eq!(statuses(&waiting, [59, 60]), [Waiting, Due]);
        let waits = [59, 60, 61].map(|now| wait_left(&waiting, at(now)));
        assert_eq!(waits, [Some(Duration::from_secs(1)), None, None]);
        assert_eq!(claim(&waiting, Role::Request, 60).not_before, None);
    }
}
