//! The configuration that users' other AWS clients share with ours.

use std::fmt;

use aws_sdk_dynamodb::{
    Config,
    config::{
        BehaviorVersion, Credentials, SharedCredentialsProvider, SharedHttpClient,
        retry::RetryConfig,
    },
};
use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
    orchestrator::HttpRequest,
    result::ConnectorError,
};
use aws_types::{
    SdkConfig,
    service_config::{LoadServiceConfig, ServiceConfigKey},
};

use super::env::Variables;

/// What those clients may talk to.
pub(crate) enum Reach {
    #[cfg_attr(not(feature = "lambda"), allow(dead_code))]
    Aws(SharedCredentialsProvider),
    /// Through this connector, or else through the DynamoDB client's.
    Emulators(Option<SharedHttpConnector>),
}

pub(super) fn shared_config(ours: &Config, reach: &Reach, variable: Variables) -> SdkConfig {
    let settings = Settings(variable);
    let mut config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(ours.region().cloned())
        .retry_config(RetryConfig::disabled());
    config
        .set_endpoint_url(settings.get("AWS_ENDPOINT_URL"))
        .set_use_fips(settings.flag("AWS_USE_FIPS_ENDPOINT"))
        .set_use_dual_stack(settings.flag("AWS_USE_DUALSTACK_ENDPOINT"));
    let (credentials, http) = match reach {
        Reach::Aws(credentials) => (credentials.clone(), ours.http_client()),
        Reach::Emulators(connector) => {
            let dummy = Credentials::new("test", "test", None, None, "idempost");
            let http = plain_http(connector.clone(), ours.http_client());
            (SharedCredentialsProvider::new(dummy), Some(http))
        }
    };
    config.set_http_client(http);
    config.credentials_provider(credentials).service_config(settings).build()
}

fn plain_http(
    own: Option<SharedHttpConnector>,
    ours: Option<SharedHttpClient>,
) -> SharedHttpClient {
    http_client_fn(move |settings, components| {
        let ours = || Some(ours.as_ref()?.http_connector(settings, components));
        SharedHttpConnector::new(PlainHttp(own.clone().or_else(ours)))
    })
}

/// Every endpoint of AWS's is `https://`.
#[derive(Debug)]
struct PlainHttp(Option<SharedHttpConnector>);

impl HttpConnector for PlainHttp {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        match &self.0 {
            Some(connector) if request.uri().starts_with("http://") => connector.call(request),
            _ => HttpConnectorFuture::ready(Err(ConnectorError::user(
                "this is not Lambda, so AWS is not called. Set AWS_ENDPOINT_URL_<SERVICE> to an emulator's http:// URL".into(),
            ))),
        }
    }
}

/// Gives each service its own variables, such as `AWS_ENDPOINT_URL_SQS`.
struct Settings(Variables);

impl Settings {
    fn get(&self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.trim().is_empty())
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value.eq_ignore_ascii_case("true"))
    }
}

impl LoadServiceConfig for Settings {
    fn load_config(&self, key: ServiceConfigKey<'_>) -> Option<String> {
        let service = key.service_id().to_uppercase().replace([' ', '-'], "_");
        self.get(&format!("{}_{service}", key.env())).or_else(|| self.get(key.env()))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Settings")
    }
}
