//! The shop's table: stock under `sku#SKU`, and orders under `order#ID`.

use aws_sdk_dynamodb::types::{
    AttributeValue::{self, N, S},
    Put, Update,
    builders::UpdateBuilder,
};
use idempost::{Attempt, BoxError};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::provider::Provider;

pub struct Shop {
    pub table: String,
    pub provider: Provider,
}

/// Text of a length that DynamoDB's keys and the provider both take.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Text(String);

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_usable = (1..=255).contains(&text.chars().count());
        is_usable.then_some(Self(text)).ok_or("it must have 1 to 255 characters")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub order_id: Uuid,
    pub buyer: String,
    pub sku: Text,
    pub units: u32,
    /// In all.
    pub cents: u64,
}

#[derive(Serialize)]
#[serde(tag = "state", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum State {
    Held,
    Paid { charge_id: String },
    Declined,
}

#[derive(Deserialize)]
struct Stock {
    units: i64,
    /// Missing if the product has been restocked, and not yet priced.
    cents: Option<u64>,
}

impl Shop {
    /// A new order at today's price, unless too few are for sale.
    pub async fn quote(
        &self,
        sku: Text,
        units: u32,
        attempt: &Attempt,
    ) -> Result<Option<Order>, BoxError> {
        let Some(item) = attempt.get(&self.table, [("pk", stock_key(&sku))]).await? else {
            return Ok(None);
        };
        let stock: Stock = serde_dynamo::from_item(item)?;
        let Some(each) = stock.cents.filter(|_| stock.units >= units.into()) else {
            return Ok(None);
        };
        let cents = each.checked_mul(units.into()).ok_or("the total is too large")?;
        Ok(Some(Order {
            order_id: Uuid::new_v4(),
            buyer: attempt.actor().as_str().into(),
            sku,
            units,
            cents,
        }))
    }

    pub fn save(&self, order: &Order, state: State) -> Result<Put, BoxError> {
        #[derive(Serialize)]
        struct Item<'a> {
            pk: String,
            #[serde(flatten)]
            order: &'a Order,
            #[serde(flatten)]
            state: State,
        }
        let item =
            serde_dynamo::to_item(Item { pk: format!("order#{}", order.order_id), order, state })?;
        Ok(Put::builder().table_name(&self.table).set_item(Some(item)).build()?)
    }

    pub fn take_stock(&self, order: &Order) -> Result<Update, BoxError> {
        let take =
            self.stock(&order.sku, order.units).update_expression("SET units = units - :units");
        Ok(take.condition_expression("units >= :units").build()?)
    }

    pub fn add_stock(&self, sku: &Text, units: u32) -> Result<Update, BoxError> {
        Ok(self.stock(sku, units).update_expression("ADD units :units").build()?)
    }

    fn stock(&self, sku: &Text, units: u32) -> UpdateBuilder {
        let stock = Update::builder().table_name(&self.table).key("pk", stock_key(sku));
        stock.expression_attribute_values(":units", N(units.to_string()))
    }
}

fn stock_key(sku: &Text) -> AttributeValue {
    S(format!("sku#{}", sku.0))
}
