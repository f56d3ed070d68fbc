//! Buyers, their twins and rival finishers, on a checkout with a flaky provider.
//!
//! A charge goes on to a second step, which books it under a version check and leaves a timer for
//! a refund through a provider without keys. Some commits are refused for a while, and some runs
//! meet their deadline after their call has returned.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::types::Update;
use aws_smithy_async::time::TimeSource;
use futures_util::future::join_all;
use idempost::{BoxError, Commit, Idempotency, LogLine, Outcome, Run, Setback, Step, StepStatus};
use serde_json::json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{
    Reached, for_each_seed, mayhem, up_to,
    world::{Clock, SKEW, World},
};
use crate::support::{provider::*, *};

const DEADLINE: Duration = Duration::from_secs(2);
const STOCK: usize = 2;
/// The input is the amount, which also tells the buyers apart.
const CHARGE: Step<u32> = Step::new("charge");
const BOOK: Step<u32> = Step::new("book");
/// With the time at which it is due.
const REFUND: Step<(u32, SystemTime), ()> = Step::new("refund");

struct Checkout {
    charges: Provider,
    bookings: Provider,
    /// Its keys are not relied on: every call that it takes is a payment.
    refunds: Provider,
    clock: Clock,
    reached: Reached,
    /// Whether steps still meet trouble between their call and their commit.
    is_troubled: Mutex<bool>,
    /// What must never happen. A panic in a step would be caught.
    wrongs: Mutex<Vec<&'static str>>,
}

impl Checkout {
    /// Spoils some commits, after their step's call has returned.
    async fn trouble(&self, commit: Commit) -> Commit {
        let is_troubled = *self.is_troubled.lock().unwrap();
        let mishap = if is_troubled { fastrand::u8(..8) } else { u8::MAX };
        self.reached.note("a commit was refused", mishap == 0);
        self.reached.note("a version check failed", mishap == 1);
        self.reached.note("a run met its deadline", mishap == 2);
        let never = Update::builder().table_name("business").key("pk", s("nothing"));
        let never = never.update_expression("REMOVE x").condition_expression("attribute_exists(x)");
        match mishap {
            0 => commit.write(never.build().unwrap()),
            1 => commit.write_or_rerun(never.build().unwrap()),
            2 => std::future::pending().await,
            _ => commit,
        }
    }
}

async fn charge(checkout: Arc<Checkout>, cents: u32, run: Run) -> Result<Commit, BoxError> {
    run.once(|| checkout.charges.call(cents.into(), &run)).await?;
    let give_back = Update::builder().table_name("business").key("pk", s("stock"));
    let give_back =
        give_back.update_expression("ADD units :one").expression_attribute_values(":one", n(1));
    let commit = match cents {
        DECLINED => Commit::new(response(402, "declined")).write(give_back.build()?),
        _ => Commit::next(&BOOK, &cents).write(put("business", run.token())),
    };
    Ok(checkout.trouble(commit).await)
}

async fn book(checkout: Arc<Checkout>, cents: u32, run: Run) -> Result<Commit, BoxError> {
    run.once(|| checkout.bookings.call(cents.into(), &run)).await?;
    let due = run.now() + up_to(5000);
    let commit =
        Commit::new(response(201, cents.to_string())).later_at(&REFUND, &(cents, due), due);
    Ok(checkout.trouble(commit).await)
}

/// The manual's recipe for money that is owed through a provider without keys.
async fn refund(
    checkout: Arc<Checkout>,
    (cents, due): (u32, SystemTime),
    run: Run,
) -> Result<Commit<()>, BoxError> {
    if run.now() < due || checkout.clock.now() + SKEW < due {
        checkout.wrongs.lock().unwrap().push("a timer ran early");
    }
    let pay = async || {
        if fastrand::u8(..4) == 0 && *checkout.is_troubled.lock().unwrap() {
            checkout.reached.note("a first run sent nothing", run.is_first());
            return Err(Setback::not_sent("the connection was refused").into());
        }
        match run.is_first() {
            true => checkout.refunds.call(cents.into(), &run).await,
            false if checkout.refunds.books().cents.contains_key(&run.token()) => Ok(()),
            false if run.since_first() < DEADLINE * 4 => Err("it may be on its way".into()),
            false => Err(Setback::needs_person("it was never paid").into()),
        }
    };
    run.once(pay).await.map(Commit::new)
}

fn note(reached: &Reached, line: &LogLine) {
    let done = line.step.filter(|run| run.step == "charge" && line.outcome == Outcome::StepDone);
    let by = done.map(|run| &run.run_by);
    let is_request = by.is_some_and(|by| by.starts_with("request"));
    reached.note("charged by its request", by.is_some_and(|by| by == line.request_id));
    reached.note("charged by a retry", is_request && by.is_some_and(|by| by != line.request_id));
    reached.note("charged by a finisher", by.is_some() && !is_request);
    reached.note("a run failed", line.outcome == Outcome::StepFailed);
    let cause = line.cause.as_deref().unwrap_or_default();
    reached.note("a twin waited in vain", cause.contains("another run"));
    reached.note("declined", line.status == 402);
    reached.note("sold out", line.status == 422);
}

async fn simulate(reached: &Reached) {
    // In calm weather nothing dies, DynamoDB answers, and the clocks are right.
    let is_calm = fastrand::u8(..3) == 0;
    let world = World::new();
    let checkout = Arc::new(Checkout {
        charges: Provider::default(),
        bookings: Provider::default(),
        refunds: Provider::default(),
        clock: world.clock,
        reached: reached.clone(),
        is_troubled: true.into(),
        wrongs: Mutex::default(),
    });
    let providers = [&checkout.charges, &checkout.bookings, &checkout.refunds];
    for provider in providers {
        provider.books().is_flaky = true;
        provider.books().latency = up_to(100);
    }
    world.put(json!({"pk": {"S": "stock"}, "units": {"N": STOCK.to_string()}}));
    let wire = world.wire();
    if !is_calm {
        mayhem(&wire, false);
    }
    let instance = || {
        let reached = reached.clone();
        let client = if is_calm { world.true_client(&wire) } else { world.client(&wire) };
        Idempotency::new(client, "records")
            .lookup(fastrand::choice(LOOKUPS).unwrap())
            .steps_table("steps")
            .timers_table("timers")
            .step_with(&CHARGE, &checkout, charge)
            .step_with(&BOOK, &checkout, book)
            .step_with(&REFUND, &checkout, refund)
            .log_to(move |line| note(&reached, line))
    };
    let lifetime = || if !is_calm && fastrand::u8(..3) == 0 { up_to(400) } else { DEADLINE * 2 };
    let keys = HashMap::from([DECLINED, 1, 2, 3].map(|cents| (cents, key())));
    let buy = async |cents: u32| {
        let work = async |cents, _| {
            Ok(Commit::next(&CHARGE, &cents)
                .write_or(take_unit("business"), response(422, "sold out")))
        };
        let call = call(keys[&cents]).with_request_id(format!("request-{}", fastrand::u32(..)));
        (cents, instance().operation("buy").run(call.within(DEADLINE), Ok(cents), work).await)
    };
    let tick = async || instance().finish_steps(SystemTime::now() + DEADLINE).await;

    let client = async |cents| {
        let mut answers = Vec::new();
        for pause in &[300, 3000][..fastrand::usize(1..=2)] {
            sleep(up_to(*pause)).await;
            answers.extend(timeout(lifetime(), buy(cents)).await);
        }
        answers
    };
    let finisher = async |_| {
        for _ in 0..4 {
            sleep(up_to(3000)).await;
            reached.note("a finisher died", timeout(lifetime(), tick()).await.is_err());
            reached.note("a late landing", wire.land_late().await > 0);
        }
    };
    let clients = join_all([DECLINED, 1, 1, 2, 2, 3].map(client));
    let (answers, _) = tokio::join!(clients, join_all([0, 1].map(finisher)));

    // No client comes back. The schedule alone must be enough.
    wire.heal();
    *checkout.is_troubled.lock().unwrap() = false;
    providers.iter().for_each(|provider| provider.books().is_flaky = false);
    for _ in 0..4 {
        wire.land_late().await;
        sleep(Duration::from_mins(11)).await;
        tick().await.unwrap();
    }
    assert_eq!(*checkout.wrongs.lock().unwrap(), [""; 0]);

    let business = world.items("business");
    let (stock, paid): (Vec<_>, Vec<_>) =
        business.iter().partition(|item| item["pk"]["S"] == "stock");
    let paid: BTreeSet<Uuid> =
        paid.iter().map(|item| item["pk"]["S"].as_str().unwrap().parse().unwrap()).collect();
    let charged = checkout.charges.books().cents.clone();
    let buyers: BTreeSet<i64> = charged.values().copied().collect();
    assert_eq!(paid, charged.keys().copied().collect());
    assert_eq!(stock[0]["units"]["N"], (STOCK - paid.len()).to_string());
    assert_eq!((buyers.len(), checkout.bookings.books().cents.len()), (paid.len(), paid.len()));

    let left = instance().unfinished_steps().await.unwrap();
    assert!(
        left.iter().all(|step| step.name == "refund" && step.status == StepStatus::Parked),
        "{left:?}"
    );
    reached.note("a refund parked", !left.is_empty());
    assert_eq!(checkout.refunds.books().cents.len() + left.len(), paid.len(), "paid or parked");
    assert!(
        are_distinct(checkout.refunds.books().calls.iter().map(|call| call.0)),
        "a refund was sent twice"
    );
    for provider in providers {
        let books = provider.books();
        assert!(
            are_distinct(books.calls.iter().filter(|call| call.1).map(|call| call.0)),
            "two first runs"
        );
        let is_repeated = !are_distinct(books.returned.iter().copied());
        reached.note("a call was repeated in a storm", is_repeated);
        assert!(!(is_calm && is_repeated), "a call that had returned was made again");
    }
    for (cents, answer) in
        answers.into_iter().flatten().filter(|(_, answer)| answer.status() != 503)
    {
        assert_eq!(answer.status() == 201, buyers.contains(&cents.into()), "{answer:?}");
        assert_replay(&buy(cents).await.1, &answer);
    }
}

fn are_distinct(mut tokens: impl Iterator<Item = Uuid>) -> bool {
    let mut seen = BTreeSet::new();
    tokens.all(|token| seen.insert(token))
}

#[test]
fn money_stock_and_timers_add_up_in_every_interleaving_tried() {
    // Tokens are random whatever the seed, so the rarest path needs many tries to be sure.
    for_each_seed(160, simulate);
}
