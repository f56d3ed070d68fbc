//! The checkout against the pretend Stripe, on a clock that the tests move.

#[path = "../examples/local/pretend.rs"]
mod pretend;

use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use checkout::Settings;
use idempost::{
    Function,
    testing::{TestDb, events},
};
use serde_json::{Value, json};
use uuid::Uuid;

use self::pretend::Pretend;

struct Shop {
    db: TestDb,
    table: String,
    stripe: Pretend,
    function: Function,
}

impl Shop {
    async fn with_ten_lamps() -> Self {
        let db = TestDb::start();
        let table = db.table(&["pk"]).await;
        let lamps =
            [("pk", S("sku#lamp".into())), ("units", N("10".into())), ("cents", N("2500".into()))];
        db.put(&table, lamps).await;
        let stripe = Pretend::default();
        let url = pretend::serve(stripe.router()).await.unwrap();
        let env = db.env(&[
            ("SHOP_TABLE", &table),
            ("IDEMPOTENCY_TABLE", &db.table(&["pk"]).await),
            ("STEPS_TABLE", &db.table(&["pk"]).await),
            ("TIMERS_TABLE", &db.table(&["pk", "sk"]).await),
            ("STRIPE_URL", &url),
            ("STRIPE_SECRET_KEY", pretend::KEY),
            ("STRIPE_WEBHOOK_SECRET", pretend::WEBHOOK_SECRET),
            ("MAIL_URL", &format!("{url}/mail")),
        ]);
        let function = checkout::function(&env, Settings::from_env(&env).unwrap()).unwrap();
        Self { db, table, stripe, function }
    }

    async fn send(&self, event: Value) -> Value {
        events::invoke(&self.function, &event, Duration::from_secs(15)).await.unwrap()
    }

    async fn buy(&self, key: Uuid, card: &str) -> Value {
        let cart = json!({"sku": "lamp", "units": 1, "card": card});
        self.send(events::post("/checkout", "alice", key, cart)).await["statusCode"].take()
    }

    fn approve(&self) {
        let mut books = self.stripe.books();
        let id = books.intents.keys().next().unwrap().clone();
        books.change(&id, "succeeded");
    }

    async fn deliver_webhooks(&self) {
        let pending = std::mem::take(&mut self.stripe.books().events);
        for body in pending.iter().map(Value::to_string) {
            let mut event = events::post("/stripe", "", "", &body);
            let signature = pretend::signature(pretend::WEBHOOK_SECRET, SystemTime::now(), &body);
            event["headers"]["stripe-signature"] = signature.into();
            assert_eq!(self.send(event).await["statusCode"], 200);
        }
    }

    /// Lets time pass, and the finisher run. Then gives the one order's state, its intent's
    /// status, the stock and the number of receipts.
    async fn after_minutes(&self, minutes: u64) -> Value {
        self.db.advance(Duration::from_mins(minutes));
        self.send(events::schedule()).await;
        self.send(events::schedule()).await;
        let mut items: Vec<Value> =
            serde_dynamo::from_items(self.db.items(&self.table).await).unwrap();
        items.sort_by_key(|item| item["pk"].to_string());
        let [order, stock] = &items[..] else { panic!("not one order: {items:?}") };
        let books = self.stripe.books();
        let statuses =
            Value::from_iter(books.intents.values().map(|intent| intent["status"].clone()));
        json!([order["state"], statuses, stock["units"], books.mails.len()])
    }
}

#[tokio::test]
async fn a_card_is_charged_once_though_a_reply_is_lost_and_the_buyer_retries() {
    let shop = Shop::with_ten_lamps().await;
    let key = Uuid::new_v4();
    shop.db.wire().lose_next_reply();
    for _ in 0..2 {
        assert_eq!(shop.buy(key, pretend::VISA).await, 201);
    }
    shop.deliver_webhooks().await;
    assert_eq!(shop.after_minutes(0).await, json!(["paid", ["succeeded"], 9, 1]));
}

#[tokio::test]
async fn a_declined_or_unknown_card_gives_the_stock_back_at_once() {
    for (card, intents) in [(pretend::DECLINED, json!(["canceled"])), ("pm_mistyped", json!([]))] {
        let shop = Shop::with_ten_lamps().await;
        assert_eq!(shop.buy(Uuid::new_v4(), card).await, 402);
        assert_eq!(shop.after_minutes(0).await, json!(["released", intents, 10, 0]));
    }
}

#[tokio::test]
async fn three_d_secure_is_paid_by_the_webhook_or_else_by_the_timer() {
    for (has_webhook, minutes) in [(true, 0), (false, 15)] {
        let shop = Shop::with_ten_lamps().await;
        assert_eq!(shop.buy(Uuid::new_v4(), pretend::THREE_D_SECURE).await, 202);
        shop.approve();
        if has_webhook {
            shop.deliver_webhooks().await;
        }
        assert_eq!(shop.after_minutes(minutes).await, json!(["paid", ["succeeded"], 9, 1]));
    }
}

#[tokio::test]
async fn an_abandoned_order_is_held_for_fifteen_minutes() {
    let shop = Shop::with_ten_lamps().await;
    shop.buy(Uuid::new_v4(), pretend::THREE_D_SECURE).await;
    assert_eq!(shop.after_minutes(14).await, json!(["held", ["requires_action"], 9, 0]));
    assert_eq!(shop.after_minutes(1).await, json!(["released", ["canceled"], 10, 0]));
}

#[tokio::test]
async fn a_restocking_that_is_sent_twice_counts_once() {
    let shop = Shop::with_ten_lamps().await;
    let restock = json!({"restockId": "truck-1", "sku": "lamp", "units": 5});
    let answer = shop.send(events::batch(["a", "b"].map(|id| events::message(id, &restock)))).await;
    assert!(events::failures(&answer).is_empty());
    assert_eq!(shop.db.items(&shop.table).await[0]["units"], N("15".into()));
}
