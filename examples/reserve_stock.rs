//! Reserving stock on lambda_http: fifty buyers, each retrying, after ten units.
//!
//!     cargo run --example reserve_stock

use aws_sdk_dynamodb::types::{
    AttributeValue::{N, S},
    Update,
};
use futures_util::future::join_all;
use idempost::{
    BoxError, Call, Commit, Operation, Problem, Response, json_body, json_response,
    testing::{TestDb, post},
};
use lambda_http::{Request, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

#[derive(Clone, Serialize, Deserialize)]
struct Reservation {
    sku: String,
    units: std::num::NonZeroU32,
}

/// The whole endpoint. The library's guide shows how to run it on Lambda.
async fn reserve(operation: &Operation, stock: &str, request: Request) -> Response {
    let work = |wanted: Reservation, _| async move {
        let take = Update::builder()
            .table_name(stock)
            .key("pk", S(format!("sku#{}", wanted.sku)))
            .update_expression("SET units = units - :units")
            .condition_expression("units >= :units")
            .expression_attribute_values(":units", N(wanted.units.to_string()));
        let reserved =
            json_response(StatusCode::CREATED, &json!({"reservationId": Uuid::new_v4()}))?;
        let sold_out =
            Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "sold_out", "Too few are left.");
        Ok(Commit::new(reserved).write_or(take.build()?, sold_out.into_response()))
    };
    operation.run(Call::from_lambda(&request), json_body(request.body()), work).await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let db = TestDb::start();
    let stock = db.table(&["pk"]).await;
    db.put(&stock, [("pk", S("sku#lamp".into())), ("units", N("10".into()))]).await;
    let operation = db.idempotency().await.log_to(|_| {}).operation("reserve-stock");

    let buyer = async |number| {
        let (name, key) = (format!("buyer-{number}"), Uuid::new_v4());
        let send =
            || reserve(&operation, &stock, post("/", &name, key, r#"{"sku":"lamp","units":1}"#));
        let (first, retry) = (send().await, send().await);
        assert_eq!((retry.status(), retry.body()), (first.status(), first.body()));
        first.status()
    };
    db.wire().race(50);
    db.wire().lose_next_reply();
    let statuses = join_all((0..50).map(buyer)).await;

    let count = |status| statuses.iter().filter(|got| **got == status).count();
    let (reserved, sold_out) = (count(201), count(422));
    let left = db.items(&stock).await[0]["units"].clone();
    println!(
        "{reserved} reserved, {sold_out} told sold out, {left:?} left; every retry got its first answer"
    );
    assert_eq!((reserved, sold_out, left), (10, 40, N("0".into())));
    Ok(())
}

#[test]
fn exactly_ten_buyers_get_a_unit() -> Result<(), BoxError> {
    main()
}
