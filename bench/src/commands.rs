//! The operator's commands on 100,000 parked steps: in a file, and in a table with modelled latency.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use idempost::testing::engine::Database;
use uuid::Uuid;

use crate::{
    contenders,
    database::{self, STEPS},
    measure::{table, try_peak_megabytes},
    shop::Shop,
};

pub async fn run() {
    let checkout = contenders::ours("checkout", "checkout");
    let idempost = contenders::ours("idempost", "idempost");
    table(&["On 100,000 steps", "In", "Seconds", "Peak memory, MB"]);
    for place in ["a table", "a file"] {
        let file = format!("target/bench/{}.db", Uuid::new_v4());
        let database = if place == "a file" { Database::new(&file) } else { Database::memory() };
        let shop = Shop::open_on(database.unwrap(), 1).await;
        shop.receipts(&checkout).await.add(100_000, 0);
        database::model_latency(&shop.meter.database);
        let tokens = shop.items(STEPS);
        let token = |index: usize| &tokens[index]["pk"]["S"].as_str().unwrap()["later#".len()..];
        for arguments in [
            &["steps"][..],
            &["steps", "--list"],
            &["steps", "--find", token(0)],
            &["show", token(0)],
            &["settle", token(1), "null", "--force"],
            &["discard", token(2), "--reason", "a benchmark"],
            &["resume", "--name", "receipt"],
        ] {
            let mut command = shop.command(&idempost);
            command.args(arguments).args(["--table", STEPS]).stdout(Stdio::null());
            if place == "a file" {
                command.args(["--data", &file]);
            }
            let start = Instant::now();
            let mut process = command.spawn().unwrap();
            let mut peak = 0.0;
            while process.try_wait().unwrap().is_none() {
                peak = try_peak_megabytes(&process).unwrap_or(peak);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            assert!(process.wait().unwrap().success(), "{arguments:?}");
            let label = arguments
                .iter()
                .filter(|word| word.len() < 9)
                .copied()
                .collect::<Vec<_>>()
                .join(" ");
            println!("| {label} | {place} | {:.2} | {peak:.0} |", start.elapsed().as_secs_f64());
        }
        for suffix in ["", "-wal", "-shm"] {
            let _ = std::fs::remove_file(format!("{file}{suffix}"));
        }
    }
}
