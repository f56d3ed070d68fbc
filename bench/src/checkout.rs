//! The checkout example against the same one on Powertools: requests, batches and ticks.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use idempost::testing::events;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    contenders, cost,
    database::{self, STEPS},
    lambda::{self, Process},
    measure::{Samples, millis, peak_megabytes, settled_cpu, table},
    shop::Shop,
};

const TIMEOUT: Duration = Duration::from_secs(300);
/// The template's.
const TICK: Duration = Duration::from_secs(15);

pub async fn run() {
    let ours = contenders::ours("checkout", "checkout");
    let programs =
        [("idempost", &*ours), ("Powertools Node", &contenders::script("node/checkout"))];
    requests(programs).await;
    table(&[
        "Batch",
        "Messages",
        "CPU a message, ms",
        "Peak memory, MB",
        "Wall with calls of 20 ms, ms",
    ]);
    for size in [1, 10, 10_000] {
        for (name, program) in programs {
            batches(name, program, size).await;
        }
    }
    ticks(&ours).await;
}

async fn buy(shop: &Shop, function: &Process, with_receipt: bool) -> f64 {
    let (event, start) =
        (lambda::event("/checkout", Uuid::new_v4(), Shop::cart(0)), Instant::now());
    assert_eq!(function.invoke(&event, TIMEOUT).await.unwrap()["statusCode"], 201);
    let latency = millis(start.elapsed());
    // Ours sends its receipt in a second invocation, from the stream.
    for step in with_receipt.then(|| shop.items(STEPS)).into_iter().flatten() {
        function
            .invoke(&events::batch([events::change(STEPS, 1, json!({"pk": step["pk"]}))]), TIMEOUT)
            .await
            .unwrap();
    }
    latency
}

async fn requests(programs: [(&str, &Path); 2]) {
    let mut entries = Vec::new();
    for (name, program) in programs {
        let shop = Shop::open(1).await;
        entries.push((
            name,
            Process::start(&mut shop.command(program)).await,
            shop,
            Samples::default(),
        ));
    }
    for round in 0..25 {
        for (_, function, shop, cpu) in &mut entries {
            let before = settled_cpu(function).await;
            for _ in 0..100 {
                buy(shop, function, true).await;
            }
            // The first rounds let Node's compiler settle.
            cpu.0.extend((round >= 15).then_some((settled_cpu(function).await - before) / 100.0));
        }
    }
    table(&[
        "A checkout and its receipt",
        "CPU, ms",
        "Calls",
        "Read units",
        "Write units",
        "Modelled latency, ms",
        "$ a million",
    ]);
    for (name, function, shop, cpu) in &entries {
        let usage = shop.meter.measure(buy(shop, function, true)).await;
        database::model_latency(&shop.meter.database);
        let mut latency = Samples::default();
        for _ in 0..40 {
            latency.0.push(buy(shop, function, true).await);
        }
        shop.audit();
        let (cpu, latency) = (cpu.median(), latency.median());
        let dollars = cost::of_request(&usage, cpu, latency);
        println!(
            "| {name} | {cpu:.2} | {} | {} | {} | {latency:.1} | {dollars:.2} |",
            usage.calls, usage.read_units, usage.write_units
        );
    }
}

async fn batches(name: &str, program: &Path, size: usize) {
    let (shop, mut sent) = (Shop::open(100).await, 0);
    let function = Process::start(&mut shop.command(program)).await;
    // Gives the CPU and wall time of one batch.
    let mut send = async || {
        let message = |index: usize| {
            events::message(
                Uuid::new_v4(),
                json!({"restockId": Uuid::new_v4(), "sku": (index % 100).to_string(), "units": 1}),
            )
        };
        let (event, before) = (events::batch((0..size).map(message)), settled_cpu(&function).await);
        let start = Instant::now();
        assert_eq!(events::failures(&function.invoke(&event, TIMEOUT).await.unwrap()), [""; 0]);
        let wall = millis(start.elapsed());
        sent += size as i64;
        (settled_cpu(&function).await - before, wall)
    };
    let (mut cpu, mut wall, times) = (Samples::default(), Samples::default(), (2000 / size).max(2));
    for time in 0..times {
        let (spent, _) = send().await;
        cpu.0.extend((time >= times * 3 / 4).then_some(spent / size as f64));
    }
    shop.meter.database.slow(|_| Duration::from_millis(19));
    for _ in 0..if size > 10 { 1 } else { 15 } {
        wall.0.push(send().await.1);
    }
    assert_eq!(shop.stock_change(), sent);
    println!(
        "| {name} | {size} | {:.3} | {:.1} | {:.0} |",
        cpu.median(),
        peak_megabytes(&function.child),
        wall.median()
    );
}

async fn ticks(program: &Path) {
    let shop = Shop::open(1).await;
    let (buyer, finisher) = (
        Process::start(&mut shop.command(program)).await,
        Process::start(&mut shop.command(program)).await,
    );
    // Gives the tick's report, and its CPU and wall time.
    let tick = async || -> (Value, f64, f64) {
        let (before, start) = (settled_cpu(&finisher).await, Instant::now());
        let report = finisher.invoke(&events::schedule(), TICK).await.unwrap();
        let wall = millis(start.elapsed());
        (report, settled_cpu(&finisher).await - before, wall)
    };
    table(&["A tick", "Steps finished", "Left", "CPU, ms", "Wall, ms"]);
    for records in [0, 1_000_000] {
        database::fill(&shop.database, records);
        let mut idle = Vec::new();
        for _ in 0..51 {
            idle.push(tick().await);
        }
        idle.sort_by(|a, b| a.1.total_cmp(&b.1));
        println!(
            "| Idle, beside {records} records | 0 | 0 | {:.2} | {:.2} |",
            idle[25].1, idle[25].2
        );
    }
    for _ in 0..10_000 {
        buy(&shop, &buyer, false).await;
    }
    database::model_latency(&shop.meter.database);
    shop.provider_wire.slow(|_| Duration::from_millis(100));
    for number in 1..=10 {
        let (report, cpu, wall) = tick().await;
        println!(
            "| {number} over 10,000 receipts | {} | {} | {cpu:.0} | {wall:.0} |",
            report["finishedSteps"], report["unfinishedSteps"]
        );
        if report["unfinishedSteps"] == 0 {
            break;
        }
    }
    assert_eq!(shop.audit(), 10_000);
    println!("\nThe finisher's peak memory: {:.1} MB", peak_megabytes(&finisher.child));
}
