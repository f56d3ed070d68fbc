//! The way to a commit, as states and transitions. `W` is whatever won the guard.

use crate::{
    redact::causes,
    store::{
        dynamo::Sent,
        failure::{Failure, Kind},
    },
    work::commit::{IfFailed, Plan},
};

use State::*;

#[derive(Debug)]
pub(crate) enum State<W> {
    /// Read whether the guard has been won. If it has not, go on to this.
    Look(Box<Self>),
    /// Users' code has to say what to commit.
    Work,
    Send(Box<Plan>),
    /// Wait as the failure asks, and go on to this. The pace may give up instead.
    Pause(Failure, Box<Self>),
    Settled(W),
    Failed(Failure),
}

pub(crate) fn after_look<W>(otherwise: State<W>, found: Result<Option<W>, Failure>) -> State<W> {
    let failure = match (found, &otherwise) {
        (Ok(Some(winner)), _) => return Settled(winner),
        (Ok(None), _) => return otherwise,
        (Err(failure), Failed(defect)) => failure.context(format!("{}; and then", causes(defect))),
        (Err(failure), _) => failure,
    };
    if failure.is_temporary() { pause(failure, look(otherwise)) } else { Failed(failure) }
}

pub(crate) fn after_work<W>(plan: Result<Plan, Failure>, has_looked: bool) -> State<W> {
    match plan {
        Ok(plan) => Send(Box::new(plan)),
        Err(failure) if matches!(failure.kind, Kind::Defect | Kind::Deferred) => report(failure),
        Err(failure) if has_looked => pause(failure, Work),
        // If this is a retry, it needs no work at all.
        Err(failure) => pause(failure, look(Work)),
    }
}

pub(crate) fn after_send<W>(plan: Box<Plan>, sent: Result<Sent<W>, Failure>) -> State<W> {
    match sent {
        Ok(Sent::Committed(winner) | Sent::Taken(Some(winner))) => Settled(winner),
        Ok(Sent::Taken(None)) => {
            look(pause(Failure::new(Kind::Twin, "the winning record has gone again"), Send(plan)))
        }
        Ok(Sent::Conditions { failed, invalid }) => after_conditions(*plan, &failed, invalid),
        Err(failure) => match failure.kind {
            // A twin, or this very send, may have won.
            Kind::Twin | Kind::Unsettled => pause(failure, look(Send(plan))),
            Kind::Defect => report(failure),
            _ => pause(failure, Send(plan)),
        },
    }
}

fn after_conditions<W>(mut plan: Plan, failed: &[usize], invalid: Option<Failure>) -> State<W> {
    let attached = |write: &usize| plan.if_failed.get(*write);
    // A stale read can spoil any other write, so it is ruled out first.
    if failed.iter().any(|write| matches!(attached(write), Some(IfFailed::RunAgain))) {
        return pause(Failure::new(Kind::Contended, "a version check failed"), Work);
    }
    if let Some(invalid) = invalid {
        return report(invalid);
    }
    if let Some(write) = failed.iter().find(|w| !matches!(attached(w), Some(IfFailed::Refuse(_)))) {
        return report(Failure::defect(match attached(write) {
            Some(_) => format!(
                "the condition of write {write} failed, and it has no refusal or rerun attached"
            ),
            None => "the record that waits for this step is gone, or the timers table lacks the sort key `sk`".into(),
        }));
    }
    match failed.first().map(|write| plan.if_failed.swap_remove(*write)) {
        // It goes under the same guard, or an unsettled send could land after the "no".
        Some(IfFailed::Refuse(refusal)) => Send(refusal),
        _ => report(Failure::defect("the transaction was cancelled for no reason")),
    }
}

/// A failure is reported only after one more look, since a twin's commit may be what caused it.
fn report<W>(failure: Failure) -> State<W> {
    look(Failed(failure))
}

pub(crate) fn look<W>(otherwise: State<W>) -> State<W> {
    Look(Box::new(otherwise))
}

fn pause<W>(failure: Failure, then: State<W>) -> State<W> {
    Pause(failure, Box::new(then))
}

#[cfg(test)]
mod tests {
    use aws_sdk_dynamodb::types::Put;

    use super::*;
    use crate::{
        store::record::{Body, StoredAnswer},
        work::commit::Then,
    };

    /// A state and all that follows it, in words.
    fn path(state: State<&str>) -> String {
        match state {
            Look(next) => format!("look, {}", path(*next)),
            Pause(failure, next) => format!("pause {:?}, {}", failure.kind, path(*next)),
            Work => "work".into(),
            Send(plan) => match plan.then {
                Then::Answer(answer) => format!("send {}", answer.status),
                Then::Step(_) => unreachable!(),
            },
            Settled(winner) => winner.into(),
            Failed(failure) => format!("fail: {}", causes(&failure)),
        }
    }

    fn answer(status: u16) -> Plan {
        Plan::new(StoredAnswer { status, headers: Vec::new(), body: Body::Empty })
    }

    fn failed<T>(kind: Kind) -> Result<T, Failure> {
        Err(Failure::new(kind, "x"))
    }

    fn sent(sent: Result<Sent<&str>, Failure>) -> String {
        let put = || Put::builder().table_name("t").set_item(Some([].into())).build().unwrap();
        let plan =
            answer(201).write(put()).write_or(put(), answer(402)).write_or(put(), answer(422));
        path(after_send(Box::new(plan.write_or_rerun(put())), sent))
    }

    #[test]
    fn a_look_settles_goes_on_or_is_tried_again() {
        assert_eq!(path(after_look(Work, Ok(Some("won")))), "won");
        assert_eq!(path(after_look(Work, Ok(None))), "work");
        assert_eq!(path(after_look(Work, failed(Kind::Throttled))), "pause Throttled, look, work");
        assert_eq!(path(after_look(Work, failed(Kind::Defect))), "fail: x");
        let pending = || Failed(Failure::defect("bug"));
        assert_eq!(path(after_look(pending(), Ok(Some("won")))), "won");
        assert_eq!(path(after_look(pending(), failed(Kind::Defect))), "fail: bug; and then: x");
    }

    #[test]
    fn failed_work_is_run_again_only_if_the_failure_is_temporary() {
        assert_eq!(path(after_work(Ok(answer(201)), true)), "send 201");
        assert_eq!(path(after_work(failed(Kind::Throttled), true)), "pause Throttled, work");
        assert_eq!(path(after_work(failed(Kind::Throttled), false)), "pause Throttled, look, work");
        assert_eq!(path(after_work(failed(Kind::Defect), true)), "look, fail: x");
        assert_eq!(path(after_work(failed(Kind::Deferred), false)), "look, fail: x");
    }

    #[test]
    fn a_send_is_followed_by_a_look_only_if_the_guard_may_have_been_won() {
        assert_eq!(sent(Ok(Sent::Committed("ours"))), "ours");
        assert_eq!(sent(Ok(Sent::Taken(Some("theirs")))), "theirs");
        assert_eq!(sent(Ok(Sent::Taken(None))), "look, pause Twin, send 201");
        assert_eq!(sent(failed(Kind::Twin)), "pause Twin, look, send 201");
        assert_eq!(sent(failed(Kind::Unsettled)), "pause Unsettled, look, send 201");
        for kind in [Kind::Contended, Kind::Throttled, Kind::Rejected] {
            assert_eq!(sent(failed(kind)), format!("pause {kind:?}, send 201"));
        }
        assert_eq!(sent(failed(Kind::Defect)), "look, fail: x");
    }

    #[test]
    fn of_failed_conditions_a_version_check_comes_first_then_a_defect_then_the_first_refusal() {
        let conditions = |failed: &[usize], is_invalid: bool| {
            let invalid = is_invalid.then(|| Failure::defect("invalid"));
            sent(Ok(Sent::Conditions { failed: failed.into(), invalid }))
        };
        assert_eq!(conditions(&[0, 1, 3], true), "pause Contended, work");
        assert_eq!(conditions(&[1], true), "look, fail: invalid");
        assert!(conditions(&[0, 1], false).starts_with("look, fail: the condition of write 0"));
        assert!(conditions(&[1, 4], false).starts_with("look, fail: the record that waits"));
        assert!(conditions(&[], false).starts_with("look, fail"));
        assert_eq!(conditions(&[1, 2], false), "send 402");
        assert_eq!(conditions(&[2], false), "send 422");
    }
}
