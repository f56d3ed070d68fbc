//! The shipped protocol and the real SDK on a virtual clock, through seeded mayhem.
//! `IDEMPOST_SEEDS=5000` runs more seeds.

mod backlogs;
mod crowds;
mod late_starts;
mod one_key;
mod steps;
mod world;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use idempost::testing::{Fault, Reply, Wire};
use tokio::time::Instant;

/// How often each interesting path was reached, over all seeds.
#[derive(Clone, Default)]
struct Reached(Arc<Mutex<BTreeMap<&'static str, u32>>>);

impl Reached {
    fn note(&self, path: &'static str, reached: bool) {
        *self.0.lock().unwrap().entry(path).or_default() += u32::from(reached);
    }
}

fn up_to(millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..millis))
}

fn random_fault(operation: &str, percent: u8, denials: bool) -> Option<Fault> {
    let lost =
        fastrand::choice([Reply::Reset, Reply::Hang, Reply::Error(500, "InternalServerError")])?;
    let fault = match fastrand::u8(..10) {
        0 => Fault::Before(Reply::Error(400, "ThrottlingException")),
        1 if denials => Fault::Before(Reply::Error(400, "AccessDeniedException")),
        2 | 3 => Fault::Before(lost),
        4..7 if !["GetItem", "Scan", "Query"].contains(&operation) => Fault::Late(lost),
        _ => Fault::After(lost),
    };
    (fastrand::u8(..100) < percent).then_some(fault)
}

/// Random faults and slow replies and, in some runs, seconds of nothing but throttling.
fn mayhem(wire: &Wire, denials: bool) {
    let percent = fastrand::choice([0, 15, 30, 50]).unwrap();
    let start = Instant::now() + up_to(12_000);
    wire.inject(move |operation| {
        match (start..start + Duration::from_secs(3)).contains(&Instant::now()) {
            true => Some(Fault::Before(Reply::Error(400, "ThrottlingException"))),
            false => random_fault(operation, percent, denials),
        }
    });
    wire.slow(move |_| if fastrand::u8(..200) < percent { up_to(1800) } else { Duration::ZERO });
}

/// Also checks that every path that a run notes was reached by some seed.
fn for_each_seed(seeds: u64, simulate: impl AsyncFn(&Reached)) {
    let seeds = std::env::var("IDEMPOST_SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap());
    let reached = Reached::default();
    for seed in 0..seeds {
        println!("seed {seed}");
        fastrand::seed(seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(simulate(&reached));
    }
    let reached = reached.0.lock().unwrap();
    println!("{reached:#?}");
    assert!(reached.values().all(|count| *count > 0), "a path was never reached: {reached:#?}");
}
