//! The ways in which a checkout without steps loses money.

use aws_sdk_dynamodb::types::Delete;
use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn fifty_buyers_after_ten_seats_pay_for_ten() {
    let till = Till::open(10).await;
    till.shop.db.wire().race(50);
    let answers = join_all((0..50).map(|_| till.buy(key(), 0))).await;
    let count = |status| answers.iter().filter(|answer| answer.status() == status).count();
    assert_eq!(
        (count(201), count(422), till.books().await, till.runs().len()),
        (10, 40, (500, 500), 10)
    );
}

#[tokio::test]
async fn a_crash_after_the_charge_is_finished_without_the_client() {
    let (till, key) = (Till::open(1).await, key());
    till.crash_after_charge(key, 0).await;
    assert_eq!(till.tick_after(0).await.finished_steps, 0, "its request may still be alive");
    assert_eq!(till.tick_after(10).await.finished_steps, 1);
    assert_eq!((till.books().await, till.tokens()), ((50, 50), 1));

    let log = till.shop.log();
    let (request, run) =
        (log.iter().find(|line| line["outcome"] == "unknown").unwrap(), &log[log.len() - 2]);
    assert!(
        run["outcome"] == "step_done"
            && run["step"] == "charge"
            && run["runBy"] != run["requestId"],
        "{run}"
    );
    assert!(
        ["requestId", "actor", "operation", "key"].iter().all(|name| run[name] == request[name])
    );
    assert!(is_replay(&till.buy(key, 0).await));
}

#[tokio::test]
async fn after_such_a_crash_another_amount_is_a_409_and_a_new_price_is_ignored() {
    let (till, key) = (Till::open(5).await, key());
    till.crash_after_charge(key, 0).await;
    assert_problem(&till.buy(key, 70).await, 409, "idempotency_key_reused");
    till.shop
        .db
        .put(&till.shop.orders_table, [("pk", s("stock")), ("units", n(4)), ("cents", n(99))])
        .await;
    till.shop.db.advance(Duration::from_secs(10));
    assert_created(&till.buy(key, 0).await);
    till.tick_after(86_400).await;
    assert_eq!((till.books().await, till.tokens()), ((50, 50), 1));
}

#[tokio::test]
async fn a_key_that_is_used_again_after_its_record_expired_is_charged_again() {
    let (till, key) = (Till::open(2).await, key());
    for _ in 0..2 {
        assert_created(&till.buy(key, 0).await);
        till.shop.db.advance(Duration::from_hours(169));
    }
    assert_eq!(till.books().await, (100, 100));
}

#[tokio::test]
async fn two_people_who_refund_one_ticket_refund_it_once() {
    let till = Till::open(1).await;
    let ticket = String::from_utf8(till.buy(key(), 0).await.body().to_vec()).unwrap();
    let work = |(), _| async {
        let cancel = Delete::builder().table_name(&till.shop.orders_table).key("pk", s(&ticket));
        let cancel = cancel.condition_expression("attribute_exists(pk)").build()?;
        Ok(Commit::new(response(202, ())).write_or(cancel, response(410, ())).later(&REFUND, &50))
    };
    let operation = till.idempotency().operation("refund");
    till.shop.db.wire().race(2);
    let answers = join_all([key(), key()].map(|key| operation.run(call(key), Ok(()), work))).await;
    assert_eq!(
        answers.iter().map(|answer| answer.status().as_u16()).collect::<BTreeSet<_>>(),
        [202, 410].into()
    );
    till.tick_after(0).await;
    assert_eq!(till.books().await, (0, 0));
}

#[tokio::test]
async fn a_cart_that_cannot_be_committed_is_not_charged() {
    let till = Till::open(5).await;
    let take = || take_unit(&till.shop.orders_table);
    let work = |(), _| async { Ok(Commit::next(&CHARGE, &50).write(take()).write(take())) };
    assert_problem(
        &till.idempotency().operation("buy").run(call(key()), Ok(()), work).await,
        500,
        "internal_error",
    );
    assert!(till.runs().is_empty() && till.steps().await.is_empty());
}

#[tokio::test]
async fn a_refusal_after_the_charge_can_leave_a_refund() {
    const CHARGE_THEN_BOOK: Step<u32> = Step::new("charge-then-book");
    let till = Till::open(0).await;
    let (provider, table) = (till.provider.clone(), till.shop.orders_table.clone());
    let idempotency = till.idempotency().step(&CHARGE_THEN_BOOK, move |cents: u32, run: Run| {
        let (provider, take) = (provider.clone(), take_unit(&table));
        async move {
            run.once(|| provider.call(cents.into(), &run)).await?;
            Ok(Commit::new(response(201, ()))
                .write_or(take, Commit::new(response(422, ())).later(&REFUND, &cents)))
        }
    });
    let work = |(), _| async { Ok(Commit::next(&CHARGE_THEN_BOOK, &50)) };
    assert_eq!(idempotency.operation("buy").run(call(key()), Ok(()), work).await.status(), 422);
    assert_eq!(till.books().await, (50, 0));
    till.tick_after(0).await;
    assert_eq!(till.books().await, (0, 0));
}
