//! The checkout's world: stock, and a provider that takes each key once.

use std::{
    collections::HashMap,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use axum::{Json, Router, extract, http::HeaderMap, routing::post};
use idempost::testing::{
    Wire,
    engine::{self, Database},
    proxy,
};
use serde_json::{Value, from_value, json};
use tokio::net::TcpListener;

use crate::{
    database::{self, Meter, ORDERS},
    lambda,
};

pub const UNITS: i64 = 1_000_000_000;

pub struct Shop {
    pub database: Database,
    pub meter: Meter,
    pub provider_wire: Wire,
    urls: [String; 2],
    /// By path and key.
    taken: Arc<Mutex<HashMap<(String, String), Value>>>,
}

impl Shop {
    pub async fn open(products: usize) -> Self {
        let (database, taken) = (Database::memory().unwrap(), Arc::new(Mutex::new(HashMap::new())));
        let (upstream, noted) = (database::serve(database.clone()).await, taken.clone());
        for product in 0..products {
            let item = json!({"pk": {"S": format!("sku#{product}")}, "units": {"N": UNITS.to_string()}, "cents": {"N": "2500"}});
            database
                .put_item(from_value(json!({"TableName": ORDERS, "Item": item})).unwrap())
                .unwrap();
        }
        let take = async move |extract::Path(path): extract::Path<String>,
                               headers: HeaderMap,
                               Json(body): Json<Value>| {
            let key = headers["idempotency-key"].to_str().unwrap().to_owned();
            noted.lock().unwrap().insert((path, key.clone()), body);
            Json(json!({"id": key}))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, Router::new().route("/{path}", post(take))).into_future(),
        );

        let [wire, provider_wire] = [(); 2].map(|()| Wire::new(engine::connector()));
        [ORDERS, database::RECORDS, database::STEPS]
            .iter()
            .for_each(|table| wire.know_table(table, &["pk"]));
        let meter = Meter::new(wire);
        let urls = [
            proxy::listen(meter.clone(), &upstream).await,
            proxy::listen(provider_wire.clone(), &provider).await,
        ];
        Self { database, meter, provider_wire, urls, taken }
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = lambda::command(program, &self.urls[0]);
        command.env("PROVIDER_URL", &self.urls[1]).stdout(Stdio::null());
        command
    }

    pub fn cart(product: usize) -> Value {
        json!({"sku": product.to_string(), "units": 1, "card": "visa"})
    }

    pub fn items(&self, table: &str) -> Vec<Value> {
        let (mut items, mut from) = (Vec::new(), Value::Null);
        loop {
            let scan = from_value(json!({"TableName": table, "ExclusiveStartKey": from})).unwrap();
            let mut page = json!(self.database.scan(scan).unwrap());
            items.append(page["Items"].as_array_mut().unwrap());
            from = page["LastEvaluatedKey"].take();
            if from.is_null() {
                return items;
            }
        }
    }

    /// How many units have been added, less those sold.
    pub fn stock_change(&self) -> i64 {
        let stock = self.items(ORDERS).into_iter().filter(|item| item.get("state").is_none());
        stock.map(|item| item["units"]["N"].as_str().unwrap().parse::<i64>().unwrap() - UNITS).sum()
    }

    /// Checks that every order is paid, with its charge and one receipt, and gives their number.
    pub fn audit(&self) -> usize {
        let taken = self.taken.lock().unwrap();
        let orders: Vec<Value> =
            self.items(ORDERS).into_iter().filter(|item| item.get("state").is_some()).collect();
        let receipts: std::collections::HashSet<_> =
            taken.values().filter_map(|body| body["orderId"].as_str()).collect();
        for order in &orders {
            assert_eq!(order["state"]["S"], "paid");
            assert!(taken.contains_key(&(
                "charges".into(),
                order["chargeId"]["S"].as_str().unwrap().into()
            )));
            assert!(receipts.contains(order["orderId"]["S"].as_str().unwrap()));
        }
        assert_eq!((taken.len(), self.stock_change()), (2 * orders.len(), -(orders.len() as i64)));
        orders.len()
    }
}
