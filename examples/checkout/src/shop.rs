//! The shop's table: stock under `sku#SKU`, and orders under `order#ID`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::types::{
    AttributeValue::{self, N, S},
    Put, Update,
    builders::UpdateBuilder,
};
use idempost::{Attempt, BoxError, Item, Run};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How long after an order its buyer may still be waiting for the answer.
pub const PATIENCE: Duration = Duration::from_mins(2);
/// How long after its hold a payment may be processing before a person is called.
const SLOWEST_BANK: Duration = Duration::from_hours(30 * 24);

pub struct Shop {
    pub table: String,
}

/// Text of a length that DynamoDB's keys and Stripe both take.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Text(String);

impl Text {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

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
    pub state: State,
    /// Both times are in epoch seconds.
    #[serde(default)]
    ordered_at: u64,
    #[serde(default)]
    held_until: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent_id: Option<String>,
}

/// An order leaves `Held` once, and then never changes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Held,
    Paid,
    #[serde(alias = "declined")]
    Released,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Age {
    /// Within the buyer's [`PATIENCE`].
    Fresh,
    /// The rest of the hold.
    Holding,
    Expired,
    /// Expired for longer than the slowest bank takes.
    Overdue,
}

impl Order {
    pub fn from_item(item: Item) -> Result<Self, BoxError> {
        Ok(serde_dynamo::from_item(item)?)
    }

    pub fn hold_ends(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.held_until)
    }

    pub fn age(&self, now: SystemTime) -> Age {
        if now >= self.hold_ends() + SLOWEST_BANK {
            Age::Overdue
        } else if now >= self.hold_ends() {
            Age::Expired
        } else if now >= UNIX_EPOCH + Duration::from_secs(self.ordered_at) + PATIENCE {
            Age::Holding
        } else {
            Age::Fresh
        }
    }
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
        hold: Duration,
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
        let now = attempt.now().duration_since(UNIX_EPOCH)?;
        Ok(Some(Order {
            order_id: Uuid::new_v4(),
            buyer: attempt.actor().as_str().into(),
            sku,
            units,
            cents,
            state: State::Held,
            ordered_at: now.as_secs(),
            held_until: (now + hold).as_secs(),
            intent_id: None,
        }))
    }

    pub fn order_key(&self, id: Uuid) -> [(&'static str, AttributeValue); 1] {
        [("pk", S(format!("order#{id}")))]
    }

    /// A step's order, which the commit that left the step has written.
    pub async fn order_of_step(&self, id: Uuid, run: &Run) -> Result<Order, BoxError> {
        Order::from_item(
            run.get(&self.table, self.order_key(id)).await?.ok_or("the order is missing")?,
        )
    }

    pub fn add_order(&self, order: &Order) -> Result<Put, BoxError> {
        let [(name, key)] = self.order_key(order.order_id);
        let put =
            Put::builder().table_name(&self.table).set_item(Some(serde_dynamo::to_item(order)?));
        Ok(put.item(name, key).build()?)
    }

    pub fn set_intent(&self, id: Uuid, intent_id: String) -> Result<Update, BoxError> {
        let update = self.held_order(id).update_expression("SET intentId = :id");
        Ok(update.expression_attribute_values(":id", S(intent_id)).build()?)
    }

    pub fn settle(&self, order: &Order, state: State) -> Result<Update, BoxError> {
        let update = self.held_order(order.order_id).update_expression("SET #state = :state");
        Ok(update
            .expression_attribute_values(":state", serde_dynamo::to_attribute_value(state)?)
            .build()?)
    }

    pub fn take_stock(&self, order: &Order) -> Result<Update, BoxError> {
        let take =
            self.stock(&order.sku, order.units).update_expression("SET units = units - :units");
        Ok(take.condition_expression("units >= :units").build()?)
    }

    pub fn add_stock(&self, sku: &Text, units: u32) -> Result<Update, BoxError> {
        Ok(self.stock(sku, units).update_expression("ADD units :units").build()?)
    }

    /// An update that fails unless the order is still held.
    fn held_order(&self, id: Uuid) -> UpdateBuilder {
        let [(name, key)] = self.order_key(id);
        Update::builder()
            .table_name(&self.table)
            .key(name, key)
            .condition_expression("#state = :held")
            .expression_attribute_names("#state", "state")
            .expression_attribute_values(":held", S("held".into()))
    }

    fn stock(&self, sku: &Text, units: u32) -> UpdateBuilder {
        let stock = Update::builder().table_name(&self.table).key("pk", stock_key(sku));
        stock.expression_attribute_values(":units", N(units.to_string()))
    }
}

fn stock_key(sku: &Text) -> AttributeValue {
    S(format!("sku#{}", sku.0))
}
