//! A database with tables of its own for one test.

use std::{
    collections::HashMap,
    process::Command,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::{Client, types::AttributeValue};
use aws_smithy_async::time::TimeSource;
use uuid::Uuid;

use super::{clock::Clock, process::lambda_command, proxy, wire::Wire};
use crate::{
    endpoint::idempotency::Idempotency,
    function::{aws::Reach, env::Env},
    local::engine,
    log::line::LogLine,
    store::Item,
};

/// A database for one test: the embedded engine, or the plain-HTTP server that
/// `IDEMPOST_TEST_ENDPOINT` names, from which its tables are removed when it is dropped.
#[derive(Debug)]
pub struct TestDb {
    pub(super) clock: Clock,
    url: String,
    wire: Wire,
    client: Client,
    /// Bypasses the wire, so that a test's own set-up and checks meet no faults.
    direct: Client,
    to_remove: Option<Mutex<Vec<String>>>,
}

impl TestDb {
    /// Starts the engine on the current tokio runtime, unless a server is named.
    pub fn start() -> Self {
        let named = std::env::var("IDEMPOST_TEST_ENDPOINT").ok().filter(|url| !url.is_empty());
        let to_remove = named.as_ref().map(|_| Mutex::default());
        let url = named.unwrap_or_else(|| {
            let database = engine::Database::memory().expect("an engine in memory");
            engine::serve(database, ([127, 0, 0, 1], 0).into()).expect("a free port on loopback")
        });
        let wire = Wire::new(engine::connector());
        let clock = Clock::default();
        let client = engine::client(&url, wire.clone());
        let client =
            Client::from_conf(client.config().to_builder().time_source(clock.clone()).build());
        Self {
            clock,
            direct: engine::client(&url, engine::connector()),
            url,
            wire,
            client,
            to_remove,
        }
    }

    /// The server's URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client for the code under test. Its calls go over the [`wire`](Self::wire).
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Where faults and races are arranged.
    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    /// Creates a table with these keys (partition, then sort if any), and gives its unique name. A
    /// key is a string, unless its name ends in `:N` for a number.
    pub async fn table(&self, keys: &[&str]) -> String {
        let name = format!("idempost-test-{}", Uuid::new_v4());
        if let Some(tables) = &self.to_remove {
            tables.lock().unwrap().push(name.clone());
        }
        if let Err(error) = engine::create_table(&self.direct, &name, keys).await {
            panic!("cannot create a table at {}: {error:?}", self.url);
        }
        self.wire.know_table(&name, keys);
        name
    }

    /// Adds a global index to a table, with keys as [`table`](Self::table) takes them, and every attribute.
    pub async fn index(&self, table: &str, name: &str, keys: &[&str]) {
        if let Err(error) = engine::create_index(&self.direct, table, name, keys).await {
            panic!("cannot create an index at {}: {error:?}", self.url);
        }
    }

    /// An [`Idempotency`] with a new record table, whose log lines the test harness captures.
    pub async fn idempotency(&self) -> Idempotency {
        let idempotency = Idempotency::new(self.client(), self.table(&["pk"]).await);
        idempotency.log_to(|line| println!("{}", line.to_emf()))
    }

    /// An [`Env`] with this client and these variables, whose log lines the test harness captures.
    pub fn env(&self, variables: &[(&str, &str)]) -> Env {
        let variables: HashMap<String, String> =
            variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let mut env = Env::new(self.client(), move |name| variables.get(name).cloned());
        env.reach = Reach::Emulators(Some(engine::connector()));
        env.sink = Some(Arc::new(|line: &LogLine| println!("{}", line.to_emf())));
        env
    }

    /// A command for [`Process::start`](super::Process::start) that runs a real binary, whose calls
    /// go over the wire.
    pub async fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        lambda_command(program, &proxy::listen(self.wire.clone(), &self.url).await)
    }

    /// Moves on the clock of [`client`](Self::client), by which records expire, holds lapse, timers
    /// come due and steps park. Deadlines and pauses stay in real time.
    pub fn advance(&self, by: Duration) {
        self.clock.advance(by);
    }

    /// The time by that clock.
    pub fn now(&self) -> SystemTime {
        self.clock.now()
    }

    /// Writes an item, past any faults.
    pub async fn put(
        &self,
        table: &str,
        item: impl IntoIterator<Item = (impl Into<String>, AttributeValue)>,
    ) {
        let item = item.into_iter().map(|(name, value)| (name.into(), value)).collect();
        self.direct
            .put_item()
            .table_name(table)
            .set_item(Some(item))
            .send()
            .await
            .expect("PutItem");
    }

    /// Every item of a table, past any faults.
    pub async fn items(&self, table: &str) -> Vec<Item> {
        let pages = self.direct.scan().table_name(table).consistent_read(true).into_paginator();
        pages.items().send().try_collect().await.expect("Scan")
    }
}

impl Drop for TestDb {
    fn drop(&mut self) {
        let Some(tables) = self.to_remove.take() else { return };
        let client = engine::client(&self.url, engine::connector());
        let remove = async move {
            for table in tables.into_inner().unwrap_or_default() {
                if let Err(error) = client.delete_table().table_name(&table).send().await {
                    eprintln!("cannot remove table {table}: {error}");
                }
            }
        };
        // On a thread of its own, because the test's runtime may not block.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        let _ =
            std::thread::spawn(move || runtime().map(|runtime| runtime.block_on(remove))).join();
    }
}
