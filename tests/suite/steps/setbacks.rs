//! Failures that say what they mean.

use idempost::{Setback, StepStatus};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_providers_wait_is_kept_by_everyone_and_passed_on_to_the_client() {
    let wraps: [fn(Setback) -> BoxError; 2] =
        [Into::into, |setback| anyhow::Error::from(setback).into()];
    for wrap in wraps {
        let (till, key) = (Till::open(5).await, key());
        till.provider.books().refusals.push(wrap(Setback::retry_after(MINUTE, "429")));
        for (seconds, waits) in [(0, 60..=60), (20, 30..=40)] {
            till.tick_after(seconds).await;
            let answer = till.buy(key, 0).await;
            assert_problem(&answer, 503, "retry_with_same_key");
            let wait: u64 = answer.headers()["retry-after"].to_str().unwrap().parse().unwrap();
            assert!(waits.contains(&wait) && till.runs().len() == 1, "{wait}");
            assert_eq!(till.shop.last_line()["outcome"], "unknown");
        }
        assert_eq!(till.tick_after(40).await.finished_steps, 1);
    }
}

#[tokio::test]
async fn a_wait_holds_back_the_other_steps_of_its_name_in_later_ticks() {
    let till = Till::open(0).await;
    till.leave_refund(5).await;
    till.provider.books().refusals.push(Setback::retry_after(MINUTE, "429").into());
    till.tick_after(0).await;
    till.leave_refund(6).await;
    assert_eq!((till.tick_after(30).await.unfinished_steps, till.runs().len()), (2, 1));
    assert_eq!(till.tick_after(30).await.finished_steps, 2);
}

#[tokio::test]
async fn a_run_that_sent_nothing_leaves_the_next_the_first_and_starts_no_clock() {
    let till = Till::open(5).await;
    let unsent = || Setback::not_sent("the connection was refused").into();
    till.leave_refund(5).await;
    till.provider.books().refusals = vec![unsent(), "reset".into(), unsent(), unsent()];
    for seconds in [0, 86_400, 86_400, 660, 660] {
        assert_eq!(till.tick_after(seconds).await.parked_steps, 0);
    }
    let firsts = || Vec::from_iter(till.provider.books().calls.drain(..).map(|call| call.1));
    assert_eq!(firsts(), [true, true, true, false, false]);

    let both = Setback::not_sent(Setback::retry_after(MINUTE, "429"));
    till.provider.books().refusals = vec![both.into(), unsent()];
    assert_eq!(till.buy(key(), 0).await.headers()["retry-after"], "60");
    till.tick_after(60).await;
    assert_eq!(firsts(), [true, true, true]);
}

#[tokio::test]
async fn a_step_that_needs_a_person_parks_at_once_with_its_reason() {
    let (till, key) = (Till::open(5).await, key());
    till.provider.books().refusals.push(Setback::needs_person("the account is frozen").into());
    for _ in 0..2 {
        assert_problem(&till.buy(key, 0).await, 503, "retry_with_same_key");
    }
    let step = till.idempotency().unfinished_steps().await.unwrap().remove(0);
    assert!(step.status == StepStatus::Parked && step.last_failure.unwrap().contains("frozen"));
    assert_eq!((till.tick_after(60).await.parked_steps, till.runs().len()), (1, 1));
}

#[tokio::test]
async fn work_that_says_not_yet_gives_a_prompt_503_and_stores_nothing() {
    let (shop, key) = (Shop::open().await, key());
    let operation = shop.idempotency().operation("webhook");
    let early = async |(), _| Err::<Commit, _>(Setback::retry_after(MINUTE, "no order yet").into());
    let answer = operation.run(call(key), Ok(()), early).await;
    assert_problem(&answer, 503, "retry_with_same_key");
    assert!(answer.headers()["retry-after"] == "60" && shop.last_line()["attempts"] == 1);
    assert_eq!(operation.run(call(key), Ok(()), async |(), _| Ok(accepted())).await.status(), 202);
}

#[tokio::test]
async fn a_step_whose_every_run_dies_says_so_when_it_parks() {
    let till = Till::open(1).await;
    till.crash_after_charge(key(), 0).await;
    assert_eq!(till.tick_after(7200).await.parked_steps, 1);
    let step = till.idempotency().unfinished_steps().await.unwrap().remove(0);
    assert!(step.last_failure.unwrap().contains("died"));
}

#[tokio::test]
async fn a_wait_of_a_day_parks_only_the_few_steps_that_were_told() {
    let till = Till::open(0).await;
    Till::ask(&till.idempotency(), key(), || {
        (0..30).fold(accepted(), |all, _| all.later(&REFUND, &5))
    })
    .await;
    let quota = |_| Setback::retry_after(24 * 60 * MINUTE, "429").into();
    till.provider.books().refusals = (0..30).map(quota).collect();
    for seconds in [0, 60, 3600] {
        assert_eq!((till.tick_after(seconds).await.parked_steps, till.runs().len()), (0, 8));
    }
    for hours in [1, 3, 8] {
        assert_eq!((till.tick_after(hours * 3600).await.parked_steps, till.runs().len()), (8, 8));
    }
    till.provider.books().refusals.clear();
    assert_eq!(till.tick_after(12 * 3600).await.finished_steps, 22);
}
