//! `POST /checkout`.

use std::{num::NonZeroU32, sync::Arc};

use idempost::{
    Attempt, BoxError, Call, Commit, Error, Operation, Problem, Request, Response, Run,
};
use idempost::{StatusCode, Step, json_body, json_response};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::shop::{Order, Shop, State, Text};

#[derive(Clone, Serialize, Deserialize)]
struct Cart {
    sku: Text,
    units: NonZeroU32,
    /// The provider's token for a card, and never its number.
    card: Text,
}

pub const CHARGE: Step<(Order, Text)> = Step::new("charge");
pub const RECEIPT: Step<Uuid, ()> = Step::new("receipt");

pub async fn handle(shop: Arc<Shop>, operation: Operation, request: Request) -> Response {
    let call = Call::from_lambda(&request);
    if request.method() != "POST" || !request.uri().path().ends_with("/checkout") {
        return operation.reject(call, Error::NotFound("The only route is POST /checkout."));
    }
    operation
        .run(call, json_body(request.body()), |cart, attempt| reserve(&shop, cart, attempt))
        .await
}

/// Only reads and reserves. Nothing is charged unless this commits.
async fn reserve(shop: &Shop, cart: Cart, attempt: Attempt) -> Result<Commit, BoxError> {
    let sold_out = refusal(StatusCode::UNPROCESSABLE_ENTITY, "sold_out", "Too few are for sale.");
    let Some(order) = shop.quote(cart.sku, cart.units.get(), &attempt).await? else {
        return Ok(Commit::new(sold_out));
    };
    let (take, save) = (shop.take_stock(&order)?, shop.save(&order, State::Held)?);
    Ok(Commit::next(&CHARGE, &(order, cart.card)).write_or(take, sold_out).write(save))
}

/// Runs, with the same token and at the same price, until the provider has decided.
pub async fn charge(
    shop: Arc<Shop>,
    (order, card): (Order, Text),
    run: Run,
) -> Result<Commit, BoxError> {
    Ok(match shop.provider.charge(run.token(), order.cents, &card).await? {
        Some(charge_id) => Commit::new(json_response(StatusCode::CREATED, &order)?)
            .write(shop.save(&order, State::Paid { charge_id })?)
            .later(&RECEIPT, &order.order_id),
        None => {
            Commit::new(refusal(StatusCode::PAYMENT_REQUIRED, "declined", "The card was declined."))
                .write(shop.save(&order, State::Declined)?)
                .write(shop.add_stock(&order.sku, order.units)?)
        }
    })
}

pub async fn send_receipt(
    shop: Arc<Shop>,
    order_id: Uuid,
    run: Run,
) -> Result<Commit<()>, BoxError> {
    shop.provider.send_receipt(run.token(), order_id).await?;
    Ok(Commit::new(()))
}

fn refusal(status: StatusCode, code: &'static str, detail: &str) -> Response {
    Problem::new(status, code, detail).into_response()
}
