//! The checkout's finisher on backlogs of receipts. Every tick is on a new process, with the
//! template's minute, and with DynamoDB's modelled latency.

use std::{
    collections::HashSet,
    path::Path,
    time::{Duration, Instant},
};

use idempost::testing::{Fault, Reply, events};
use serde_json::Value;

use crate::{
    contenders, database,
    lambda::Process,
    measure::{peak_megabytes, settled_cpu, table},
    shop::{Shop, millis_in},
};

const MINUTE: Duration = Duration::from_secs(60);

struct Ticked {
    report: Value,
    seconds: f64,
    cpu_millis: f64,
    megabytes: f64,
}

impl Ticked {
    fn count(&self, name: &str) -> u64 {
        self.report[name].as_u64().unwrap()
    }
}

pub async fn run() {
    let program = contenders::ours("checkout", "checkout");
    table(&["The finisher", "Result"]);
    // These mostly wait, so they can share the machine.
    tokio::join!(
        provider_is_down(&program),
        rate_limit(&program),
        slow_recovery(&program),
        long_calls(&program)
    );
    throughput(&program, 100, 60_000).await;
    throughput(&program, 1000, 20_000).await;
    rival_ticks(&program).await;
    long_tables(&program).await;
}

async fn shop_with_calls_of(millis: u64) -> Shop {
    let shop = Shop::open(1).await;
    database::model_latency(&shop.meter.database);
    shop.provider_wire
        .slow(move |call| Duration::from_millis(if call == "mail" { millis } else { 0 }));
    shop
}

async fn tick(shop: &Shop, program: &Path, length: Duration) -> Ticked {
    let function = Process::start(&mut shop.command(program)).await;
    let before = settled_cpu(&function).await;
    let start = Instant::now();
    let report =
        function.invoke(&events::schedule(), length).await.expect("a tick answers in time");
    let seconds = start.elapsed().as_secs_f64();
    let cpu_millis = settled_cpu(&function).await - before;
    Ticked { report, seconds, cpu_millis, megabytes: peak_megabytes(&function.child) }
}

/// Ticks, one after the other, until only parked steps are left.
async fn drain(shop: &Shop, program: &Path, length: Duration) -> Vec<Ticked> {
    let mut ticks = Vec::new();
    for _ in 0..20 {
        let ticked = tick(shop, program, length).await;
        let is_done = ticked.report["isPartial"] == false
            && ticked.count("unfinishedSteps") == ticked.count("parkedSteps");
        ticks.push(ticked);
        if is_done {
            break;
        }
    }
    ticks
}

/// How many receipts the mail service took. None may have come twice.
fn sent(shop: &Shop) -> usize {
    let mails = &shop.pretend.books().mails;
    assert_eq!(mails.iter().map(|mail| &mail.0).collect::<HashSet<_>>().len(), mails.len());
    mails.len()
}

fn summary(ticks: &[Ticked]) -> String {
    let seconds: f64 = ticks.iter().map(|tick| tick.seconds).sum();
    let megabytes = ticks.iter().map(|tick| tick.megabytes).fold(0.0, f64::max);
    let parked = ticks[ticks.len() - 1].count("parkedSteps");
    format!("{} ticks, {seconds:.0} s, at most {megabytes:.0} MB, {parked} parked", ticks.len())
}

async fn throughput(program: &Path, millis: u64, steps: usize) {
    let shop = shop_with_calls_of(millis).await;
    shop.receipts(program).await.add(steps, 120);
    let Ticked { seconds, cpu_millis, megabytes, .. } = tick(&shop, program, MINUTE).await;
    let sent = sent(&shop);
    let each = cpu_millis / sent as f64;
    println!(
        "| One tick on {steps} steps, at {millis} ms a call | {sent} finished in {seconds:.0} s, {each:.2} ms of CPU each, {megabytes:.0} MB |"
    );
}

async fn rival_ticks(program: &Path) {
    let shop = shop_with_calls_of(1000).await;
    shop.receipts(program).await.add(20_000, 120);
    tokio::join!(tick(&shop, program, MINUTE), tick(&shop, program, MINUTE));
    let lost = shop.meter.database.take_calls()["UpdateItem"] - sent(&shop);
    println!(
        "| Two ticks at once on 20000, at 1000 ms | {} finished, none twice, {lost} claims lost |",
        sent(&shop)
    );
}

async fn provider_is_down(program: &Path) {
    let shop = shop_with_calls_of(100).await;
    shop.receipts(program).await.add(6600, 120);
    shop.provider_wire.inject(|_| Some(Fault::Before(Reply::Error(503, ""))));
    tick(&shop, program, MINUTE).await;
    println!(
        "| A provider that is down, with 6600 due | {} calls in a tick |",
        shop.provider_wire.take_calls()["mail"]
    );
}

async fn rate_limit(program: &Path) {
    let shop = shop_with_calls_of(100).await;
    shop.receipts(program).await.add(3000, 90);
    let mut taken = Vec::<Instant>::new();
    shop.provider_wire.inject(move |_| {
        taken.retain(|at| at.elapsed() < Duration::from_secs(1));
        let is_over = taken.len() >= 25;
        taken.extend((!is_over).then(Instant::now));
        is_over.then_some(Fault::Before(Reply::Error(429, "")))
    });
    let first = tick(&shop, program, MINUTE).await;
    let successes = sent(&shop);
    let refusals = shop.provider_wire.take_calls()["mail"] - successes;
    let share = 100.0 * successes as f64 / (25.0 * first.seconds);
    println!(
        "| A provider that takes 25 a second, with 3000 due | {successes} finished in a tick, {share:.0}% of its capacity, with {refusals} 429s |"
    );
}

async fn slow_recovery(program: &Path) {
    let shop = shop_with_calls_of(1000).await;
    let receipts = shop.receipts(program).await;
    (10..120).for_each(|minutes_left| receipts.add(60, minutes_left));
    let ticks = drain(&shop, program, MINUTE).await;
    println!(
        "| 6600 after an outage of 110 minutes, at 1000 ms | {} finished: {} |",
        sent(&shop),
        summary(&ticks)
    );
}

async fn long_calls(program: &Path) {
    let shop = shop_with_calls_of(8000).await;
    shop.receipts(program).await.add(64, 120);
    let ticks = drain(&shop, program, MINUTE).await;
    println!("| 64 calls of 8 s | {} sent: {} |", sent(&shop), summary(&ticks));
}

async fn long_tables(program: &Path) {
    let shop = shop_with_calls_of(100).await;
    let receipts = shop.receipts(program).await;
    receipts.add(100_000, 0);
    receipts.add(200, 120);
    let ticks = drain(&shop, program, MINUTE / 4).await;
    println!(
        "| 200 due behind 100000 parked, in ticks of 15 s | {} sent: {} |",
        sent(&shop),
        summary(&ticks)
    );

    let shop = shop_with_calls_of(100).await;
    let receipts = shop.receipts(program).await;
    receipts.add_with(60_000, |step| {
        step["state"]["M"]["dueAt"]["N"] = millis_in(10).to_string().into()
    });
    receipts.add(1, 0);
    println!(
        "| One parked among 60000 that wait | {} |",
        summary(&[tick(&shop, program, MINUTE / 4).await])
    );

    let shop = shop_with_calls_of(100).await;
    // JSON may have any amount of white space.
    let padded = |step: &mut Value| {
        step["input"]["S"] = (" ".repeat(200_000) + step["input"]["S"].as_str().unwrap()).into()
    };
    shop.receipts(program).await.add_with(600, padded);
    let ticks = drain(&shop, program, MINUTE / 4).await;
    println!(
        "| 600 steps of 200 KB, in ticks of 15 s | {} sent: {} |",
        sent(&shop),
        summary(&ticks)
    );
}

pub async fn timers() {
    let program = &contenders::ours("checkout", "checkout");
    table(&["Timers", "Result"]);
    let shop = shop_with_calls_of(100).await;
    let receipts = shop.receipts(program).await;
    for waiting in [0, 1_000_000] {
        receipts.add_timers(waiting, 24 * 60);
        let usage = shop.meter.measure(tick(&shop, program, MINUTE)).await;
        println!(
            "| An idle tick, with {waiting} timers waiting | {} calls, {} read units |",
            usage.calls, usage.read_units
        );
    }
    let shop = shop_with_calls_of(100).await;
    shop.receipts(program).await.add_timers(100_000, 0);
    let ticks = drain(&shop, program, MINUTE).await;
    println!(
        "| 100000 timers due in one minute, at 100 ms | {} ran, none twice: {} |",
        sent(&shop),
        summary(&ticks)
    );
}
