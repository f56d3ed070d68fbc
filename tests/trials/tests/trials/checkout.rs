//! Each thing that the buyer, the bank or Stripe can do to an order.

use std::{io::Read, process::Stdio, time::Duration};

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use futures_util::future::join_all;
use idempost::testing::{Fault, Process, Reply, events};
use serde_json::{Value, json};
use trials::{pretend::*, world::*};
use uuid::Uuid;

use crate::{
    body,
    faults::{crash_after_charge, strike},
    shop,
};

const SHORT: Duration = Duration::from_secs(2);
/// Of a request's calls, counting from 0.
const LAST_COMMIT: usize = 7;

async fn buy(function: &Process, card: &str) -> Value {
    function.invoke(&checkout(Uuid::new_v4(), 1, card), AMPLE).await.unwrap()
}

async fn get(function: &Process, user: &str, id: &Value) -> Value {
    let path = format!("/orders/{}", id.as_str().unwrap());
    let mut event = events::post(&path, user, "", "");
    event["requestContext"]["http"]["method"] = "GET".into();
    event["requestContext"]["routeKey"] = "GET /orders/{orderId}".into();
    function.invoke(&event, AMPLE).await.unwrap()
}

async fn state(world: &World) -> Value {
    world.orders().await.remove(0)["state"].take()
}

#[tokio::test]
async fn each_kind_of_request_gets_its_answer_and_a_retry_replays_it() {
    let world = shop().await;
    let function = world.start().await;
    // Two of a paid order's calls are its own reads, of the stock and of the order.
    for (units, card, status, calls) in [
        (2, VISA, 201, 6),
        (2, DECLINED, 402, 6),
        (98, "pm_mistyped", 402, 5),
        (99, VISA, 422, 3),
        (0, VISA, 400, 0),
        (1, "", 400, 0),
    ] {
        let event = checkout(Uuid::new_v4(), units, card);
        let first = function.invoke(&event, AMPLE).await.unwrap();
        let made: usize = world.db.wire().take_calls().values().sum();
        assert_eq!((&first["statusCode"], made), (&json!(status), calls), "{card}");
        assert!(
            status == 400 || function.invoke(&event, AMPLE).await.unwrap()["body"] == first["body"]
        );
        assert_eq!(world.stock().await, STOCK - 2);
        world.db.wire().take_calls();
    }
    let receipt = json!({"pk": {"S": world.steps().await[0]["pk"].as_s().unwrap()}});
    let stream = events::batch([events::change(&world.tables.steps, 1, receipt)]);
    function.invoke(&stream, AMPLE).await.unwrap();
    assert_eq!(world.db.wire().take_calls().values().sum::<usize>(), 3);
    assert_eq!(world.audit(&function, "").await[0]["cents"], 5000);
}

#[tokio::test]
async fn three_d_secure_is_paid_by_a_webhook_that_comes_twice_and_out_of_order() {
    let world = shop().await;
    let function = world.start().await;
    let answer = buy(&function, THREE_D_SECURE).await;
    let (id, secret) = (&body(&answer)["orderId"], &body(&answer)["clientSecret"]);
    assert!(answer["statusCode"] == 202 && secret.as_str().unwrap().contains("_secret_"));
    assert_eq!(body(&get(&function, "alice", id).await)["state"], "held");

    // The first try fails, and the buyer's second succeeds.
    world.move_intents("requires_action", "requires_payment_method");
    let so_far = world.pretend.books().events.clone();
    world.deliver(&function, &so_far).await;
    world.move_intents("requires_payment_method", "succeeded");
    let mut events = world.take_events();
    events.reverse();
    world.provider_wire.take_calls();
    world.deliver(&function, &[&events[..], &events[..]].concat()).await;
    assert_eq!(body(&get(&function, "alice", id).await)["state"], "paid");
    assert_eq!(get(&function, "bob", id).await["statusCode"], 404);
    assert_eq!(get(&function, "alice", &json!("junk")).await["statusCode"], 404);

    assert_eq!(world.audit(&function, "").await.len(), 1);
    assert_eq!(world.provider_wire.take_calls(), [("mail".into(), 1)].into());
}

#[tokio::test]
async fn an_abandoned_order_is_held_for_fifteen_minutes_with_no_alarm() {
    for status in ["requires_action", "requires_payment_method"] {
        let world = shop().await;
        let function = world.start().await;
        buy(&function, THREE_D_SECURE).await;
        world.move_intents("requires_action", status);
        let tick = world.tick_after(14).await;
        assert!(
            tick["oldestStepSeconds"] == 0
                && tick["parkedSteps"] == 0
                && state(&world).await == "held"
        );
        world.tick_after(1).await;
        assert_eq!((state(&world).await, world.stock().await), (json!("released"), STOCK));
        world.deliver(&function, &world.take_events()).await;
        assert!(world.audit(&function, status).await.is_empty());
    }
}

#[tokio::test]
async fn a_buyer_who_pays_just_before_the_cancel_wins_with_no_webhook() {
    let world = shop().await;
    let function = world.start().await;
    buy(&function, THREE_D_SECURE).await;
    let stripe = world.pretend.clone();
    world.provider_wire.inject(move |call| {
        let id = stripe.books().intents.keys().next()?.clone();
        (call == "cancel").then(|| stripe.books().change(&id, "succeeded")).and(None)
    });
    assert_eq!(world.audit(&function, "").await.len(), 1);
}

#[tokio::test]
async fn a_payment_that_is_processing_is_waited_for_however_it_ends() {
    for (status, paid) in [("succeeded", 1), ("requires_payment_method", 0)] {
        let world = shop().await;
        let function = world.start().await;
        assert_eq!(buy(&function, SLOW).await["statusCode"], 202);
        for minutes in [15, 24 * 60, 3 * 24 * 60] {
            assert_eq!(world.tick_after(minutes).await["unfinishedSteps"], 0);
            assert_eq!(state(&world).await, "held");
        }
        world.move_intents("processing", status);
        assert_eq!(world.audit(&function, status).await.len(), paid);
    }
}

#[tokio::test]
async fn a_payment_that_is_processing_for_a_month_sets_off_the_alarm() {
    let world = shop().await;
    buy(&world.start().await, SLOW).await;
    for (days, parked) in [(29, 0), (2, 1)] {
        assert_eq!(world.tick_after(days * 24 * 60).await["parkedSteps"], parked);
    }
    assert_eq!(state(&world).await, "held");
}

#[tokio::test]
async fn an_intent_that_is_cancelled_at_stripe_is_released_by_its_webhook() {
    let world = shop().await;
    let function = world.start().await;
    buy(&function, THREE_D_SECURE).await;
    world.move_intents("requires_action", "canceled");
    world.deliver(&function, &world.take_events()).await;
    assert_eq!(world.stock().await, STOCK);
    assert!(world.audit(&function, "").await.is_empty());
}

#[tokio::test]
async fn a_webhook_that_lands_before_the_steps_commit_is_not_undone() {
    let world = shop().await;
    world.send_webhooks_early().await;
    let function = world.start().await;
    assert_eq!(buy(&function, VISA).await["statusCode"], 201);
    // And if the request dies there, its retry need not ask Stripe.
    let event = checkout(Uuid::new_v4(), 1, VISA);
    strike(&world, &event, LAST_COMMIT, &Fault::Before(Reply::Hang), true).await;
    world.advance(AMPLE);
    assert_eq!(function.invoke(&event, AMPLE).await.unwrap()["statusCode"], 201);
    assert_eq!(world.audit(&function, "").await.len(), 2);
    assert_eq!(world.provider_wire.take_calls()["confirm"], 2);
}

#[tokio::test]
async fn a_saved_500_ends_paid_whether_stripe_had_acted_or_not() {
    for mishap in ["payment_intents", "confirm"]
        .into_iter()
        .flat_map(|call| [(call, Acts::Yes), (call, Acts::No)])
    {
        let world = shop().await;
        let function = world.start().await;
        world.pretend.books().next_500 = Some(mishap);
        assert_eq!(buy(&function, VISA).await["statusCode"], 201, "{mishap:?}");
        assert_eq!(world.audit(&function, &format!("{mishap:?}")).await.len(), 1);
    }
}

#[tokio::test]
async fn a_buyer_who_gave_up_in_an_outage_is_not_charged_afterwards() {
    // All of Stripe is down, or all but the creating of intents. The buyer is early in it, or late.
    for (spared, minutes) in [("", 25), ("", 1), ("payment_intents", 25), ("payment_intents", 1)] {
        let world = shop().await;
        let function = world.start().await;
        let down = Fault::Before(Reply::Error(503, ""));
        world.provider_wire.inject(move |call| (call != spared).then(|| down.clone()));
        let tries = [(); 3].map(|()| checkout(Uuid::new_v4(), 1, VISA));
        for event in &tries {
            assert_eq!(function.invoke(event, SHORT / 2).await.unwrap()["statusCode"], 503);
        }
        for _ in 0..4 {
            assert_eq!(world.tick_after(minutes).await["parkedSteps"], 0);
        }
        // Only an order that has an intent has to wait for Stripe.
        assert_eq!(world.stock().await, if spared.is_empty() { STOCK } else { STOCK - 3 });
        world.provider_wire.heal();
        // The longest back-off so far, and still within the hold if the buyer was late.
        world.tick_after(7).await;
        assert!(world.audit(&function, spared).await.is_empty());
        assert_eq!(function.invoke(&tries[0], AMPLE).await.unwrap()["statusCode"], 402);
    }
}

#[tokio::test]
async fn the_shops_own_mistake_is_not_taken_for_a_declined_card() {
    let world = shop().await;
    let function = world.start().await;
    world.pretend.books().refuses_currency = true;
    assert_eq!(buy(&function, VISA).await["statusCode"], 503);
    assert!(format!("{:?}", world.steps().await).contains("our parameter `currency`"));
    assert!(world.audit(&function, "").await.is_empty());
}

#[tokio::test]
async fn a_crash_after_the_charge_is_one_charge_though_stripe_has_forgotten_its_keys() {
    for minutes in [1, 48 * 60] {
        let world = shop().await;
        let event = checkout(Uuid::new_v4(), 1, VISA);
        crash_after_charge(&world, &event).await;
        world.pretend.books().keys.clear();
        assert_eq!(world.tick_after(minutes).await["finishedSteps"], 1);
        let function = world.start().await;
        assert_eq!(function.invoke(&event, AMPLE).await.unwrap()["statusCode"], 201);
        assert_eq!(world.audit(&function, "").await.len(), 1);
    }
}

#[tokio::test]
async fn only_a_fresh_signature_of_this_body_is_taken() {
    let world = shop().await;
    let function = world.start().await;
    buy(&function, THREE_D_SECURE).await;
    world.move_intents("requires_action", "succeeded");
    let (text, now) = (world.take_events().pop().unwrap().to_string(), world.db.now());
    let good = signature(WEBHOOK_SECRET, now, &text);
    for (header, status) in [
        (String::new(), 400),
        (signature("whsec_a_guess", now, &text), 400),
        (signature(WEBHOOK_SECRET, now, "another body"), 400),
        (signature(WEBHOOK_SECRET, now - Duration::from_secs(301), &text), 400),
        (good.replace("v1", "v0"), 400),
        // While a secret is being rolled, there is a signature for each.
        (good.replace("v1=", "v1=00ff,v1="), 200),
    ] {
        assert_eq!(state(&world).await, "held");
        let mut event = webhook(&text, now);
        event["headers"]["stripe-signature"] = header.clone().into();
        assert_eq!(function.invoke(&event, AMPLE).await.unwrap()["statusCode"], status, "{header}");
    }
    assert_eq!(state(&world).await, "paid");
}

#[tokio::test]
async fn an_event_that_is_not_ours_gets_a_200_and_changes_nothing() {
    let world = shop().await;
    let function = world.start().await;
    buy(&function, THREE_D_SECURE).await;
    let paid = |metadata| json!({"object": {"id": "pi_other", "status": "succeeded", "metadata": metadata}});
    let note = "x".repeat(135_000) + "CUT";
    for (kind, data) in [
        ("customer.created", json!({"object": {"id": "cus_1", "status": 7, "note": note}})),
        ("payment_intent.succeeded", paid(json!({}))),
        ("payment_intent.succeeded", paid(json!({"orderId": "another shop's"}))),
        ("payment_intent.succeeded", paid(json!({"orderId": Uuid::new_v4(), "note": note}))),
        ("v2.core.event_destination.ping", Value::Null),
    ] {
        let text = json!({"id": Uuid::new_v4(), "type": kind, "data": data}).to_string();
        let event = webhook(&text.replace("CUT", r"\ud83d"), world.db.now());
        assert_eq!(function.invoke(&event, AMPLE).await.unwrap()["statusCode"], 200, "{kind}");
    }
    assert!(state(&world).await == "held" && world.steps().await.is_empty());
}

#[tokio::test]
async fn a_payment_for_a_released_order_sets_off_the_alarm() {
    let world = shop().await;
    let function = world.start().await;
    buy(&function, DECLINED).await;
    world.move_intents("canceled", "succeeded");
    world.deliver(&function, &world.take_events()).await;
    assert_eq!(world.tick_after(0).await["parkedSteps"], 1);
    assert_eq!((state(&world).await, world.stock().await), (json!("released"), STOCK));
}

#[tokio::test]
async fn fifty_buyers_after_ten_lots_and_rival_finishers() {
    let world = shop().await;
    let function =
        world.start_as(world.command().await.env("AWS_LAMBDA_MAX_CONCURRENCY", "50")).await;
    world.db.wire().race(50);
    let buy =
        async |_| function.invoke(&checkout(Uuid::new_v4(), 10, VISA), 3 * AMPLE).await.unwrap();
    let answers = join_all((0..50).map(buy)).await;
    let count = |status| answers.iter().filter(|answer| answer["statusCode"] == status).count();
    assert_eq!([201, 422].map(count), [10, 40]);
    join_all((0..3).map(|_| world.tick_after(0))).await;
    assert_eq!(world.audit(&function, "").await.len(), 10);
    let calls = ["confirm", "mail", "payment_intents"].map(|call| (call.into(), 10));
    assert_eq!(world.provider_wire.take_calls(), calls.into());
}

#[tokio::test]
async fn no_secret_and_no_card_reaches_the_log() {
    let world = shop().await;
    let mut command = world.command().await;
    let mut function = world.start_as(command.stdout(Stdio::piped()).stderr(Stdio::piped())).await;
    let mut calls = 0..;
    world.provider_wire.inject(move |_| match calls.next().unwrap() % 7 {
        0 => Some(Fault::After(Reply::Reset)),
        3 => Some(Fault::Before(Reply::Error(401, "sk_test_pretend pm_card_visa"))),
        _ => None,
    });
    for card in [VISA, DECLINED, THREE_D_SECURE, "pm_mistyped"] {
        buy(&function, card).await;
    }
    world.deliver(&function, &world.take_events()).await;
    world.audit(&function, "").await;

    let mut output =
        function.child.stdout.take().unwrap().chain(function.child.stderr.take().unwrap());
    drop(function);
    let mut log = String::new();
    output.read_to_string(&mut log).unwrap();
    assert!(log.contains("step_failed") && log.contains("401"));
    assert!(
        !["sk_test", "whsec", "pm_", "_secret_"].iter().any(|secret| log.contains(secret)),
        "{log}"
    );
}

#[tokio::test]
async fn a_key_is_never_sent_in_the_clear_to_another_machine() {
    let world = shop().await;
    for variable in ["STRIPE_URL", "MAIL_URL"] {
        let mut command = world.command().await;
        let output =
            command.env(variable, "http://stripe.example").stderr(Stdio::piped()).output().unwrap();
        assert!(
            String::from_utf8(output.stderr)
                .unwrap()
                .contains(&format!("{variable} must begin with https"))
        );
    }
}

#[tokio::test]
async fn an_order_from_before_there_were_holds_can_be_read() {
    let (world, id) = (shop().await, Uuid::new_v4());
    let text = |text: &str| S(text.into());
    let order = [
        ("pk", text(&format!("order#{id}"))),
        ("orderId", text(&id.to_string())),
        ("buyer", text("jwt:local#alice")),
        ("sku", text("lamp")),
        ("units", N("1".into())),
        ("cents", N("2500".into())),
        ("state", text("declined")),
    ];
    world.db.put(&world.tables.shop, order).await;
    assert_eq!(body(&get(&world.start().await, "alice", &json!(id)).await)["state"], "released");
}

#[tokio::test]
async fn every_sample_event_is_taken() {
    let world = shop().await;
    let function = world.start().await;
    for (name, member, expected) in [
        ("checkout", "statusCode", json!(201)),
        ("restock", "batchItemFailures", json!([])),
        ("restock-fifo", "batchItemFailures", json!([])),
        ("new-step", "batchItemFailures", json!([])),
        ("tick", "finishedSteps", json!(1)),
    ] {
        let event = std::fs::read_to_string(format!("../../examples/checkout/events/{name}.json"));
        let event = event.unwrap().replace("StepsTable", &world.tables.steps);
        assert_eq!(
            function.invoke_as(name, event, AMPLE).await.unwrap()[member],
            expected,
            "{name}"
        );
    }
    assert_eq!(world.stock().await, STOCK - 1 + 15);
}
