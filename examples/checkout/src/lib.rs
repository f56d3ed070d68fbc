//! A checkout that never loses money: reserve, charge, settle, and then send the receipt.

mod checkout;
mod provider;
mod restock;
mod shop;

use std::sync::Arc;

use idempost::{BoxError, Env, Function};

use crate::{
    checkout::{CHARGE, RECEIPT},
    provider::Provider,
    shop::Shop,
};

/// One function for every trigger: HTTP, the restocking queue, the steps' stream and the schedule.
pub fn function(env: &Env, provider_url: &str) -> Result<Function, BoxError> {
    let shop =
        Arc::new(Shop { table: env.table("SHOP_TABLE")?, provider: Provider::new(provider_url)? });
    let [for_charges, for_receipts, for_requests, for_restocks] = [(); 4].map(|()| shop.clone());
    let idempotency = env
        .idempotency()?
        .steps_table(env.table("STEPS_TABLE")?)
        .step(&CHARGE, move |held, run| checkout::charge(for_charges.clone(), held, run))
        .step(&RECEIPT, move |id, run| checkout::send_receipt(for_receipts.clone(), id, run));
    let (buy, restock) = (idempotency.operation("checkout"), idempotency.operation("restock"));
    Ok(Function::new(&idempotency)
        .http(move |request| checkout::handle(for_requests.clone(), buy.clone(), request))
        .queue(move |batch| restock::handle(for_restocks.clone(), restock.clone(), batch)))
}
