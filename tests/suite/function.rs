//! The real `orders` binary behind a Runtime API.

use std::{collections::BTreeSet, io::Read, process::Stdio, time::Duration};

use serde_json::Value;

use crate::support::{lambda::*, *};

const TIMEOUT: Duration = Duration::from_secs(20);

#[tokio::test]
async fn every_sample_event_gets_its_answer_and_one_log_line() {
    let expected = [
        ("create-order.json", 201, "created"),
        ("create-order-rest.json", 201, "replayed"),
        ("create-order-key-reused.json", 409, "key_reused"),
        ("create-order-no-key.json", 400, "refused"),
        ("create-order-lambda-authorizer.json", 201, "created"),
        ("get-unknown-order.json", 404, "refused"),
    ];
    let files = std::fs::read_dir("events").unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(files.collect::<BTreeSet<_>>(), expected.iter().map(|case| case.0.into()).collect());

    let shop = Shop::open().await;
    let mut binary = shop.binary().await;
    let mut function =
        Process::start(binary.env("METRICS_NAMESPACE", "shop").stdout(Stdio::piped())).await;
    for (file, status, _) in expected {
        let event =
            serde_json::from_slice(&std::fs::read(format!("events/{file}")).unwrap()).unwrap();
        assert_eq!(function.invoke(&event, TIMEOUT).await.unwrap()["statusCode"], status, "{file}");
    }
    assert_eq!(shop.counts().await, (2, 2));

    let (mut stdout, mut log) = (function.child.stdout.take().unwrap(), String::new());
    drop(function);
    stdout.read_to_string(&mut log).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        lines.iter().map(|line| &line["outcome"]).collect::<Vec<_>>(),
        expected.map(|case| case.2)
    );
    assert_eq!(lines[0]["_aws"]["CloudWatchMetrics"][0]["Namespace"], "shop");
    assert!(!log.contains("example-token") && !log.contains("sku-1"), "{log}");
}

#[tokio::test]
async fn a_restarted_function_replays_with_the_configured_window() {
    let shop = Shop::open().await;
    let (mut binary, event) = (shop.binary().await, order_event(key(), 1));
    binary.env("RETRY_WINDOW_HOURS", "1").env("RETENTION_HOURS", "3");
    let mut first = Process::start(&mut binary).await.invoke(&event, TIMEOUT).await.unwrap();
    binary.env("RETRY_WINDOW_HOURS", "2");
    binary.env("AWS_ENDPOINT_URL_DYNAMODB", "").env("AWS_ENDPOINT_URL", shop.db.url());
    let second = Process::start(&mut binary).await.invoke(&event, TIMEOUT).await.unwrap();
    first["headers"]["idempotent-replayed"] = "true".into();
    assert_eq!(first, second);

    assert_eq!(shop.counts().await, (1, 1));
    let record = shop.records().await.remove(0);
    let retry_until: u64 =
        record["idempost"].as_m().unwrap()["retryUntil"].as_n().unwrap().parse().unwrap();
    assert_eq!(record["expiresAt"], n(retry_until + 2 * 3600));
}

#[test]
fn a_bad_setting_stops_start_up_and_is_named() {
    let stops = |settings: &[(&str, &str)], named: &str| {
        let mut binary =
            command(env!("CARGO_BIN_EXE_orders"), "http://127.0.0.1:9", "orders", "records");
        let output = binary.envs(settings.iter().copied()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && message.contains(named),
            "{settings:?}: {message}"
        );
    };
    for (name, value) in [
        ("ORDERS_TABLE", ""),
        ("IDEMPOTENCY_TABLE", "my table"),
        ("RETRY_WINDOW_HOURS", "0"),
        ("RETRY_WINDOW_HOURS", "1.5"),
        ("RETENTION_HOURS", "24"),
        ("RETENTION_HOURS", "4000000000"),
        ("IDEMPOTENCY_LOOKUP", "never"),
        ("AWS_SECRET_ACCESS_KEY", ""),
        ("SSL_CERT_FILE", "/nonexistent"),
        ("AWS_USE_FIPS_ENDPOINT", "yes"),
        ("AWS_ACCOUNT_ID_ENDPOINT_MODE", "off"),
    ] {
        stops(&[(name, value)], name);
    }
    stops(
        &[("AWS_SAM_LOCAL", "true"), ("AWS_ENDPOINT_URL_DYNAMODB", "")],
        "AWS_ENDPOINT_URL_DYNAMODB",
    );
}
