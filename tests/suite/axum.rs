//! Under axum.

use std::time::Duration;

use ::axum::{Router, body::Body, extract::Request, routing::post};
use idempost::{
    Actor, Call, Commit, Error, Function,
    axum::{Fields, RequestId, outlive_clients},
    lambda_http::tower::ServiceExt,
    testing::events,
};

use crate::support::*;

fn router(shop: &Shop) -> Router {
    let (operation, table) = (shop.idempotency().operation("test"), shop.orders_table.clone());
    let create = async move |call: Call, Fields(fields): Fields<Vec<u8>, 16>| {
        let work =
            |_, _| async { Ok(Commit::new(response(201, "made")).write(put(&table, key()))) };
        operation.run(call, fields, work).await
    };
    Router::new().route("/things", post(create).get(async || Error::NotFound("Nothing is here.")))
}

fn request(body: &'static str) -> Request {
    let request = Request::post("/things").header("idempotency-key", key().to_string());
    let request = request
        .extension(Actor::authenticated("alice").unwrap())
        .extension(RequestId("r-1".into()));
    request.body(Body::from(body)).unwrap()
}

#[tokio::test]
async fn every_answer_is_a_response_with_a_line_under_the_requests_own_id() {
    let shop = Shop::open().await;
    let mut anonymous = request("[]");
    anonymous.extensions_mut().remove::<Actor>();
    for (request, status) in [
        (request("[1]"), 201),
        (request("[256]"), 400),
        (request("[1,2,3,4,5,6,7,8,9]"), 413),
        (anonymous, 401),
    ] {
        assert_eq!(outlive_clients(router(&shop)).oneshot(request).await.unwrap().status(), status);
        assert_eq!(
            (&shop.last_line()["status"], &shop.last_line()["requestId"]),
            (&status.into(), &"r-1".into())
        );
    }
    let missing =
        router(&shop).oneshot(Request::get("/things").body(Body::empty()).unwrap()).await.unwrap();
    assert_eq!(
        (missing.status().as_u16(), &missing.headers()["content-type"]),
        (404, &"application/problem+json".parse().unwrap())
    );

    assert_eq!(router(&shop).oneshot(request("[]")).await.unwrap().status(), 500);
    assert!(shop.last_cause().contains("outlive_clients"));

    let on_lambda = Function::new(&shop.idempotency()).router(router(&shop));
    let answer = events::invoke(
        &on_lambda,
        &events::post("/things", "bob", key(), "[]"),
        Duration::from_secs(10),
    )
    .await
    .unwrap();
    assert_eq!(
        (&answer["body"], &shop.last_line()["actor"]),
        (&"made".into(), &"jwt:local#bob".into())
    );
}

#[tokio::test]
async fn a_client_that_hangs_up_does_not_cut_the_commit_short() {
    let shop = Shop::open().await;
    shop.db.wire().slow(|_| Duration::from_millis(100));
    let hung_up = tokio::time::timeout(
        Duration::from_millis(20),
        outlive_clients(router(&shop)).oneshot(request("[]")),
    );
    assert!(hung_up.await.is_err());
    let logged = async {
        while shop.log().is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await
        }
    };
    tokio::time::timeout(Duration::from_secs(20), logged).await.unwrap();
    assert_eq!((&shop.last_line()["outcome"], shop.counts().await), (&"created".into(), (1, 1)));
}
