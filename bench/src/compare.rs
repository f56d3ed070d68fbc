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
    contenders::{self, Contender, Kind},
    cost,
    database::{self, OverTls, Usage},
    lambda::{self, Process},
    measure::{Samples, millis, peak_megabytes, settled_cpu, table},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const LOG: &str = "target/bench/functions.log";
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
    function: Process,
    cold: Timings,
    /// The part of the cold start's CPU that comes after init.
    after_init: Samples,
    /// The first orders and replays after a cold start.
    young: [Timings; 2],
    warm: [Timings; 4],
}

fn command(contender: &Contender, database: &OverTls) -> Command {
    let mut command = lambda::command(&contender.program, &database.url);
    // Ours has its roots compiled in, as Node has, so it reads only the benchmark's own.
    let roots = if contender.kind == Kind::Ours { &database.authority } else { &database.roots };
    command
        // Lambda's credentials have a session token of about this size, which every call signs.
        .env("AWS_SESSION_TOKEN", "t".repeat(1000))
        .env("SSL_CERT_FILE", roots)
        .env("AWS_CA_BUNDLE", &database.roots)
        .env("NODE_EXTRA_CA_CERTS", &database.authority)
        .env("LLRT_EXTRA_CA_CERTS", &database.authority)
        // LLRT would call AWS's own host during init.
        .env("LLRT_SDK_CONNECTION_WARMUP", "0")
        .env("LLRT_NET_ALLOW", database.url.trim_start_matches("https://"))
        .envs(contender.variables.clone())
        .stdout(File::options().create(true).append(true).open(LOG).unwrap());
    command
}

/// An event of the kind at this index of `KINDS`, about the order with this key and location.
fn event(contender: &Contender, kind: usize, key: Uuid, location: &str) -> Value {
    let mut event = lambda::event("/orders", key, (contender.body)(if kind == 2 { 3 } else { 2 }));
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
async fn send(
    contender: &Contender,
    function: &Process,
    kind: usize,
    order: &mut (Uuid, String),
) -> f64 {
    let event = event(contender, kind, order.0, &order.1);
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

/// Times a batch of each of the first kinds, one for each of `timings`.
async fn batches(contender: &Contender, function: &Process, timings: &mut [Timings]) {
    let mut orders: Vec<_> = (0..BATCH).map(|_| new_order()).collect();
    for (kind, timing) in timings.iter_mut().enumerate() {
        let before = settled_cpu(function).await;
        for order in &mut orders {
            timing.wall.0.push(send(contender, function, kind, order).await);
        }
        timing.cpu.0.push((settled_cpu(function).await - before) / BATCH as f64);
    }
}

impl Entry {
    fn kinds(&self) -> usize {
        if self.contender.has_get { 4 } else { 3 }
    }

    async fn round(&mut self) {
        let start = Instant::now();
        let cold = Process::start(&mut self.command).await;
        cold.ready().await;
        let init_wall = millis(start.elapsed());
        let init_cpu = settled_cpu(&cold).await;
        let first_wall = send(&self.contender, &cold, 0, &mut new_order()).await;
        let cpu = settled_cpu(&cold).await;
        self.cold.wall.0.push(init_wall + first_wall);
        self.cold.cpu.0.push(cpu);
        self.after_init.0.push(cpu - init_cpu);
        batches(&self.contender, &cold, &mut self.young).await;
        drop(cold);
        let kinds = self.kinds();
        batches(&self.contender, &self.function, &mut self.warm[..kinds]).await;
    }

    /// Init has a whole core, and what follows it a fourteenth of one.
    fn first_answer(&self) -> f64 {
        self.cold.cpu.median() + 13.0 * self.after_init.median()
    }

    fn headline(&self) -> [f64; 4] {
        let peak = peak_megabytes(&self.function.child);
        [self.cold.cpu.median(), self.warm[0].cpu.median(), self.warm[1].cpu.median(), peak]
    }
}

pub async fn run(rounds: usize, contenders: Vec<Contender>) {
    let database = database::over_tls().await;
    File::create(LOG).unwrap();
    let mut entries = Vec::new();
    for contender in contenders {
        let mut command = command(&contender, &database);
        let function = Process::start(&mut command).await;
        entries.push(Entry {
            contender,
            command,
            function,
            cold: Timings::default(),
            after_init: Samples::default(),
            young: Default::default(),
            warm: Default::default(),
        });
    }
    for round in 0..WARM_UP_ROUNDS + rounds {
        let mut order: Vec<&mut Entry> = entries.iter_mut().collect();
        fastrand::shuffle(&mut order);
        for entry in order {
            if round == WARM_UP_ROUNDS {
                (entry.cold, entry.after_init, entry.young, entry.warm) = Default::default();
            }
            entry.round().await;
        }
    }
    report(&entries);

    table(&[
        "",
        "Request",
        "CPU, ms",
        "Calls",
        "Read units",
        "Write units",
        "Modelled latency, ms",
        "$ a million",
        "With logs",
    ]);
    database::model_latency(&database.meter.database);
    for Entry { contender, function, warm, .. } in &entries {
        let mut orders: Vec<_> = (0..41).map(|_| new_order()).collect();
        for (kind, (label, _)) in KINDS.iter().enumerate().take(2) {
            let (mut latency, logged) =
                (Samples::default(), || std::fs::metadata(LOG).unwrap().len());
            for order in &mut orders[1..] {
                latency.0.push(send(contender, function, kind, order).await);
            }
            let before = logged();
            let usage =
                database.meter.measure(send(contender, function, kind, &mut orders[0])).await;
            let (name, cpu, latency) = (&contender.name, warm[kind].cpu.median(), latency.median());
            let dollars = cost::of_request(&usage, cpu, latency);
            let with_logs = dollars + cost::of_logs(logged() - before);
            let Usage { calls, read_units, write_units } = usage;
            println!(
                "| {name} | {label} | {cpu:.3} | {calls} | {read_units} | {write_units} | {latency:.1} | {dollars:.2} | {with_logs:.2} |"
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

    table(&[
        "In a new process",
        "After init, CPU, ms",
        "That in warm orders",
        "First answer at 128 MB, ms",
        "First 100 orders, CPU, ms",
        "First 100 replays, CPU, ms",
    ]);
    for entry @ Entry { contender, young: [new, replay], .. } in entries {
        let after_init = entry.after_init.median();
        println!(
            "| {} | {after_init:.2} | {:.1} | {:.1} | {:.3} | {:.3} |",
            contender.name,
            after_init / entry.warm[0].cpu.median(),
            entry.first_answer(),
            new.cpu.median(),
            replay.cpu.median()
        );
    }

    let (peers, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry.contender.kind == Kind::Powertools);
    if peers.is_empty() {
        return;
    }
    let figures = |entry: &Entry| [&[entry.first_answer()], &entry.headline()[..]].concat();
    table(&[
        "Lead over the best Powertools",
        "First answer",
        "Cold start",
        "New order",
        "Replay",
        "Memory",
    ]);
    for entry in others {
        let lead = |(index, ours): (usize, f64)| {
            let best = peers
                .iter()
                .min_by(|a, b| figures(a)[index].total_cmp(&figures(b)[index]))
                .unwrap();
            format!("{:.2}× {}", figures(best)[index] / ours, best.contender.name)
        };
        let leads: Vec<String> = figures(entry).into_iter().enumerate().map(lead).collect();
        println!("| {} | {} |", entry.contender.name, leads.join(" | "));
    }
    std::fs::write("target/bench/compare.svg", chart::svg(measures, &rows)).unwrap();
}
