//! The finisher after an outage, on the virtual clock. Each tick shares nothing with the last but
//! the tables. The benchmark has the same cases with ten times the steps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_smithy_async::time::TimeSource;
use idempost::{
    Commit, Idempotency, Run, Step, Tick,
    testing::{Fault, Reply, Wire},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::world::World;
use crate::support::{provider::*, *};

const MINUTE: Duration = Duration::from_secs(60);
/// The input is the amount, and some padding.
const SEND: Step<(u32, String), ()> = Step::new("send");
/// It makes no call, and goes on to `SEND` if its amount is 1.
const PREPARE: Step<(u32, String), ()> = Step::new("prepare");

struct Outage {
    world: World,
    wire: Wire,
    provider: Provider,
    /// One step as it is stored.
    model: Value,
    step: Step<(u32, String), ()>,
}

impl Outage {
    async fn new(latency_millis: u64) -> Self {
        let mut world = World::new();
        world.travel = 5;
        let provider = Provider::default();
        let mut outage =
            Self { wire: world.wire(), world, provider, model: Value::Null, step: SEND };
        let work =
            async |(), _| Ok(Commit::new(response(202, ())).later(&SEND, &(1, String::new())));
        outage.process().operation("test").run(call(key()), Ok(()), work).await;
        outage.model = outage.world.items("steps").remove(0);
        outage.tick(MINUTE).await;
        *outage.provider.books() = Books::default();
        outage.provider.books().latency = Duration::from_millis(latency_millis);
        outage
    }

    fn process(&self) -> Idempotency {
        let send = async |provider: Provider, (cents, _): (u32, String), run: Run| {
            run.once(|| provider.call(cents.into(), &run)).await.map(Commit::new)
        };
        let idempotency = Idempotency::new(self.world.true_client(&self.wire), "records");
        let prepare = async |input: (u32, String), _| {
            Ok(if input.0 == 1 { Commit::next(&SEND, &input) } else { Commit::new(()) })
        };
        (idempotency.steps_table("steps").timers_table("timers").log_to(|_| {}))
            .step_with(&self.step, &self.provider, send)
            .step(&PREPARE, prepare)
    }

    /// Adds steps that have run once, and park in this many minutes: at once, if that is 0.
    fn add(&self, count: usize, minutes_left: u64, input: (u32, usize)) {
        let parks_at = self.world.clock.now() + Duration::from_mins(minutes_left);
        let parks_at = parks_at.duration_since(UNIX_EPOCH).unwrap().as_millis();
        let mut step = self.model.clone();
        step["input"]["S"] = json!((input.0, "x".repeat(input.1))).to_string().into();
        step["state"]["M"]["runs"]["N"] = "1".into();
        step["state"]["M"]["parksAt"]["N"] = parks_at.to_string().into();
        self.world.put_steps((0..count).map(|_| {
            step["pk"]["S"] = format!("later#{}", key()).into();
            step.clone()
        }));
    }

    /// One minute, with a tick of this length in it.
    async fn tick(&self, length: Duration) -> Tick {
        let start = Instant::now();
        let tick = self.process().finish_steps(SystemTime::now() + length).await.unwrap();
        assert!(start.elapsed() < length);
        sleep_until(start + MINUTE).await;
        tick
    }

    fn calls(&self) -> usize {
        self.provider.books().calls.len()
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_is_down_gets_a_few_calls_and_the_untried_steps_lose_nothing() {
    let outage = Outage::new(100).await;
    outage.add(300, 120, (1, 0));
    outage.provider.books().is_down = true;
    for minute in 1..=5 {
        assert_eq!(outage.tick(MINUTE).await.unfinished_steps, 300);
        assert!((minute * 4..=minute * 20).contains(&outage.calls()), "{}", outage.calls());
    }
    outage.provider.books().is_down = false;
    assert!(outage.tick(MINUTE).await.finished_steps >= 300 - 5 * 20);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_used_for_the_whole_tick_with_fewer_refusals_than_successes() {
    let outage = Outage::new(100).await;
    outage.add(500, 90, (1, 0));
    outage.provider.books().limit = Some(25);
    let finished = outage.tick(MINUTE / 4).await.finished_steps;
    assert!(
        finished > 15 * 25 / 2 && outage.calls() < 2 * finished,
        "{finished} of {}",
        outage.calls()
    );
}

#[tokio::test(start_paused = true)]
async fn in_a_slow_recovery_what_is_nearest_to_parking_goes_first() {
    let mut outage = Outage::new(1000).await;
    outage.step = SEND.at_once(2);
    for minutes_left in [60, 3, 30] {
        outage.add(150, minutes_left, (1, 0));
    }
    let first = outage.tick(MINUTE).await.finished_steps;
    assert!((100..=120).contains(&first), "two at once finished {first}");
    for _ in 0..3 {
        assert_eq!(outage.tick(MINUTE).await.parked_steps, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn no_call_is_started_too_late_to_finish() {
    let outage = Outage::new(8000).await;
    outage.add(64, 120, (1, 0));
    while outage.tick(MINUTE / 4).await.unfinished_steps > 0 {}
    assert_eq!(outage.calls(), 64);
}

#[tokio::test(start_paused = true)]
async fn calls_that_take_two_fifths_of_a_tick_get_only_its_first_eight_places() {
    let outage = Outage::new(24_000).await;
    outage.add(20, 120, (1, 0));
    assert_eq!((outage.tick(MINUTE).await.finished_steps, outage.calls()), (8, 8));
}

#[tokio::test(start_paused = true)]
async fn healthy_steps_do_not_starve_behind_hopeless_ones_of_their_name() {
    let outage = Outage::new(100).await;
    outage.add(300, 30, (HOPELESS, 0));
    outage.add(20, 120, (1, 0));
    assert_eq!(outage.tick(MINUTE).await.finished_steps, 20);
}

#[tokio::test(start_paused = true)]
async fn steps_behind_many_pages_get_their_turn_and_the_parked_are_counted() {
    let outage = Outage::new(100).await;
    outage.add(60, 0, (1, 200_000));
    outage.add(60, 120, (1, 20_000));
    let tick = outage.tick(MINUTE / 4).await;
    assert_eq!((tick.finished_steps, tick.parked_steps, tick.is_partial), (60, 60, false));
}

#[tokio::test(start_paused = true)]
async fn what_was_listed_runs_while_a_page_hangs() {
    let outage = Outage::new(100).await;
    outage.add(12, 120, (1, 200_000));
    let mut scans = 0..;
    let hangs = move |call: &str| {
        (call == "Scan" && scans.next() > Some(0)).then_some(Fault::Before(Reply::Hang))
    };
    outage.wire.inject(hangs);
    let tick = outage.tick(MINUTE / 4).await;
    assert!(tick.finished_steps > 0 && tick.is_partial, "{tick:?}");
}

#[tokio::test(start_paused = true)]
async fn a_second_tick_adds_throughput_and_repeats_no_call() {
    let mut outage = Outage::new(1000).await;
    outage.step = SEND.at_once(8);
    outage.add(400, 120, (1, 0));
    let alone = outage.tick(MINUTE / 4).await.finished_steps;
    let (one, other) = tokio::join!(outage.tick(MINUTE / 4), outage.tick(MINUTE / 4));
    let together = one.finished_steps + other.finished_steps;
    assert!(together > alone * 7 / 4, "{alone} alone, and {together} together");
    assert_eq!(outage.calls(), alone + together);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_step_between_ones_that_keep_failing_gets_its_turn() {
    let mut outage = Outage::new(100).await;
    outage.add(1, 60, (1, 0));
    outage.model["state"]["M"]["failures"]["N"] = "3".into();
    outage.add(150, 30, (HOPELESS, 0));
    outage.add(150, 90, (HOPELESS, 0));
    assert_eq!(outage.tick(MINUTE).await.finished_steps, 1);
}

#[tokio::test(start_paused = true)]
async fn steps_whose_runs_have_died_get_their_turn_beside_a_backlog() {
    let mut outage = Outage::new(1000).await;
    outage.step = SEND.at_once(1);
    outage.add(100, 120, (1, 0));
    for deaths in 1..=2 {
        outage.model["state"]["M"]["deaths"] = json!({"N": deaths.to_string()});
        outage.add(1, 120, (7, 0));
    }
    outage.tick(MINUTE / 4).await;
    assert_eq!(outage.provider.books().cents.values().filter(|cents| **cents == 7).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_another_goes_on_to_keeps_the_pace_of_its_own_name() {
    let mut outage = Outage::new(1000).await;
    outage.step = SEND.at_once(2);
    outage.model["name"]["S"] = "prepare".into();
    outage.add(100, 120, (1, 0));
    let tick = outage.tick(MINUTE / 4).await;
    let calls = outage.calls();
    assert!((20..=30).contains(&calls), "two at once made {calls} calls");
    assert_eq!((tick.finished_steps, tick.unfinished_steps), (100 + calls, 100 - calls));

    outage.provider.books().is_down = true;
    outage.add(100, 120, (1, 0));
    assert_eq!(outage.tick(MINUTE).await.finished_steps, 100);
    assert!(outage.calls() <= calls + 20);
}

#[tokio::test(start_paused = true)]
async fn a_timers_table_that_hangs_holds_up_no_step() {
    let outage = Outage::new(100).await;
    outage.add(20, 120, (1, 0));
    outage.wire.inject(|call| (call == "Query").then_some(Fault::Before(Reply::Hang)));
    let tick = outage.tick(MINUTE / 4).await;
    assert!(tick.finished_steps == 20 && tick.is_partial, "{tick:?}");
}

#[tokio::test(start_paused = true)]
async fn steps_that_have_died_and_now_hang_hold_up_no_other_name() {
    let mut outage = Outage::new(100).await;
    outage.model["state"]["M"]["deaths"] = json!({"N": "1"});
    outage.add(128, 120, (HANGS, 0));
    outage.model["state"]["M"]["deaths"] = json!({"N": "0"});
    outage.model["name"]["S"] = "prepare".into();
    outage.add(50, 120, (2, 0));
    assert_eq!(outage.tick(MINUTE / 4).await.finished_steps, 50);
}
