//! HTTPS for the SDK, with the system's trust store and the standard proxy variables.

use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};

pub fn client() -> SharedHttpClient {
    // ring, because aws-lc spends some 20 ms seeding itself at the first handshake.
    let connector = Connector::builder()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .proxy_config(ProxyConfig::from_env());
    // Shared, because the SDK's own client parses the trust store again for each connector.
    let connector = SharedHttpConnector::new(connector.build());
    http_client_fn(move |_, _| connector.clone())
}
