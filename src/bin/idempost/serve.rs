//! `idempost serve`.

use std::{
    io::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use axum::{Router, serve::ListenerExt};
use idempost::{
    BoxError,
    orders::{Orders, settings},
    testing::engine::{self, Database},
};
use tokio::net::TcpListener;

use crate::{data, gateway};

/// Serve POST /orders on loopback, over an embedded DynamoDB-compatible engine
///
/// `Authorization: Bearer NAME` makes NAME the caller. It never contacts AWS. It takes
/// RETRY_WINDOW_HOURS, RETENTION_HOURS and IDEMPOTENCY_LOOKUP from the environment, as the function does.
#[derive(clap::Args)]
pub struct Options {
    /// The API's port; 0 takes any free one
    #[arg(long, default_value_t = 3000)]
    port: u16,
    /// The file that keeps orders and records; made if missing
    #[arg(long, value_name = "FILE", default_value = data::DEFAULT_FILE)]
    data: PathBuf,
    /// A fixed port for the engine's DynamoDB API, for `sam local` or the AWS CLI
    #[arg(long, value_name = "PORT")]
    engine_port: Option<u16>,
    /// Bind the engine to this address and not to loopback, so that containers can reach it. It
    /// has no authentication: whoever reaches the address can read and change the data
    #[arg(long, value_name = "IP", requires = "engine_port")]
    expose_engine: Option<IpAddr>,
}

pub async fn run(options: Options) -> Result<(), BoxError> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
    let listener = TcpListener::bind(address).await.map_err(|cause| {
        format!("cannot listen on {address}: {cause}. Choose another port with --port.")
    })?;

    let database = data::open(&options.data)?;
    let engine_ip = options.expose_engine.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let engine_address = SocketAddr::new(engine_ip, options.engine_port.unwrap_or(0));
    let engine_url = engine::serve(database.clone(), engine_address).map_err(|cause| {
        format!("the engine cannot listen on {engine_address}: {cause}. Check --engine-port and --expose-engine.")
    })?;
    let client = engine::client(&engine_url, engine::connector());
    data::create_tables(&client).await?;
    std::thread::spawn(move || sweep(&database));

    let (idempotency, table) = settings(client, |name| match name {
        "ORDERS_TABLE" => Some(data::ORDERS.into()),
        "IDEMPOTENCY_TABLE" => Some(data::RECORDS.into()),
        _ => std::env::var(name).ok(),
    })?;
    let idempotency = idempotency.log_to(|line| {
        let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string(line).unwrap_or_default());
    });
    let app = Router::new().fallback(gateway::handle).with_state(Orders::new(&idempotency, table));

    let url = format!("http://{}", listener.local_addr()?);
    println!("idempost is serving {url} from {}", options.data.display());
    if options.engine_port.is_some() {
        println!("Its DynamoDB API is at {engine_url}");
    }
    println!(
        "Send this twice. The second answer is a replay of the first:\n\n  \
         curl -i {url}/orders -H 'Authorization: Bearer alice' -H 'Idempotency-Key: {}' \
         -d '{{\"productId\":\"sku-1\",\"quantity\":2}}'\n",
        uuid::Uuid::new_v4()
    );
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), app).await?)
}

/// Stands in for DynamoDB's TTL. Answers don't depend on when it runs.
fn sweep(database: &Database) {
    loop {
        if let Err(cause) = database.sweep_ttl() {
            eprintln!("idempost: cannot remove expired records: {cause}");
        }
        std::thread::sleep(Duration::from_secs(3600));
    }
}
