//! Every fault at every call to DynamoDB, Stripe and the mail service, whoever makes the call.
//!
//! Each of those meets both cards. It meets the four timings of the webhook in turn, or all of them
//! if `IDEMPOST_FULL_MATRIX` is set.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use idempost::testing::{Fault, Reply, events};
use serde_json::Value;
use tokio::sync::Notify;
use trials::{pretend::*, world::*};
use uuid::Uuid;

use crate::{body, run_apart, shop};

const TIMEOUT: Duration = Duration::from_secs(3);
/// A tick asks every shard for timers at once. Only the first of those counts as a call here.
const SHARDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Request,
    /// On a request that was killed as it began to create the intent.
    FinisherOfPayment,
    FinisherOfReceipt,
    Webhook,
    /// On 3-D Secure that the buyer has completed, or abandoned.
    Timer {
        is_paid: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Webhooks {
    /// Before Stripe has answered the call that caused them.
    Early,
    /// When all else is over, the newest first.
    Late,
    Doubled,
    Missing,
}

#[derive(Clone, Copy, Debug)]
enum Sequel {
    Retry,
    NoRetry,
    ChangedRequest,
    ChangedPrice,
}

#[derive(Clone, Debug)]
struct Case {
    victim: Victim,
    card: &'static str,
    call: usize,
    fault: Fault,
    kills: bool,
    webhooks: Webhooks,
    sequel: Sequel,
}

fn cases() -> Vec<Case> {
    use {Sequel::*, Webhooks::*};
    let victims = [
        (Victim::Request, VISA, 8),
        (Victim::Request, THREE_D_SECURE, 8),
        (Victim::FinisherOfPayment, VISA, 13),
        (Victim::FinisherOfPayment, THREE_D_SECURE, 13),
        (Victim::FinisherOfReceipt, VISA, 6),
        (Victim::Webhook, THREE_D_SECURE, 3),
        (Victim::Timer { is_paid: true }, THREE_D_SECURE, 9),
        (Victim::Timer { is_paid: false }, THREE_D_SECURE, 8),
    ];
    let faults = [
        (Fault::Before(Reply::Reset), false),
        (Fault::After(Reply::Reset), false),
        (Fault::Late(Reply::Reset), false),
        (Fault::Before(Reply::Hang), false),
        (Fault::After(Reply::Hang), false),
        (Fault::Before(Reply::Hang), true),
        (Fault::After(Reply::Hang), true),
        (Fault::Late(Reply::Hang), true),
    ];
    let is_full = std::env::var_os("IDEMPOST_FULL_MATRIX").is_some();
    let mut cases = Vec::new();
    for (victim, card, calls) in victims {
        for (call, index) in
            (0..calls).flat_map(|call| (0..faults.len()).map(move |index| (call, index)))
        {
            for (turn, webhooks) in [Early, Late, Doubled, Missing].into_iter().enumerate() {
                let (fault, kills) = faults[index].clone();
                let sequel =
                    [Retry, NoRetry, ChangedRequest, ChangedPrice][(turn + call + index / 2) % 4];
                if is_full || (call + index) % 4 == turn {
                    cases.push(Case { victim, card, call, fault, kills, webhooks, sequel });
                }
            }
        }
    }
    cases
}

/// Invokes a new process, whose `call`th call on either wire meets `fault`. Gives its answer.
pub async fn strike(
    world: &World,
    event: &Value,
    call: usize,
    fault: &Fault,
    kills: bool,
) -> Option<Value> {
    let function = world.start().await;
    let calls = Arc::new(AtomicUsize::new(0));
    let struck = Arc::new(Notify::new());
    for wire in [world.db.wire(), &world.provider_wire] {
        let (calls, struck, fault) = (calls.clone(), struck.clone(), fault.clone());
        let mut queries = 0..;
        wire.inject(move |name| {
            let counts = name != "Query" || queries.next().unwrap() % SHARDS == 0;
            let strikes = counts && calls.fetch_add(1, SeqCst) == call;
            strikes.then(|| struck.notify_one()).map(|()| fault.clone())
        });
    }
    let moment = async {
        struck.notified().await;
        // Time for a call that takes effect to do so.
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    // Only a provider that hangs has to be waited out.
    let hangs = matches!(fault, Fault::Before(Reply::Hang) | Fault::After(Reply::Hang));
    let answer = tokio::select! {
        answer = function.invoke(event, if hangs && !kills { TIMEOUT } else { AMPLE }) => answer,
        () = moment, if kills => None,
    };
    assert!(kills || answer.is_some(), "no answer before the deadline at call {call}, {fault:?}");
    assert!(calls.load(SeqCst) > call, "{fault:?} never struck call {call} of {event}");
    world.db.wire().heal();
    world.provider_wire.heal();
    answer
}

/// Kills a request when Stripe has charged its card, before it hears so.
pub async fn crash_after_charge(world: &World, request: &Value) {
    let function = world.start().await;
    world.provider_wire.inject(|name| (name == "confirm").then_some(Fault::After(Reply::Hang)));
    let is_charged =
        || world.pretend.books().intents.values().any(|intent| intent["status"] == "succeeded");
    let charged = async {
        while !is_charged() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        answer = function.invoke(request, AMPLE) => panic!("it was not killed: {answer:?}"),
        () = charged => world.provider_wire.heal(),
    }
}

async fn run(case: Case) {
    let world = shop().await;
    let name = format!("{case:?}");
    let key = Uuid::new_v4();
    let request = checkout(key, 1, case.card);
    let function = world.start().await;
    let authenticate = || world.move_intents("requires_action", "succeeded");
    if case.webhooks == Webhooks::Early && !matches!(case.victim, Victim::Webhook) {
        world.send_webhooks_early().await;
    }

    let mut answers = Vec::new();
    if case.victim == Victim::FinisherOfPayment {
        strike(&world, &request, 3, &Fault::Before(Reply::Hang), true).await;
        world.advance(2 * AMPLE);
    } else if case.victim != Victim::Request {
        answers.extend(function.invoke(&request, AMPLE).await);
    }
    let event = match case.victim {
        Victim::Request => request.clone(),
        Victim::FinisherOfPayment | Victim::FinisherOfReceipt => events::schedule(),
        Victim::Webhook => {
            authenticate();
            webhook(&world.pretend.books().events.last().unwrap().to_string(), world.db.now())
        }
        Victim::Timer { is_paid } => {
            is_paid.then(authenticate);
            // If its webhook came now, the timer would have nothing to do.
            let held_back = world.take_events();
            world.advance(Duration::from_mins(15));
            strike(&world, &events::schedule(), case.call, &case.fault, case.kills).await;
            world.pretend.books().events.splice(..0, held_back);
            Value::Null
        }
    };
    if !event.is_null() {
        let answer = strike(&world, &event, case.call, &case.fault, case.kills).await;
        answers.extend(
            answer.filter(|answer| case.victim == Victim::Request && answer["statusCode"] != 503),
        );
    }

    world.advance(2 * AMPLE);
    let was_bound = !world.orders().await.is_empty();
    match case.sequel {
        Sequel::NoRetry => {}
        Sequel::Retry => answers.push(function.invoke(&request, AMPLE).await.unwrap()),
        Sequel::ChangedPrice => {
            let stock = world.db.client().update_item().table_name(&world.tables.shop);
            let stock =
                stock.key("pk", S("sku#lamp".into())).update_expression("SET cents = :cents");
            stock.expression_attribute_values(":cents", N("9900".into())).send().await.unwrap();
            answers.push(function.invoke(&request, AMPLE).await.unwrap());
        }
        Sequel::ChangedRequest => {
            let answer = function.invoke(&checkout(key, 2, case.card), AMPLE).await.unwrap();
            assert_eq!(answer["statusCode"] == 409, was_bound, "{name}");
        }
    }
    // Only a buyer who has been given the client secret can authenticate.
    let is_abandoned = case.victim == Victim::Timer { is_paid: false };
    let will_pay = !answers.is_empty() && !is_abandoned;
    will_pay.then(authenticate);
    if matches!(case.webhooks, Webhooks::Early | Webhooks::Doubled) {
        let events = world.take_events();
        let times = if case.webhooks == Webhooks::Doubled { 2 } else { 1 };
        world.deliver(&function, &vec![events; times].concat()).await;
    }
    world.until_quiet(&function).await;
    // What was held back lands once all the rest is over, and may itself leave a step.
    tokio::join!(world.db.wire().land_late(), world.provider_wire.land_late());
    if case.webhooks != Webhooks::Missing {
        world.deliver(&function, &Vec::from_iter(world.take_events().into_iter().rev())).await;
    }

    let paid = world.audit(&function, &name).await;
    let orders = world.orders().await;
    assert!(orders.len() <= 1 && (!will_pay || paid.len() == 1), "{name}: {orders:?}");
    assert!(!was_bound || orders[0]["cents"] == 2500, "{name}");
    for answer in answers {
        assert_eq!(answer["statusCode"], if case.card == VISA { 201 } else { 202 }, "{name}");
        assert_eq!(body(&answer)["orderId"], orders[0]["orderId"], "{name}");
    }
}

#[test]
fn no_fault_loses_money_stock_or_a_receipt() {
    run_apart(cases().into_iter().map(run));
}
