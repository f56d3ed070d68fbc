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
    axum::{Fields, outlive_clients},
    json_body,
    lambda_http::tower::ServiceExt,
    testing::{
        engine::{self, Database},
        post,
    },
};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{
    contenders,
    database::{self, ORDERS, RECORDS},
    lambda,
    measure::{Samples, millis, table, thread_cpu_millis},
};

const REQUESTS: usize = 300;

pub async fn run() {
    let server = contenders::ours("idempost", "idempost");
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
        database::fill(&database, records);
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
    hashing(&operation).await;
    under_axum(&operation).await;
    engine_runtime.shutdown_background();
    local_server(&server).await;
}

/// What the fields add to a replay, against the least that hashing them could cost.
async fn hashing(operation: &Operation) {
    #[derive(Serialize)]
    struct Line {
        units: u32,
        sku: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    }
    async fn compare(operation: &Operation, label: &str, fields: &impl Serialize) {
        async fn replay(operation: &Operation, key: Uuid, fields: &impl Serialize) -> f64 {
            let (call, start) =
                (Call::from_lambda(&post("/", "alice", key, "")), thread_cpu_millis());
            let work = |_, _| async { Ok(Commit::new(Response::default())) };
            assert_eq!(operation.run(call, Ok(fields), work).await.status(), 200);
            thread_cpu_millis() - start
        }
        let (keys, mut ours, mut floor) =
            ([Uuid::new_v4(), Uuid::new_v4()], Samples::default(), Samples::default());
        for _ in 0..REQUESTS {
            ours.0.push(
                replay(operation, keys[0], fields).await - replay(operation, keys[1], &()).await,
            );
            let start = thread_cpu_millis();
            std::hint::black_box(Sha256::digest(serde_json::to_vec(fields).unwrap()));
            floor.0.push(thread_cpu_millis() - start);
        }
        let (ours, floor) = (ours.median(), floor.median());
        println!("| {label} | {ours:.2} | {floor:.2} | {:.2}× |", ours / floor);
    }
    table(&["Hashing 300 KB", "CPU, ms", "`to_vec` and SHA-256, ms", "Ratio"]);
    let lines = |note: Option<&str>| -> Vec<Line> {
        (0..9600)
            .map(|i| Line { units: 12, sku: format!("sku-{i:05}"), note: note.map(Into::into) })
            .collect()
    };
    compare(operation, "Small objects", &json!(lines(None))).await;
    compare(operation, "Small structs, out of order", &lines(Some(""))).await;
    compare(operation, "The same, each with a `None`", &lines(None)).await;
}

/// The same endpoint, called directly and through a router.
async fn under_axum(operation: &Operation) {
    let operation = operation.clone();
    let create = async move |call: Call, Fields(fields): Fields<Value>| {
        operation.run(call, fields, |_, _| async { Ok(Commit::new(Response::default())) }).await
    };
    let router =
        outlive_clients(axum::Router::new().route("/", axum::routing::post(create.clone())));
    table(&["A new request's CPU, ms", "Direct", "Under axum"]);
    for bytes in [30, 60_000] {
        let (mut direct, mut routed) = (Samples::default(), Samples::default());
        for _ in 0..REQUESTS {
            let [one, other] = [(); 2]
                .map(|()| post("/", "alice", Uuid::new_v4(), json!("x".repeat(bytes)).to_string()));
            let start = thread_cpu_millis();
            assert_eq!(
                create(Call::from_lambda(&one), Fields(json_body(one.body()))).await.status(),
                200
            );
            let middle = thread_cpu_millis();
            assert_eq!(router.clone().oneshot(other).await.unwrap().status(), 200);
            direct.0.push(middle - start);
            routed.0.push(thread_cpu_millis() - middle);
        }
        println!("| {bytes} bytes | {:.3} | {:.3} |", direct.median(), routed.median());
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
    let mut command = lambda::command(program, "http://127.0.0.1:9");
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
