//! `POST /checkout`, and providers of every temper.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use idempost::{
    Commit, Run, StatusCode, Step,
    testing::{Fault, Reply, events},
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::world::*;

#[tokio::test]
async fn a_checkout_is_paid_declined_or_sold_out_and_a_retry_replays_it() {
    let world = World::new().await;
    let function = world.start().await;
    for (units, card, status, calls) in [
        (2, "visa", 201, 4),
        (2, "declined", 402, 4),
        (9, "visa", 422, 3),
        (0, "visa", 400, 0),
        (1, "", 400, 0),
    ] {
        let event = checkout(Uuid::new_v4(), units, card);
        let first = function.invoke(&event, AMPLE).await.unwrap();
        // One of the calls is the work's own read of the stock.
        assert_eq!(
            (&first["statusCode"], world.db.wire().take_calls().values().sum()),
            (&json!(status), calls)
        );
        assert!(
            status == 400 || function.invoke(&event, AMPLE).await.unwrap()["body"] == first["body"]
        );
        world.db.wire().take_calls();
    }
    let receipt = json!({"pk": {"S": world.steps().await[0]["pk"]}});
    function
        .invoke(&events::batch([events::change(&world.tables[2].1, 1, receipt)]), AMPLE)
        .await
        .unwrap();
    assert_eq!(world.audit("").await[0]["cents"], 5000);
}

#[tokio::test]
async fn fifty_buyers_after_ten_units_and_rival_finishers() {
    let world = World::new().await;
    let function = idempost::testing::Process::start(
        world.command().await.env("AWS_LAMBDA_MAX_CONCURRENCY", "50"),
    )
    .await;
    world.db.wire().race(50);
    let buy = async |_| {
        function.invoke(&checkout(Uuid::new_v4(), 1, "visa"), AMPLE).await.unwrap()["statusCode"]
            .take()
    };
    let statuses = join_all((0..50).map(buy)).await;
    assert_eq!(
        [201, 422].map(|status| statuses.iter().filter(|got| **got == status).count()),
        [10, 40]
    );
    join_all(
        (0..3).map(async |_| world.start().await.invoke(&events::schedule(), AMPLE).await.unwrap()),
    )
    .await;
    assert_eq!(world.audit("").await.len(), 10);
    assert_eq!(
        world.provider_wire.take_calls(),
        [("charges".into(), 10), ("receipts".into(), 10)].into()
    );
}

#[tokio::test]
async fn an_answer_that_settles_nothing_is_tried_again() {
    let world = World::new().await;
    world.provider.lock().unwrap().refusals = vec![409, 503, 400];
    let function = world.start().await;
    assert_eq!(
        function.invoke(&checkout(Uuid::new_v4(), 1, "visa"), AMPLE).await.unwrap()["statusCode"],
        201
    );
    function.invoke(&events::schedule(), AMPLE).await.unwrap();
    assert_eq!(world.audit("").await.len(), 1);
}

#[tokio::test]
async fn a_provider_that_has_forgotten_the_key_is_not_asked_again() {
    let world = World::new().await;
    let (function, event) = (world.start().await, checkout(Uuid::new_v4(), 1, "visa"));
    world.provider_wire.inject(|_| Some(Fault::After(Reply::Reset)));
    assert_eq!(function.invoke(&event, Duration::from_secs(2)).await.unwrap()["statusCode"], 503);
    world.provider_wire.heal();
    world.provider.lock().unwrap().keys.clear();
    world.db.advance(Duration::from_hours(3));

    let invoke =
        async |event: &Value| events::invoke(&world.function(), event, AMPLE).await.unwrap();
    assert_eq!(invoke(&events::schedule()).await["parkedSteps"], 1);
    assert_eq!(invoke(&event).await["statusCode"], 503);
    assert_eq!(world.provider.lock().unwrap().made.len(), 1);
}

/// The pattern for a provider without keys: only the first run sends, and any other looks it up.
#[tokio::test]
async fn a_provider_without_keys_is_sent_to_at_most_once() {
    const SEND: Step<()> = Step::new("send");
    for (call, lands) in (1..=3).flat_map(|call| [(call, false), (call, true)]) {
        let (world, sent) = (World::new().await, Arc::new(Mutex::new(Vec::new())));
        let noted = sent.clone();
        let idempotency = world.db.idempotency().await.steps_table(&world.tables[2].1).step(
            &SEND,
            move |(), run: Run| {
                noted.lock().unwrap().extend(run.is_first().then(|| run.token()));
                let was_sent = noted.lock().unwrap().contains(&run.token());
                async move { Ok(Commit::new(idempost::json_response(StatusCode::OK, &was_sent)?)) }
            },
        );
        let (operation, key) = (idempotency.operation("pay"), Uuid::new_v4());
        let pay = || {
            operation.run(
                idempost::Call::from_lambda(&idempost::testing::post("/", "alice", key, "")),
                Ok(()),
                async |(), _| Ok(Commit::next(&SEND, &())),
            )
        };
        assert!(world.db.wire().crash_at(call, lands, pay()).await.is_none());
        world.db.advance(AMPLE);
        let (answer, _) = tokio::join!(pay(), pay());
        let sent = sent.lock().unwrap().len();
        assert!(sent <= 1 && answer.body() == &(sent == 1).to_string().into(), "call {call}");
    }
}

/// The rest of that pattern: "not found" is a no only once the provider can no longer be at work.
#[tokio::test]
async fn a_payment_that_is_not_found_is_refused_only_when_it_can_no_longer_land() {
    const SEND: Step<()> = Step::new("send");
    for (lands, status) in [(true, 201), (false, 402)] {
        let (world, has_landed) = (World::new().await, Arc::new(Mutex::new(false)));
        let found = has_landed.clone();
        let look_up = move |(), run: Run| {
            let status = match *found.lock().unwrap() {
                true => Ok(StatusCode::CREATED),
                false if run.since_first().as_secs() > 300 => Ok(StatusCode::PAYMENT_REQUIRED),
                false => Err("the payment is not there yet"),
            };
            async move { Ok(Commit::new(idempost::json_response(status?, &())?)) }
        };
        let idempotency = world.db.idempotency().await.steps_table(&world.tables[2].1);
        let operation = idempotency.step(&SEND, look_up).operation("pay");
        let request = idempost::testing::post("/", "alice", Uuid::new_v4(), "");
        let pay = async || {
            let call = idempost::Call::from_lambda(&request).within(Duration::from_secs(2));
            operation.run(call, Ok(()), async |(), _| Ok(Commit::next(&SEND, &()))).await.status()
        };
        for seconds in [200, 200] {
            assert_eq!(pay().await, 503);
            world.db.advance(Duration::from_secs(seconds));
        }
        *has_landed.lock().unwrap() = lands;
        assert_eq!(pay().await, status);
    }
}

#[tokio::test]
async fn every_sample_event_is_taken() {
    let world = World::new().await;
    let function = world.start().await;
    for (name, member, expected) in [
        ("checkout", "statusCode", json!(201)),
        ("restock", "batchItemFailures", json!([])),
        ("restock-fifo", "batchItemFailures", json!([])),
        ("new-step", "batchItemFailures", json!([])),
        ("tick", "finishedSteps", json!(1)),
    ] {
        let event = std::fs::read_to_string(format!("events/{name}.json"))
            .unwrap()
            .replace("StepsTable", &world.tables[2].1);
        assert_eq!(
            function.invoke_as(name, event, AMPLE).await.unwrap()[member],
            expected,
            "{name}"
        );
    }
    assert_eq!(world.stock().await, STOCK - 1 + 15);
}
