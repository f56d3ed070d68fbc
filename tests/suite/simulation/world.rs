//! The engine without a socket, on tokio's virtual clock, with a history of what it committed.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::Client;
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::{HttpRequest, HttpResponse},
};
use idempost::testing::{
    Wire,
    engine::{self, Database},
};
use serde_json::{Value, from_value, json};
use tokio::time::{Instant, sleep};

use crate::support::at;

const TABLES: [(&str, &[&str]); 4] =
    [("records", &["pk"]), ("business", &["pk"]), ("steps", &["pk"]), ("timers", &["pk", "sk"])];

/// No caller's clock is further than this from the true time.
pub const SKEW: Duration = Duration::from_millis(500);

/// A wall clock, and how far it is ahead of the slowest.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Instant, Duration);

impl TimeSource for Clock {
    fn now(&self) -> SystemTime {
        at(1_798_884_000) + self.0.elapsed() + self.1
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
    /// The longest that a call or its reply is on its way, in milliseconds.
    pub travel: u64,
    pub history: Arc<Mutex<Vec<Committed>>>,
}

impl World {
    pub fn new() -> Self {
        let database = Database::memory().unwrap();
        for (name, keys) in TABLES {
            let roles = keys.iter().zip(["HASH", "RANGE"]);
            let schema = roles.map(|(key, role)| json!({"AttributeName": key, "KeyType": role}));
            let types = keys.iter().map(|key| json!({"AttributeName": key, "AttributeType": "S"}));
            let table = json!({
                "TableName": name,
                "BillingMode": "PAY_PER_REQUEST",
                "KeySchema": Value::from_iter(schema),
                "AttributeDefinitions": Value::from_iter(types),
            });
            database.create_table(from_value(table).unwrap()).unwrap();
        }
        Self { database, clock: Clock(Instant::now(), SKEW), history: Arc::default(), travel: 30 }
    }

    /// A client over `wire`, whose clock is right or, by chance, skewed.
    pub fn client(&self, wire: &Wire) -> Client {
        let ahead = fastrand::choice([Duration::ZERO, SKEW, SKEW, SKEW * 2]).unwrap();
        self.client_ahead_by(wire, ahead)
    }

    /// A client whose clock is right.
    pub fn true_client(&self, wire: &Wire) -> Client {
        self.client_ahead_by(wire, SKEW)
    }

    fn client_ahead_by(&self, wire: &Wire, ahead: Duration) -> Client {
        let config = engine::client("http://127.0.0.1:9", wire.clone()).config().to_builder();
        Client::from_conf(config.time_source(Clock(self.clock.0, ahead)).build())
    }

    pub fn wire(&self) -> Wire {
        let wire = Wire::new(self.clone());
        TABLES.iter().for_each(|(table, keys)| wire.know_table(table, keys));
        wire.model_conflicts(Duration::from_millis(20));
        wire
    }

    pub fn put(&self, item: Value) {
        self.database
            .put_item(from_value(json!({"TableName": "business", "Item": item})).unwrap())
            .unwrap();
    }

    pub fn put_steps(&self, steps: impl Iterator<Item = Value>) {
        let steps = from_value(steps.collect()).unwrap();
        self.database.import_items("steps", steps, Default::default()).unwrap();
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
        let body = request.clone();
        let mut record = match operation.rsplit('.').next().unwrap() {
            "GetItem" => return Ok(json!(self.database.get_item(from_value(body).unwrap())?)),
            "UpdateItem" => {
                return Ok(json!(self.database.update_item(from_value(body).unwrap())?));
            }
            "Scan" => return Ok(json!(self.database.scan(from_value(body).unwrap())?)),
            "Query" => return Ok(json!(self.database.query(from_value(body).unwrap())?)),
            "PutItem" => self.database.put_item(from_value(body).unwrap()).map(|_| request)?,
            _ => {
                self.database.transact_write_items(from_value(body).unwrap())?;
                request["TransactItems"][0]["Put"].clone()
            }
        };
        let record = record["Item"].take();
        let fields = &record["idempost"]["M"];
        if let Some(status) = fields["status"]["N"].as_str() {
            self.history.lock().unwrap().push(Committed {
                at: self.clock.now(),
                expires: expiry(&record),
                status: status.parse().unwrap(),
                body: fields["body"]["S"].as_str().unwrap_or_default().into(),
            });
        }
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
            let travel = || sleep(Duration::from_millis(fastrand::u64(..world.travel)));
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
