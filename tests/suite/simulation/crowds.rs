//! Fifty callers at once, on a virtual clock: in a brown-out, and after one item.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use idempost::{
    Commit, Idempotency, Operation,
    testing::{Fault, Reply, Wire},
};
use serde_json::json;
use tokio::time::Instant;

use super::world::World;
use crate::support::*;

fn open() -> (World, Wire, Operation) {
    fastrand::seed(1);
    let mut world = World::new();
    world.travel = 2;
    let wire = world.wire();
    let operation =
        Idempotency::new(world.client(&wire), "records").log_to(|_| {}).operation("buy");
    (world, wire, operation)
}

#[tokio::test(start_paused = true)]
async fn fifty_functions_that_share_forty_calls_a_second_complete_fourteen_orders_a_second() {
    let ((_, wire, operation), start, created) = (open(), Instant::now(), Cell::new(0));
    let mut spent = 0;
    wire.inject(move |_| {
        let allowed = start.elapsed().as_millis() / 25;
        // Unused capacity is kept for a second.
        spent = allowed.saturating_sub(40).max(spent);
        let has_room = spent < allowed;
        spent += u128::from(has_room);
        (!has_room).then_some(Fault::Before(Reply::Error(400, "ThrottlingException")))
    });
    let function = async |_| {
        while start.elapsed().as_secs() < 20 {
            let work =
                |(), _| async { Ok(Commit::new(response(201, ())).write(put("business", key()))) };
            let answer =
                operation.run(call(key()).within(Duration::from_secs(5)), Ok(()), work).await;
            created.set(
                created.get() + u32::from(answer.status() == 201 && start.elapsed().as_secs() < 20),
            );
        }
    };
    join_all((0..50).map(function)).await;
    assert!(created.get() >= 14 * 20, "{} orders in 20 s", created.get());
}

#[tokio::test(start_paused = true)]
async fn fifty_buyers_of_one_item_are_answered_within_two_seconds_on_few_calls() {
    for units in [50, 10] {
        let ((world, wire, operation), start) = (open(), Instant::now());
        world.put(json!({"pk": {"S": "stock"}, "units": {"N": units.to_string()}}));
        let work = |(), _| async {
            Ok(Commit::new(response(201, ())).write_or(take_unit("business"), response(422, ())))
        };
        let answers = join_all((0..50).map(|_| operation.run(call(key()), Ok(()), work))).await;
        let count = |status| answers.iter().filter(|answer| answer.status() == status).count();
        assert_eq!((count(201), count(422)), (units, 50 - units));
        let calls: usize = wire.take_calls().values().sum();
        assert!(
            start.elapsed().as_millis() <= 2000 && calls <= 9 * 50,
            "{:?}, {calls} calls",
            start.elapsed()
        );
    }
}
