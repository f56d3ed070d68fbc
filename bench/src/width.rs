//! The library and the local server, on small and large inputs.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::Instant,
};

use aws_sdk_dynamodb::types::{AttributeValue::S, Put};
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use idempost::{
    Call, Commit, Idempotency, Operation, Response,
    testing::{
        engine::{self, Database},
        post,
    },
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    contenders,
    database::{self, ORDERS, RECORDS},
    lambda,
    measure::{Samples, millis, table, thread_cpu_millis},
};

const REQUESTS: usize = 300;

pub async fn run() {
    let server = contenders::ours("idempost");
    let database = Database::memory().unwrap();
    // On another thread, so that this thread's CPU time is the library's and the SDK's alone.
    let engine_runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let url = engine_runtime.spawn(database::serve(database.clone())).await.unwrap();
    let idempotency = Idempotency::new(engine::client(&url, engine::connector()), RECORDS);
    let operation =
        idempotency.log_to(|line| drop(std::hint::black_box(line.to_emf()))).operation("width");

    table(&["Input", "New: CPU, ms", "New: wall, ms", "Replay: CPU, ms", "Replay: wall, ms"]);
    let small = json!({"quantity": 1});
    for (records, label) in [(1000, "1,000 records"), (1_000_000, "1,000,000 records")] {
        fill(&database, records);
        time(&operation, &format!("1 write, {label}"), &small, 1, 100).await;
    }
    time(&operation, "99 writes", &small, 99, 100).await;
    for kilobytes in [1, 300] {
        let bytes = kilobytes * 1024;
        let lines: Value =
            (0..bytes / 32).map(|i| json!({"sku": format!("sku-{i:05}"), "units": 12})).collect();
        time(
            &operation,
            &format!("{kilobytes} KB of fields, one string"),
            &json!("x".repeat(bytes)),
            1,
            100,
        )
        .await;
        time(&operation, &format!("{kilobytes} KB of fields, small objects"), &lines, 1, 100).await;
        let nested = (0..100).fold(lines, |inner, _| json!({"a": inner}));
        time(&operation, &format!("{kilobytes} KB of fields, 100 levels down"), &nested, 1, 100)
            .await;
        time(&operation, &format!("{kilobytes} KB of response"), &small, 1, bytes).await;
    }
    engine_runtime.shutdown_background();
    local_server(&server).await;
}

/// Adds items the size of an order's record.
fn fill(database: &Database, records: usize) {
    let record = |_| json!({"pk": {"S": format!("idempost#{}", Uuid::new_v4())}, "x": {"S": "x".repeat(500)}});
    for _ in 0..records / 1000 {
        let items = serde_json::from_value((0..1000).map(record).collect()).unwrap();
        database.import_items(RECORDS, items, Default::default()).unwrap();
    }
}

async fn time(
    operation: &Operation,
    label: &str,
    fields: &Value,
    writes: usize,
    response_bytes: usize,
) {
    let body = r#"{"a":"bcdefghi"}"#.repeat(response_bytes / 16);
    let work = |_, _| async {
        let mut commit = Commit::new(Response::new(body.clone().into()));
        for _ in 0..writes {
            commit = commit.write(
                Put::builder()
                    .table_name(ORDERS)
                    .item("pk", S(Uuid::new_v4().to_string()))
                    .build()?,
            );
        }
        Ok(commit)
    };
    let keys: Vec<Uuid> = (0..REQUESTS).map(|_| Uuid::new_v4()).collect();
    print!("| {label} |");
    for replay in [false, true] {
        let (mut cpu, mut wall) = (Samples::default(), Samples::default());
        for key in &keys {
            let call = Call::from_lambda(&post("/", "alice", key, ""));
            let (start, cpu_start) = (Instant::now(), thread_cpu_millis());
            let response = operation.run(call, Ok(fields), work).await;
            cpu.0.push(thread_cpu_millis() - cpu_start);
            wall.0.push(millis(start.elapsed()));
            assert_eq!(
                (
                    response.status().as_u16(),
                    response.headers().contains_key("idempotent-replayed")
                ),
                (200, replay)
            );
        }
        print!(" {:.2} | {:.2} |", cpu.median(), wall.median());
    }
    println!();
}

async fn local_server(program: &std::path::Path) {
    let data = format!("target/bench/{}.db", Uuid::new_v4());
    let mut command = lambda::command(program, "http://127.0.0.1:9", ORDERS, RECORDS);
    let mut server =
        command.args(["--port", "0", "--data", &data]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let banner = lines.next().unwrap().unwrap();
    let url =
        format!("{}/orders", banner.split(' ').find(|word| word.starts_with("http")).unwrap());
    std::thread::spawn(move || lines.count());

    let client = Client::builder(TokioExecutor::new()).build_http();
    let connection = async |keys: &[Uuid]| {
        let mut latencies = Vec::new();
        for key in keys {
            let request = hyper::Request::post(&url)
                .header("authorization", "Bearer alice")
                .header("idempotency-key", key.to_string());
            let body = Full::new(Bytes::from(r#"{"productId":"sku-1","quantity":2}"#));
            let start = Instant::now();
            let response = client.request(request.body(body).unwrap()).await.unwrap();
            assert_eq!(response.status(), 201);
            response.collect().await.unwrap();
            latencies.push(millis(start.elapsed()));
        }
        latencies
    };
    table(&["`idempost serve`", "Connections", "Requests a second", "p50, ms", "p99, ms"]);
    for connections in [1, 64] {
        let keys: Vec<Uuid> = (0..6400).map(|_| Uuid::new_v4()).collect();
        for label in ["new orders", "replays"] {
            let start = Instant::now();
            let latencies = Samples(
                join_all(keys.chunks(keys.len() / connections).map(&connection)).await.concat(),
            );
            let rate = keys.len() as f64 / start.elapsed().as_secs_f64();
            println!(
                "| {label} | {connections} | {rate:.0} | {:.2} | {:.2} |",
                latencies.median(),
                latencies.quantile(0.99)
            );
        }
    }
    server.kill().unwrap();
    server.wait().unwrap();
    for suffix in ["", "-wal", "-shm"] {
        std::fs::remove_file(format!("{data}{suffix}")).unwrap();
    }
}
