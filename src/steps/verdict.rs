//! What follows a run that did not end its step, as plain functions of what went wrong.

use std::time::Duration;

use super::lease::Role;
use crate::work::setback::Meaning;

/// Enough for a crowd at one item. A version check that can never pass stops here.
const MAX_RERUNS: u32 = 32;

/// Why a run did not end its step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trouble {
    /// Its code returned an error.
    Error(Meaning),
    Panic,
    /// Its code was still running when the time was up.
    CutOff,
    /// Its code used `once` twice, or the value cannot be stored or read.
    Misuse,
    /// A version check in its commit failed.
    Stale,
    /// Its commit can never succeed.
    Refused,
    /// DynamoDB did not take its commit in time. The commit may still land.
    Unreachable,
}

/// Whether running the code again would repeat the outside call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Call {
    /// The step has the call's value.
    Kept,
    /// The call failed, or was not made in `once`.
    Repeats,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    /// Pause and run it again, since a client is waiting.
    RunAgain,
    /// Let it go, for a retry or the finisher.
    Release,
    /// Let it go, but nobody may run it for this long.
    Wait(Duration),
    Park,
    /// Leave it held until the deadline, which gives its commit time to land.
    KeepHold,
}

pub(super) fn after(trouble: Trouble, call: Call, role: Role) -> Next {
    match (trouble, call) {
        (Trouble::Error(Meaning { needs_person: true, .. }) | Trouble::Misuse, _) => Next::Park,
        (Trouble::Error(Meaning { wait: Some(wait), .. }), _) => Next::Wait(wait),
        // A deploy may mend the commit, and trying again until then sends nothing.
        (Trouble::Refused | Trouble::Stale | Trouble::Unreachable, Call::Kept) => Next::Release,
        (Trouble::Refused, Call::Repeats) => Next::Park,
        (Trouble::Unreachable, Call::Repeats) => Next::KeepHold,
        (Trouble::Error(_) | Trouble::Stale, _) if role == Role::Request => Next::RunAgain,
        _ => Next::Release,
    }
}

/// Whether a failed version check costs nothing, so that the code can run again at once.
pub(super) fn may_rerun(call: Call, reruns: u32) -> bool {
    call == Call::Kept && reruns < MAX_RERUNS
}

/// Whether the run leaves the step as if it had never been tried. A wait that is longer than
/// `run_for` does not: the step has to park, or nobody could end its hold on its name.
pub(super) fn counts_as_untried(trouble: Trouble, call: Call, run_for: Duration) -> bool {
    let Trouble::Error(meaning) = trouble else { return false };
    meaning.sent_nothing && call == Call::Repeats && meaning.wait < Some(run_for)
}

/// Whether code, permissions or tables are at fault.
pub(super) fn is_defect(trouble: Trouble) -> bool {
    matches!(trouble, Trouble::Panic | Trouble::Misuse | Trouble::Refused)
}

#[cfg(test)]
mod tests {
    use super::{Call::*, Next::*, Trouble::*, *};

    const PLAIN: Meaning = Meaning { wait: None, sent_nothing: false, needs_person: false };
    const RUN_FOR: Duration = Duration::from_secs(100);

    /// In a request and in the finisher.
    fn both(trouble: Trouble, call: Call) -> [Next; 2] {
        [Role::Request, Role::Finisher].map(|role| after(trouble, call, role))
    }

    #[test]
    fn trouble_with_the_commit_repeats_no_call_that_it_need_not() {
        for trouble in [Refused, Stale, Unreachable] {
            assert_eq!(both(trouble, Kept), [Release; 2]);
        }
        assert_eq!(both(Refused, Repeats), [Park; 2]);
        assert_eq!(both(Unreachable, Repeats), [KeepHold; 2]);
        assert_eq!(both(Stale, Repeats), [RunAgain, Release]);
        assert_eq!([0, 31, 32].map(|reruns| may_rerun(Kept, reruns)), [true, true, false]);
        assert!(!may_rerun(Repeats, 0));
    }

    #[test]
    fn an_error_is_followed_as_it_says() {
        let wait = |seconds| Meaning { wait: Some(Duration::from_secs(seconds)), ..PLAIN };
        for call in [Kept, Repeats] {
            assert_eq!(both(Error(PLAIN), call), [RunAgain, Release]);
            assert_eq!(both(Error(wait(99)), call), [Wait(Duration::from_secs(99)); 2]);
            assert_eq!(both(Error(Meaning { needs_person: true, ..wait(1) }), call), [Park; 2]);
            assert_eq!(both(Misuse, call), [Park; 2]);
            assert_eq!([both(Panic, call), both(CutOff, call)], [[Release; 2]; 2]);
        }
    }

    #[test]
    fn only_a_call_that_has_not_returned_can_have_sent_nothing() {
        let unsent = Error(Meaning { sent_nothing: true, ..PLAIN });
        let is_untried = |trouble, call| counts_as_untried(trouble, call, RUN_FOR);
        assert!(is_untried(unsent, Repeats) && !is_untried(unsent, Kept));
        assert!(!is_untried(Error(PLAIN), Repeats) && !is_untried(CutOff, Repeats));
        assert!(!is_untried(
            Error(Meaning { sent_nothing: true, wait: Some(RUN_FOR), ..PLAIN }),
            Repeats
        ));
    }

    #[test]
    fn weather_is_no_defect() {
        assert_eq!([Panic, Misuse, Refused].map(is_defect), [true; 3]);
        assert_eq!([Error(PLAIN), CutOff, Stale, Unreachable].map(is_defect), [false; 4]);
    }
}
