//! The embedded DynamoDB-compatible engine, Dynoxide, and a client that can reach nothing else.

use std::{net::SocketAddr, time::Duration};

use aws_sdk_dynamodb::{
    Client, Config,
    config::{BehaviorVersion, Credentials, Region},
    types::{
        AttributeDefinition, BillingMode, CreateGlobalSecondaryIndexAction,
        GlobalSecondaryIndexUpdate, IndexStatus, KeySchemaElement, KeyType, Projection,
        ProjectionType, ScalarAttributeType, TableDescription, TableStatus,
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

/// Creates a table unless it exists, and waits until it is active. `keys` names its partition key
/// and then its sort key, if any. A key is a string, unless its name ends in `:N` for a number.
pub async fn create_table(client: &Client, name: &str, keys: &[&str]) -> Result<(), BoxError> {
    let (attributes, schema) = schema(keys)?;
    let create = client.create_table().table_name(name).billing_mode(BillingMode::PayPerRequest);
    let create = create.set_attribute_definitions(Some(attributes)).set_key_schema(Some(schema));
    if let Err(error) = create.send().await
        && !error.as_service_error().is_some_and(|error| error.is_resource_in_use_exception())
    {
        return Err(error.into());
    }
    once_active(client, name).await.map(drop)
}

/// Adds a global index with every attribute, unless the table has one of that name.
pub(crate) async fn create_index(
    client: &Client,
    table: &str,
    name: &str,
    keys: &[&str],
) -> Result<(), BoxError> {
    let described = once_active(client, table).await?;
    if described.global_secondary_indexes().iter().any(|index| index.index_name() == Some(name)) {
        return Ok(());
    }
    let (attributes, schema) = schema(keys)?;
    let index = CreateGlobalSecondaryIndexAction::builder()
        .index_name(name)
        .set_key_schema(Some(schema))
        .projection(Projection::builder().projection_type(ProjectionType::All).build());
    let create = GlobalSecondaryIndexUpdate::builder().create(index.build()?).build();
    let update =
        client.update_table().table_name(table).set_attribute_definitions(Some(attributes));
    update.global_secondary_index_updates(create).send().await?;
    once_active(client, table).await.map(drop)
}

fn schema(keys: &[&str]) -> Result<(Vec<AttributeDefinition>, Vec<KeySchemaElement>), BoxError> {
    let mut attributes = Vec::new();
    let mut schema = Vec::new();
    for (key, role) in keys.iter().zip([KeyType::Hash, KeyType::Range]) {
        let (name, kind) = match key.strip_suffix(":N") {
            Some(name) => (name, ScalarAttributeType::N),
            None => (*key, ScalarAttributeType::S),
        };
        attributes.push(
            AttributeDefinition::builder().attribute_name(name).attribute_type(kind).build()?,
        );
        schema.push(KeySchemaElement::builder().attribute_name(name).key_type(role).build()?);
    }
    Ok((attributes, schema))
}

/// Waits until a table and its indexes are active.
async fn once_active(client: &Client, name: &str) -> Result<TableDescription, BoxError> {
    let is_active = |table: &TableDescription| {
        let mut indexes = table.global_secondary_indexes().iter();
        table.table_status == Some(TableStatus::Active)
            && indexes.all(|index| index.index_status == Some(IndexStatus::Active))
    };
    for _ in 0..600 {
        let table = client.describe_table().table_name(name).send().await?.table;
        if let Some(table) = table.filter(is_active) {
            return Ok(table);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Err(format!("table {name} did not become active within 30 s").into())
}
