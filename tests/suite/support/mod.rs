pub mod lambda;
pub mod provider;

use std::{
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_sdk_dynamodb::{
    Client,
    types::{AttributeValue, Put, Update},
};
use aws_smithy_async::time::StaticTimeSource;
pub use idempost::testing::proxy;
use idempost::{
    Call, Idempotency, Item, Lookup, Response,
    orders::Orders,
    testing::{TestDb, post},
};
use serde_json::Value;
use uuid::Uuid;

pub const A: &str = r#"{"productId":"sku-1","quantity":1}"#;
pub const B: &str = r#"{"productId":"sku-1","quantity":2}"#;
pub const LOOKUPS: [Lookup; 2] = [Lookup::First, Lookup::Skip];

pub fn key() -> Uuid {
    Uuid::new_v4()
}

pub fn call(key: impl ToString) -> Call {
    Call::from_lambda(&post("/", "alice", key, ""))
}

pub fn soon() -> SystemTime {
    SystemTime::now() + Duration::from_secs(10)
}

/// A record table, a business table and the log.
pub struct Shop {
    pub db: TestDb,
    pub orders_table: String,
    pub records_table: String,
    pub lookup: Lookup,
    log: Arc<Mutex<Vec<Value>>>,
}

impl Shop {
    pub async fn open() -> Self {
        Self::with(Lookup::First).await
    }

    pub async fn with(lookup: Lookup) -> Self {
        let db = TestDb::start();
        let (orders_table, records_table) = (db.table(&["pk"]).await, db.table(&["pk"]).await);
        Self { db, orders_table, records_table, lookup, log: Arc::default() }
    }

    pub fn idempotency(&self) -> Idempotency {
        self.idempotency_on(self.db.client())
    }

    pub fn idempotency_on(&self, client: Client) -> Idempotency {
        let log = self.log.clone();
        Idempotency::new(client, &self.records_table).lookup(self.lookup).log_to(move |line| {
            println!("{}", line.to_emf());
            log.lock().unwrap().push(serde_json::from_str(&line.to_emf()).unwrap());
        })
    }

    /// A new instance of the handler, sharing nothing with others but the tables.
    pub fn instance(&self) -> Orders {
        Orders::new(&self.idempotency(), &self.orders_table)
    }

    /// An instance whose clock stands at `time`.
    pub fn instance_at(&self, time: SystemTime) -> Orders {
        Orders::new(&self.idempotency_at(time), &self.orders_table)
    }

    pub fn idempotency_at(&self, time: SystemTime) -> Idempotency {
        let config =
            self.db.client().config().to_builder().time_source(StaticTimeSource::new(time));
        self.idempotency_on(Client::from_conf(config.build()))
    }

    pub async fn order(&self, key: impl ToString, body: impl AsRef<[u8]>) -> Response {
        self.instance().handle(post("/orders", "alice", key, body.as_ref())).await
    }

    /// The real `orders` binary, whose calls go over the wire.
    pub async fn binary(&self) -> Command {
        let url = proxy::listen(self.db.wire().clone(), self.db.url()).await;
        // To run the suite on a release build, name it.
        let program = std::env::var("IDEMPOST_TEST_BINARY");
        let program = program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_orders"));
        let mut command = lambda::command(program, &url, &self.orders_table, &self.records_table);
        if self.lookup == Lookup::Skip {
            command.env("IDEMPOTENCY_LOOKUP", "skip");
        }
        command.stdout(Stdio::null());
        command
    }

    /// `examples/one_write.rs` as a process: this very program, told to be that function.
    pub async fn one_write_binary(&self) -> Command {
        let mut command = self.db.command(std::env::current_exe().unwrap()).await;
        command.args(["--ignored", "--exact", "one_write::the_example"]).stdout(Stdio::null());
        command.envs([
            ("LEDGER_TABLE", &self.orders_table),
            ("IDEMPOTENCY_TABLE", &self.records_table),
        ]);
        command
    }

    pub async fn orders(&self) -> Vec<Item> {
        self.db.items(&self.orders_table).await
    }

    pub async fn records(&self) -> Vec<Item> {
        self.db.items(&self.records_table).await
    }

    /// How many orders and records there are.
    pub async fn counts(&self) -> (usize, usize) {
        (self.orders().await.len(), self.records().await.len())
    }

    /// How many reads and commits were sent since this was last asked.
    pub fn calls(&self) -> (usize, usize) {
        let mut calls = self.db.wire().take_calls();
        let mut count = |operation| calls.remove(operation).unwrap_or(0);
        let counts = (count("GetItem"), count("TransactWriteItems") + count("PutItem"));
        assert!(calls.is_empty(), "unexpected calls: {calls:?}");
        counts
    }

    pub fn log(&self) -> Vec<Value> {
        self.log.lock().unwrap().clone()
    }

    pub fn last_line(&self) -> Value {
        self.log().pop().unwrap()
    }

    pub fn last_cause(&self) -> String {
        self.last_line()["cause"].as_str().unwrap().into()
    }
}

pub fn s(text: impl ToString) -> AttributeValue {
    AttributeValue::S(text.to_string())
}

pub fn n(number: impl ToString) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

pub fn at(epoch_seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(epoch_seconds)
}

pub fn response(status: u16, body: impl Into<lambda_http::Body>) -> Response {
    lambda_http::Response::builder().status(status).body(body.into()).unwrap()
}

pub fn put(table: &str, pk: impl ToString) -> Put {
    let put = Put::builder().table_name(table).item("pk", s(pk));
    put.condition_expression("attribute_not_exists(pk)").build().unwrap()
}

/// Takes one from the `units` of the item `stock`, if there is one.
pub fn take_unit(table: &str) -> Update {
    Update::builder()
        .table_name(table)
        .key("pk", s("stock"))
        .update_expression("SET units = units - :one")
        .condition_expression("units >= :one")
        .expression_attribute_values(":one", n(1))
        .build()
        .unwrap()
}

pub fn json(response: &Response) -> Value {
    serde_json::from_slice(response.body()).unwrap()
}

pub fn is_replay(response: &Response) -> bool {
    response.headers().get("idempotent-replayed").is_some_and(|value| value == "true")
}

/// Status, headers and body, less the mark of a replay.
pub fn answer(response: &Response) -> (u16, hyper::HeaderMap, lambda_http::Body) {
    let mut headers = response.headers().clone();
    headers.remove("idempotent-replayed");
    (response.status().as_u16(), headers, response.body().clone())
}

#[track_caller]
pub fn assert_created(response: &Response) {
    assert_eq!((response.status().as_u16(), is_replay(response)), (201, false), "{response:?}");
}

#[track_caller]
pub fn assert_replay(replay: &Response, first: &Response) {
    assert!(is_replay(replay), "{replay:?}");
    assert_eq!(answer(replay), answer(first));
}

/// Checks the whole shape of a problem, and gives its `detail`.
#[track_caller]
pub fn assert_problem(response: &Response, status: u16, code: &str) -> String {
    let problem = json(response);
    assert_eq!(
        (response.status().as_u16(), problem["code"].as_str()),
        (status, Some(code)),
        "{problem}"
    );
    assert_eq!(problem["status"], status);
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    assert_eq!(response.headers().contains_key("retry-after"), status == 503);
    assert!(!response.headers().contains_key("idempotency-expires") && !is_replay(response));
    assert!(!problem["requestId"].as_str().unwrap().is_empty());
    let detail = problem["detail"].as_str().unwrap();
    assert!(!detail.contains("idempost-test") && !detail.contains("injected"), "leak: {detail}");
    detail.into()
}
