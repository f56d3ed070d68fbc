//! The checkout's surroundings, with a meter on the database and direct access to it.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use idempost::{
    Item,
    testing::{
        Wire,
        engine::{self, Database},
        events, proxy,
    },
};
use serde_json::{Value, from_value, json};
use trials::{
    audit,
    pretend::{self, Pretend},
    world::with_providers,
};
use uuid::Uuid;

use crate::{
    database::{self, Meter, ORDERS, STEPS, TABLES, TIMERS},
    lambda::{self, Process},
};

pub const UNITS: i64 = 1_000_000_000;

pub struct Shop {
    pub database: Database,
    /// Through the meter.
    pub database_url: String,
    pub meter: Meter,
    pub pretend: Pretend,
    pub provider_wire: Wire,
    provider_url: String,
    direct_url: String,
    products: usize,
}

impl Shop {
    pub async fn open(products: usize) -> Self {
        Self::open_on(Database::memory().unwrap(), products).await
    }

    pub async fn open_on(database: Database, products: usize) -> Self {
        let direct_url = database::serve(database.clone()).await;
        let mut skus = 0..;
        database::import(&database, ORDERS, products, || {
            let pk = format!("sku#{}", skus.next().unwrap());
            json!({"pk": {"S": pk}, "units": {"N": UNITS.to_string()}, "cents": {"N": "2500"}})
        });
        let wire = Wire::new(engine::connector());
        TABLES.iter().for_each(|(table, keys)| wire.know_table(table, keys));
        let meter = Meter::new(wire);
        let pretend = Pretend::default();
        let provider_wire = Wire::new(engine::connector());
        let upstream = pretend::serve(pretend.router()).await.unwrap();
        Self {
            database,
            database_url: proxy::listen(meter.clone(), &direct_url).await,
            meter,
            pretend,
            provider_url: proxy::listen(provider_wire.clone(), &upstream).await,
            provider_wire,
            direct_url,
            products,
        }
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = lambda::command(program, &self.database_url);
        with_providers(&mut command, &self.provider_url).stdout(Stdio::null());
        command
    }

    pub fn cart(card: &str) -> Value {
        json!({"sku": "0", "units": 1, "card": card})
    }

    /// The first page of a table, in DynamoDB's JSON.
    pub fn items(&self, table: &str) -> Vec<Value> {
        let scan = self.database.scan(from_value(json!({"TableName": table})).unwrap()).unwrap();
        from_value(json!(scan)["Items"].take()).unwrap()
    }

    /// A buyer completes 3-D Secure. Gives Stripe's event.
    pub fn approve_one(&self) -> Option<Value> {
        let mut books = self.pretend.books();
        let (id, _) =
            books.intents.iter().find(|(_, intent)| intent["status"] == "requires_action")?;
        let id = id.clone();
        books.change(&id, "succeeded");
        books.events.pop()
    }

    /// How many units have been added, less those sold.
    pub async fn stock_change(&self) -> i64 {
        audit::stock(&self.shop_table().await) - self.first_stock()
    }

    pub async fn audit(&self) {
        let shop = self.shop_table().await;
        audit::audit(&shop, self.first_stock(), &self.pretend.books(), "the benchmark");
    }

    /// Takes one real order, for the stored form of its receipt.
    pub async fn receipts(&self, program: &Path) -> Receipts<'_> {
        let function = Process::start(&mut self.command(program)).await;
        let order = lambda::event("/checkout", Uuid::new_v4(), Self::cart(pretend::VISA));
        function.invoke(&order, Duration::from_secs(10)).await.unwrap();
        let model = self.items(STEPS).remove(0);
        function.invoke(&events::schedule(), Duration::from_secs(10)).await.unwrap();
        self.pretend.books().mails.clear();
        self.provider_wire.take_calls();
        self.meter.database.take_calls();
        Receipts { shop: self, model }
    }

    fn first_stock(&self) -> i64 {
        UNITS * self.products as i64
    }

    async fn shop_table(&self) -> Vec<Item> {
        let client = engine::client(&self.direct_url, engine::connector());
        client
            .scan()
            .table_name(ORDERS)
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await
            .unwrap()
    }
}

/// Fills the tables with copies of one step.
pub struct Receipts<'a> {
    shop: &'a Shop,
    model: Value,
}

impl Receipts<'_> {
    /// Steps that have run once, and park in this many minutes: at once, if that is 0.
    pub fn add(&self, count: usize, minutes_left: u64) {
        self.add_with(count, |step| {
            step["state"]["M"]["runs"]["N"] = "1".into();
            step["state"]["M"]["parksAt"]["N"] = millis_in(minutes_left).to_string().into();
        });
    }

    pub fn add_with(&self, count: usize, change: impl Fn(&mut Value)) {
        database::import(&self.shop.database, STEPS, count, || {
            let mut step = self.copy(Uuid::new_v4());
            change(&mut step);
            step
        });
    }

    /// As docs/format.md has them.
    pub fn add_timers(&self, count: usize, due_in_minutes: u64) {
        database::import(&self.shop.database, TIMERS, count, || {
            let token = Uuid::new_v4();
            let due = millis_in(due_in_minutes) - fastrand::u128(..60_000);
            let mut timer = self.copy(token);
            timer["pk"]["S"] = (token.as_bytes()[0] % 8).to_string().into();
            timer["sk"]["S"] = format!("{due:015}#{token}").into();
            timer["leftAt"]["N"] = due.to_string().into();
            timer["state"]["M"]["dueAt"]["N"] = due.to_string().into();
            timer
        });
    }

    fn copy(&self, token: Uuid) -> Value {
        let mut step = self.model.clone();
        step["pk"]["S"] = format!("later#{token}").into();
        step["input"]["S"] = json!(token).to_string().into();
        step
    }
}

pub fn millis_in(minutes: u64) -> u128 {
    (SystemTime::now() + Duration::from_mins(minutes))
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis()
}
