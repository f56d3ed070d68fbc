//! Buyers, their twins and rival finishers, on a checkout with a flaky provider.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::types::Update;
use futures_util::future::join_all;
use idempost::{BoxError, Commit, Idempotency, Outcome, Run, Step};
use serde_json::json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Reached, for_each_seed, mayhem, up_to, world::World};
use crate::support::*;

const DEADLINE: Duration = Duration::from_secs(2);
const STOCK: usize = 2;
/// The input is the buyer. Buyer 0's card is declined.
const CHARGE: Step<u8> = Step::new("charge");
const RECEIPT: Step<u8, ()> = Step::new("receipt");

#[derive(Default)]
struct Provider {
    is_flaky: bool,
    /// What was done for whom, once for each token.
    done: HashMap<Uuid, (&'static str, u8)>,
    told_first: BTreeSet<Uuid>,
}

async fn outside(
    provider: &Mutex<Provider>,
    what: &'static str,
    buyer: u8,
    run: &Run,
) -> Result<(), BoxError> {
    let mishap = {
        let mut provider = provider.lock().unwrap();
        // Not a panic, which the protocol would catch.
        if run.is_first() && !provider.told_first.insert(run.token()) {
            provider.done.insert(Uuid::new_v4(), ("a second first run", buyer));
        }
        let mishap = if provider.is_flaky { fastrand::u8(..8) } else { u8::MAX };
        if mishap != 0 && buyer != 0 {
            provider.done.insert(run.token(), (what, buyer));
        }
        mishap
    };
    sleep(up_to(if mishap == 2 { 4000 } else { 100 })).await;
    if mishap < 2 { Err("the connection was reset".into()) } else { Ok(()) }
}

fn give_back() -> Update {
    let update = Update::builder()
        .table_name("business")
        .key("pk", s("stock"))
        .update_expression("ADD units :one");
    update.expression_attribute_values(":one", n(1)).build().unwrap()
}

async fn simulate(reached: &Reached) {
    let (world, provider) =
        (World::new(), Arc::new(Mutex::new(Provider { is_flaky: true, ..Provider::default() })));
    world.put(json!({"pk": {"S": "stock"}, "units": {"N": STOCK.to_string()}}));
    let wire = world.wire();
    mayhem(&wire, false);
    let instance = || {
        let (charges, receipts, log) = (provider.clone(), provider.clone(), reached.clone());
        Idempotency::new(world.client(&wire), "records")
            .lookup(fastrand::choice(LOOKUPS).unwrap())
            .steps_table("steps")
            .step(&CHARGE, move |buyer, run| {
                let provider = charges.clone();
                async move {
                    outside(&provider, "charge", buyer, &run).await?;
                    Ok(match buyer {
                        0 => Commit::new(response(402, "declined")).write(give_back()),
                        _ => Commit::new(response(201, run.token().to_string()))
                            .write(put("business", run.token()))
                            .later(&RECEIPT, &buyer),
                    })
                }
            })
            .step(&RECEIPT, move |buyer, run| {
                let provider = receipts.clone();
                async move { outside(&provider, "receipt", buyer, &run).await.map(Commit::new) }
            })
            .log_to(move |line| {
                let by = line
                    .step
                    .filter(|run| run.step == "charge" && line.outcome == Outcome::StepDone)
                    .map(|run| &run.run_by);
                log.note("charged by its request", by.is_some_and(|by| by == line.request_id));
                log.note(
                    "charged by a retry",
                    by.is_some_and(|by| by != line.request_id && by.starts_with("request")),
                );
                log.note("charged by a finisher", by.is_some_and(|by| !by.starts_with("request")));
                log.note("a run failed", line.outcome == Outcome::StepFailed);
                log.note(
                    "a twin waited in vain",
                    line.cause.as_ref().is_some_and(|cause| cause.contains("another run")),
                );
                log.note("declined", line.status == 402);
                log.note("sold out", line.status == 422);
            })
    };
    let lifetime = || if fastrand::u8(..3) == 0 { up_to(400) } else { DEADLINE * 2 };
    let keys = [(); 4].map(|()| key());
    let buy = async |buyer: u8| {
        let work = |buyer: u8, _| async move {
            Ok(Commit::next(&CHARGE, &buyer)
                .write_or(take_unit("business"), response(422, "sold out")))
        };
        let call = call(keys[usize::from(buyer)])
            .with_request_id(format!("request-{}", fastrand::u32(..)));
        (buyer, instance().operation("buy").run(call.within(DEADLINE), Ok(buyer), work).await)
    };
    let tick = async || instance().finish_steps(SystemTime::now() + DEADLINE).await;

    let client = async |buyer| {
        let mut answers = Vec::new();
        for pause in &[300, 3000][..fastrand::usize(1..=2)] {
            sleep(up_to(*pause)).await;
            answers.extend(timeout(lifetime(), buy(buyer)).await);
        }
        answers
    };
    let finisher = async |_| {
        for _ in 0..3 {
            sleep(up_to(3000)).await;
            reached.note("a finisher died", timeout(lifetime(), tick()).await.is_err());
            reached.note("a late landing", wire.land_late().await > 0);
        }
    };
    let (answers, _) =
        tokio::join!(join_all([0, 1, 1, 2, 2, 3].map(client)), join_all([0, 1].map(finisher)));

    // No client comes back. The schedule alone must be enough.
    wire.heal();
    provider.lock().unwrap().is_flaky = false;
    for _ in 0..3 {
        wire.land_late().await;
        sleep(Duration::from_mins(11)).await;
        tick().await.unwrap();
    }
    assert_eq!(world.items("steps"), [(); 0].map(|()| json!(0)));

    let (business, done) = (world.items("business"), provider.lock().unwrap().done.clone());
    let (stock, paid): (Vec<_>, Vec<_>) =
        business.iter().partition(|item| item["pk"]["S"] == "stock");
    let paid: BTreeSet<Uuid> =
        paid.iter().map(|item| item["pk"]["S"].as_str().unwrap().parse().unwrap()).collect();
    assert_eq!(
        paid,
        done.iter().filter(|(_, done)| done.0 == "charge").map(|(token, _)| *token).collect()
    );
    assert_eq!(stock[0]["units"]["N"], (STOCK - paid.len()).to_string());
    let expected: BTreeSet<_> = paid
        .iter()
        .flat_map(|token| ["charge", "receipt"].map(|what| (what, done[token].1)))
        .collect();
    assert_eq!((done.len(), done.values().copied().collect()), (2 * paid.len(), expected.clone()));
    assert_eq!(expected.len(), done.len(), "a buyer paid twice");
    for (buyer, answer) in
        answers.into_iter().flatten().filter(|(_, answer)| answer.status() != 503)
    {
        assert_eq!(answer.status() == 201, expected.contains(&("charge", buyer)), "{answer:?}");
        assert_replay(&buy(buyer).await.1, &answer);
    }
}

#[test]
fn money_stock_and_receipts_add_up_in_every_interleaving_tried() {
    for_each_seed(80, simulate);
}
