//! The engine behind TLS, with a meter for calls and capacity units.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::HttpRequest,
};
use http_body_util::BodyExt;
use idempost::testing::{
    Wire,
    engine::{self, Database},
    proxy,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        NamedGroup, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use uuid::Uuid;

use crate::contenders;

pub const ORDERS: &str = "orders";
pub const RECORDS: &str = "records";
pub const STEPS: &str = "steps";
pub const TIMERS: &str = "timers";
pub const TABLES: [(&str, &[&str]); 4] =
    [(ORDERS, &["pk"]), (RECORDS, &["pk"]), (STEPS, &["pk"]), (TIMERS, &["pk", "sk"])];
const SYSTEM_ROOTS: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// Serves `database` with its tables, and gives its URL.
pub async fn serve(database: Database) -> String {
    let url = engine::serve(database, ([127, 0, 0, 1], 0).into()).unwrap();
    for (table, keys) in TABLES {
        engine::create_table(&engine::client(&url, engine::connector()), table, keys)
            .await
            .unwrap();
    }
    url
}

/// Adds items the size of an order's record.
pub fn fill(database: &Database, records: usize) {
    let record = || json!({"pk": {"S": format!("idempost#{}", Uuid::new_v4())}, "x": {"S": "x".repeat(500)}});
    import(database, RECORDS, records, record);
}

pub fn import(database: &Database, table: &str, count: usize, mut item: impl FnMut() -> Value) {
    for done in (0..count).step_by(1000) {
        let items = (done..count.min(done + 1000)).map(|_| item()).collect();
        database
            .import_items(table, serde_json::from_value(items).unwrap(), Default::default())
            .unwrap();
    }
}

/// From now on a plain call takes 5 ms, and a transaction 20.
pub fn model_latency(wire: &Wire) {
    // tokio's timers round up to the next millisecond.
    wire.slow(|call| Duration::from_millis(if call.starts_with("Transact") { 19 } else { 4 }));
}

pub struct OverTls {
    pub url: String,
    pub authority: PathBuf,
    /// The system's roots, and the authority.
    pub roots: PathBuf,
    pub meter: Meter,
}

pub async fn over_tls() -> OverTls {
    let folder = std::path::absolute("target/bench").unwrap();
    for certificate in [
        "-keyout ca.key -out ca.pem -subj /CN=bench-authority -addext keyUsage=keyCertSign",
        "-keyout server.key -out server.pem -subj /CN=localhost -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    ] {
        let arguments =
            "req -x509 -newkey rsa:2048 -nodes -days 2".split(' ').chain(certificate.split(' '));
        contenders::run(
            Command::new("openssl").args(arguments).current_dir(&folder).stderr(Stdio::null()),
        );
    }
    let (authority, roots) = (folder.join("ca.pem"), folder.join("roots.pem"));
    let system =
        SYSTEM_ROOTS.iter().find_map(|path| std::fs::read(path).ok()).expect("the system's roots");
    std::fs::write(&roots, [system, std::fs::read(&authority).unwrap()].concat()).unwrap();

    let chain = vec![CertificateDer::from_pem_file(folder.join("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which no contender needs")]
    let mut crypto = ring::default_provider();
    // Every contender offers X25519 first, and rustls would send it back for its own favourite.
    crypto.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    let config = ServerConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let upstream = serve(Database::memory().unwrap()).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    let meter = Meter::new(Wire::new(engine::connector()));
    let connector = meter.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let (handshake, connector, upstream) =
                (acceptor.accept(stream), connector.clone(), upstream.clone());
            tokio::spawn(async move {
                proxy::forward(handshake.await.unwrap(), connector, upstream).await
            });
        }
    });
    OverTls { url, authority, roots, meter }
}

#[derive(Debug, Default)]
pub struct Usage {
    pub calls: u32,
    pub read_units: f64,
    pub write_units: f64,
}

#[derive(Clone, Debug)]
pub struct Meter {
    pub database: Wire,
    /// `None` while requests are being timed, because metering alters them.
    usage: Arc<Mutex<Option<Usage>>>,
}

impl Meter {
    pub fn new(database: Wire) -> Self {
        Self { database, usage: Arc::default() }
    }

    pub async fn measure<T>(&self, work: impl Future<Output = T>) -> Usage {
        *self.usage.lock().unwrap() = Some(Usage::default());
        work.await;
        self.usage.lock().unwrap().take().unwrap()
    }
}

/// The engine looks through ten minutes of transactions' tokens in each new one, and after some
/// thousands that is all that a benchmark would measure. idempost never sends a token twice.
fn hide_token(request: &mut HttpRequest) {
    let body = str::from_utf8(request.body().bytes().unwrap_or_default()).unwrap();
    if body.contains("\"ClientRequestToken\"") {
        let mut body: Value = serde_json::from_str(body).unwrap();
        body["ClientRequestToken"].take();
        *request.body_mut() = body.to_string().into();
        request.headers_mut().remove("content-length");
    }
}

impl HttpConnector for Meter {
    fn call(&self, mut request: HttpRequest) -> HttpConnectorFuture {
        hide_token(&mut request);
        if self.usage.lock().unwrap().is_none() {
            return self.database.call(request);
        }
        let is_read = ["GetItem", "Query", "Scan"]
            .iter()
            .any(|read| request.headers().get("x-amz-target").unwrap().ends_with(read));
        let mut body: Value = serde_json::from_slice(request.body().bytes().unwrap()).unwrap();
        body["ReturnConsumedCapacity"] = "TOTAL".into();
        *request.body_mut() = body.to_string().into();
        request.headers_mut().remove("content-length");
        let (response, usage) = (self.database.call(request), self.usage.clone());
        HttpConnectorFuture::new(async move {
            let mut response = response.await?;
            let bytes = response.take_body().collect().await.unwrap().to_bytes();
            let consumed =
                serde_json::from_slice::<Value>(&bytes).unwrap()["ConsumedCapacity"].take();
            let units = |consumed: &Value| consumed["CapacityUnits"].as_f64().unwrap();
            let units = match &consumed {
                // A failed write reports nothing, but is billed as if it had succeeded.
                Value::Null => {
                    body["TransactItems"].as_array().map_or(1.0, |items| 2.0 * items.len() as f64)
                }
                Value::Array(tables) => tables.iter().map(units).sum(),
                table => units(table),
            };
            if let Some(usage) = usage.lock().unwrap().as_mut() {
                usage.calls += 1;
                *(if is_read { &mut usage.read_units } else { &mut usage.write_units }) += units;
            }
            *response.body_mut() = bytes.into();
            Ok(response)
        })
    }
}
