//! The order endpoint when nothing goes wrong but the client's retries.

use std::time::Duration;

use idempost::{
    Lookup,
    testing::{post, through_gateway},
};
use lambda_http::{Body, Request};
use serde_json::json;

use crate::support::*;

const NOW: u64 = 1_798_884_000;
const WEEK: u64 = 168 * 3600;

fn request(method: &str, path: &str, user: Option<&str>) -> Request {
    let request = hyper::Request::builder().method(method).uri(path).body(Body::Empty);
    through_gateway(request.unwrap(), user)
}

#[tokio::test]
async fn an_order_is_created_once_and_another_instance_replays_it_exactly() {
    let (shop, key) = (Shop::open().await, key());
    let first = shop.instance_at(at(NOW)).handle(post("/orders", "alice", key, B)).await;
    assert_created(&first);
    let id = shop.orders().await[0]["pk"].as_s().unwrap().clone();
    assert_eq!(
        json(&first),
        json!({"orderId": id, "productId": "sku-1", "quantity": 2, "createdAt": "2027-01-02T10:00:00Z"})
    );
    assert_eq!(first.headers()["location"], format!("orders/{id}"));
    assert_eq!(first.headers()["content-type"], "application/json");
    assert_eq!(first.headers()["idempotency-expires"], "Sun, 03 Jan 2027 10:00:00 GMT");

    let retry = shop.instance_at(at(NOW + 2)).handle(post("/orders", "alice", key, B)).await;
    assert_replay(&retry, &first);
    assert_eq!(shop.counts().await, (1, 1));
}

#[tokio::test]
async fn the_calls_made_are_as_documented() {
    for (lookup, new, replay) in [(Lookup::First, (1, 1), (1, 0)), (Lookup::Skip, (0, 1), (0, 1))] {
        let (shop, key) = (Shop::with(lookup).await, key());
        let first = shop.order(key, A).await;
        assert_eq!(shop.calls(), new);
        assert_replay(&shop.order(key, A).await, &first);
        assert_eq!(shop.calls(), replay);
        assert_eq!(shop.counts().await, (1, 1));
    }
}

#[tokio::test]
async fn the_same_key_with_another_order_is_a_409_and_changes_nothing() {
    for lookup in LOOKUPS {
        let (shop, key) = (Shop::with(lookup).await, key());
        let first = shop.order(key, A).await;
        let before = (shop.orders().await, shop.records().await);
        for other in
            [B, r#"{"productId":"SKU-1","quantity":1}"#, r#"{"productId":"sku-1 ","quantity":1}"#]
        {
            let detail =
                assert_problem(&shop.order(key, other).await, 409, "idempotency_key_reused");
            assert!(detail.contains("completed"));
        }
        assert_eq!((shop.orders().await, shop.records().await), before);
        assert_replay(&shop.order(key, A).await, &first);
    }
}

#[tokio::test]
async fn another_actor_with_the_same_key_gets_an_order_of_their_own() {
    let (shop, key) = (Shop::open().await, key());
    let alice = shop.order(key, A).await;
    let bob = shop.instance().handle(post("/orders", "bob", key, A)).await;
    assert_created(&bob);
    assert_ne!(json(&alice)["orderId"], json(&bob)["orderId"]);
    assert_eq!(shop.counts().await, (2, 2));
}

#[tokio::test]
async fn the_read_and_the_guard_agree_on_the_second_a_record_expires() {
    for lookup in LOOKUPS {
        for (millis, expired) in [(-1000, false), (-1, false), (0, true), (1000, true)] {
            let (shop, key) = (Shop::with(lookup).await, key());
            let start = at(NOW) + Duration::from_millis(700);
            shop.instance_at(start).handle(post("/orders", "alice", key, A)).await;
            assert_eq!(shop.records().await[0]["expiresAt"], n(NOW + WEEK));
            let old = shop.orders().await.remove(0);

            let later = at(NOW + WEEK - 1) + Duration::from_millis((1000 + millis) as u64);
            let second = shop.instance_at(later).handle(post("/orders", "alice", key, B)).await;
            assert_eq!(
                second.status(),
                if expired { 201 } else { 409 },
                "{lookup:?} at {millis} ms"
            );
            assert_eq!(shop.last_line()["attempts"], 1);
            assert_eq!(shop.counts().await, (1 + usize::from(expired), 1));
            assert!(shop.orders().await.contains(&old));
        }
    }
}

#[tokio::test]
async fn only_its_owner_can_get_an_order() {
    let shop = Shop::open().await;
    let created = shop.order(key(), A).await;
    let path = format!("/{}", created.headers()["location"].to_str().unwrap());
    let get = async |path: &str, user| shop.instance().handle(request("GET", path, user)).await;

    let own = get(&path, Some("alice")).await;
    assert_eq!((own.status().as_u16(), own.body()), (200, created.body()));
    let other = assert_problem(&get(&path, Some("bob")).await, 404, "not_found");
    let absent = get(&format!("/orders/{}", key()), Some("alice")).await;
    assert_eq!(assert_problem(&absent, 404, "not_found"), other);
    shop.calls();
    assert_problem(&get("/orders/not-an-id", Some("alice")).await, 404, "not_found");
    assert_problem(&get(&path, None).await, 401, "unauthenticated");
    assert_eq!(shop.calls(), (0, 0));
}

#[tokio::test]
async fn other_routes_and_methods_are_refused() {
    let shop = Shop::open().await;
    let send =
        async |method, path| shop.instance().handle(request(method, path, Some("alice"))).await;
    for path in ["/", "/order", "/orders/", "/x/orders", "/orders/1/2"] {
        assert_problem(&send("POST", path).await, 404, "not_found");
    }
    for (method, path, allow) in [("GET", "/orders", "POST"), ("DELETE", "/orders/1", "GET")] {
        let response = send(method, path).await;
        assert_problem(&response, 405, "method_not_allowed");
        assert_eq!(response.headers()["allow"], allow);
    }
    assert_eq!((shop.calls(), shop.counts().await), ((0, 0), (0, 0)));
}

#[tokio::test]
async fn a_stage_or_base_path_changes_neither_the_route_nor_the_key() {
    let (shop, key) = (Shop::open().await, key());
    let send = async |method: &str, path: &str, route: &str, stage: &str| {
        let mut event = lambda::order_event(key, 1);
        event["rawPath"] = path.into();
        event["requestContext"]["http"]["method"] = method.into();
        event["requestContext"]["routeKey"] = route.into();
        event["requestContext"]["stage"] = stage.into();
        shop.instance().handle(lambda_http::request::from_str(&event.to_string()).unwrap()).await
    };
    let first = send("POST", "/orders", "POST /orders", "$default").await;
    assert_created(&first);
    assert_replay(&send("POST", "/shop/v1/orders", "POST /orders", "prod").await, &first);
    assert_replay(&send("POST", "/prod/orders", "$default", "prod").await, &first);
    let path = format!("/v1/{}", first.headers()["location"].to_str().unwrap());
    assert_eq!(send("GET", &path, "GET /orders/{orderId}", "prod").await.body(), first.body());
    assert_eq!(shop.counts().await, (1, 1));
}
