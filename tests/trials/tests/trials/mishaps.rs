//! Steps and messages that go wrong, in a real process.

use std::{collections::BTreeSet, time::Duration};

use aws_sdk_dynamodb::types::AttributeValue::S;
use idempost::testing::{Fault, Reply, TestDb, events};
use serde_json::{Value, json};
use trials::world::*;
use uuid::Uuid;

const TIMEOUT: Duration = Duration::from_secs(3);

async fn world() -> World {
    World::with_stock(crate::program("MISHAPS_TEST_BINARY", env!("CARGO_BIN_EXE_mishaps")), STOCK)
        .await
}

fn order(body: Value) -> Value {
    events::post("/", "alice", Uuid::new_v4(), body)
}

async fn leave(world: &World, chains: impl IntoIterator<Item = &str>) {
    let later = Value::from_iter(chains.into_iter().map(|mishap| json!([mishap])));
    let answer = world.start().await.invoke(&order(json!({"later": later})), AMPLE).await.unwrap();
    assert_eq!(answer["statusCode"], 200);
}

/// How many outside calls the steps with this mishap have made.
fn calls(world: &World, mishap: &str) -> usize {
    world.pretend.books().mails.iter().filter(|mail| mail.1 == mishap).count()
}

/// A mishap after the call, in a request or the finisher, anywhere in a chain. The write that
/// stores the call's value may meet a fault too.
async fn run(chain: Value, in_request: bool, fault: Option<Fault>) {
    let world = world().await;
    let case = format!("{chain}, in a request: {in_request}, {fault:?}");
    let request = order(if in_request { json!({"now": chain}) } else { json!({"later": [chain]}) });
    let mut updates = if in_request { 1.. } else { 0.. };
    world.db.wire().inject(move |call| {
        fault.clone().filter(|_| call == "UpdateItem" && updates.next() == Some(1))
    });
    let answer = world.start().await.invoke(&request, TIMEOUT).await.unwrap();
    assert_eq!(answer["statusCode"], if in_request { 503 } else { 200 }, "{case}");
    for _ in 0..2 {
        world.advance(Duration::from_mins(1));
        let tick = world.start().await.invoke(&events::schedule(), TIMEOUT).await.unwrap();
        assert_eq!(tick["unfinishedSteps"], 1, "{case}");
    }
    world.db.put(&world.tables.shop, [("pk", S("mended".into()))]).await;
    world.db.wire().land_late().await;
    let function = world.start().await;
    world.until_quiet(&function).await;
    assert_eq!(function.invoke(&request, AMPLE).await.unwrap()["statusCode"], 200, "{case}");
    let mails = world.pretend.books().mails.clone();
    let steps = chain.as_array().unwrap().len();
    let tokens = BTreeSet::from_iter(mails.iter().map(|mail| &mail.0));
    assert_eq!((mails.len(), tokens.len()), (steps, steps), "{case}");
}

#[test]
fn no_trouble_with_a_commit_repeats_a_call() {
    let faults = [None, Some(Fault::After(Reply::Reset)), Some(Fault::Late(Reply::Reset))];
    let mut cases = Vec::new();
    for mishap in ["Stale", "Refused", "Deadline"] {
        for chain in [json!([mishap]), json!([mishap, "None"]), json!(["None", mishap])] {
            for in_request in [true, false] {
                cases.extend(faults.clone().map(|fault| run(chain.clone(), in_request, fault)));
            }
        }
    }
    crate::run_apart(cases);
}

#[tokio::test]
async fn a_step_that_kills_its_process_is_the_only_one_to_park() {
    let world = world().await;
    leave(&world, ["Kill"].into_iter().chain(["Dawdle"; 5])).await;
    for minutes in [0, 2, 2, 4, 11, 11, 11] {
        world.advance(Duration::from_mins(minutes));
        world.start().await.invoke(&events::schedule(), TIMEOUT).await;
    }
    assert!(calls(&world, "Kill") >= 3, "it went on killing");
    let tick = world.tick_after(120).await;
    assert_eq!((&tick["parkedSteps"], &tick["unfinishedSteps"]), (&json!(1), &json!(1)));
    assert!(calls(&world, "Dawdle") <= 10, "each neighbour is cut off at most once");
}

#[tokio::test]
async fn steps_that_block_are_each_sent_once_and_the_tick_answers_in_time() {
    let world = world().await;
    leave(&world, ["Block"; 32]).await;
    let tick =
        world.start().await.invoke(&events::schedule(), Duration::from_secs(15)).await.unwrap();
    assert_eq!((&tick["finishedSteps"], calls(&world, "Block")), (&json!(32), 32));
}

#[tokio::test]
async fn code_that_is_still_blocked_after_its_tick_ends_with_its_process() {
    let world = world().await;
    leave(&world, ["Freeze", "None"]).await;
    let mut function = world.start().await;
    assert_eq!(function.invoke(&events::schedule(), TIMEOUT).await.unwrap()["finishedSteps"], 1);
    let exit = async {
        while function.child.try_wait().unwrap().is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(AMPLE, exit).await.unwrap();
}

#[tokio::test]
async fn a_panic_in_a_step_or_a_message_harms_no_other() {
    let world = world().await;
    leave(&world, ["Panic", "Dawdle"]).await;
    let function = world.start().await;
    assert_eq!(function.invoke(&events::schedule(), AMPLE).await.unwrap()["finishedSteps"], 1);
    let request = order(json!({"now": ["Panic"]}));
    assert_eq!(function.invoke(&request, AMPLE).await.unwrap()["statusCode"], 503);
    let batch = events::batch(
        ["None", "Panic", "None"]
            .iter()
            .zip(1..)
            .map(|(body, id)| events::message(id, json!(body))),
    );
    assert_eq!(events::failures(&function.invoke(&batch, AMPLE).await.unwrap()), ["2"]);
    world.tick_after(1).await;
    assert_eq!(calls(&world, "Panic"), 2, "each keeps its call's value");
}

#[tokio::test]
async fn a_client_that_is_derived_from_ours_goes_where_it_is_told() {
    let (world, elsewhere) = (world().await, TestDb::start());
    if elsewhere.url() != world.db.url() {
        let event = json!({"url": elsewhere.url()});
        assert_eq!(world.start().await.invoke(&event, AMPLE).await.unwrap(), 0);
    }
}
