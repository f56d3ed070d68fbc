//! An order: as requested, as answered and as stored.

use aws_sdk_dynamodb::{
    primitives::{DateTime, DateTimeFormat},
    types::{
        AttributeValue::{N, S},
        Put,
    },
};
use idempost::{Actor, Attempt, BoxError, Error, Item, json_body};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

/// The request fields. Their names are hashed, so they are stored data.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewOrder {
    product_id: String,
    quantity: u32,
}

impl NewOrder {
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "an object with productId and quantity")]
        struct Sent<'a> {
            #[serde(borrow)]
            product_id: &'a RawValue,
            quantity: &'a RawValue,
        }
        let sent: Sent = json_body(body)?;
        let product_id = product_id(sent.product_id).ok_or_else(|| {
            Error::invalid(
                "productId must be a string of 1 to 128 characters, not blank and without control characters.",
            )
        })?;
        let quantity = quantity(sent.quantity).ok_or_else(|| {
            Error::invalid("quantity must be a whole number from 1 to 1000000, without quotes.")
        })?;
        Ok(Self { product_id, quantity })
    }
}

fn product_id(json: &RawValue) -> Option<String> {
    let id: String = serde_json::from_str(json.get()).ok()?;
    let usable =
        !id.trim().is_empty() && id.chars().count() <= 128 && !id.contains(char::is_control);
    usable.then_some(id)
}

fn quantity(json: &RawValue) -> Option<u32> {
    let number: f64 = json.get().parse().ok()?;
    // With more digits than the maximum has, it is a fraction that the float may have rounded away.
    let digits = json.get().split(['e', 'E']).next()?.trim_matches(['0', '.']);
    let exact = digits.bytes().filter(u8::is_ascii_digit).count() <= 7;
    (exact && number.fract() == 0.0 && (1.0..=1e6).contains(&number)).then_some(number as u32)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Order {
    pub order_id: String,
    product_id: String,
    quantity: u32,
    created_at: String,
}

impl Order {
    pub fn new(wanted: NewOrder, attempt: &Attempt) -> Result<Self, BoxError> {
        Ok(Self {
            // Not derived from the key: once its record has expired, a key makes a new order.
            order_id: Uuid::new_v4().to_string(),
            product_id: wanted.product_id,
            quantity: wanted.quantity,
            created_at: DateTime::from(attempt.now()).fmt(DateTimeFormat::DateTime)?,
        })
    }

    pub fn put(self, table: &str, attempt: &Attempt) -> Result<Put, BoxError> {
        let put = Put::builder()
            .table_name(table)
            .item("pk", S(self.order_id))
            .item("actorId", S(attempt.actor().as_str().into()))
            .item("productId", S(self.product_id))
            .item("quantity", N(self.quantity.to_string()))
            .item("createdAt", S(self.created_at))
            .item("idempotencyKey", S(attempt.key().to_string()))
            .condition_expression("attribute_not_exists(pk)");
        Ok(put.build()?)
    }

    pub fn from_item(item: &Item) -> Result<Self, BoxError> {
        let text = |name| match item.get(name) {
            Some(S(text) | N(text)) => Ok(text.clone()),
            _ => Err(format!("the stored order's `{name}` is missing or malformed")),
        };
        Ok(Self {
            order_id: text("pk")?,
            product_id: text("productId")?,
            quantity: text("quantity")?.parse()?,
            created_at: text("createdAt")?,
        })
    }
}

pub(super) fn belongs_to(item: &Item, actor: &Actor) -> bool {
    matches!(item.get("actorId"), Some(S(owner)) if owner == actor.as_str())
}
