//! Every fault at every call to DynamoDB and to the provider, the finisher's too, and then every sequel.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use futures_util::{StreamExt, stream};
use idempost::testing::{Fault, Reply, events};
use serde_json::Value;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::world::*;

const TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Request,
    /// On a request that was killed as it began to charge.
    FinisherOfCharge,
    FinisherOfReceipt,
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
    /// Each victim makes five: a request reads twice, reserves, charges and settles, and a
    /// finisher lists, reads, claims, calls the provider and commits.
    call: usize,
    fault: Fault,
    kills: bool,
    sequel: Sequel,
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for victim in [Victim::Request, Victim::FinisherOfCharge, Victim::FinisherOfReceipt] {
        for (call, sequel) in (0..5).flat_map(|call| {
            [Sequel::Retry, Sequel::NoRetry, Sequel::ChangedRequest, Sequel::ChangedPrice]
                .map(|sequel| (call, sequel))
        }) {
            let mut add = |fault, kills| cases.push(Case { victim, call, fault, kills, sequel });
            for timing in [Fault::Before, Fault::After] {
                add(timing(Reply::Reset), false);
                add(timing(Reply::Hang), false);
                add(timing(Reply::Hang), true);
            }
            add(Fault::Late(Reply::Hang), true);
            add(Fault::Late(Reply::Reset), false);
        }
    }
    cases
}

/// Invokes a new process, whose `call`th call on either wire meets `fault`. Gives its answer.
async fn strike(
    world: &World,
    event: &Value,
    call: usize,
    fault: &Fault,
    kills: bool,
) -> Option<Value> {
    let (function, calls, struck) =
        (world.start().await, Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
    for wire in [world.db.wire(), &world.provider_wire] {
        let (calls, struck, fault) = (calls.clone(), struck.clone(), fault.clone());
        wire.inject(move |_| {
            (calls.fetch_add(1, SeqCst) == call).then(|| (struck.notify_one(), fault.clone()).1)
        });
    }
    let moment = async {
        struck.notified().await;
        // Time for a call that takes effect to do so.
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let answer = tokio::select! {
        answer = function.invoke(event, TIMEOUT) => Some(answer.expect("an answer before the deadline")),
        () = moment, if kills => None,
    };
    assert!(calls.load(SeqCst) > call, "the fault never struck");
    world.db.wire().heal();
    world.provider_wire.heal();
    answer
}

async fn run(case: Case) {
    let (world, key, name) = (World::new().await, Uuid::new_v4(), format!("{case:?}"));
    let (function, request, tick) =
        (world.start().await, checkout(key, 1, "visa"), events::schedule());
    let mut answers = Vec::new();
    match case.victim {
        Victim::Request => {}
        Victim::FinisherOfCharge => {
            strike(&world, &request, 3, &Fault::Before(Reply::Hang), true).await;
            tokio::time::sleep(TIMEOUT).await;
        }
        Victim::FinisherOfReceipt => answers.extend(function.invoke(&request, AMPLE).await),
    }
    let is_request = case.victim == Victim::Request;
    let answer = strike(
        &world,
        if is_request { &request } else { &tick },
        case.call,
        &case.fault,
        case.kills,
    )
    .await;
    answers.extend(answer.filter(|answer| is_request && answer["statusCode"] != 503));

    let was_bound = !world.items(1).await.is_empty();
    if let Sequel::ChangedPrice = case.sequel {
        let price = world
            .db
            .client()
            .update_item()
            .table_name(&world.tables[0].1)
            .key("pk", S("sku#lamp".into()));
        price
            .update_expression("SET cents = :cents")
            .expression_attribute_values(":cents", N("9900".into()))
            .send()
            .await
            .unwrap();
    }
    match case.sequel {
        Sequel::NoRetry => {}
        Sequel::Retry | Sequel::ChangedPrice => {
            answers.push(function.invoke(&request, AMPLE).await.unwrap())
        }
        Sequel::ChangedRequest => {
            let answer = function.invoke(&checkout(key, 2, "visa"), AMPLE).await.unwrap();
            assert_eq!(answer["statusCode"], if was_bound { 409 } else { 201 }, "{name}");
        }
    }
    // What was held back lands once all the rest is over, and may itself leave a step.
    for _ in 0..2 {
        for _ in 0..50 {
            if world.steps().await.is_empty() {
                break;
            }
            if function.invoke(&tick, AMPLE).await.unwrap()["finishedSteps"] == 0 {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        }
        tokio::join!(world.db.wire().land_late(), world.provider_wire.land_late());
    }

    let orders = world.audit(&name).await;
    assert_eq!(orders.len(), world.items(1).await.len(), "{name}");
    assert!(!was_bound || orders[0]["cents"] == 2500, "{name}");
    for answer in answers {
        assert_eq!(answer["statusCode"], 201, "{name}");
        assert_eq!(
            answer["body"].as_str().unwrap().parse::<Value>().unwrap()["orderId"],
            orders[0]["orderId"],
            "{name}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_loses_money_stock_or_a_receipt() {
    // Most of a case's time is spent waiting for a deadline. A named server may be a slow one.
    let at_once = if std::env::var_os("IDEMPOST_TEST_ENDPOINT").is_some() { 4 } else { 20 };
    stream::iter(cases())
        .for_each_concurrent(at_once, async |case| tokio::spawn(run(case)).await.unwrap())
        .await;
}
