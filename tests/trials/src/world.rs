//! The tables, the pretend Stripe, a wire to each, and a clock that real processes follow.

use std::{
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use axum::{extract::Request, middleware::Next};
use idempost::{
    Item,
    testing::{Process, TestDb, Wire, engine, events, proxy},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    audit,
    pretend::{self, Pretend},
};

pub const STOCK: i64 = 100;
/// For an invocation that meets no fault.
pub const AMPLE: Duration = Duration::from_secs(20);

pub struct World {
    pub db: TestDb,
    pub tables: Tables,
    pub pretend: Pretend,
    /// Between the function, and both Stripe and the mail service.
    pub provider_wire: Wire,
    pub provider_url: String,
    program: String,
    units: i64,
    /// If set, it is sent each event before Stripe answers the call that caused it.
    early_listener: Arc<Mutex<Option<Arc<Process>>>>,
    clock: Clock,
}

pub struct Tables {
    pub shop: String,
    pub records: String,
    pub steps: String,
    pub timers: String,
}

impl Tables {
    pub fn variables(&self) -> [(&'static str, &str); 4] {
        [
            ("SHOP_TABLE", &self.shop),
            ("IDEMPOTENCY_TABLE", &self.records),
            ("STEPS_TABLE", &self.steps),
            ("TIMERS_TABLE", &self.timers),
        ]
    }
}

/// The file that `clock.rs` reads.
struct Clock {
    folder: TempDir,
    ahead: Arc<Mutex<Duration>>,
}

pub fn checkout(key: Uuid, units: u32, card: &str) -> Value {
    events::post("/checkout", "alice", key, json!({"sku": "lamp", "units": units, "card": card}))
}

/// A request from Stripe, which no authorizer vouches for.
pub fn webhook(body: &str, signed_at: SystemTime) -> Value {
    let mut event = events::post("/stripe", "", "", body);
    event["requestContext"]["authorizer"].take();
    let signature = pretend::signature(pretend::WEBHOOK_SECRET, signed_at, body);
    event["headers"] = json!({"stripe-signature": signature});
    event
}

/// Points a function at a pretend Stripe and mail service.
pub fn with_providers<'c>(command: &'c mut Command, url: &str) -> &'c mut Command {
    command.envs([
        ("STRIPE_URL", url),
        ("STRIPE_SECRET_KEY", pretend::KEY),
        ("STRIPE_WEBHOOK_SECRET", pretend::WEBHOOK_SECRET),
        ("MAIL_URL", &format!("{url}/mail")),
    ])
}

impl World {
    pub async fn with_stock(program: String, units: i64) -> Self {
        let db = TestDb::start();
        let tables = Tables {
            shop: db.table(&["pk"]).await,
            records: db.table(&["pk"]).await,
            steps: db.table(&["pk"]).await,
            timers: db.table(&["pk", "sk"]).await,
        };
        let lamps = [
            ("pk", S("sku#lamp".into())),
            ("units", N(units.to_string())),
            ("cents", N("2500".into())),
        ];
        db.put(&tables.shop, lamps).await;

        let pretend = Pretend::default();
        let clock = Clock { folder: TempDir::new().unwrap(), ahead: Arc::default() };
        let early_listener = Arc::<Mutex<Option<Arc<Process>>>>::default();
        let shared = (pretend.clone(), early_listener.clone(), clock.ahead.clone());
        let send_early = move |request: Request, next: Next| {
            let (pretend, listener, ahead) = shared.clone();
            async move {
                let response = next.run(request).await;
                let listener = listener.lock().unwrap().clone();
                let now = SystemTime::now() + *ahead.lock().unwrap();
                if let Some(listener) = listener {
                    // Spawned, because Stripe goes on when its caller hangs up.
                    let events = std::mem::take(&mut pretend.books().events);
                    tokio::spawn(async move { deliver(&listener, &events, now).await })
                        .await
                        .unwrap();
                }
                response
            }
        };
        let router = pretend.router().layer(axum::middleware::from_fn(send_early));
        let provider_wire = Wire::new(engine::connector());
        let provider_url =
            proxy::listen(provider_wire.clone(), &pretend::serve(router).await.unwrap()).await;
        let world = Self {
            db,
            tables,
            pretend,
            provider_wire,
            provider_url,
            program,
            units,
            early_listener,
            clock,
        };
        world.advance(Duration::ZERO);
        world
    }

    /// Moves on the clock of every process, in whole seconds.
    pub fn advance(&self, by: Duration) {
        self.db.advance(by);
        let mut ahead = self.clock.ahead.lock().unwrap();
        *ahead += by;
        let draft = self.clock.folder.path().join("draft");
        std::fs::write(&draft, ahead.as_secs().to_string()).unwrap();
        std::fs::rename(draft, self.clock.folder.path().join("ahead")).unwrap();
    }

    /// Runs `program` on the world's clock, with its calls to DynamoDB going over the wire.
    pub async fn command_for(&self, program: &str) -> Command {
        let mut command = self.db.command(program).await;
        command.env("LD_PRELOAD", env!("CLOCK_LIBRARY"));
        command.env("CLOCK_FILE", self.clock.folder.path().join("ahead"));
        command
    }

    pub async fn command(&self) -> Command {
        let mut command = self.command_for(&self.program).await;
        with_providers(&mut command, &self.provider_url).envs(self.tables.variables());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub async fn start(&self) -> Process {
        self.start_as(&mut self.command().await).await
    }

    pub async fn start_as(&self, command: &mut Command) -> Process {
        self.start_skewed(command, 0).await
    }

    /// A process whose clock is some seconds ahead of the world's.
    pub async fn start_skewed(&self, command: &mut Command, seconds: u64) -> Process {
        let process = Process::start(command.env("CLOCK_SKEW", seconds.to_string())).await;
        process.on_clock_of(&self.db, Duration::from_secs(seconds))
    }

    /// From now on each webhook arrives before Stripe's own answer, and meets no fault.
    pub async fn send_webhooks_early(&self) {
        let mut command = self.command().await;
        let listener = self.start_as(command.env("AWS_ENDPOINT_URL_DYNAMODB", self.db.url())).await;
        *self.early_listener.lock().unwrap() = Some(Arc::new(listener));
    }

    /// Stripe's events that have not been delivered.
    pub fn take_events(&self) -> Vec<Value> {
        std::mem::take(&mut self.pretend.books().events)
    }

    pub async fn deliver(&self, function: &Process, events: &[Value]) {
        deliver(function, events, self.db.now()).await;
    }

    /// A tick on a new process, some minutes from now.
    pub async fn tick_after(&self, minutes: u64) -> Value {
        self.advance(Duration::from_mins(minutes));
        self.start().await.invoke(&events::schedule(), AMPLE).await.unwrap()
    }

    /// Ticks, a quarter of an hour apart, until no step or timer is left.
    pub async fn until_quiet(&self, function: &Process) {
        for _ in 0..8 {
            if self.steps().await.is_empty() && self.db.items(&self.tables.timers).await.is_empty()
            {
                return;
            }
            self.advance(Duration::from_mins(16));
            function.invoke(&events::schedule(), AMPLE).await.unwrap();
        }
        panic!("steps are left: {:?}", self.steps().await);
    }

    /// Gives this status to each intent that has that one, as the buyer or the bank would.
    pub fn move_intents(&self, from: &str, to: &str) {
        let mut books = self.pretend.books();
        let ids = books.intents.iter().filter(|(_, intent)| intent["status"] == from);
        for id in Vec::from_iter(ids.map(|(id, _)| id.clone())) {
            books.change(&id, to);
        }
    }

    pub async fn orders(&self) -> Vec<Value> {
        audit::orders(&self.db.items(&self.tables.shop).await)
    }

    pub async fn stock(&self) -> i64 {
        audit::stock(&self.db.items(&self.tables.shop).await)
    }

    pub async fn steps(&self) -> Vec<Item> {
        self.db.items(&self.tables.steps).await
    }

    /// Lets things go quiet, and checks the books. Gives the paid orders.
    pub async fn audit(&self, function: &Process, case: &str) -> Vec<Value> {
        self.until_quiet(function).await;
        let shop = self.db.items(&self.tables.shop).await;
        audit::audit(&shop, self.units, &self.pretend.books(), case)
    }
}

impl Drop for World {
    /// The pretend Stripe's task would keep the process alive.
    fn drop(&mut self) {
        self.early_listener.lock().unwrap().take();
    }
}

async fn deliver(function: &Process, events: &[Value], now: SystemTime) {
    for event in events {
        let answer = function.invoke(&webhook(&event.to_string(), now), AMPLE).await.unwrap();
        assert_eq!(answer["statusCode"], 200, "{answer}");
    }
}
