//! An order's way: reserve the stock, create an intent, confirm it, and cancel it if the hold ends.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use idempost::{
    Attempt, BoxError, Call, Commit, Error, Operation, Problem, Reader, Request, Response, Run,
    Setback, StatusCode, Step, json_body, json_response,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::{
    App,
    decide::{Action, decide},
    mail::RECEIPT,
    shop::{Order, PATIENCE, State, Text},
    stripe::{Intent, Status},
    webhook::STRAY_PAYMENT,
};

/// An intent can be paid only once, so these steps are safe to run after Stripe has forgotten their keys.
const KEEP_TRYING: Duration = Duration::from_hours(30 * 24);
/// How often to look at a payment that is still processing after its hold.
const LOOK_AGAIN: Duration = Duration::from_mins(15);

pub const CREATE: Step<Payment> = Step::new("create-intent").park_after(KEEP_TRYING);
pub const CONFIRM: Step<Uuid> = Step::new("confirm-intent").park_after(KEEP_TRYING);
pub const EXPIRE: Step<Uuid, ()> = Step::new("expire-hold").park_after(KEEP_TRYING);

#[derive(Clone, Serialize, Deserialize)]
struct Cart {
    sku: Text,
    units: NonZeroU32,
    /// A PaymentMethod's id, and never a card's number.
    card: Text,
}

#[derive(Serialize, Deserialize)]
pub struct Payment {
    order_id: Uuid,
    cents: u64,
    card: Text,
}

/// `POST /checkout`.
pub async fn handle(app: &App, operation: &Operation, request: &Request) -> Response {
    let work = |cart, attempt| reserve(app, cart, attempt);
    operation.run(Call::from_lambda(request), json_body(request.body()), work).await
}

/// Only reads and reserves. Stripe hears nothing unless this commits.
async fn reserve(app: &App, cart: Cart, attempt: Attempt) -> Result<Commit, BoxError> {
    let sold_out = refusal(StatusCode::UNPROCESSABLE_ENTITY, "sold_out", "Too few are for sale.");
    let Some(order) = app.shop.quote(cart.sku, cart.units.get(), app.hold, &attempt).await? else {
        return Ok(Commit::new(sold_out));
    };
    let payment = Payment { order_id: order.order_id, cents: order.cents, card: cart.card };
    Ok(Commit::next(&CREATE, &payment)
        .write_or(app.shop.take_stock(&order)?, sold_out)
        .write(app.shop.add_order(&order)?))
}

/// Creates the intent unconfirmed, which moves no money. So its id is on record before any can move.
pub async fn create(app: Arc<App>, payment: Payment, run: Run) -> Result<Commit, BoxError> {
    let Payment { order_id, cents, card } = payment;
    // Once the buyer has left, the stock need not wait for Stripe to come back.
    let intent_id = match run.since_first() < PATIENCE {
        true => run.once(|| app.stripe.create(run.token(), order_id, cents, &card)).await?,
        false => None,
    };
    match intent_id {
        Some(id) => Ok(Commit::next(&CONFIRM, &order_id).write(app.shop.set_intent(order_id, id)?)),
        None => {
            let order = app.shop.order_of_step(order_id, &run).await?;
            book(&app, &order, Action::Release, run.now(), Commit::new(not_paid()))
        }
    }
}

/// Takes the payment, unless the buyer has left, and answers the buyer.
pub async fn confirm(app: Arc<App>, order_id: Uuid, run: Run) -> Result<Commit, BoxError> {
    let order = app.shop.order_of_step(order_id, &run).await?;
    if order.state != State::Held {
        // The webhook was here first.
        return Ok(Commit::new(answer(&order, order.state, None)?));
    }
    let intent = run.once(|| ask_stripe(&app, &order, &run)).await?;
    let action = decide(order.state, intent.status, order.age(run.now()));
    let state = match action {
        Action::MarkPaid => State::Paid,
        Action::Release => State::Released,
        _ => State::Held,
    };
    book(&app, &order, action, run.now(), Commit::new(answer(&order, state, intent.client_secret)?))
}

/// The timer at the end of the hold. It also finds a payment whose webhook never came.
pub async fn expire(app: Arc<App>, order_id: Uuid, run: Run) -> Result<Commit<()>, BoxError> {
    let order = app.shop.order_of_step(order_id, &run).await?;
    if order.state != State::Held {
        return Ok(Commit::new(()));
    }
    let intent = run.once(|| ask_stripe(&app, &order, &run)).await?;
    let action = decide(order.state, intent.status, order.age(run.now()));
    book(&app, &order, action, run.now(), Commit::new(()))
}

/// Confirms or cancels a held order's intent, until what is left to do is in our own books.
async fn ask_stripe(app: &App, order: &Order, run: &Run) -> Result<Intent, BoxError> {
    let id = order.intent_id.as_deref().ok_or("the order has no intent")?;
    let next = |intent: &Intent| decide(order.state, intent.status, order.age(run.now()));
    // As it was created. If it has moved on, Stripe's answer or a read of it says where it stands.
    let mut intent = Intent { status: Status::RequiresConfirmation, client_secret: None };
    if next(&intent) == Action::Confirm {
        intent = app.stripe.confirm(run.token(), id).await?;
    }
    if next(&intent) == Action::Cancel {
        intent = app.stripe.cancel(id).await?;
    }
    match next(&intent) {
        Action::Confirm | Action::Cancel => Err("Stripe has not acted on the intent yet".into()),
        Action::Investigate => {
            Err(Setback::needs_person(format!("intent {id} has been processing for a month"))
                .into())
        }
        _ => Ok(intent),
    }
}

/// Adds to `commit` what `action` means for our books. An order's state changes under a version
/// check, so of a step, a webhook and a timer that race, one wins and the others read again.
pub fn book<A>(
    app: &App,
    order: &Order,
    action: Action,
    now: SystemTime,
    commit: Commit<A>,
) -> Result<Commit<A>, BoxError> {
    let id = &order.order_id;
    Ok(match action {
        Action::MarkPaid => {
            commit.write_or_rerun(app.shop.settle(order, State::Paid)?).later(&RECEIPT, id)
        }
        Action::Release => commit
            .write_or_rerun(app.shop.settle(order, State::Released)?)
            .write(app.shop.add_stock(&order.sku, order.units)?),
        Action::Wait if now >= order.hold_ends() => commit.later_at(&EXPIRE, id, now + LOOK_AGAIN),
        Action::Wait | Action::Confirm | Action::Cancel | Action::Investigate => {
            commit.later_at(&EXPIRE, id, order.hold_ends())
        }
        Action::Escalate => commit.later(&STRAY_PAYMENT, id),
        Action::Nothing => commit,
    })
}

/// `GET /orders/{orderId}`.
pub async fn get_order(app: &App, operation: &Operation, request: &Request, id: &str) -> Response {
    let work = |reader: Reader| async move {
        let missing = || Error::NotFound("You have no order with this id.");
        let key = app.shop.order_key(id.parse().map_err(|_| missing())?);
        let order = reader.get(&app.shop.table, key).await?.map(Order::from_item).transpose()?;
        let order =
            order.filter(|order| order.buyer == reader.actor().as_str()).ok_or_else(missing)?;
        json_response(StatusCode::OK, &shown(&order, order.state))
    };
    operation.read(Call::from_lambda(request), work).await
}

fn answer(
    order: &Order,
    state: State,
    client_secret: Option<String>,
) -> Result<Response, BoxError> {
    let mut body = shown(order, state);
    match state {
        State::Paid => json_response(StatusCode::CREATED, &body),
        State::Released => Ok(not_paid()),
        State::Held => {
            body["clientSecret"] = client_secret.into();
            json_response(StatusCode::ACCEPTED, &body)
        }
    }
}

fn shown(Order { order_id, sku, units, cents, .. }: &Order, state: State) -> serde_json::Value {
    json!({"orderId": order_id, "sku": sku, "units": units, "cents": cents, "state": state})
}

fn not_paid() -> Response {
    let detail = "The payment was not made, and nothing was charged. Try again with a new key.";
    refusal(StatusCode::PAYMENT_REQUIRED, "not_paid", detail)
}

fn refusal(status: StatusCode, code: &'static str, detail: &str) -> Response {
    Problem::new(status, code, detail).into_response()
}
