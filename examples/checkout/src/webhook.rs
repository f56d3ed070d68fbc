//! `POST /stripe`. It makes orders settle sooner, and nothing depends on it.

use std::time::UNIX_EPOCH;

use hmac::{Hmac, KeyInit, Mac};
use idempost::{
    Actor, Attempt, BoxError, Call, Commit, Error, Operation, Request, Response, Run, Setback,
    Step, json_body_up_to,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::Sha256;
use uuid::Uuid;

use crate::{
    App,
    checkout::book,
    decide::{Action, decide},
    shop::Order,
    stripe::Status,
};

/// As Stripe's own libraries allow.
const TOLERANCE_SECONDS: u64 = 300;
/// Lambda's limit.
const MAX_EVENT_BYTES: usize = 6 * 1024 * 1024;

pub const STRAY_PAYMENT: Step<Uuid, ()> = Step::new("stray-payment");

/// An event which says that one of our intents has been paid or cancelled.
struct News {
    event_id: String,
    order_id: Uuid,
    intent_id: String,
    status: Status,
}

pub async fn handle(app: &App, operation: &Operation, request: &Request) -> Response {
    let call = Call::from_request(request, Actor::authenticated("stripe"));
    let news = match verify(request, &app.webhook_secret).and_then(|()| news_in(request.body())) {
        Ok(Some(news)) => news,
        // Stripe would resend anything but a 2xx for days.
        Ok(None) => return Response::default(),
        Err(error) => return operation.reject(call, error),
    };
    // No request fields: the id alone says which event it is.
    let work = |(), attempt| apply(app, &news, attempt);
    operation.run(call.with_key(&news.event_id), Ok(()), work).await
}

async fn apply(app: &App, news: &News, attempt: Attempt) -> Result<Commit, BoxError> {
    let received = Commit::new(Response::default());
    let Some(item) = attempt.get(&app.shop.table, app.shop.order_key(news.order_id)).await? else {
        return Ok(received);
    };
    let order = Order::from_item(item)?;
    let action = match news.status {
        status if order.intent_id.as_ref() == Some(&news.intent_id) => {
            decide(order.state, status, order.age(attempt.now()))
        }
        // Another intent for this order, which we never confirmed.
        Status::Succeeded => Action::Escalate,
        _ => Action::Nothing,
    };
    book(app, &order, action, attempt.now(), received)
}

/// Parks at once, which sets off the alarm.
pub async fn stray_payment(order_id: Uuid, _: Run) -> Result<Commit<()>, BoxError> {
    let reason = format!(
        "Stripe has a payment for order {order_id} that our books lack. Refund it, and discard this step"
    );
    Err(Setback::needs_person(reason).into())
}

/// The header has a time `t`, and a signature `v1` for each secret that is in use.
fn verify(request: &Request, secret: &str) -> Result<(), Error> {
    let header = request.headers().get("stripe-signature").and_then(|value| value.to_str().ok());
    let values = |name| {
        header.unwrap_or_default().split(',').filter_map(move |part| part.trim().strip_prefix(name))
    };
    let time = values("t=").next().unwrap_or_default();
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes any key");
    let mac = mac.chain_update(time).chain_update(".").chain_update(request.body());
    let mut signatures = values("v1=").filter_map(|signature| hex::decode(signature).ok());
    if !signatures.any(|signature| mac.clone().verify_slice(&signature).is_ok()) {
        return Err(Error::invalid("The Stripe-Signature header is missing, or does not match."));
    }
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    if !time.parse().is_ok_and(|time: u64| time.abs_diff(now) <= TOLERANCE_SECONDS) {
        return Err(Error::invalid("The Stripe-Signature header is over five minutes old."));
    }
    Ok(())
}

/// `None` for an event that is not ours, or that settles nothing: the timer sees to those.
fn news_in(body: &[u8]) -> Result<Option<News>, Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        id: String,
        #[serde(rename = "type")]
        kind: String,
        /// Unparsed, since other kinds of event hold other things.
        #[serde(borrow)]
        data: Option<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Data {
        object: Object,
    }
    #[derive(Deserialize)]
    struct Object {
        id: String,
        status: Status,
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "orderId")]
        order_id: Uuid,
    }
    let Event { id: event_id, kind, data } = json_body_up_to(body, MAX_EVENT_BYTES)?;
    let data = data.filter(|_| kind.starts_with("payment_intent."));
    let Some(Data { object }) = data.and_then(|data| serde_json::from_str(data.get()).ok()) else {
        return Ok(None);
    };
    let Object { id: intent_id, status, metadata: Metadata { order_id } } = object;
    let is_final = matches!(status, Status::Succeeded | Status::Canceled);
    Ok(is_final.then_some(News { event_id, order_id, intent_id, status }))
}
