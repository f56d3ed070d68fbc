//! A shop's worst day, ended with nothing but the manual's commands.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use idempost::testing::{Fault, Reply, events};
use serde_json::{Value, json};
use trials::{pretend::*, world::*};
use uuid::Uuid;

use crate::{body, faults::crash_after_charge, shop};

/// Calls a second, while the providers recover.
const LIMIT: usize = 10;

/// Runs the command on the steps table, and gives what it printed.
async fn idempost(world: &World, arguments: &[&str]) -> String {
    let mut command = world.command_for(env!("CARGO_BIN_EXE_trial-idempost")).await;
    command.args(arguments).args(["--table", &world.tables.steps]);
    let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn token_of(world: &World, order_id: &Value) -> String {
    idempost(world, &["steps", "--find", order_id.as_str().unwrap()]).await[..36].into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_three_hour_outage_ends_with_the_books_right_and_the_alarms_clear() {
    let world = shop().await;
    let function =
        world.start_as(world.command().await.env("AWS_LAMBDA_MAX_CONCURRENCY", "8")).await;
    let buy = async |card, within| {
        function.invoke(&checkout(Uuid::new_v4(), 1, card), within).await.unwrap()
    };

    // One buyer is charged, and then Stripe denies all knowledge of the intent.
    let unlucky = checkout(Uuid::new_v4(), 1, VISA);
    crash_after_charge(&world, &unlucky).await;
    let unlucky_id = world.orders().await.remove(0)["orderId"].take();
    let lost = std::mem::take(&mut world.pretend.books().intents);
    world.pretend.books().keys.clear();
    assert_eq!(world.tick_after(1).await["parkedSteps"], 1);

    // The mail service will never take one buyer's receipt.
    let hopeless_id = body(&buy(VISA, AMPLE).await)["orderId"].take();
    world.provider_wire.inject(|_| Some(Fault::Before(Reply::Error(422, ""))));
    assert_eq!(world.tick_after(1).await["parkedSteps"], 2);
    world.provider_wire.heal();

    // Others have just paid, or are in 3-D Secure, when both providers go down.
    join_all([VISA, VISA, VISA, THREE_D_SECURE].repeat(5).into_iter().map(|card| buy(card, AMPLE)))
        .await;
    world.provider_wire.inject(|_| Some(Fault::Before(Reply::Error(503, ""))));
    let mut tick = Value::Null;
    for _ in 0..9 {
        for answer in join_all([VISA; 4].map(|card| buy(card, Duration::from_secs(1)))).await {
            assert_eq!(answer["statusCode"], 503);
        }
        world.provider_wire.take_calls();
        world.advance(Duration::from_mins(20));
        tick =
            world.start().await.invoke(&events::schedule(), Duration::from_secs(3)).await.unwrap();
        let calls = world.provider_wire.take_calls();
        assert!(calls.values().all(|calls| *calls <= 20), "{calls:?}");
    }
    assert!(
        tick["oldestStepSeconds"].as_u64() > Some(900) && tick["parkedSteps"].as_u64() > Some(2),
        "{tick}"
    );
    let summary = idempost(&world, &["steps"]).await;
    assert!(summary.contains("receipt, parked") && summary.lines().count() <= 24, "{summary}");

    // They come back, with a rate limit.
    let refusals = Arc::new(AtomicUsize::new(0));
    let (refused, mut taken) = (refusals.clone(), Vec::<Instant>::new());
    world.provider_wire.inject(move |_| {
        taken.retain(|at| at.elapsed() < Duration::from_secs(1));
        if taken.len() < LIMIT {
            taken.push(Instant::now());
            return None;
        }
        refused.fetch_add(1, SeqCst);
        Some(Fault::Before(Reply::Error(429, "")))
    });
    let hopeless = token_of(&world, &hopeless_id).await;
    assert!(idempost(&world, &["show", &hopeless]).await.contains("422"));
    idempost(&world, &["discard", &hopeless, "--reason", "the address does not exist"]).await;
    assert!(!idempost(&world, &["resume", "--name", "receipt"]).await.starts_with("0 "));

    // Stripe's support confirms the unlucky buyer's payment.
    let token = token_of(&world, &unlucky_id).await;
    idempost(&world, &["settle", &token, r#"{"status":"succeeded"}"#]).await;
    for _ in 0..30 {
        // The limit goes by real time.
        tokio::time::sleep(Duration::from_secs(1)).await;
        tick = world.tick_after(10).await;
        if tick["unfinishedSteps"] == 0 && world.steps().await.is_empty() {
            break;
        }
    }
    assert_eq!(
        (&tick["parkedSteps"], &tick["oldestStepSeconds"], &tick["isPartial"]),
        (&json!(0), &json!(0), &json!(false))
    );
    assert_eq!(idempost(&world, &["steps"]).await, "0 listed, 0 parked\n");
    assert_eq!(function.invoke(&unlucky, AMPLE).await.unwrap()["statusCode"], 201);
    assert!(refusals.load(SeqCst) > 0, "the limit was never met");

    // The two things that people did outside the system.
    world.pretend.books().intents.extend(lost);
    world.pretend.books().mails.push(("by hand".into(), hopeless_id));
    assert_eq!(
        world.audit(&function, "").await.len(),
        2 + 15,
        "nobody who got a 503 and left was charged"
    );
}
