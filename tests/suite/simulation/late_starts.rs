//! A step starts only with time to make its call, and to store the value.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use idempost::{
    BoxError, Commit, Idempotency, Run, Setback, Step,
    testing::{Fault, Reply},
};
use tokio::time::{Instant, sleep};

use super::{for_each_seed, world::World};
use crate::support::*;

const DEADLINE: Duration = Duration::from_secs(2);
/// A write that is sent with less time left than this does not land.
const WRITE: Duration = Duration::from_millis(400);
const WAIT: Step<u64> = Step::new("wait");
const PAY: Step<u64> = Step::new("pay");

async fn wait(_: Arc<AtomicU32>, millis: u64, _: Run) -> Result<Commit, BoxError> {
    sleep(Duration::from_millis(millis)).await;
    Ok(Commit::next(&PAY, &millis))
}

/// The first run meets its deadline after its call has returned.
async fn pay(payments: Arc<AtomicU32>, _: u64, run: Run) -> Result<Commit, BoxError> {
    run.once(async || Ok::<_, BoxError>(payments.fetch_add(1, Relaxed))).await?;
    if run.is_first() {
        std::future::pending::<()>().await;
    }
    Ok(Commit::new(response(201, "paid")))
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_returned_is_not_repeated_however_late_its_step_began() {
    for millis in (0..1400).step_by(100) {
        let world = World::new();
        let wire = world.wire();
        let too_late = Instant::now() + DEADLINE - WRITE;
        wire.inject(move |_| (Instant::now() > too_late).then_some(Fault::Before(Reply::Hang)));
        let payments = Arc::new(AtomicU32::new(0));
        let instance = Idempotency::new(world.true_client(&wire), "records")
            .steps_table("steps")
            .step_with(&WAIT, &payments, wait)
            .step_with(&PAY, &payments, pay);

        let work = async |millis, _| Ok(Commit::next(&WAIT, &millis));
        let buy = instance.operation("buy");
        let answer = buy.run(call(key()).within(DEADLINE), Ok(millis), work).await;
        assert_eq!(answer.status(), 503);

        wire.heal();
        for _ in 0..3 {
            sleep(Duration::from_mins(11)).await;
            instance.finish_steps(SystemTime::now() + DEADLINE * 10).await.unwrap();
        }
        assert!(instance.unfinished_steps().await.unwrap().is_empty());
        assert_eq!(payments.load(Relaxed), 1, "after a first step of {millis} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_has_no_time_left_is_not_started_and_keeps_its_first_run() {
    let world = World::new();
    let firsts = Arc::new(Mutex::new(Vec::new()));
    let note = async |firsts: Arc<Mutex<Vec<bool>>>, _, run: Run| {
        firsts.lock().unwrap().push(run.is_first());
        Ok(Commit::new(response(201, "paid")))
    };
    let instance = Idempotency::new(world.true_client(&world.wire()), "records")
        .steps_table("steps")
        .step_with(&PAY, &firsts, note);

    let slow_work = async |millis, _| {
        sleep(Duration::from_millis(millis)).await;
        Ok(Commit::next(&PAY, &millis))
    };
    let buy = instance.operation("buy");
    let answer = buy.run(call(key()).within(DEADLINE), Ok(1450), slow_work).await;
    assert_eq!(answer.status(), 503);
    assert!(firsts.lock().unwrap().is_empty());

    sleep(DEADLINE).await;
    instance.finish_steps(SystemTime::now() + DEADLINE).await.unwrap();
    assert_eq!(*firsts.lock().unwrap(), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_starts_late_in_a_tick_has_as_long_to_store_its_value_as_an_early_one() {
    const SEND: Step<(), ()> = Step::new("send").at_once(1);
    const TICK: Duration = Duration::from_secs(10);
    const STEPS: u32 = 99;
    let world = World::new();
    let wire = world.wire();
    let sends = Arc::new(AtomicU32::new(0));
    let send = async |sends: Arc<AtomicU32>, (), run: Run| {
        run.once(async || Ok::<_, BoxError>(sends.fetch_add(1, Relaxed))).await?;
        let is_late = run.time_left() < Duration::from_secs(1);
        sleep(if is_late { TICK } else { Duration::from_millis(50) }).await;
        Ok(Commit::new(()))
    };
    let instance = Idempotency::new(world.true_client(&wire), "records")
        .steps_table("steps")
        .step_with(&SEND, &sends, send);
    let work = async |(), _| {
        Ok((0..STEPS).fold(Commit::new(response(202, ())), |commit, _| commit.later(&SEND, &())))
    };
    instance.operation("send").run(call(key()), Ok(()), work).await;

    let too_late = Instant::now() + TICK - Duration::from_millis(800);
    wire.inject(move |_| (Instant::now() > too_late).then_some(Fault::Before(Reply::Hang)));
    instance.finish_steps(SystemTime::now() + TICK).await.unwrap();
    wire.heal();
    let left = instance.unfinished_steps().await.unwrap();
    assert_eq!(left.iter().filter(|step| step.runs > 0).count(), 1, "one was cut off");

    sleep(Duration::from_mins(1)).await;
    let tick = instance.finish_steps(SystemTime::now() + TICK * 6).await.unwrap();
    assert_eq!((tick.unfinished_steps, sends.load(Relaxed)), (0, STEPS));
}

/// The pauses between a request's runs are random, so one can end at any moment before the cut-off.
#[test]
fn a_request_runs_its_step_again_only_while_the_run_has_a_chance() {
    const CONNECT: Duration = Duration::from_millis(50);
    for_each_seed(200, async |reached| {
        let world = World::new();
        let firsts = Arc::new(Mutex::new(Vec::new()));
        let refuse = async |firsts: Arc<Mutex<Vec<bool>>>, _, run: Run| {
            firsts.lock().unwrap().push(run.is_first());
            run.once(async || {
                sleep(CONNECT).await;
                Err::<(), BoxError>(Setback::not_sent("the connection was refused").into())
            })
            .await?;
            Ok(Commit::new(response(201, "paid")))
        };
        let instance = Idempotency::new(world.true_client(&world.wire()), "records")
            .steps_table("steps")
            .step_with(&PAY, &firsts, refuse);

        let work = async |cents, _| Ok(Commit::next(&PAY, &cents));
        let buy = instance.operation("buy");
        assert_eq!(buy.run(call(key()).within(DEADLINE), Ok(1), work).await.status(), 503);
        reached.note("ran again", firsts.lock().unwrap().len() > 1);
        let cause = instance.unfinished_steps().await.unwrap().remove(0).last_failure.unwrap();
        assert!(cause.contains("the connection was refused"), "{cause}");

        sleep(Duration::from_mins(1)).await;
        instance.finish_steps(SystemTime::now() + DEADLINE).await.unwrap();
        assert!(firsts.lock().unwrap().iter().all(|is_first| *is_first), "nothing was ever sent");
    });
}
