//! The rest of a service: its own events, clients, log lines and indexes, and its panics.

use std::{
    io::Write,
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_sdk_dynamodb::Client;
use idempost::{Call, Commit, Function, Run, Step, events::Event, testing::events};
use serde_json::json;

use crate::{
    steps::{Till, accepted},
    support::*,
};

const TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::test]
async fn its_own_events_reach_its_handler_run_once_and_are_never_taken_for_a_tick() {
    let till = Till::open(0).await;
    let operation = till.idempotency().operation("nightly");
    let nightly = move |event: Event| {
        let operation = operation.clone();
        async move {
            let work = async |(), _| Ok(Commit::new(key()));
            Ok(operation.perform(Call::from_event(&event), Ok(()), work).await.into_result()?)
        }
    };
    let function = Function::new(&till.idempotency()).event(nightly);
    let invoke = async |event| events::invoke(&function, &event, TIMEOUT).await.unwrap();
    let scheduled =
        |id| json!({"id": id, "source": "aws.events", "detail-type": "Scheduled Event"});

    let first = invoke(scheduled("a")).await;
    assert!(first.is_string() && invoke(scheduled("a")).await == first);
    assert_ne!(invoke(scheduled("b")).await, first);
    // An `id` of the user's own is not a delivery's, and may be the same every night.
    let input = json!({"job": "nightly", "id": "x"});
    assert_ne!(invoke(input.clone()).await, invoke(input).await);
    assert!(invoke(json!({"Records": [{"eventSource": "aws:s3"}]})).await.is_string());
    for tick in [events::schedule(), json!({"idempost": "Tik"})] {
        assert_eq!(invoke(tick).await["finishedSteps"], 0);
    }

    let only_finisher = Function::new(&till.idempotency());
    let tick = events::invoke(&only_finisher, &scheduled("a"), TIMEOUT).await.unwrap();
    assert_eq!(tick["finishedSteps"], 0);
}

#[tokio::test]
async fn a_second_client_reaches_only_a_plain_endpoint_that_is_named() {
    let shop = Shop::open().await;
    let list = async |variable, url| {
        let config = shop.db.env(&[(variable, url)]).aws_config();
        Client::new(&config).list_tables().send().await
    };
    for variable in ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_DYNAMODB"] {
        assert!(list(variable, shop.db.url()).await.unwrap().table_names().len() >= 2);
    }
    // Like every endpoint of AWS's, this one is `https://`.
    let refused = list("AWS_ENDPOINT_URL", "https://127.0.0.1:9").await.unwrap_err();
    assert!(format!("{refused:?}").contains("AWS is not called"), "{refused:?}");
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn its_own_lines_carry_the_invocations_ids_and_the_steps_token() {
    const SAY: Step<(), ()> = Step::new("say");
    let lines = Lines::default();
    let writer = lines.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    // With only one subscriber, tracing lets another test's thread switch a span off for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _subscribed = tracing::subscriber::set_default(subscriber);
    let till = Till::open(0).await;
    let say = async |(), run: Run| {
        tracing::info!("I am {}", run.token());
        Ok(Commit::new(()))
    };
    let idempotency = till.idempotency().step(&SAY, say);
    Till::ask(&idempotency, key(), || accepted().later(&SAY, &())).await;

    let mut context = lambda_http::Context::default();
    context.request_id = "r-1".into();
    context.xray_trace_id = Some("Root=1-2".into());
    context.deadline = soon().duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as u64;
    let tick = serde_json::value::to_raw_value(&events::schedule()).unwrap();
    Function::new(&idempotency).invoke(&tick, context).await.unwrap();

    let lines = String::from_utf8(lines.0.lock().unwrap().clone()).unwrap();
    let (before, token) = lines.lines().find_map(|line| line.split_once("I am ")).unwrap();
    let parts = [r#"requestId="r-1""#, r#"xrayTraceId="Root=1-2""#, &format!("token={token}")];
    assert!(parts.iter().all(|part| before.contains(part)), "{before}");
}

#[tokio::test]
async fn a_table_can_have_an_index() {
    let shop = Shop::open().await;
    let table = &shop.orders_table;
    for (pk, at) in [("a", 10), ("b", 9)] {
        shop.db.put(table, [("pk", s(pk)), ("buyer", s("alice")), ("at", n(at))]).await;
        shop.db.index(table, "by-buyer", &["buyer", "at:N"]).await;
    }
    let query = shop.db.client().query().table_name(table).index_name("by-buyer");
    let query =
        query.key_condition_expression("buyer = :b").expression_attribute_values(":b", s("alice"));
    let found = query.send().await.unwrap().items.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|item| &item["pk"])), [&s("b"), &s("a")]);
}

#[tokio::test]
async fn a_panic_in_the_work_or_the_handler_is_a_500_and_one_line() {
    let shop = Shop::open().await;
    let operation = shop.idempotency().operation("test");
    let function = Function::new(&shop.idempotency()).http(move |request| {
        let operation = operation.clone();
        async move {
            let call = Call::from_lambda(&request);
            match request.uri().path() {
                "/work" => operation.run(call, Ok(()), async |(), _| panic!("a bug")).await,
                "/read" => operation.read(call, async |_| panic!("a bug")).await,
                _ => panic!("a bug"),
            }
        }
    });
    for (count, path) in (1..).zip(["/work", "/read", "/handler"]) {
        let event = events::post(path, "alice", key(), "");
        assert_eq!(events::invoke(&function, &event, TIMEOUT).await.unwrap()["statusCode"], 500);
        assert!(shop.log().len() == count && shop.last_cause().contains("panicked"));
    }
}
