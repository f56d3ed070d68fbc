//! The engine without a socket, on tokio's virtual clock, with a history of what it committed.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::{HttpRequest, HttpResponse},
};
use idempost::testing::engine::Database;
use serde_json::{Value, from_value, json};
use tokio::time::{Instant, sleep};

use crate::support::at;

/// Every caller's wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub Instant);

impl TimeSource for Clock {
    fn now(&self) -> SystemTime {
        at(1_798_884_000) + self.0.elapsed()
    }
}

#[derive(Clone, Debug)]
pub struct Committed {
    pub at: SystemTime,
    pub expires: SystemTime,
    pub status: u16,
    pub body: String,
}

#[derive(Clone)]
pub struct World {
    database: Database,
    pub clock: Clock,
    pub history: Arc<Mutex<Vec<Committed>>>,
}

impl World {
    pub fn new() -> Self {
        let database = Database::memory().unwrap();
        for name in ["records", "business"] {
            let table = json!({
                "TableName": name,
                "BillingMode": "PAY_PER_REQUEST",
                "KeySchema": [{"AttributeName": "pk", "KeyType": "HASH"}],
                "AttributeDefinitions": [{"AttributeName": "pk", "AttributeType": "S"}],
            });
            database.create_table(from_value(table).unwrap()).unwrap();
        }
        Self { database, clock: Clock(Instant::now()), history: Arc::default() }
    }

    pub fn put(&self, item: Value) {
        self.database
            .put_item(from_value(json!({"TableName": "business", "Item": item})).unwrap())
            .unwrap();
    }

    pub fn items(&self, table: &str) -> Vec<Value> {
        let scan = self.database.scan(from_value(json!({"TableName": table})).unwrap()).unwrap();
        from_value(json!(scan)["Items"].take()).unwrap()
    }

    /// What DynamoDB's TTL does at a time of its own choosing. Says whether a record went.
    pub fn sweep(&self) -> bool {
        let expired =
            self.items("records").pop().filter(|record| expiry(record) <= self.clock.now());
        let delete = |record: Value| json!({"TableName": "records", "Key": {"pk": record["pk"]}});
        expired
            .map(|record| self.database.delete_item(from_value(delete(record)).unwrap()).unwrap())
            .is_some()
    }

    fn execute(&self, operation: &str, request: Value) -> dynoxide::Result<Value> {
        if operation.ends_with("GetItem") {
            return Ok(json!(self.database.get_item(from_value(request).unwrap())?));
        }
        self.database.transact_write_items(from_value(request).unwrap())?;
        let record = self.items("records").pop().expect("writes commit only with a record");
        let fields = &record["idempost"]["M"];
        self.history.lock().unwrap().push(Committed {
            at: self.clock.now(),
            expires: expiry(&record),
            status: fields["status"]["N"].as_str().unwrap().parse().unwrap(),
            body: fields["body"]["S"].as_str().unwrap().into(),
        });
        Ok(json!({}))
    }
}

fn expiry(record: &Value) -> SystemTime {
    at(record["expiresAt"]["N"].as_str().unwrap().parse().unwrap())
}

impl HttpConnector for World {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let world = self.clone();
        HttpConnectorFuture::new(async move {
            let travel = || sleep(Duration::from_millis(fastrand::u64(..30)));
            travel().await;
            let body = serde_json::from_slice(request.body().bytes().unwrap()).unwrap();
            let (status, body) =
                match world.execute(request.headers().get("x-amz-target").unwrap(), body) {
                    Ok(reply) => (200, reply.to_string()),
                    Err(error) => (error.status_code(), error.to_json()),
                };
            travel().await;
            Ok(HttpResponse::new(status.try_into().unwrap(), body.into()))
        })
    }
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.history.fmt(f)
    }
}
