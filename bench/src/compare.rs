//! The real function and its peers behind a Runtime API, taking turns.

use std::{
    fs::File,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::Value;
use uuid::Uuid;

use crate::{
    chart,
    contenders::{self, Contender},
    database::{self, ORDERS, OverTls, RECORDS, Usage},
    lambda::{self, Function},
    measure::{Samples, cpu_millis, millis, peak_megabytes, table},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const BATCH: usize = 100;
/// Unmeasured, to let Node's compiler settle.
const WARM_UP_ROUNDS: usize = 5;
const KINDS: [(&str, u16); 4] = [("new order", 201), ("replay", 201), ("409", 409), ("GET", 200)];

#[derive(Default)]
struct Timings {
    cpu: Samples,
    wall: Samples,
}

struct Entry {
    contender: Contender,
    command: Command,
    function: Function,
    cold: Timings,
    /// The first orders and replays after a cold start.
    young: [Timings; 2],
    warm: [Timings; 4],
}

fn command(contender: &Contender, database: &OverTls) -> Command {
    let mut command = lambda::command(&contender.program, &database.url, ORDERS, RECORDS);
    command
        // Lambda's credentials have a session token of about this size, which every call signs.
        .env("AWS_SESSION_TOKEN", "t".repeat(1000))
        .env("SSL_CERT_FILE", &database.roots)
        .env("AWS_CA_BUNDLE", &database.roots)
        .env("NODE_EXTRA_CA_CERTS", &database.authority)
        .env("IDEMPOTENCY_LOOKUP", contender.lookup)
        .stdout(
            File::options().create(true).append(true).open("target/bench/functions.log").unwrap(),
        );
    command
}

/// An event of the kind at this index of `KINDS`, about the order with this key and location.
fn event(kind: usize, key: Uuid, location: &str) -> Value {
    let mut event = lambda::order_event(key, if kind == 2 { 3 } else { 2 });
    // The size of a Cognito access token.
    event["headers"]["authorization"] = format!("Bearer {}", "t".repeat(1000)).into();
    if kind == 3 {
        event["rawPath"] = format!("/{location}").into();
        event["requestContext"]["routeKey"] = "GET /orders/{orderId}".into();
        event["requestContext"]["http"]["method"] = "GET".into();
        event["body"] = Value::Null;
    }
    event
}

/// Sends one request, checks its answer, and keeps the location of a new order.
async fn send(function: &mut Function, kind: usize, order: &mut (Uuid, String)) -> f64 {
    let event = event(kind, order.0, &order.1);
    function.ready().await;
    let start = Instant::now();
    let answer = function.invoke(&event, TIMEOUT).await.expect("an answer");
    let wall = millis(start.elapsed());
    assert_eq!(answer["statusCode"], KINDS[kind].1, "{answer}");
    assert_eq!(
        answer["headers"].to_string().to_lowercase().contains("replayed"),
        kind == 1,
        "{answer}"
    );
    if kind == 0 {
        order.1 = answer["headers"]["location"].as_str().unwrap_or_default().into();
    }
    wall
}

fn new_order() -> (Uuid, String) {
    (Uuid::new_v4(), String::new())
}

/// CPU time so far, once the function has gone back to sleep.
async fn settled_cpu(function: &mut Function) -> f64 {
    function.ready().await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    cpu_millis(&function.process)
}

/// Times a batch of each of the first kinds, one for each of `timings`.
async fn batches(function: &mut Function, timings: &mut [Timings]) {
    let mut orders: Vec<_> = (0..BATCH).map(|_| new_order()).collect();
    for (kind, timing) in timings.iter_mut().enumerate() {
        let before = settled_cpu(function).await;
        for order in &mut orders {
            timing.wall.0.push(send(function, kind, order).await);
        }
        timing.cpu.0.push((settled_cpu(function).await - before) / BATCH as f64);
    }
}

impl Entry {
    fn kinds(&self) -> usize {
        if self.contender.is_ours { 4 } else { 3 }
    }

    async fn round(&mut self) {
        let start = Instant::now();
        let mut cold = Function::start(&mut self.command).await;
        send(&mut cold, 0, &mut new_order()).await;
        self.cold.wall.0.push(millis(start.elapsed()));
        self.cold.cpu.0.push(settled_cpu(&mut cold).await);
        batches(&mut cold, &mut self.young).await;
        drop(cold);
        let kinds = self.kinds();
        batches(&mut self.function, &mut self.warm[..kinds]).await;
    }

    fn headline(&self) -> [f64; 4] {
        let peak = peak_megabytes(&self.function.process);
        [self.cold.cpu.median(), self.warm[0].cpu.median(), self.warm[1].cpu.median(), peak]
    }
}

pub async fn run(rounds: usize, contenders: Vec<Contender>) {
    let database = database::over_tls().await;
    File::create("target/bench/functions.log").unwrap();
    let mut entries = Vec::new();
    for contender in contenders {
        let mut command = command(&contender, &database);
        let function = Function::start(&mut command).await;
        entries.push(Entry {
            contender,
            command,
            function,
            cold: Timings::default(),
            young: Default::default(),
            warm: Default::default(),
        });
    }
    for round in 0..WARM_UP_ROUNDS + rounds {
        let mut order: Vec<&mut Entry> = entries.iter_mut().collect();
        fastrand::shuffle(&mut order);
        for entry in order {
            if round == WARM_UP_ROUNDS {
                (entry.cold, entry.young, entry.warm) = Default::default();
            }
            entry.round().await;
        }
    }
    report(&entries);

    table(&["", "Request", "CPU, ms", "p50, ms", "p99, ms", "Calls", "Read units", "Write units"]);
    for entry in &mut entries {
        let mut order = new_order();
        for (kind, (label, _)) in KINDS.iter().enumerate().take(entry.kinds()) {
            let Usage { calls, read_units, write_units } =
                database.meter.measure(send(&mut entry.function, kind, &mut order)).await;
            let (name, Timings { cpu, wall }) = (&entry.contender.name, &entry.warm[kind]);
            let (cpu, p50, p99) = (cpu.median(), wall.median(), wall.quantile(0.99));
            println!(
                "| {name} | {label} | {cpu:.3} | {p50:.2} | {p99:.2} | {calls} | {read_units} | {write_units} |"
            );
        }
    }
}

fn report(entries: &[Entry]) {
    let measures = ["Cold start CPU, ms", "New order CPU, ms", "Replay CPU, ms", "Peak memory, MB"];
    let rows: Vec<_> =
        entries.iter().map(|entry| (&*entry.contender.name, entry.headline())).collect();
    table(&[&[""], &measures[..], &["Cold start wall, ms", "Artifact, MB"]].concat());
    for (entry, (name, [cold, new, replay, peak])) in entries.iter().zip(&rows) {
        let (wall, size) = (
            entry.cold.wall.median(),
            contenders::size(&entry.contender.artifact) as f64 / 1048576.0,
        );
        println!(
            "| {name} | {cold:.2} | {new:.3} | {replay:.3} | {peak:.1} | {wall:.1} | {size:.1} |"
        );
    }

    table(&["In a new process", "First 100 orders, CPU, ms", "First 100 replays, CPU, ms"]);
    for Entry { contender, young: [new, replay], .. } in entries {
        println!("| {} | {:.3} | {:.3} |", contender.name, new.cpu.median(), replay.cpu.median());
    }

    if entries.iter().all(|entry| entry.contender.is_ours) {
        return;
    }
    table(&["idempost's lead over", "Cold start", "New order", "Replay", "Memory"]);
    let [(_, ours), .., no_jitter, textbook, (_, node), (_, python)] = rows[..] else {
        unreachable!()
    };
    let powertools = ("The better Powertools", std::array::from_fn(|i| node[i].min(python[i])));
    for (name, theirs) in [powertools, textbook, no_jitter] {
        let ratios = theirs.iter().zip(ours).map(|(theirs, ours)| format!("{:.2}×", theirs / ours));
        println!("| {name} | {} |", ratios.collect::<Vec<_>>().join(" | "));
    }
    std::fs::write("target/bench/compare.svg", chart::svg(measures, &rows)).unwrap();
}
