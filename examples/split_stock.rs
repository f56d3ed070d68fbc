//! One item takes one transaction at a time. Stock that is split over eight takes eight, and no
//! buyer is refused while any part has a unit.
//!
//!     cargo run --release --example split_stock

use std::time::{Duration, Instant};

use aws_sdk_dynamodb::types::{
    AttributeValue::{N, S},
    ConditionCheck, Update,
};
use futures_util::future::join_all;
use idempost::{
    Attempt, BoxError, Call, Commit, Problem, StatusCode, json_response,
    testing::{TestDb, post},
};
use uuid::Uuid;

/// Takes one unit, from the first part that has one, starting anywhere.
async fn buy(stock: &str, parts: usize, attempt: Attempt) -> Result<Commit, BoxError> {
    let (first, zero) = (fastrand::usize(..parts), || N("0".into()));
    let key = |part: usize| S(format!("lamp#{}", (first + part) % parts));
    for part in 0..parts {
        if attempt
            .get(stock, [("pk", key(part))])
            .await?
            .is_some_and(|item| item["units"] != zero())
        {
            let take = Update::builder()
                .table_name(stock)
                .key("pk", key(part))
                .update_expression("SET units = units - :one")
                .condition_expression("units >= :one")
                .expression_attribute_values(":one", N("1".into()));
            // If a rival has emptied this part, look again: that is no reason to refuse.
            return Ok(Commit::new(json_response(StatusCode::CREATED, &"yours")?)
                .write_or_rerun(take.build()?));
        }
    }
    // The reads were not one snapshot, so the refusal checks that every part is empty at once.
    let sold_out = Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "sold_out", "None are left.");
    (0..parts).try_fold(Commit::new(sold_out.into_response()), |refusal, part| {
        let is_empty = ConditionCheck::builder()
            .table_name(stock)
            .key("pk", key(part))
            .condition_expression("units = :zero")
            .expression_attribute_values(":zero", zero());
        Ok(refusal.write_or_rerun(is_empty.build()?))
    })
}

/// Each buyer orders one unit after another. Gives every status, and the time that they took.
async fn sale(parts: usize, units: usize, buyers: usize, each: usize) -> (Vec<u16>, Duration) {
    let db = TestDb::start();
    let (stock, operation) =
        (&db.table(&["pk"]).await, db.idempotency().await.log_to(|_| {}).operation("buy"));
    for part in 0..parts {
        db.put(
            stock,
            [("pk", S(format!("lamp#{part}"))), ("units", N((units / parts).to_string()))],
        )
        .await;
    }
    db.wire().model_conflicts(Duration::from_millis(20));
    let buyer = async |_| {
        let mut statuses = Vec::new();
        for _ in 0..each {
            let call = Call::from_lambda(&post("/", "alice", Uuid::new_v4(), ""))
                .within(Duration::from_secs(60));
            statuses.push(
                operation
                    .run(call, Ok(()), |(), attempt| buy(stock, parts, attempt))
                    .await
                    .status()
                    .into(),
            );
        }
        statuses
    };
    let start = Instant::now();
    (join_all((0..buyers).map(buyer)).await.concat(), start.elapsed())
}

#[tokio::main]
async fn main() {
    // The ceiling is the rate under a steady crowd, so the crowd grows with the parts.
    let rate = async |parts| {
        let (statuses, time) = sale(parts, 80_000, 25 * parts, 16).await;
        assert!(statuses.iter().all(|status| *status == 201));
        statuses.len() as f64 / time.as_secs_f64()
    };
    let (whole, split) = (rate(1).await, rate(8).await);
    println!(
        "With transactions of 20 ms: {whole:.0} sales a second from one item, and {split:.0} from eight."
    );
}

#[tokio::test]
async fn no_buyer_is_refused_while_a_unit_is_left() {
    for (buyers, refused) in [(40, 0), (46, 6)] {
        let (statuses, _) = sale(8, 40, buyers, 1).await;
        let count = |status| statuses.iter().filter(|got| **got == status).count();
        assert_eq!((count(201), count(422)), (40, refused));
    }
}
