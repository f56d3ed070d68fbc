//! The checkout on your own machine, with a pretend Stripe and a hundred lamps.
//!
//!     cargo run --example local
//!
//! With a test key in STRIPE_SECRET_KEY it uses Stripe itself. That has never been run.

mod pretend;

use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::{
    Client,
    types::AttributeValue::{N, S},
};
use axum::{extract::Request, middleware::Next};
use checkout::Settings;
use idempost::{BoxError, Env, Function, local::Server};
use serde_json::Value;
use uuid::Uuid;

use self::pretend::Pretend;

/// The pretend Stripe keeps its intents in the data file, so it still has them after a kill.
const PRETEND_TABLE: &str = "PretendStripe";

fn main() -> std::process::ExitCode {
    Server::new()
        .table("SHOP_TABLE", "ShopTable", &["pk"])
        .table("STEPS_TABLE", "StepsTable", &["pk"])
        .table("TIMERS_TABLE", "TimersTable", &["pk", "sk"])
        .table("PRETEND_TABLE", PRETEND_TABLE, &["pk"])
        .run(function)
}

async fn function(env: Env) -> Result<Function, BoxError> {
    let url = env.required("LOCAL_URL")?;
    let pretend_url = start_pretend(env.client(), &url).await?;
    let mut settings = Settings {
        stripe_url: pretend_url.clone(),
        stripe_key: pretend::KEY.into(),
        webhook_secret: pretend::WEBHOOK_SECRET.into(),
        mail_url: format!("{pretend_url}/mail"),
        hold: Duration::from_mins(1),
    };
    match env.optional("STRIPE_SECRET_KEY") {
        None => print_tour(&url, &pretend_url),
        Some(key) if key.starts_with("sk_test_") || key.starts_with("rk_test_") => {
            println!(
                "Using Stripe in test mode. For webhooks: stripe listen --forward-to {url}/stripe"
            );
            settings.stripe_url = Settings::STRIPE_URL.into();
            settings.stripe_key = key;
            settings.webhook_secret = env.required("STRIPE_WEBHOOK_SECRET")?;
            settings.hold = Settings::HOLD;
        }
        Some(_) => {
            return Err("STRIPE_SECRET_KEY is not a test key. Only sk_test_… is used here.".into());
        }
    }
    add_lamps(&env).await?;
    checkout::function(&env, settings)
}

fn print_tour(url: &str, pretend_url: &str) {
    let buy = |card| {
        let headers =
            format!("-H 'Authorization: Bearer alice' -H 'Idempotency-Key: {}'", Uuid::new_v4());
        format!(
            r#"curl -s {url}/checkout {headers} -d '{{"sku":"lamp","units":1,"card":"{card}"}}'"#
        )
    };
    let look = format!(
        r#"curl -s {url}/orders/$(echo "$answer" | grep -o '"orderId":"[^"]*' | cut -c12-) -H 'Authorization: Bearer alice'"#
    );
    println!(
        r#"1. A paid order. Send it twice: the card is charged once.

  {}

2. 3-D Secure. The order is held until the buyer approves, and then Stripe's webhook marks it paid.

  answer=$({}); echo "$answer"
  curl -s {pretend_url}/v1/payment_intents/$(echo "$answer" | grep -o 'pi_[0-9a-f]*')/_authenticate -d ''
  sleep 1; {look}

3. An abandoned order. Here the hold is one minute, and then a timer releases it.

  answer=$({}); echo "$answer"
  sleep 63; {look}
"#,
        buy(pretend::VISA),
        buy(pretend::THREE_D_SECURE),
        buy(pretend::THREE_D_SECURE),
    );
}

async fn add_lamps(env: &Env) -> Result<(), BoxError> {
    env.client()
        .update_item()
        .table_name(env.table("SHOP_TABLE")?)
        .key("pk", S("sku#lamp".into()))
        .update_expression(
            "SET units = if_not_exists(units, :units), cents = if_not_exists(cents, :cents)",
        )
        .expression_attribute_values(":units", N("100".into()))
        .expression_attribute_values(":cents", N("2500".into()))
        .send()
        .await?;
    Ok(())
}

/// Gives its URL.
async fn start_pretend(client: Client, shop_url: &str) -> Result<String, BoxError> {
    let pretend = Pretend::default();
    let saved = client.scan().table_name(PRETEND_TABLE).into_paginator().items().send();
    for item in saved.try_collect().await? {
        let mut item: Value = serde_dynamo::from_item(item)?;
        let id = item["pk"].as_str().unwrap_or_default().into();
        pretend.books().intents.insert(id, item["intent"].take());
    }
    let router = pretend.router();
    let webhook_url = format!("{shop_url}/stripe");
    let after_each_call = move |request: Request, next: Next| {
        let (pretend, client, webhook_url) = (pretend.clone(), client.clone(), webhook_url.clone());
        async move {
            let response = next.run(request).await;
            let events = std::mem::take(&mut pretend.books().events);
            for event in events {
                if let Err(cause) = publish(event, &client, &webhook_url).await {
                    eprintln!("The pretend Stripe lost an event: {cause}");
                }
            }
            response
        }
    };
    Ok(pretend::serve(router.layer(axum::middleware::from_fn(after_each_call))).await?)
}

/// Saves the event's intent, and sends the webhook.
async fn publish(event: Value, client: &Client, webhook_url: &str) -> Result<(), BoxError> {
    let intent = &event["data"]["object"];
    let item = serde_dynamo::to_item(serde_json::json!({"pk": intent["id"], "intent": intent}))?;
    client.put_item().table_name(PRETEND_TABLE).set_item(Some(item)).send().await?;
    let body = event.to_string();
    let signature = pretend::signature(pretend::WEBHOOK_SECRET, SystemTime::now(), &body);
    let request = checkout::client_builder()?.no_proxy().build()?.post(webhook_url);
    tokio::spawn(request.header("Stripe-Signature", signature).body(body).send());
    Ok(())
}
