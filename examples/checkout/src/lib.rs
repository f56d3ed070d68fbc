//! A checkout on Stripe's PaymentIntents. Read `decide.rs`, and then `checkout.rs`.

mod checkout;
mod decide;
mod mail;
mod provider;
mod restock;
mod settings;
mod shop;
mod stripe;
mod webhook;

use std::{sync::Arc, time::Duration};

use idempost::{BoxError, Call, Env, Error, Function, Operation, Request, Response, route_path};

use crate::{mail::Mail, shop::Shop, stripe::Stripe};
pub use crate::{provider::client_builder, settings::Settings};

/// What every handler and step shares.
struct App {
    shop: Shop,
    stripe: Stripe,
    mail: Mail,
    webhook_secret: String,
    /// How long a buyer has to finish paying.
    hold: Duration,
}

struct Operations {
    checkout: Operation,
    get_order: Operation,
    webhook: Operation,
    restock: Operation,
}

/// One function for every trigger: HTTP, the restocking queue, the steps' stream and the schedule.
pub fn function(env: &Env, settings: Settings) -> Result<Function, BoxError> {
    // With no retries of its own: a step that fails is run again.
    let http = client_builder()?
        .connect_timeout(Duration::from_secs(3))
        .timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    let app = Arc::new(App {
        shop: Shop { table: env.table("SHOP_TABLE")? },
        stripe: Stripe { http: http.clone(), url: settings.stripe_url, key: settings.stripe_key },
        mail: Mail { http, url: settings.mail_url },
        webhook_secret: settings.webhook_secret,
        hold: settings.hold,
    });
    let idempotency = env
        .idempotency()?
        .steps_table(env.table("STEPS_TABLE")?)
        .timers_table(env.table("TIMERS_TABLE")?)
        .step_with(&checkout::CREATE, &app, checkout::create)
        .step_with(&checkout::CONFIRM, &app, checkout::confirm)
        .step_with(&checkout::EXPIRE, &app, checkout::expire)
        .step_with(&mail::RECEIPT, &app, mail::send_receipt)
        .step(&webhook::STRAY_PAYMENT, webhook::stray_payment);
    let operations = Operations {
        checkout: idempotency.operation("checkout"),
        get_order: idempotency.operation("get-order"),
        webhook: idempotency.operation("stripe-webhook").text_keys(),
        restock: idempotency.operation("restock"),
    };
    let for_http = (app, Arc::new(operations));
    let for_queue = for_http.clone();
    Ok(Function::new(&idempotency)
        .http(move |request| {
            let (app, operations) = for_http.clone();
            async move { route(&app, &operations, request).await }
        })
        .queue(move |batch| {
            let (app, operations) = for_queue.clone();
            async move { restock::handle(&app.shop, &operations.restock, batch).await }
        }))
}

async fn route(app: &App, operations: &Operations, request: Request) -> Response {
    let path = route_path(&request);
    match (request.method().as_str(), &*path, path.strip_prefix("/orders/")) {
        ("POST", "/checkout", _) => checkout::handle(app, &operations.checkout, &request).await,
        ("POST", "/stripe", _) => webhook::handle(app, &operations.webhook, &request).await,
        ("GET", _, Some(id)) => checkout::get_order(app, &operations.get_order, &request, id).await,
        _ => {
            let routes = "The routes are POST /checkout, GET /orders/{orderId} and POST /stripe.";
            operations.checkout.reject(Call::from_lambda(&request), Error::NotFound(routes))
        }
    }
}
