//! A DynamoDB client from the SDK's standard variables.

use aws_config::{BehaviorVersion, retry::RetryConfig};
use aws_sdk_dynamodb::Client;
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::http::{SharedHttpConnector, http_client_fn};

/// A client that starts quickly, with the system's trust store. Fails if no Region is set.
pub async fn client_from_env() -> Result<Client, String> {
    // ring, because aws-lc spends some 30 ms seeding itself at the first handshake. One shared
    // connector, because the SDK's own client parses the trust store again for each that it makes.
    let connector = Connector::builder()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .proxy_config(ProxyConfig::from_env());
    let connector = SharedHttpConnector::new(connector.build());
    let config = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http_client_fn(move |_, _| connector.clone()))
        .retry_config(RetryConfig::disabled())
        .load()
        .await;
    config.region().ok_or("AWS_REGION is not set. Set it to the tables' Region.")?;
    Ok(Client::new(&config))
}
