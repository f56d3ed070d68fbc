//! The local server: the engine, the stand-in gateway, TTL and the finisher's schedule.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::Client;
use clap::Parser;
use tokio::{net::TcpListener, time::sleep};

use super::{
    TIMEOUT,
    console::Console,
    engine::{self, Database},
    file::{self, DEFAULT_FILE},
    gateway::{self, Gateway},
    listener,
    shortcut::Shortcut,
};
use crate::{
    error::BoxError,
    function::{Function, aws::Reach, env::Env},
    log::line::LogLine,
    redact::causes,
};

const RECORDS: &str = "IDEMPOTENCY_TABLE";

/// Serve on loopback, over an embedded DynamoDB-compatible engine
///
/// `Authorization: Bearer NAME` makes NAME the caller, and a POST to /_event is any Lambda event.
/// It never contacts AWS. It takes RETRY_WINDOW_HOURS, RETENTION_HOURS and IDEMPOTENCY_LOOKUP from the environment, as the function does.
#[derive(Debug, Parser)]
pub struct Options {
    /// The API's port; 0 takes any free one
    #[arg(long, default_value_t = 3000)]
    port: u16,
    /// The file that keeps the tables; made if missing
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FILE)]
    data: PathBuf,
    /// A fixed port for the engine's DynamoDB API, for `sam local` or the AWS CLI
    #[arg(long, value_name = "PORT")]
    engine_port: Option<u16>,
    /// Bind the engine to this address and not to loopback, so that containers can reach it. It
    /// has no authentication: whoever reaches the address can read and change the data
    #[arg(long, value_name = "IP", requires = "engine_port")]
    expose_engine: Option<IpAddr>,
}

/// Serves your function as `idempost serve` serves ours.
#[derive(Debug)]
#[must_use]
pub struct Server {
    /// By the variable that holds each one's name.
    tables: HashMap<String, Keyed>,
    /// Each with its table's name.
    indexes: Vec<(String, Keyed)>,
    routes: Vec<String>,
    example: Option<(String, String)>,
}

/// A table or an index.
#[derive(Clone, Debug)]
struct Keyed {
    name: String,
    keys: Vec<String>,
}

impl Keyed {
    fn new(name: &str, keys: &[&str]) -> Self {
        Self { name: name.into(), keys: keys.iter().map(ToString::to_string).collect() }
    }

    fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl Server {
    /// A server with the record table, `IdempotencyTable`, in `IDEMPOTENCY_TABLE`.
    pub fn new() -> Self {
        let server =
            Self { tables: HashMap::new(), indexes: Vec::new(), routes: Vec::new(), example: None };
        server.table(RECORDS, "IdempotencyTable", &["pk"])
    }

    /// Makes the table `name` with these keys (partition, then sort if any), and gives its name to
    /// your function in `variable`. Use its logical id in your template, as `sam local` does. A key
    /// is a string, unless its name ends in `:N` for a number.
    pub fn table(mut self, variable: &str, name: &str, keys: &[&str]) -> Self {
        self.tables.insert(variable.into(), Keyed::new(name, keys));
        self
    }

    /// Gives the table named `table` a global index, with keys as [`table`](Self::table) takes
    /// them, and every attribute. It is added to a data file that lacks it.
    pub fn index(mut self, table: &str, name: &str, keys: &[&str]) -> Self {
        self.indexes.push((table.into(), Keyed::new(name, keys)));
        self
    }

    /// Gives requests that match `route`, such as `/tickets/{id}`, their path parameters. Every
    /// request reaches your handler, whether it matches a route or not.
    pub fn route(mut self, route: &str) -> Self {
        self.routes.push(route.into());
        self
    }

    /// Prints, on starting, a curl command that posts `body` to `path`.
    pub fn example(mut self, path: &str, body: &str) -> Self {
        self.example = Some((path.into(), body.into()));
        self
    }

    /// The whole of a `main`: reads [`Options`] from the command line, and serves until it is stopped.
    pub fn run(self, build: impl AsyncFnOnce(Env) -> Result<Function, BoxError>) -> ExitCode {
        let runtime = tokio::runtime::Runtime::new().map_err(BoxError::from);
        let Err(error) =
            runtime.and_then(|runtime| runtime.block_on(self.serve(Options::parse(), build)))
        else {
            return ExitCode::SUCCESS;
        };
        eprintln!("idempost: {error}");
        ExitCode::from(2)
    }

    /// Serves until SIGINT or SIGTERM, and then leaves everything in the data file.
    pub async fn serve(
        self,
        options: Options,
        build: impl AsyncFnOnce(Env) -> Result<Function, BoxError>,
    ) -> Result<(), BoxError> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
        let listener = TcpListener::bind(address).await.map_err(|cause| {
            format!("cannot listen on {address}: {cause}. Choose another port with --port.")
        })?;
        let stopped = stop_signal()?;
        let database = file::open(&options.data)?;
        let engine_ip = options.expose_engine.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let engine_address = SocketAddr::new(engine_ip, options.engine_port.unwrap_or(0));
        let engine_url = engine::serve(database.clone(), engine_address).map_err(|cause| {
            format!("the engine cannot listen on {engine_address}: {cause}. Check --engine-port and --expose-engine.")
        })?;
        let shortcut = Shortcut { database: database.clone(), server: engine::connector() };
        let client = engine::client(&engine_url, shortcut);
        let console = Console::start();
        let created = self.create_tables(&client).await;
        created.map_err(|cause| format!("cannot create the tables: {}", causes(&*cause)))?;
        let url = format!("http://{}", listener.local_addr()?);
        let function = Arc::new(build(self.env(client, &url, console.clone())).await?);

        console.print(format!("idempost is serving {url} from {}", options.data.display()));
        if options.engine_port.is_some() {
            console.print(format!("Its DynamoDB API is at {engine_url}"));
        }
        if let Some((path, body)) = &self.example {
            console.print(format!(
                "Send this twice. The second answer is a replay of the first:\n\n  \
                 curl -i {url}{path} -H 'Authorization: Bearer alice' -H 'Idempotency-Key: {}' -d '{body}'\n",
                uuid::Uuid::new_v4()
            ));
        }
        let gateway = Gateway { function: function.clone(), busy: Arc::default() };
        tokio::select! {
            () = listener::serve(listener, gateway::router(gateway.clone(), &self.routes)) => {}
            () = finish_steps(&function), if function.has_steps() => {}
            () = sweep(database, &console) => {}
            () = stopped => {}
        }
        // Held for good, so that no request writes after the checkpoint.
        std::mem::forget(tokio::time::timeout(TIMEOUT, gateway.busy.write()).await);
        console.flush().await;
        file::checkpoint(&options.data)
    }

    async fn create_tables(&self, client: &Client) -> Result<(), BoxError> {
        // The engine would put a warning for each of these in the user's own log.
        let existing = client.list_tables().send().await?.table_names.unwrap_or_default();
        for table in self.tables.values().filter(|table| !existing.contains(&table.name)) {
            engine::create_table(client, &table.name, &table.keys()).await?;
        }
        for (table, index) in &self.indexes {
            engine::create_index(client, table, &index.name, &index.keys()).await?;
        }
        file::enable_ttl(client, &self.tables[RECORDS].name).await
    }

    fn env(&self, client: Client, url: &str, console: Console) -> Env {
        let tables =
            self.tables.iter().map(|(variable, table)| (variable.clone(), table.name.clone()));
        let mut own: HashMap<String, String> = tables.collect();
        own.insert("LOCAL_URL".into(), url.into());
        let variable =
            move |name: &str| own.get(name).cloned().or_else(|| std::env::var(name).ok());
        let mut env = Env::new(client, variable);
        env.reach = Reach::Emulators(Some(engine::connector()));
        env.sink = Some(Arc::new(move |line: &LogLine| {
            // There is a tick every second, and each run of a step has a line of its own.
            if line.tick.is_none() {
                console.print(serde_json::to_string(line).unwrap_or_default());
            }
        }));
        env
    }
}

/// Stands in for the stream and the schedule.
async fn finish_steps(function: &Function) {
    loop {
        // A tick logs its own failure.
        let _ = function.idempotency().finish_steps(SystemTime::now() + TIMEOUT).await;
        sleep(Duration::from_secs(1)).await;
    }
}

/// Stands in for DynamoDB's TTL. Answers don't depend on when it runs.
async fn sweep(database: Database, console: &Console) {
    loop {
        let database = database.clone();
        if let Ok(Err(cause)) = tokio::task::spawn_blocking(move || database.sweep_ttl()).await {
            console.print(format!("cannot remove expired records: {cause}"));
        }
        sleep(Duration::from_hours(1)).await;
    }
}

/// Listens from the call on, and not only from the first poll.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
