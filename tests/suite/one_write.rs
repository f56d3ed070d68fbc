//! Commits that need no transaction. The fault matrix runs on these too.

#[path = "../../examples/one_write.rs"]
mod example;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use aws_sdk_dynamodb::types::{Put, builders::PutBuilder};
use futures_util::future::join_all;
use idempost::{Attempt, Commit, Response};

use crate::support::*;

#[test]
#[ignore = "not a test: the fault matrix starts this as a function"]
fn the_example() -> ExitCode {
    example::main()
}

const KEY: &str = "6f1c2a9e-3b7d-4e58-9a41-0c5d8e7f2b13";

async fn append(shop: &Shop, cents: u32, change: fn(PutBuilder) -> PutBuilder) -> Response {
    let work = |cents: u32, attempt: Attempt| async move {
        let item = change(Put::builder().table_name(&shop.orders_table).item("cents", n(cents)));
        let created = Commit::new(response(201, format!("{} {}", attempt.item_id(), key())));
        Ok(if cents == 0 { Commit::new(response(422, ())) } else { created.write(item.build()?) })
    };
    let operation = shop.idempotency().operation("create-order").one_write(&shop.orders_table);
    operation.run(call(KEY), Ok(cents), work).await
}

fn only(call: &str, times: usize) -> BTreeMap<String, usize> {
    [(call.into(), times)].into()
}

#[tokio::test]
async fn a_commit_with_nothing_but_its_record_is_a_put() {
    let shop = Shop::with(idempost::Lookup::Skip).await;
    let (operation, key) = (shop.idempotency().operation("test"), key());
    let refuse =
        || operation.run(call(key), Ok(()), |(), _| async { Ok(Commit::new(response(422, ()))) });
    let first = refuse().await;
    assert_replay(&refuse().await, &first);
    assert_eq!(shop.db.wire().take_calls(), only("PutItem", 2));
}

#[tokio::test]
async fn after_one_read_every_create_is_one_put() {
    let shop = Shop::open().await;
    let operation = shop.idempotency().operation("test").one_write(&shop.orders_table);
    let item = Put::builder().table_name(&shop.orders_table).item("cents", n(5)).build().unwrap();
    let work = |(), _| async { Ok(Commit::new(response(201, ())).write(item.clone())) };
    for reads in [1, 0, 0] {
        assert_created(&operation.clone().run(call(key()), Ok(()), work).await);
        assert_eq!(shop.calls(), (reads, 1));
    }
    assert_created(&operation.run(call(key()), Ok(()), work).await);
    assert_eq!(shop.db.wire().take_calls(), only("PutItem", 1));
}

#[tokio::test]
async fn a_table_whose_key_the_work_would_set_is_a_defect_and_not_a_duplicate() {
    for keys in [&["pk", "entry"][..], &["entry"]] {
        let mut shop = Shop::open().await;
        shop.orders_table = shop.db.table(keys).await;
        let answer = append(&shop, 5, |put| put.item("entry", s(key()))).await;
        assert_problem(&answer, 500, "internal_error");
        assert!(shop.last_cause().contains("key") && shop.orders().await.is_empty());
    }
}

#[tokio::test]
async fn an_item_holds_its_record_and_replays_for_ever() {
    let shop = Shop::open().await;
    let first = append(&shop, 5, |put| put).await;
    let item = shop.orders().await.remove(0);
    // The second half of the stored key's digest, made a version 8 UUID.
    assert_eq!(
        (&item["pk"], &item["cents"], item.len()),
        (&s("0580b026-9ce7-8f51-bd37-a56980a2d6f9"), &n(5), 3)
    );
    shop.db.advance(Duration::from_hours(100_000));
    assert_replay(&append(&shop, 5, |put| put).await, &first);
    assert_problem(&append(&shop, 6, |put| put).await, 409, "idempotency_key_reused");
    assert_eq!((shop.orders().await, shop.records().await.len()), (vec![item], 0));
}

#[tokio::test]
async fn twins_and_refusals_share_the_one_guard() {
    let shop = Shop::open().await;
    shop.db.wire().race(8);
    let answers = join_all((0..8).map(|twin| append(&shop, twin % 2, |put| put))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status() == 409).count(), 4);
    assert_eq!(
        answers.iter().filter(|answer| answer.status() != 409 && !is_replay(answer)).count(),
        1
    );
    assert_eq!(shop.orders().await.len(), 1);
}

#[tokio::test]
async fn an_item_that_has_lost_its_record_is_never_overwritten() {
    let shop = Shop::open().await;
    append(&shop, 5, |put| put).await;
    let mut item = shop.orders().await.remove(0);
    item.remove("idempost");
    item.insert("expiresAt".into(), n(1));
    shop.db.put(&shop.orders_table, item.clone()).await;
    assert_problem(&append(&shop, 5, |put| put).await, 500, "internal_error");
    assert_eq!(shop.orders().await, [item]);
}

#[tokio::test]
async fn any_other_write_is_a_defect_before_anything_is_sent() {
    let shop = Shop::open().await;
    let changes: [fn(PutBuilder) -> PutBuilder; 5] = [
        |put| put.table_name("other"),
        |put| put.condition_expression("attribute_exists(pk)"),
        |put| put.item("pk", s("mine")),
        |put| put.item("idempost", s("mine")),
        |put| put.item("expiresAt", n(1)),
    ];
    for change in changes {
        assert_problem(&append(&shop, 5, change).await, 500, "internal_error");
        assert!(shop.last_cause().contains("one-write"));
    }
    assert_eq!(shop.calls().1, 0);
}
