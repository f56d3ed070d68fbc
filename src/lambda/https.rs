//! HTTPS for the SDK.
//!
//! Both kinds use ring, because aws-lc spends some 20 ms seeding itself at the first handshake.

use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::{
    http::{
        HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{Client, connect},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, NamedGroup, RootCertStore, crypto::ring};

use super::client::variable;
use crate::error::BoxError;

const PROXIES: [&str; 6] =
    ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "https_proxy", "http_proxy", "all_proxy"];

/// An HTTPS client for any AWS SDK, with the system's trust store and the standard proxy variables.
pub fn with_system_roots() -> SharedHttpClient {
    shared(sdk_connector())
}

fn sdk_connector() -> Connector {
    let connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::Ring));
    connector.proxy_config(ProxyConfig::from_env()).build()
}

/// The SDK's connector can only parse its roots, which would be half of a cold start. Mozilla's
/// are compiled in, already parsed.
pub(super) fn for_region(region: &str) -> Result<SharedHttpConnector, BoxError> {
    // The isolated partitions have authorities of their own, and so may a proxy.
    if region.contains("-iso") || PROXIES.iter().any(|name| variable(name).is_some()) {
        return Ok(SharedHttpConnector::new(sdk_connector()));
    }
    let mut roots = RootCertStore::empty();
    if variable("SSL_CERT_FILE").or(variable("SSL_CERT_DIR")).is_none() {
        roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec();
    } else if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0
    {
        return Err(
            "SSL_CERT_FILE and SSL_CERT_DIR lead to no certificate. Correct them, or unset them."
                .into(),
        );
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange: docs/performance.md")]
    let mut crypto = ring::default_provider();
    // The first group's key is made for every handshake, and P-384's is many times the work.
    crypto.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    let tls = ClientConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(SharedHttpConnector::new(Direct(
        Client::builder(TokioExecutor::new()).build(HttpsConnector::from((tcp, tls))),
    )))
}

/// The SDK's own client would build a connector, and parse the roots, for each set of timeouts.
pub(super) fn shared(connector: impl HttpConnector + 'static) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(connector);
    http_client_fn(move |_, _| connector.clone())
}

#[derive(Debug)]
struct Direct(Client<HttpsConnector<connect::HttpConnector>, SdkBody>);

impl HttpConnector for Direct {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let response = request.try_into_http1x().map(|request| self.0.request(request));
        HttpConnectorFuture::new(async move {
            let response = response.map_err(|cause| ConnectorError::user(cause.into()))?;
            let response = response.await.map_err(|cause| ConnectorError::io(cause.into()))?;
            let response = HttpResponse::try_from(response.map(SdkBody::from_body_1_x));
            response.map_err(|cause| ConnectorError::other(cause.into(), None))
        })
    }
}
