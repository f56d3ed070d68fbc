//! Fifty real processes at once: short of capacity, and after one item.

use std::{
    cell::Cell,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use idempost::testing::{Fault, Reply, Wire, engine, proxy};
use serde_json::json;
use uuid::Uuid;

use crate::{
    contenders, database,
    lambda::{self, Process},
    measure::{Samples, table},
    shop::Shop,
};

const FUNCTIONS: usize = 50;
const CALLS_A_SECOND: f64 = 40.0;
const SPAN: Duration = Duration::from_secs(20);
/// The template's.
const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run() {
    let (ours, checkout) =
        (contenders::ours("idempost", "orders"), contenders::ours("checkout", "checkout"));
    table(&["Brown-out", "Orders a second", "Failed requests a second", "Calls offered a second"]);
    for (name, program) in
        [("idempost", ours), ("Powertools Node", contenders::script("node/handler"))]
    {
        brownout(name, &program).await;
    }
    hot_item(&checkout).await;
}

async fn start(command: impl Fn() -> std::process::Command) -> Vec<Process> {
    let start = async |_| {
        let function = Process::start(command().stdout(Stdio::null()).stderr(Stdio::null())).await;
        function.ready().await;
        function
    };
    join_all((0..FUNCTIONS).map(start)).await
}

async fn brownout(name: &str, program: &Path) {
    let (wire, upstream) = (
        Wire::new(engine::connector()),
        database::serve(engine::Database::memory().unwrap()).await,
    );
    let url = proxy::listen(wire.clone(), &upstream).await;
    let command = || lambda::command(program, &url);
    let (functions, started) = (start(command).await, Instant::now());
    let (mut allowance, mut last) = (0.0, started);
    wire.inject(move |_| {
        let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
        allowance = CALLS_A_SECOND.min(allowance + elapsed.as_secs_f64() * CALLS_A_SECOND);
        let has_room = allowance >= 1.0;
        allowance -= f64::from(has_room);
        (!has_room).then_some(Fault::Before(Reply::Error(400, "ThrottlingException")))
    });
    let (created, failed) = (Cell::new(0.0), Cell::new(0.0));
    let order = async |mut function: Process| {
        loop {
            let event = lambda::event(
                "/orders",
                Uuid::new_v4(),
                json!({"productId": "sku-1", "quantity": 1}),
            );
            let answer = function.invoke(&event, TIMEOUT).await;
            let count = if answer.as_ref().is_some_and(|answer| answer["statusCode"] == 201) {
                &created
            } else {
                &failed
            };
            count.set(count.get() + 1.0);
            if answer.is_none() {
                function =
                    Process::start(command().stdout(Stdio::null()).stderr(Stdio::null())).await;
            }
        }
    };
    let _ = tokio::time::timeout(SPAN, join_all(functions.into_iter().map(order))).await;
    let [created, failed, calls] =
        [created.get(), failed.get(), wire.take_calls().values().sum::<usize>() as f64]
            .map(|count| count / SPAN.as_secs_f64());
    println!("| {name} | {created:.1} | {failed:.1} | {calls:.0} |");
}

async fn hot_item(program: &Path) {
    let shop = Shop::open(1).await;
    let (functions, wire) = (start(|| shop.command(program)).await, &shop.meter.database);
    wire.model_conflicts(Duration::from_millis(19));
    let (mut seconds, mut calls) = (Samples::default(), Samples::default());
    for _ in 0..20 {
        let start = Instant::now();
        let buy = async |function: &Process| {
            let answer = function
                .invoke(
                    &lambda::event("/checkout", Uuid::new_v4(), Shop::cart(trials::pretend::VISA)),
                    TIMEOUT,
                )
                .await;
            assert_eq!(answer.unwrap()["statusCode"], 201);
        };
        join_all(functions.iter().map(buy)).await;
        seconds.0.push(start.elapsed().as_secs_f64());
        calls.0.push(wire.take_calls().values().sum::<usize>() as f64 / FUNCTIONS as f64);
    }
    table(&["Fifty checkouts of one item, twenty times", "Median", "Worst"]);
    println!(
        "| Seconds to the last answer | {:.2} | {:.2} |",
        seconds.median(),
        seconds.quantile(1.0)
    );
    println!("| Calls a buyer, on average | {:.1} | {:.1} |", calls.median(), calls.quantile(1.0));
}
