//! Restocking messages from SQS.

use idempost::{
    Commit, Operation,
    events::{Batch, Failures, Message},
};
use serde::{Deserialize, Serialize};

use crate::shop::{Shop, Text};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Restock {
    /// The key, so no request field: two spellings of one UUID are the same restocking.
    #[serde(skip_serializing)]
    restock_id: String,
    sku: Text,
    units: u32,
}

/// Keyed by `restockId` and not by the message's id, which is new if the producer sends again, or
/// if the message is redriven from the dead-letter queue.
pub async fn handle(shop: &Shop, operation: &Operation, batch: Batch<Message>) -> Failures {
    let parse = |message: &Message| {
        message.json().map(|restock: Restock| (restock.restock_id.clone(), restock))
    };
    let work = |restock: Restock, _| {
        let add = shop.add_stock(&restock.sku, restock.units);
        async { Ok(Commit::new(()).write(add?)) }
    };
    operation.consume_keyed(batch, parse, work).await
}
