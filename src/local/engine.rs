//! The embedded DynamoDB-compatible engine, Dynoxide, and a client that can reach nothing else.

use std::{net::SocketAddr, time::Duration};

use aws_sdk_dynamodb::{
    Client, Config,
    config::{BehaviorVersion, Credentials, Region},
    types::{
        AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType,
        TableStatus,
    },
};
use aws_smithy_runtime_api::client::http::{HttpConnector, SharedHttpConnector, http_client_fn};
pub use dynoxide::Database;
use tokio::net::TcpSocket;

use crate::error::BoxError;

/// Serves `database` at `address` until the current runtime ends, and gives its URL.
pub fn serve(database: Database, address: SocketAddr) -> std::io::Result<String> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    // Connections inherit this. Without it a large reply can wait 40 ms for an ACK.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    let listener = socket.listen(1024)?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(dynoxide::server::serve_on(listener, database));
    Ok(url)
}

/// Plain HTTP, through no proxy.
pub fn connector() -> SharedHttpConnector {
    SharedHttpConnector::new(aws_smithy_http_client::Connector::builder().build_http())
}

/// A client for `url` with dummy credentials. It takes nothing from the environment or `~/.aws`.
pub fn client(url: &str, connector: impl HttpConnector + 'static) -> Client {
    let connector = SharedHttpConnector::new(connector);
    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::from_static("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "idempost"))
        .endpoint_url(url)
        .http_client(http_client_fn(move |_, _| connector.clone()));
    Client::from_conf(config.build())
}

/// Creates a table unless it exists, and waits until it is active. `keys` names its string
/// partition key and then its sort key, if any.
pub async fn create_table(client: &Client, name: &str, keys: &[&str]) -> Result<(), BoxError> {
    let mut create =
        client.create_table().table_name(name).billing_mode(BillingMode::PayPerRequest);
    for (key, role) in keys.iter().zip([KeyType::Hash, KeyType::Range]) {
        let attribute = AttributeDefinition::builder()
            .attribute_name(*key)
            .attribute_type(ScalarAttributeType::S);
        let element = KeySchemaElement::builder().attribute_name(*key).key_type(role);
        create = create.attribute_definitions(attribute.build()?).key_schema(element.build()?);
    }
    if let Err(error) = create.send().await
        && !error.as_service_error().is_some_and(|error| error.is_resource_in_use_exception())
    {
        return Err(error.into());
    }
    for _ in 0..600 {
        let table = client.describe_table().table_name(name).send().await?.table;
        if table.and_then(|table| table.table_status) == Some(TableStatus::Active) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Err(format!("table {name} did not become active within 30 s").into())
}
