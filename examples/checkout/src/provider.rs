//! What Stripe and the mail service have in common.

use std::time::Duration;

use idempost::{BoxError, Setback};
use reqwest::{Client, ClientBuilder, Response, header::RETRY_AFTER};
use rustls::{ClientConfig, RootCertStore, crypto::ring};

/// Start every HTTP client here. reqwest's own TLS set-up is slow in a cold start, so this project
/// leaves it out, and `Client::new()` panics. This one uses ring and Mozilla's compiled-in roots.
pub fn client_builder() -> Result<ClientBuilder, BoxError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let tls = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() })
        .with_no_client_auth();
    Ok(Client::builder().tls_backend_preconfigured(tls))
}

/// An answer that settles nothing, with the wait that it asks for.
pub fn failure(who: &str, response: &Response) -> BoxError {
    let cause = format!("{who} answered {}", response.status());
    let seconds =
        response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    match seconds {
        Some(seconds) => Setback::retry_after(Duration::from_secs(seconds), cause).into(),
        None => cause.into(),
    }
}
