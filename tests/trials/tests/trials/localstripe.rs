//! The checkout against localstripe, a Stripe server that others wrote, with its own signed webhooks.

use std::time::Duration;

use axum::{Router, http::HeaderMap, routing::post};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use trials::{pretend, world::*};
use uuid::Uuid;

use crate::{body, pretend::Api, shop};

#[tokio::test]
#[ignore = "needs localstripe's URL in CHECKOUT_TEST_STRIPE"]
async fn paid_declined_authenticated_and_abandoned_orders_through_localstripe() {
    let api = Api { url: std::env::var("CHECKOUT_TEST_STRIPE").unwrap() };
    let mut cards = Vec::new();
    for number in ["4242424242424242", "4000000000000341", "4000002760003184"] {
        let card = [
            ("type", "card"),
            ("card[number]", number),
            ("card[exp_month]", "12"),
            ("card[exp_year]", "2099"),
            ("card[cvc]", "123"),
        ];
        cards.push(api.call("/v1/payment_methods", None, Some(&card)).await.1["id"].take());
    }
    let [good, declined, three_d_secure] = [0, 1, 2].map(|index| cards[index].as_str().unwrap());
    // What the pretend Stripe is held to holds here too.
    api.check_lifecycle([good, declined, three_d_secure]).await;

    let (arrived, mut webhooks) = mpsc::unbounded_channel();
    let receive = async move |headers: HeaderMap, text: String| {
        let mut event = webhook(&text, std::time::UNIX_EPOCH);
        event["headers"]["stripe-signature"] = headers["stripe-signature"].to_str().unwrap().into();
        arrived.send(event).unwrap();
    };
    let url = pretend::serve(Router::new().route("/", post(receive))).await.unwrap();
    api.call(
        "/_config/webhooks/shop",
        None,
        Some(&[("url", &url), ("secret", pretend::WEBHOOK_SECRET)]),
    )
    .await;

    let world = shop().await;
    let function = world.start_as(world.command().await.env("STRIPE_URL", &api.url)).await;
    let mut answers = Vec::new();
    for card in [good, declined, "pm_mistyped", three_d_secure, three_d_secure] {
        answers.push(function.invoke(&checkout(Uuid::new_v4(), 1, card), AMPLE).await.unwrap());
    }
    let statuses = Value::from_iter(answers.iter().map(|answer| answer["statusCode"].clone()));
    assert_eq!(statuses, json!([201, 402, 402, 202, 202]));

    let authenticated = body(&answers[3]);
    let secret = authenticated["clientSecret"].as_str().unwrap();
    let path =
        format!("/v1/payment_intents/{}/_authenticate", secret.split("_secret_").next().unwrap());
    assert_eq!(
        api.call(&path, None, Some(&[("client_secret", secret), ("success", "true")])).await.0,
        200
    );
    let is_paid =
        |order: &Value| order["orderId"] == authenticated["orderId"] && order["state"] == "paid";
    while !world.orders().await.iter().any(is_paid) {
        let event = timeout(Duration::from_secs(20), webhooks.recv()).await.unwrap().unwrap();
        assert_eq!(function.invoke(&event, AMPLE).await.unwrap()["statusCode"], 200);
    }

    world.until_quiet(&function).await;
    let (_, listed) = api.call("/v1/payment_intents?limit=100", None, None).await;
    for intent in listed["data"].as_array().unwrap() {
        if intent["metadata"]["orderId"].is_string() {
            world
                .pretend
                .books()
                .intents
                .insert(intent["id"].as_str().unwrap().into(), intent.clone());
        }
    }
    assert_eq!(world.audit(&function, "localstripe").await.len(), 2);
}
