//! What happens to a step that no request finishes.

use std::sync::{Arc, Condvar, Mutex};

use futures_util::future::join_all;
use idempost::{
    Function, StepStatus,
    testing::{Fault, Reply, events},
};
use serde_json::json;

use super::*;

#[tokio::test]
async fn rival_finishers_run_each_step_once() {
    let till = Till::open(0).await;
    join_all((1..=40).map(|cents| till.leave_refund(cents))).await;
    till.shop.db.wire().model_conflicts(Duration::from_millis(2));
    let idempotency = till.idempotency();
    let ticks = join_all((0..3).map(|_| idempotency.finish_steps(soon()))).await;
    assert_eq!(ticks.into_iter().map(|tick| tick.unwrap().finished_steps).sum::<usize>(), 40);
    assert!(
        till.runs().len() == 40
            && till.runs().iter().all(|run| run.1)
            && till.steps().await.is_empty()
    );
}

#[tokio::test]
async fn an_idle_tick_costs_the_same_however_many_records_there_are() {
    let till = Till::open(9).await;
    join_all((0..9).map(|_| till.buy(key(), 0))).await;
    till.shop.calls();
    assert_eq!(till.tick_after(0).await, Tick::default());
    assert_eq!(till.shop.db.wire().take_calls(), [("Query".into(), 8), ("Scan".into(), 1)].into());
    till.shop.idempotency().steps_table(&till.steps_table).finish_steps(soon()).await.unwrap();
    assert_eq!(till.shop.db.wire().take_calls(), [("Scan".into(), 1)].into());
}

#[tokio::test]
async fn the_stream_starts_a_step_and_leaves_a_failed_one_to_the_schedule() {
    let till = Till::open(0).await;
    till.leave_refund(5).await;
    let pk = till.steps().await[0]["pk"].as_s().unwrap().clone();
    let event = events::batch([events::change(&till.steps_table, 1, json!({"pk": {"S": pk}}))]);
    let function = Function::new(&till.idempotency());
    for (is_down, event, left) in
        [(true, &event, 1), (false, &events::schedule(), 0), (false, &event, 0)]
    {
        till.provider.books().is_down = is_down;
        let answer = events::invoke(&function, event, Duration::from_secs(10)).await.unwrap();
        assert!(answer.get("batchItemFailures").is_none_or(|failures| *failures == json!([])));
        assert_eq!(till.steps().await.len(), left);
    }
    assert_eq!(till.runs().iter().map(|run| run.1).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test]
async fn a_step_that_keeps_failing_backs_off_parks_and_waits_for_an_operator() {
    let till = Till::open(0).await;
    till.provider.books().is_down = true;
    till.leave_refund(5).await;
    // The time counts from its first run, however long the finisher was away.
    assert_eq!(till.tick_after(86_400).await.parked_steps, 0);
    let token = till.runs()[0].0;
    assert!(!till.idempotency().resume_step(token).await.unwrap());
    for _ in 0..119 {
        assert_eq!(till.tick_after(60).await.parked_steps, 0);
    }
    let runs = till.runs().len();
    assert!((12..30).contains(&runs), "{runs} runs");

    till.provider.books().is_down = false;
    let tick = till.tick_after(60).await;
    // Its age would keep the other alarm firing, and so hide a schedule that had stopped.
    assert_eq!((tick.parked_steps, tick.oldest_step_seconds, till.runs().len()), (1, 0, runs));
    let line = till.shop.last_line();
    let metrics = line["_aws"]["CloudWatchMetrics"][0]["Metrics"].as_array().unwrap();
    assert!(
        metrics.len() == 2
            && metrics.iter().all(|metric| line[metric["Name"].as_str().unwrap()].is_u64())
    );
    let listed = till.idempotency().unfinished_steps().await.unwrap().remove(0);
    assert!(
        listed.status == StepStatus::Parked && listed.last_failure.unwrap().contains("is down")
    );

    assert!(till.idempotency().resume_step(token).await.unwrap());
    assert_eq!(
        (till.tick_after(0).await.finished_steps, till.runs().pop()),
        (1, Some((token, false)))
    );
}

#[tokio::test]
async fn steps_that_panic_hang_or_cannot_be_read_hold_up_no_other() {
    let till = Till::open(0).await;
    // More hang than a tick starts with.
    for cents in [HANGS; 9].into_iter().chain([PANICS, 7]) {
        till.leave_refund(cents).await;
    }
    till.shop.db.put(&till.steps_table, [("pk", s("not a step"))]).await;
    for _ in 0..2 {
        let deadline = std::time::SystemTime::now() + Duration::from_secs(3);
        till.idempotency().finish_steps(deadline).await.unwrap();
        till.shop.db.advance(Duration::from_mins(1));
    }
    assert_eq!(till.books().await.0, -7);
    let tick = till.tick_after(7300).await;
    assert_eq!((tick.unfinished_steps, tick.parked_steps), (11, 11));
    assert_eq!(till.idempotency().unfinished_steps().await.unwrap().len(), 10);
    assert!(till.shop.last_cause().contains("not a step"));
}

#[tokio::test]
async fn a_silent_provider_does_not_delay_another_providers_step_by_one_tick() {
    const EMAIL: Step<(), ()> = Step::new("send-email");
    let till = Till::open(0).await;
    join_all((0..100).map(|_| till.leave_refund(HANGS))).await;
    till.shop.db.advance(Duration::from_secs(5));
    let idempotency = till.idempotency().step(&EMAIL, async |(), _| Ok(().into()));
    let work = |(), _| async { Ok(Commit::new(response(202, ())).later(&EMAIL, &())) };
    idempotency.operation("test").run(call(key()), Ok(()), work).await;
    let tick = idempotency.finish_steps(std::time::SystemTime::now() + Duration::from_secs(3));
    assert_eq!(tick.await.unwrap().finished_steps, 1);
}

#[tokio::test]
async fn a_listing_that_breaks_off_runs_what_it_has_and_says_so() {
    const LARGE: Step<String, ()> = Step::new("large");
    let (till, input) = (Till::open(0).await, "x".repeat(250_000));
    let idempotency = till.idempotency().step(&LARGE, async |_, _| Ok(().into()));
    for _ in 0..6 {
        let work = |(), _| async { Ok(Commit::new(response(202, ())).later(&LARGE, &input)) };
        idempotency.operation("test").run(call(key()), Ok(()), work).await;
    }
    let (mut scans, denied) = (0.., Fault::Before(Reply::Error(400, "AccessDeniedException")));
    let mut second_page = move |call: &str| call == "Scan" && scans.next() == Some(1);
    till.shop.db.wire().inject(move |call| second_page(call).then(|| denied.clone()));
    let first = idempotency.finish_steps(soon()).await.unwrap();
    assert!(first.is_partial && till.shop.last_line().get("_aws").is_none(), "no good news");
    let second = idempotency.finish_steps(soon()).await.unwrap();
    assert!(first.finished_steps > 0 && !second.is_partial);
    assert_eq!(first.finished_steps + second.finished_steps, 6);
}

#[tokio::test]
async fn a_step_that_a_deploy_does_not_understand_parks_unrun_and_unlogged() {
    const RETYPED: Step<String, ()> = Step::new("refund");
    #[derive(serde::Deserialize)]
    #[serde(from = "u32")]
    struct Small;
    impl From<u32> for Small {
        fn from(cents: u32) -> Self {
            u8::try_from(cents).map(|_| Self).unwrap()
        }
    }
    const PANICKY: Step<Small, ()> = Step::new("refund");
    let till = Till::open(0).await;
    till.leave_refund(987_654_321).await;
    let without = till.shop.idempotency().steps_table(&till.steps_table);
    let panicky = without.clone().step(&PANICKY, async |_, _| Ok(().into()));
    for deploy in [panicky, without.clone(), without.step(&RETYPED, async |_, _| Ok(().into()))] {
        till.shop.db.advance(Duration::from_secs(120));
        assert_eq!(deploy.finish_steps(soon()).await.unwrap().unfinished_steps, 1);
    }
    let log = json!(till.shop.log()).to_string();
    assert!(
        log.contains("not registered")
            && log.contains("does not read back")
            && !log.contains("987654321")
    );
    assert_eq!(till.tick_after(7200).await.parked_steps, 1);
    let token = till.idempotency().unfinished_steps().await.unwrap()[0].token;
    till.idempotency().resume_step(token).await.unwrap();
    till.tick_after(0).await;
    assert_eq!(till.runs(), [(token, true)]);
}

#[tokio::test]
async fn a_step_sets_its_own_time_to_park() {
    const BRIEF: Step<(), ()> = Step::new("brief").park_after(Duration::from_secs(30));
    let till = Till::open(0).await;
    let idempotency = till.idempotency().step(&BRIEF, async |(), _| Err("down".into()));
    let work = |(), _| async { Ok(Commit::new(response(202, ())).later(&BRIEF, &())) };
    idempotency.operation("test").run(call(key()), Ok(()), work).await;
    for parked in [0, 1] {
        assert_eq!(idempotency.finish_steps(soon()).await.unwrap().parked_steps, parked);
        till.shop.db.advance(Duration::from_secs(30));
    }
}

#[tokio::test]
async fn a_number_that_is_out_of_range_is_reported_and_the_rest_run() {
    use aws_sdk_dynamodb::types::AttributeValue::M;
    let till = Till::open(0).await;
    till.leave_refund(5).await;
    let good = till.steps().await.remove(0);
    let names = ["leftAt", "runFor", "version", "runs", "failures", "dueAt", "parksAt"];
    for (name, number) in names.iter().flat_map(|name| [(name, u64::MAX), (name, u32::MAX.into())])
    {
        let mut bad = good.clone();
        bad.insert("pk".into(), s(format!("later#{}", key())));
        let Some(M(state)) = bad.get_mut("state") else { panic!() };
        state.insert(name.to_string(), n(number));
        bad.insert(name.to_string(), n(number));
        till.shop.db.put(&till.steps_table, bad).await;
    }
    let tick = till.tick_after(0).await;
    assert!(tick.parked_steps >= 9 && till.shop.last_cause().contains("malformed"), "{tick:?}");
    assert!(!till.steps().await.contains(&good));
}

#[tokio::test]
async fn a_step_that_a_backup_brings_back_is_not_run_again() {
    let (till, key) = (Till::open(1).await, key());
    till.crash_after_charge(key, 0).await;
    let backup = till.steps().await.remove(0);
    till.tick_after(10).await;

    till.shop.db.put(&till.steps_table, backup.clone()).await;
    assert_eq!(till.tick_after(0).await.unfinished_steps, 0);
    assert!(till.steps().await.is_empty());

    // With its record gone too, nobody can say whether it was finished.
    let record = till.shop.records().await[0]["pk"].clone();
    let delete = till.shop.db.client().delete_item().table_name(&till.shop.records_table);
    delete.key("pk", record).send().await.unwrap();
    till.shop.db.put(&till.steps_table, backup).await;
    till.tick_after(0).await;
    assert_eq!((till.tick_after(7200).await.parked_steps, till.runs().len()), (1, 2));
    let step = till.idempotency().unfinished_steps().await.unwrap().remove(0);
    assert!(!step.owes_answer && step.last_failure.unwrap().contains("no record waits"));
}

#[tokio::test]
async fn steps_that_block_their_thread_delay_neither_each_other_nor_the_tick() {
    const SEND: Step<(), ()> = Step::new("send");
    let till = Till::open(0).await;
    // Only steps that are on threads of their own can all get past this.
    let all_there = Arc::new((Mutex::new(0), Condvar::new()));
    let send = async |all_there: Arc<(Mutex<u32>, Condvar)>, (), _| {
        let (count, changed) = &*all_there;
        *count.lock().unwrap() += 1;
        changed.notify_all();
        let patience = Duration::from_secs(20);
        drop(changed.wait_timeout_while(count.lock().unwrap(), patience, |count| *count < 8));
        Ok(Commit::new(()))
    };
    let idempotency = till.idempotency().step_with(&SEND, &all_there, send);
    Till::ask(&idempotency, key(), || (0..8).fold(accepted(), |all, _| all.later(&SEND, &())))
        .await;
    assert_eq!(idempotency.finish_steps(soon()).await.unwrap().finished_steps, 8);
}
