//! The checkout example against the same one on Powertools: requests and batches.

use std::{
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use idempost::{
    Commit, Function, Idempotency,
    events::Change,
    testing::{engine, events},
};
use serde_json::{Value, json};
use trials::{
    pretend::{THREE_D_SECURE, VISA},
    world::webhook,
};
use uuid::Uuid;

use crate::{
    contenders, cost,
    database::{self, RECORDS, STEPS, Usage},
    lambda::{self, Process},
    measure::{Samples, millis, peak_megabytes, settled_cpu, table},
    shop::Shop,
};

const TIMEOUT: Duration = Duration::from_secs(300);

pub async fn run() {
    let ours = contenders::ours("checkout", "checkout");
    let programs =
        [("idempost", &*ours), ("Powertools Node", &contenders::script("node/checkout"))];
    requests(programs).await;
    parts(&ours).await;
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
    streams().await;
}

async fn buy(shop: &Shop, function: &Process, with_receipt: bool) -> f64 {
    let (event, start) =
        (lambda::event("/checkout", Uuid::new_v4(), Shop::cart(VISA)), Instant::now());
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
    for round in 0..20 {
        for (_, function, shop, cpu) in &mut entries {
            let before = settled_cpu(function).await;
            for _ in 0..100 {
                buy(shop, function, true).await;
            }
            // The first rounds let Node's compiler settle.
            cpu.0.extend((round >= 12).then_some((settled_cpu(function).await - before) / 100.0));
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
        shop.audit().await;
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
    assert_eq!(shop.stock_change().await, sent);
    println!(
        "| {name} | {size} | {:.3} | {:.1} | {:.0} |",
        cpu.median(),
        peak_megabytes(&function.child),
        wall.median()
    );
}

/// A stream's batch of changes to different items, and to one, with calls of 20 ms.
async fn streams() {
    let shop = Shop::open(0).await;
    shop.meter.database.slow(|_| Duration::from_millis(19));
    let idempotency =
        Idempotency::new(engine::client(&shop.database_url, engine::connector()), RECORDS)
            .log_to(|_| {});
    let operation = idempotency.operation("follow");
    let function = Function::new(&idempotency).stream(move |batch| {
        let operation = operation.clone();
        async move {
            operation.consume(batch, |_: &Change| Ok(()), async |(), _| Ok(Commit::new(()))).await
        }
    });
    table(&["A stream's batch of 200, with calls of 20 ms", "Records a second"]);
    for (label, items) in [("One item, and so one at a time", 1), ("Different items", 200)] {
        let change = |index: u64| {
            events::change(
                "t",
                items * 1000 + index,
                json!({"pk": {"S": (index % items).to_string()}}),
            )
        };
        let start = Instant::now();
        let answer = events::invoke(&function, &events::batch((0..200).map(change)), TIMEOUT).await;
        assert_eq!(events::failures(&answer.unwrap()), [""; 0]);
        println!("| {label} | {:.0} |", 200.0 / start.elapsed().as_secs_f64());
    }
}

/// The cold start, and the parts of an order that the peer does not have.
async fn parts(program: &Path) {
    let shop = Shop::open(1).await;
    let (mut init, mut first) = (Samples::default(), Samples::default());
    for _ in 0..30 {
        let function = Process::start(&mut shop.command(program)).await;
        let before = settled_cpu(&function).await;
        buy(&shop, &function, false).await;
        init.0.push(before);
        first.0.push(settled_cpu(&function).await - before);
    }
    table(&["The checkout", "CPU, ms", "Calls", "Read units", "Write units"]);
    println!(
        "| Init | {:.2} | | | |\n| The first order after it | {:.2} | | | |",
        init.median(),
        first.median()
    );

    let function = Process::start(&mut shop.command(program)).await;
    let row = async |label: &str, status: u16, mut next: Box<dyn FnMut() -> Value + '_>| {
        let mut send = async || {
            assert_eq!(function.invoke(&next(), TIMEOUT).await.unwrap()["statusCode"], status)
        };
        let before = settled_cpu(&function).await;
        for _ in 0..300 {
            send().await;
        }
        let cpu = (settled_cpu(&function).await - before) / 300.0;
        let Usage { calls, read_units, write_units } = shop.meter.measure(send()).await;
        println!("| {label} | {cpu:.2} | {calls} | {read_units} | {write_units} |");
    };
    let order = || lambda::event("/checkout", Uuid::new_v4(), Shop::cart(THREE_D_SECURE));
    for (label, padding) in [("Its webhook", 0), ("The same, of 135 KB", 135_000)] {
        row("An order that needs 3-D Secure, with its timer", 202, Box::new(order)).await;
        let approve = || {
            let mut event = shop.approve_one().unwrap();
            event["data"]["object"]["description"] = "x".repeat(padding).into();
            webhook(&event.to_string(), SystemTime::now())
        };
        row(label, 200, Box::new(approve)).await;
    }
}
