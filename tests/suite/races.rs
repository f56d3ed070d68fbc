//! Simultaneous requests with one key, with conflicts as AWS has them.

use std::{assert_matches, time::Duration};

use futures_util::future::join_all;
use idempost::{
    Call, Commit,
    testing::{Fault, Reply, post},
};

use crate::support::*;

#[tokio::test]
async fn racing_twins_all_get_the_one_order() {
    for lookup in LOOKUPS {
        for callers in [2, 3, 8, 20, 32] {
            let (shop, key) = (Shop::with(lookup).await, key());
            shop.db.wire().race(callers);
            let answers = join_all((0..callers).map(|_| shop.order(key, A))).await;
            assert!(shop.calls().1 >= callers, "every look-up must have missed");
            assert_eq!(shop.counts().await, (1, 1));
            assert_eq!(
                shop.orders().await[0]["pk"],
                s(json(&answers[0])["orderId"].as_str().unwrap())
            );
            assert!(answers.iter().all(|a| a.status() == 201 && answer(a) == answer(&answers[0])));
            assert_eq!(answers.iter().filter(|a| !is_replay(a)).count(), 1);
        }
    }
}

#[tokio::test]
async fn in_a_race_of_two_payloads_one_wins_and_the_other_gets_409s() {
    for lookup in LOOKUPS {
        for callers in [2, 8, 32] {
            let (shop, key) = (Shop::with(lookup).await, key());
            shop.db.wire().race(callers);
            let answers = join_all((0..callers).map(|i| shop.order(key, [A, B][i % 2]))).await;
            assert_eq!(shop.counts().await, (1, 1));
            let order = shop.orders().await.remove(0);
            for (i, response) in answers.iter().enumerate() {
                if order["quantity"] == n(1 + i % 2) {
                    assert_eq!(s(json(response)["orderId"].as_str().unwrap()), order["pk"]);
                } else {
                    assert_problem(response, 409, "idempotency_key_reused");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_rival_that_never_commits_is_not_waited_for() {
    let (shop, key) = (Shop::open().await, key());
    // The rival holds the record for a while, and is then cancelled over its own write.
    shop.db.wire().model_conflicts(Duration::from_millis(300));
    let rival = shop.idempotency().operation("create-order");
    let doomed = |(), _| async {
        Ok(Commit::new(response(201, "rival")).write(take_unit(&shop.orders_table)))
    };
    let rival = rival.run(Call::from_lambda(&post("/", "alice", key, "")), Ok(()), doomed);
    let twin = async {
        while shop.calls().1 == 0 {
            tokio::task::yield_now().await;
        }
        shop.order(key, A).await
    };
    let (rival, twin) = tokio::join!(rival, twin);
    assert_created(&twin);
    assert_matches!(rival.status().as_u16(), 409 | 500, "{rival:?}");
    assert!(shop.log().iter().any(|line| line["outcome"] == "created" && line["attempts"] != 1));
    assert_eq!(shop.counts().await, (1, 1));
}

#[tokio::test]
async fn a_race_that_everyone_loses_is_run_again() {
    let (shop, key) = (Shop::open().await, key());
    let mut losses = vec![Fault::Before(Reply::Cancelled(vec!["TransactionConflict", "None"])); 8];
    shop.db.wire().inject(move |operation| losses.pop_if(|_| operation == "TransactWriteItems"));
    let answers = join_all((0..8).map(|_| shop.order(key, A))).await;
    assert!(answers.iter().all(|a| a.status() == 201 && answer(a) == answer(&answers[0])));
    assert_eq!(shop.counts().await, (1, 1));
}

#[tokio::test]
async fn racing_for_the_last_unit_with_one_key_never_says_sold_out() {
    for lookup in LOOKUPS {
        let (shop, key) = (Shop::with(lookup).await, key());
        shop.db.put(&shop.orders_table, [("pk", s("stock")), ("units", n(1))]).await;
        let operation = shop.idempotency().operation("buy");
        let buy = || {
            operation.run(Call::from_lambda(&post("/", "alice", key, "")), Ok(()), |(), attempt| {
                let table = &shop.orders_table;
                async move {
                    // A live check, which a twin's commit turns false.
                    if attempt.get(table, [("pk", s("stock"))]).await?.unwrap()["units"] == n(0) {
                        return Ok(Commit::new(response(422, "sold out")));
                    }
                    let bought = Commit::new(response(201, self::key().to_string()));
                    Ok(bought.write_or(take_unit(table), response(422, "sold out")))
                }
            })
        };
        shop.db.wire().race(4);
        let mut answers = join_all((0..4).map(|_| buy())).await;
        answers.push(buy().await);
        assert!(answers.iter().all(|a| a.status() == 201 && answer(a) == answer(&answers[0])));
        assert_eq!(shop.orders().await[0]["units"], n(0));
    }
}
