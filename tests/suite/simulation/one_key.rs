//! Three callers with one key, on the shipped protocol and the real SDK, through seeded mayhem.

use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::types::Put;
use aws_smithy_async::time::TimeSource;
use futures_util::future::join_all;
use idempost::{Attempt, BoxError, Commit, Idempotency, Operation, Outcome, Response};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    Reached, for_each_seed, mayhem, up_to,
    world::{Committed, SKEW, World},
};
use crate::support::*;

const KEY: &str = "6f1c2a9e-3b7d-4e58-9a41-0c5d8e7f2b13";
const DEADLINE: Duration = Duration::from_secs(2);
/// Short enough to pass in the middle of a run.
const RETENTION: Duration = Duration::from_secs(4);

#[derive(Debug)]
struct Answered {
    payload: u8,
    from: SystemTime,
    until: SystemTime,
    response: Response,
}

/// Takes a unit of stock, under a version check, and leaves a receipt. Each answer begins with
/// its payload and is unique.
async fn buy(payload: u8, attempt: Attempt) -> Result<Commit, BoxError> {
    let price = attempt.get("business", [("pk", s("price"))]).await?.unwrap();
    let unchanged = Put::builder()
        .table_name("business")
        .condition_expression("version = :version")
        .expression_attribute_values(":version", price["version"].clone())
        .set_item(Some(price));
    let receipt = format!("{payload} {}", fastrand::u64(..));
    Ok(Commit::new(response(201, &*receipt))
        .write(put("business", &receipt))
        .write_or_rerun(unchanged.build()?)
        .write_or(take_unit("business"), response(422, receipt)))
}

async fn invoke(operation: &Operation, world: &World, payload: u8, flaky: bool) -> Answered {
    let (from, call) = (world.clock.now(), call(KEY).with_request_id("shared").within(DEADLINE));
    let work = |payload, attempt| async move {
        if flaky && fastrand::u8(..10) == 0 {
            return Err("the work failed".into());
        }
        buy(payload, attempt).await
    };
    let response = operation.run(call, Ok(payload), work).await;
    Answered { payload, from, until: world.clock.now(), response }
}

async fn simulate(reached: &Reached) {
    let world = World::new();
    let set_stock =
        || world.put(json!({"pk": {"S": "stock"}, "units": {"N": fastrand::u8(..2).to_string()}}));
    let set_price = || {
        world.put(json!({"pk": {"S": "price"}, "version": {"N": fastrand::u32(..).to_string()}}))
    };
    set_stock();
    set_price();

    let wire = world.wire();
    mayhem(&wire, true);
    let operation = || {
        let log = reached.clone();
        let idempotency = Idempotency::new(world.client(&wire), "records").log_to(move |line| {
            log.note(
                "created after a retry",
                line.outcome == Outcome::Created && line.attempts > 1,
            );
            log.note(
                "replayed after a retry",
                line.outcome == Outcome::Replayed && line.attempts > 1,
            );
            log.note("refusal replayed", line.outcome == Outcome::Replayed && line.status == 422);
            log.note("key reused", line.outcome == Outcome::KeyReused);
            log.note("defect", line.outcome == Outcome::Defect);
            let cause = line.cause.as_deref().unwrap_or_default();
            log.note(
                "deadline",
                line.outcome == Outcome::Unknown && cause.contains("did not answer"),
            );
            log.note(
                "given up under throttling",
                line.outcome == Outcome::Unknown && cause.contains("Throttling"),
            );
            log.note(
                "defect while unsettled",
                line.outcome == Outcome::Unknown && cause.contains("AccessDenied"),
            );
        });
        let idempotency = idempotency.retention(RETENTION / 2, RETENTION).unwrap();
        idempotency.lookup(fastrand::choice(LOOKUPS).unwrap()).operation("buy")
    };

    let caller = async |payload| {
        let mut answers = Vec::new();
        for pause in [60, 3000, 3000] {
            sleep(up_to(pause)).await;
            let lifetime = if fastrand::u8(..5) == 0 { up_to(200) } else { DEADLINE * 2 };
            let answered = timeout(lifetime, invoke(&operation(), &world, payload, true)).await;
            reached.note("crash", answered.is_err());
            assert!(
                answered.is_ok() || lifetime < DEADLINE,
                "Lambda would have killed the function"
            );
            answers.extend(answered);
        }
        answers
    };
    let commits = || world.history.lock().unwrap().len();
    let land_late = async || {
        let (before, landed) = (commits(), wire.land_late().await);
        reached.note("late send committed", landed > 0 && commits() > before);
        reached.note("late send refused", landed > 0 && commits() == before);
    };
    let meddler = async {
        for pause in [100, 100, 300, 1000, 1000, 2000, 2000, 2000, 2000] {
            sleep(up_to(pause)).await;
            match fastrand::u8(..5) {
                0 => set_stock(),
                1 => set_price(),
                2 => reached.note("record swept", world.sweep()),
                _ => land_late().await,
            }
        }
    };
    let (answers, ()) = tokio::join!(join_all([1, 1, fastrand::u8(1..3)].map(caller)), meddler);
    let mut answers: Vec<Answered> = answers.into_iter().flatten().collect();

    // Guarantee 4: once DynamoDB works, one resend settles the key, with nothing to wait out.
    wire.heal();
    let last = invoke(&operation(), &world, 1, false).await;
    assert!(last.response.status().as_u16() < 500, "{last:?}");
    answers.push(last);
    land_late().await;
    sleep(DEADLINE).await;
    check(&world, &answers, reached);
}

fn check(world: &World, answers: &[Answered], reached: &Reached) {
    let history = world.history.lock().unwrap().clone();
    // Guarantee 1: one commit until its record expires, and writes only with their record.
    assert!(history.windows(2).all(|pair| pair[0].expires <= pair[1].at + SKEW), "{history:#?}");
    reached.note("key used again after expiry", history.len() > 1);
    let mut receipts: Vec<String> = world
        .items("business")
        .iter()
        .map(|item| item["pk"]["S"].as_str().unwrap().into())
        .collect();
    receipts.retain(|pk| pk != "stock" && pk != "price");
    let mut created: Vec<String> =
        history.iter().filter(|c| c.status == 201).map(|c| c.body.clone()).collect();
    receipts.sort();
    created.sort();
    assert_eq!(receipts, created);

    for answered in answers {
        let Answered { payload, from, until, response } = answered;
        assert!(*until <= *from + DEADLINE);
        let mut live =
            history.iter().filter(|commit| commit.at <= *until && commit.expires + SKEW > *from);
        let same_request = |commit: &Committed| commit.body.starts_with(&payload.to_string());
        let justified = match response.status().as_u16() {
            500 | 503 => !response.headers().contains_key("idempotency-expires"),
            // Guarantee 3: a 409 means that a different request holds the key.
            409 => live.any(|commit| !same_request(commit)),
            // Guarantee 2: any other answer is one that was stored, for this very request.
            status => live.any(|c| {
                same_request(c) && c.status == status && c.body.as_bytes() == &response.body()[..]
            }),
        };
        assert!(justified, "{answered:#?} against {history:#?}");
    }
    for commit in &history {
        let is_first = |a: &&Answered| {
            &a.response.body()[..] == commit.body.as_bytes() && !is_replay(&a.response)
        };
        let firsts = answers.iter().filter(is_first).count();
        assert!(firsts <= 1, "two callers were told that they created {commit:?}");
        reached.note("committed, and its writer never knew", firsts == 0);
    }
}

#[test]
fn the_four_guarantees_hold_in_every_interleaving_tried() {
    for_each_seed(250, simulate);
}
