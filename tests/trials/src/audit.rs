//! Stripe's books, held against ours.

use std::collections::{BTreeSet, HashMap};

use idempost::Item;
use serde_json::Value;

use crate::pretend::Books;

/// The orders among a shop table's items.
pub fn orders(shop: &[Item]) -> Vec<Value> {
    let orders = shop.iter().filter(|item| item.contains_key("state"));
    orders.map(|item| serde_dynamo::from_item(item.clone()).unwrap()).collect()
}

pub fn stock(shop: &[Item]) -> i64 {
    let stock = shop.iter().filter(|item| !item.contains_key("state"));
    stock.map(|item| item["units"].as_n().unwrap().parse::<i64>().unwrap()).sum()
}

/// Checks that the succeeded intents are the paid orders, that nothing is held, that no intent of
/// a released order can be paid, that stock adds up to `units`, and that each paid order has one
/// receipt. Gives the paid orders.
pub fn audit(shop: &[Item], units: i64, books: &Books, case: &str) -> Vec<Value> {
    let (paid, released): (Vec<_>, Vec<_>) =
        orders(shop).into_iter().partition(|order| order["state"] == "paid");
    let intent_of = |order: &Value| Some(&books.intents[order["intentId"].as_str()?]);
    for order in &released {
        assert_eq!(order["state"], "released", "{case}");
        assert!(intent_of(order).is_none_or(|intent| intent["status"] == "canceled"), "{case}");
    }
    for order in &paid {
        let intent = intent_of(order).unwrap();
        assert_eq!(intent["status"], "succeeded", "{case}");
        assert_eq!(intent["amount"], order["cents"], "{case}");
    }
    // A create whose reply was lost can leave an intent that was never confirmed, and whose secret
    // nobody has.
    let is_inert = |intent: &&Value| {
        intent["status"] == "canceled" || intent["status"] == "requires_confirmation"
    };
    let live = books.intents.values().filter(|intent| !is_inert(intent)).count();
    assert_eq!(live, paid.len(), "{case}: Stripe has other payments than we have");

    let sold: i64 = paid.iter().map(|order| order["units"].as_i64().unwrap()).sum();
    assert_eq!(stock(shop) + sold, units, "{case}");
    let receipts: HashMap<&String, &Value> =
        books.mails.iter().map(|(key, order)| (key, order)).collect();
    let receipted = BTreeSet::from_iter(receipts.values().map(|id| id.as_str()));
    assert_eq!(receipted, paid.iter().map(|order| order["orderId"].as_str()).collect(), "{case}");
    assert_eq!(receipts.len(), paid.len(), "{case}: an order has two receipts");
    paid
}
