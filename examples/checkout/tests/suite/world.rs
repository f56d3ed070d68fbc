//! The tables, the provider, and a wire to each.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use idempost::testing::{Process, TestDb, Wire, engine, events, proxy};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::provider::{self, Provider};

pub const STOCK: i64 = 10;
/// For an invocation that meets no fault.
pub const AMPLE: Duration = Duration::from_secs(20);

pub struct World {
    pub db: TestDb,
    pub tables: [(&'static str, String); 3],
    pub provider: Provider,
    pub provider_url: String,
    pub provider_wire: Wire,
}

pub fn checkout(key: Uuid, units: u32, card: &str) -> Value {
    events::post("/checkout", "alice", key, json!({"sku": "lamp", "units": units, "card": card}))
}

impl World {
    pub async fn new() -> Self {
        let (db, provider, provider_wire) =
            (TestDb::start(), Provider::default(), Wire::new(engine::connector()));
        let table = async |variable| (variable, db.table(&["pk"]).await);
        let tables = [
            table("SHOP_TABLE").await,
            table("IDEMPOTENCY_TABLE").await,
            table("STEPS_TABLE").await,
        ];
        let provider_url =
            proxy::listen(provider_wire.clone(), &provider::serve(provider.clone()).await).await;
        db.put(
            &tables[0].1,
            [
                ("pk", S("sku#lamp".into())),
                ("units", N(STOCK.to_string())),
                ("cents", N("2500".into())),
            ],
        )
        .await;
        Self { db, tables, provider, provider_url, provider_wire }
    }

    pub async fn command(&self) -> Command {
        // To run the tests on a release build, name it.
        let program = std::env::var("CHECKOUT_TEST_BINARY");
        let mut command =
            self.db.command(program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_checkout"))).await;
        command
            .envs(self.tables.clone())
            .env("PROVIDER_URL", &self.provider_url)
            .stdout(Stdio::null());
        command
    }

    pub async fn start(&self) -> Process {
        Process::start(&mut self.command().await).await
    }

    /// The function in this process, on the clock that `db.advance` moves.
    pub fn function(&self) -> idempost::Function {
        let variables = self.tables.each_ref().map(|(variable, table)| (*variable, &**table));
        checkout::function(&self.db.env(&variables), &self.provider_url).unwrap()
    }

    pub async fn items(&self, table: usize) -> Vec<Value> {
        let items = self.db.items(&self.tables[table].1).await;
        // Less the records' binary hashes, which JSON has no form for.
        let plain = |mut item: idempost::Item| {
            item.retain(|_, value| !value.is_m());
            serde_dynamo::from_item(item).unwrap()
        };
        items.into_iter().map(plain).collect()
    }

    pub async fn stock(&self) -> i64 {
        let shop = self.items(0).await;
        shop.iter().find(|item| item["pk"] == "sku#lamp").unwrap()["units"].as_i64().unwrap()
    }

    pub async fn steps(&self) -> Vec<Value> {
        self.items(2).await
    }

    /// Checks that charges equal paid orders, stock adds up, nothing is left held or unfinished,
    /// and each paid order has one receipt. Gives the paid orders.
    pub async fn audit(&self, case: &str) -> Vec<Value> {
        let (mut orders, stock, steps) =
            (self.items(0).await, self.stock().await, self.steps().await);
        orders.retain(|item| item.get("state").is_some_and(|state| state != "declined"));
        let made = self.provider.lock().unwrap().made.clone();
        for order in &orders {
            assert_eq!(order["state"], "paid", "{case}");
            let charge = &made[order["chargeId"].as_str().unwrap()[3..].parse::<usize>().unwrap()];
            assert_eq!((&*charge.0, &charge.1["cents"]), ("charges", &order["cents"]), "{case}");
            assert!(
                made.contains(&("receipts".into(), json!({"orderId": order["orderId"]}))),
                "{case}"
            );
        }
        let sold: i64 = orders.iter().map(|order| order["units"].as_i64().unwrap()).sum();
        assert_eq!(
            (made.len(), stock + sold, steps.len()),
            (2 * orders.len(), STOCK, 0),
            "{case}: {made:?}"
        );
        orders
    }
}
