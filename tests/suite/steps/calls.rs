//! A step makes its outside call once, whatever happens to its commit.

use std::{assert_matches, collections::HashSet};

use aws_sdk_dynamodb::types::Update;
use futures_util::future::join_all;
use idempost::testing::{Fault, Reply};
use serde::{Deserialize, Serialize};

use super::*;

const EMAIL: Step<(), ()> = Step::new("email");
const ANSWER: Step<()> = Step::new("answer");

/// Where a step makes its call.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Once,
    Bare,
}

async fn send(style: Style, provider: &Provider, run: &Run) -> Result<(), BoxError> {
    match style {
        Style::Once => run.once(|| provider.call(1, run)).await,
        Style::Bare => provider.call(1, run).await,
    }
}

/// Sets the stock's units, if they are still as they were read.
fn count(table: &str, read: u32) -> Update {
    let update = Update::builder().table_name(table).key("pk", s("stock"));
    let update =
        update.update_expression("SET units = :next").condition_expression("units = :read");
    let update = update.expression_attribute_values(":read", n(read));
    update.expression_attribute_values(":next", n(read + 1)).build().unwrap()
}

async fn tick(till: &Till, idempotency: &Idempotency, minutes: u64) -> Tick {
    till.shop.db.advance(Duration::from_mins(minutes));
    idempotency.finish_steps(soon()).await.unwrap()
}

#[tokio::test]
async fn a_refused_commit_is_a_defect_and_never_leads_to_another_call() {
    for style in [Style::Once, Style::Bare] {
        let till = Till::open(0).await;
        let table = till.shop.orders_table.clone();
        let email = move |provider, (), run| {
            let take = take_unit(&table);
            async move { send(style, &provider, &run).await.map(|()| Commit::new(()).write(take)) }
        };
        let idempotency = till.idempotency().step_with(&EMAIL, &till.provider, email);
        Till::ask(&idempotency, key(), || accepted().later(&EMAIL, &())).await;
        for _ in 0..3 {
            let parked = tick(&till, &idempotency, 11).await.parked_steps;
            assert_eq!(parked, usize::from(style == Style::Bare));
        }
        assert_eq!(
            (till.runs().len(), till.defects()),
            (1, if style == Style::Once { 3 } else { 1 })
        );

        till.shop.db.put(&till.shop.orders_table, [("pk", s("stock")), ("units", n(1))]).await;
        let finished = tick(&till, &idempotency, 11).await.finished_steps;
        assert_eq!((finished, till.runs().len()), (usize::from(style == Style::Once), 1));
    }
}

#[tokio::test]
async fn an_answer_that_cannot_be_stored_is_such_a_commit_too() {
    let (till, key) = (Till::open(0).await, key());
    let answer = async |provider: Provider, (), run| {
        provider.call(1, &run).await.map(|()| Commit::new(response(500, ())))
    };
    let idempotency = till.idempotency().step_with(&ANSWER, &till.provider, answer);
    for _ in 0..2 {
        assert_eq!(Till::ask(&idempotency, key, || Commit::next(&ANSWER, &())).await.status(), 503);
    }
    assert_eq!((tick(&till, &idempotency, 1).await.parked_steps, till.runs().len()), (1, 1));
}

#[tokio::test]
async fn fifty_steps_that_race_for_one_counter_send_fifty_emails() {
    let till = Till::open(0).await;
    let table = till.shop.orders_table.clone();
    let email = move |provider, (), run: Run| {
        let table = table.clone();
        async move {
            send(Style::Once, &provider, &run).await?;
            let stock = run.get(&table, [("pk", s("stock"))]).await?.unwrap();
            Ok(Commit::new(())
                .write_or_rerun(count(&table, stock["units"].as_n().unwrap().parse()?)))
        }
    };
    let idempotency = till.idempotency().step_with(&EMAIL, &till.provider, email);
    join_all((0..50).map(|_| Till::ask(&idempotency, key(), || accepted().later(&EMAIL, &()))))
        .await;
    for _ in 0..5 {
        tick(&till, &idempotency, 11).await;
    }
    assert_eq!((till.runs().len(), &till.shop.orders().await[0]["units"]), (50, &n(50)));
}

#[tokio::test]
async fn a_version_check_that_can_never_pass_costs_few_calls_or_one() {
    join_all(
        [(Style::Once, 1..=1), (Style::Bare, 2..=8)].map(async |(style, calls)| {
            let till = Till::open(0).await;
            let table = till.shop.orders_table.clone();
            let answer = move |provider, (), run| {
                let stale = count(&table, 7);
                async move {
                    send(style, &provider, &run).await.map(|()| accepted().write_or_rerun(stale))
                }
            };
            let idempotency = till.idempotency().step_with(&ANSWER, &till.provider, answer);
            let request = || Commit::next(&ANSWER, &());
            assert_eq!(Till::ask(&idempotency, key(), request).await.status(), 503);
            assert!(calls.contains(&till.runs().len()), "{style:?}: {}", till.runs().len());
        }),
    )
    .await;
}

#[tokio::test]
async fn a_value_is_stored_before_the_deadline_and_is_never_logged() {
    let (till, key) = (Till::open(0).await, key());
    let answer = async |provider: Provider, (), run: Run| {
        let call = async || provider.call(1, &run).await.map(|()| "a-secret".to_owned());
        let value = run.once(call).await?;
        if run.is_first() {
            std::future::pending::<()>().await;
        }
        Ok(Commit::new(response(201, value)))
    };
    let idempotency = till.idempotency().step_with(&ANSWER, &till.provider, answer);
    assert_eq!(Till::ask(&idempotency, key, || Commit::next(&ANSWER, &())).await.status(), 503);
    let step = idempotency.unfinished_steps().await.unwrap().remove(0);
    assert!(step.last_failure.unwrap().contains("cut off"));

    let retry = Till::ask(&idempotency, key, || Commit::next(&ANSWER, &())).await;
    assert_eq!((retry.body(), till.runs().len()), (&"a-secret".into(), 1));
    assert!(!serde_json::json!(till.shop.log()).to_string().contains("a-secret"));
}

#[tokio::test]
async fn a_second_call_or_a_value_that_cannot_be_kept_parks_even_if_the_code_ignores_it() {
    const MISUSE: Step<bool, ()> = Step::new("misuse");
    let till = Till::open(0).await;
    let misuse = async |provider: Provider, calls_twice: bool, run: Run| {
        let size = if calls_twice { 1 } else { 70_000 };
        let call = async || provider.call(1, &run).await.map(|()| "x".repeat(size));
        let _ = run.once(call).await;
        if calls_twice {
            let _ = run.once(call).await;
        }
        Ok(Commit::new(()))
    };
    let idempotency = till.idempotency().step_with(&MISUSE, &till.provider, misuse);
    Till::ask(&idempotency, key(), || accepted().later(&MISUSE, &true).later(&MISUSE, &false))
        .await;
    assert_eq!(tick(&till, &idempotency, 0).await.parked_steps, 2);
    let log = serde_json::json!(till.shop.log()).to_string();
    assert!(log.contains("used `once` twice") && log.contains("the limit is 64 KB"));
    assert_eq!((till.runs().len(), till.defects()), (2, 2));
}

#[tokio::test]
async fn a_chain_whose_reply_is_lost_still_tells_the_next_step_that_it_is_the_first() {
    let till = Till::open(0).await;
    let idempotency = till.idempotency().step(&EMAIL, async |(), _| Ok(Commit::next(&REFUND, &5)));
    Till::ask(&idempotency, key(), || accepted().later(&EMAIL, &())).await;
    till.shop.db.wire().fail_next_transaction(Fault::After(Reply::Reset));
    assert_eq!(tick(&till, &idempotency, 0).await.unfinished_steps, 0);
    assert_matches!(till.runs()[..], [(_, true)]);
}

#[tokio::test]
async fn an_input_that_would_change_on_its_way_is_refused_before_the_commit() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Refund {
        Whole { order: u32 },
        Part { order: u32, cents: u32 },
    }
    const PARTLY: Step<Refund, ()> = Step::new("partly");
    const SET: Step<HashSet<u32>, ()> = Step::new("set");
    let till = Till::open(0).await;
    let idempotency = till.idempotency().step(&PARTLY, async |_, _| Ok(().into()));
    let idempotency = idempotency.step(&SET, async |_, _| Ok(().into()));
    let part = || accepted().later(&PARTLY, &Refund::Part { order: 1, cents: 250 });
    assert_eq!(Till::ask(&idempotency, key(), part).await.status(), 500);
    assert!(till.shop.last_cause().contains("`partly` changes") && till.steps().await.is_empty());

    let sound =
        || accepted().later(&PARTLY, &Refund::Whole { order: 1 }).later(&SET, &(0..99).collect());
    assert_eq!(Till::ask(&idempotency, key(), sound).await.status(), 202);
}

#[tokio::test]
async fn a_retry_whose_step_was_deleted_reads_a_few_times_and_says_what_is_missing() {
    let (till, key) = (Till::open(1).await, key());
    till.crash_after_charge(key, 0).await;
    let delete = till.shop.db.client().delete_item().table_name(&till.steps_table);
    delete.key("pk", till.steps().await[0]["pk"].clone()).send().await.unwrap();
    till.shop.db.wire().take_calls();
    assert_problem(&till.buy(key, 0).await, 503, "retry_with_same_key");
    assert!(till.shop.calls().0 <= 8 && till.shop.last_line()["outcome"] == "defect");
    assert!(till.shop.last_cause().contains("not in the steps table"));
}

#[tokio::test]
async fn a_table_with_the_wrong_key_is_logged_as_a_defect_and_is_a_500_if_nothing_can_be_owed() {
    let till = Till::open(0).await;
    let wrong = till.shop.db.table(&["id"]).await;
    let one_write = till.idempotency().operation("test").one_write(&wrong);
    let with_records = till.idempotency().partition_key("id").operation("test");
    for (operation, status) in [(one_write, 500), (with_records, 503)] {
        let answer = operation.run(call(key()), Ok(()), async |(), _| Ok(accepted())).await;
        assert_eq!(
            (answer.status().as_u16(), &till.shop.last_line()["outcome"]),
            (status, &"defect".into())
        );
    }
}

#[tokio::test]
async fn code_that_blocks_until_its_run_is_over_makes_no_call() {
    let till = Till::open(0).await;
    let (woke, mut has_woken) = tokio::sync::mpsc::unbounded_channel();
    let email = move |provider: Provider, (), run: Run| {
        let woke = woke.clone();
        async move {
            std::thread::sleep(run.time_left() + Duration::from_millis(100));
            let called = run.once(|| provider.call(1, &run)).await;
            woke.send(()).unwrap();
            called.map(Commit::new)
        }
    };
    let idempotency = till.idempotency().step_with(&EMAIL, &till.provider, email);
    Till::ask(&idempotency, key(), || accepted().later(&EMAIL, &())).await;
    let deadline = std::time::SystemTime::now() + Duration::from_secs(4);
    idempotency.finish_steps(deadline).await.unwrap();
    tokio::time::timeout(Duration::from_secs(10), has_woken.recv()).await.unwrap();
    assert!(till.runs().is_empty());
}
