//! Steps that wait.

use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use idempost::testing::{Fault, Reply};

use super::*;

const DAY: u64 = 86_400;

impl Till {
    async fn refund_at(&self, time: SystemTime) -> Response {
        Self::ask(&self.idempotency(), key(), || accepted().later_at(&REFUND, &5, time)).await
    }

    async fn refund_in(&self, seconds: u64) -> Response {
        self.refund_at(self.shop.db.now() + Duration::from_secs(seconds)).await
    }
}

#[tokio::test]
async fn a_timer_waits_for_a_year_without_an_alarm_and_then_runs_once() {
    let till = Till::open(0).await;
    till.refund_in(366 * DAY).await;
    assert_eq!(till.tick_after(366 * DAY - 30).await, Tick::default());
    let waiting = till.idempotency().unfinished_steps().await.unwrap().remove(0);
    assert_eq!(waiting.status, idempost::StepStatus::Waiting);

    till.provider.books().is_down = true;
    let tick = till.tick_after(90).await;
    assert!(tick.parked_steps == 0 && (60..120).contains(&tick.oldest_step_seconds), "{tick:?}");
    till.provider.books().is_down = false;
    assert_eq!(till.tick_after(60).await.finished_steps, 1);
    assert_eq!(till.runs(), [(waiting.token, true), (waiting.token, false)]);
}

#[tokio::test]
async fn a_time_in_the_past_is_due_at_once() {
    let till = Till::open(0).await;
    for time in [UNIX_EPOCH - Duration::from_secs(DAY), till.shop.db.now()] {
        assert_eq!(till.refund_at(time).await.status(), 202);
    }
    assert_eq!(till.steps().await.len(), 2, "the stream starts them");
    assert_eq!(till.tick_after(0).await.finished_steps, 2);
}

#[tokio::test]
async fn a_time_that_is_past_only_by_a_fast_clock_is_still_waited_for() {
    let till = Till::open(0).await;
    let time = till.shop.db.now() + Duration::from_mins(1);
    let fast = till.with_steps(till.shop.idempotency_at(time + Duration::from_secs(1)));
    Till::ask(&fast, key(), || accepted().later_at(&REFUND, &5, time)).await;
    assert_eq!(till.tick_after(0).await.finished_steps, 0);
    assert_eq!(till.tick_after(61).await.finished_steps, 1);
}

#[tokio::test]
async fn a_timer_that_cannot_be_kept_fails_before_the_commit_and_says_why() {
    let till = Till::open(0).await;
    for seconds in [731 * DAY, 1 << 50] {
        assert_eq!(till.refund_in(seconds).await.status(), 500);
        assert!(till.shop.last_cause().contains("the limit is 730"));
    }
    let without = till.shop.idempotency().steps_table(&till.steps_table);
    let without = without.step(&REFUND, async |_, _| Ok(().into()));
    for (idempotency, cause) in [
        (without.clone(), "no timers table"),
        (without.timers_table("no-such-table"), "no-such-table"),
    ] {
        let commit = || accepted().later_at(&REFUND, &5, soon());
        assert_eq!(Till::ask(&idempotency, key(), commit).await.status(), 500);
        assert!(till.shop.last_cause().contains(cause), "{}", till.shop.last_cause());
    }
    assert!(till.shop.records().await.is_empty());
}

#[tokio::test]
async fn a_timers_table_without_its_sort_key_loses_no_timer() {
    let mut till = Till::open(0).await;
    till.timers_table = till.shop.db.table(&["pk"]).await;
    let mut accepted = 0;
    while till.refund_in(60).await.status() == 202 {
        accepted += 1;
        assert_eq!(till.shop.db.items(&till.timers_table).await.len(), accepted);
    }
    assert!(till.shop.last_cause().contains("lacks the sort key"));
}

#[tokio::test]
async fn rival_ticks_wake_each_timer_once() {
    let till = Till::open(0).await;
    join_all((0..40).map(|_| till.refund_in(60))).await;
    till.shop.db.wire().model_conflicts(Duration::from_millis(2));
    till.shop.db.advance(Duration::from_secs(90));
    let idempotency = till.idempotency();
    join_all((0..3).map(|_| idempotency.finish_steps(soon()))).await;
    assert_eq!(till.tick_after(60).await.unfinished_steps, 0);
    assert_eq!((till.runs().len(), till.tokens()), (40, 40));
}

#[tokio::test]
async fn a_kill_at_any_call_of_a_timers_way_neither_loses_nor_doubles_it() {
    // Eight queries and the move; then the listing, the read, the claim and the commit.
    for (call, lands) in (1..=13).flat_map(|call| [(call, false), (call, true)]) {
        let till = Till::open(0).await;
        till.refund_in(60).await;
        assert!(till.shop.db.wire().crash_at(call, lands, till.tick_after(60)).await.is_none());
        assert_eq!(till.tick_after(60).await.unfinished_steps, 0);
        assert!(till.shop.db.items(&till.timers_table).await.is_empty());
        let calls = if (call, lands) == (13, false) { 2 } else { 1 };
        assert_eq!((till.runs().len(), till.books().await.0), (calls, -5), "{call} {lands}");
    }
}

#[tokio::test]
async fn a_move_that_lands_after_its_step_has_ended_changes_nothing() {
    let till = Till::open(0).await;
    till.refund_in(60).await;
    till.shop.db.wire().fail_next_transaction(Fault::Late(Reply::Reset));
    assert_eq!(till.tick_after(60).await.finished_steps, 1);
    assert_eq!((till.shop.db.wire().land_late().await, till.steps().await.len()), (1, 0));
}

#[tokio::test]
async fn timers_that_cannot_be_woken_are_not_taken_for_good_news_and_hold_up_no_step() {
    let till = Till::open(0).await;
    till.refund_in(60).await;
    for shard in 0..8 {
        till.shop.db.put(&till.timers_table, [("pk", s(shard)), ("sk", s(0))]).await;
    }
    let tick = till.tick_after(60).await;
    assert!(tick.is_partial && tick.finished_steps == 1, "{tick:?}");
}
