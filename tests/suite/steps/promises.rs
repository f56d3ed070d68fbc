//! What a request can count on.

use std::assert_matches;

use futures_util::future::join_all;
use idempost::{
    Actor, Call, Performed,
    testing::{Fault, Reply},
};

use super::*;

#[tokio::test]
async fn a_checkout_makes_three_calls_besides_its_own_read_and_leaves_nothing() {
    let till = Till::open(2).await;
    for (offer, status) in [(0, 201), (DECLINED, 402)] {
        assert_eq!(till.buy(key(), offer).await.status(), status);
        assert_eq!((till.shop.calls(), till.steps().await.len()), ((2, 2), 0));
    }
}

#[tokio::test]
async fn under_any_race_a_step_runs_once_and_every_twin_gets_its_answer() {
    for twins in [2, 16] {
        let (till, key) = (Till::open(5).await, key());
        till.shop.db.wire().race(twins);
        till.shop.db.wire().lose_next_reply();
        let (answers, _) =
            tokio::join!(join_all((0..twins).map(|_| till.buy(key, 0))), till.tick_after(0));
        assert!(
            answers.iter().all(|one| one.status() == 201 && answer(one) == answer(&answers[0]))
        );
        assert_eq!(answers.iter().filter(|answer| !is_replay(answer)).count(), 1);
        assert_matches!(till.runs()[..], [(_, true)]);
    }
}

#[tokio::test]
async fn a_crash_at_any_call_tells_at_most_one_run_that_it_is_the_first() {
    for (call, lands) in (1..=4).flat_map(|call| [(call, false), (call, true)]) {
        let (till, key) = (Till::open(5).await, key());
        assert!(till.shop.db.wire().crash_at(call, lands, till.buy(key, 0)).await.is_none());
        till.shop.db.advance(Duration::from_secs(10));
        assert_eq!(till.buy(key, 0).await.status(), 201);
        assert_eq!((till.books().await, till.tokens()), ((50, 50), 1));
        assert!(till.runs().iter().skip(1).all(|run| !run.1), "call {call}");
    }
}

#[tokio::test]
async fn a_steps_commit_lands_once_however_late() {
    let till = Till::open(5).await;
    let mut sends = 0..;
    till.shop.db.wire().inject(move |call| {
        (call != "GetItem" && sends.next() == Some(1)).then_some(Fault::Late(Reply::Reset))
    });
    let ticket = till.buy(key(), 0).await;
    let remove = till.shop.db.client().delete_item().table_name(&till.shop.orders_table);
    remove.key("pk", s(str::from_utf8(ticket.body()).unwrap())).send().await.unwrap();
    assert_eq!(till.shop.db.wire().land_late().await, 1);
    assert_eq!((till.books().await, till.runs().len()), ((50, 0), 1));
}

#[tokio::test]
async fn while_its_answer_is_owed_a_client_gets_only_the_503() {
    let till = Till::open(5).await;
    for offer in [PANICS, HANGS] {
        assert_problem(&till.buy(key(), offer).await, 503, "retry_with_same_key");
    }
    assert_eq!(till.runs().len(), 2, "neither a panic nor a slow call is tried again");

    let (key, wire) = (key(), till.shop.db.wire());
    let mut sends = 0..;
    wire.inject(move |call| {
        (call.starts_with("Transact") && sends.next() > Some(0))
            .then_some(Fault::Before(Reply::Error(400, "ValidationException")))
    });
    assert_problem(&till.buy(key, 0).await, 503, "retry_with_same_key");
    wire.heal();
    // A deploy that no longer has the step, or its table.
    for idempotency in
        [till.shop.idempotency().steps_table(&till.steps_table), till.shop.idempotency()]
    {
        assert_problem(&till.buy_on(&idempotency, key, 0).await, 503, "retry_with_same_key");
    }
    assert_created(&till.buy(key, 0).await);
}

#[tokio::test]
async fn a_failing_provider_is_tried_sparingly_and_a_retry_need_not_wait() {
    let (till, key) = (Till::open(5).await, key());
    till.provider.books().is_down = true;
    assert_problem(&till.buy(key, 1234).await, 503, "retry_with_same_key");
    let runs = till.runs().len();
    assert!((2..=8).contains(&runs) && till.shop.last_cause().contains("the provider is down"));
    assert_eq!(
        till.shop.log().iter().filter(|line| line["outcome"] == "step_failed").count(),
        runs
    );
    let step = till.idempotency().unfinished_steps().await.unwrap().remove(0);
    assert_ne!(step.status, idempost::StepStatus::Running, "a retry would wait for the hold");
    assert!(!till.steps().await[0]["state"].as_m().unwrap().contains_key("holder"));
    till.provider.books().is_down = false;
    assert_created(&till.buy(key, 1234).await);
    assert_eq!((till.tokens(), till.runs().iter().filter(|run| run.1).count()), (1, 1));
}

#[tokio::test]
async fn an_unfinished_record_never_expires_and_retention_counts_from_its_answer() {
    let (till, key) = (Till::open(5).await, key());
    till.crash_after_charge(key, 0).await;
    assert!(!till.shop.records().await[0].contains_key("expiresAt"));
    assert_eq!(till.tick_after(365 * 86_400).await.parked_steps, 1);
    assert_eq!(till.buy(key, 0).await.status(), 503);
    assert!(till.idempotency().resume_step(till.runs()[0].0).await.unwrap());
    till.tick_after(0).await;
    till.shop.db.advance(Duration::from_hours(167));
    assert!(is_replay(&till.buy(key, 0).await));
    assert_eq!((till.books().await, till.runs().len()), ((50, 50), 2));
}

#[tokio::test]
async fn steps_chain_and_answer_without_http_too() {
    const DOUBLE: Step<u32, u32> = Step::new("double");
    let till = Till::open(0).await;
    let double = async |number: u32, _| {
        Ok(if number < 8 { Commit::next(&DOUBLE, &(number * 2)) } else { Commit::new(number) })
    };
    let (idempotency, key) = (till.idempotency().step(&DOUBLE, double), key());
    let operation = idempotency.operation("count");
    let perform = |key| {
        operation.perform(
            Call::new(Actor::authenticated("a").unwrap(), key, soon()),
            Ok(()),
            async |(), _| Ok(Commit::next(&DOUBLE, &1)),
        )
    };
    assert_matches!(perform(self::key()).await, Performed::DoneNow(8));
    assert!(till.shop.db.wire().crash_at(3, true, perform(key)).await.is_none());
    till.shop.db.advance(Duration::from_secs(10));
    assert_eq!(idempotency.finish_steps(soon()).await.unwrap().unfinished_steps, 0);
    assert_matches!(perform(key).await, Performed::DoneBefore(8));
}

#[tokio::test]
async fn a_step_that_cannot_be_kept_or_run_fails_before_anything_is_committed() {
    const UNKNOWN: Step<u32> = Step::new("unknown");
    const TEXT: Step<String, ()> = Step::new("text");
    const ODD: Step<HashMap<(u8, u8), f64>, ()> = Step::new("odd");
    const FLOAT: Step<f64, ()> = Step::new("float");
    let till = Till::open(5).await;
    let known = till
        .idempotency()
        .step(&TEXT, async |_, _| Ok(().into()))
        .step(&ODD, async |_, _| Ok(().into()))
        .step(&FLOAT, async |_, _| Ok(().into()));
    let charge = || Commit::next(&CHARGE, &50);
    let take = || take_unit(&till.shop.orders_table);
    let cases: [(Idempotency, &dyn Fn() -> Commit, &str); 7] = [
        (known.clone(), &|| Commit::next(&UNKNOWN, &1), "`unknown` is not registered"),
        (
            known.clone(),
            &|| charge().write_or(take(), Commit::next(&UNKNOWN, &1)),
            "`unknown` is not registered",
        ),
        (
            known.clone(),
            &|| charge().later(&TEXT, &"secret".repeat(50_000)),
            "`text` takes 300002 bytes",
        ),
        (
            known.clone(),
            &|| charge().later(&ODD, &[((1, 2), 3.0)].into()),
            "`odd` cannot be serialized",
        ),
        (known.clone(), &|| charge().later(&FLOAT, &f64::NAN), "`float` does not read back"),
        (known.clone().steps_table("no-such-table"), &charge, "no-such-table"),
        (
            till.shop.idempotency().step(&CHARGE, async |_, _| Err("unreachable".into())),
            &charge,
            "no steps table",
        ),
    ];
    for (idempotency, commit, cause) in cases {
        let answer = idempotency
            .operation("buy")
            .run(call(key()), Ok(()), |(), _| async { Ok(commit()) })
            .await;
        assert_problem(&answer, 500, "internal_error");
        assert!(
            till.shop.last_cause().contains(cause) && !till.shop.last_cause().contains("secret"),
            "{}",
            till.shop.last_cause()
        );
    }
    assert!(
        till.runs().is_empty()
            && till.steps().await.is_empty()
            && till.shop.records().await.is_empty()
    );
}

#[tokio::test]
async fn a_retry_that_cannot_read_its_record_is_not_told_that_nothing_happened() {
    let (till, key) = (Till::open(1).await, key());
    till.crash_after_charge(key, 5).await;
    let denied = Fault::Before(Reply::Error(400, "AccessDeniedException"));
    till.shop.db.wire().inject(move |_| Some(denied.clone()));
    assert_problem(&till.buy(key, 5).await, 503, "retry_with_same_key");
}
