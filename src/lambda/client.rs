//! The function's client, from environment variables alone. Lambda has no profile files or instance
//! metadata, and aws-config's loader would link in their providers, with STS and SSO.

use std::sync::OnceLock;

use aws_config::{
    ecs::EcsCredentialsProvider,
    environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
    meta::region::ProvideRegion,
    provider_config::ProviderConfig,
};
use aws_runtime::{
    invocation_id::InvocationIdInterceptor, request_info::RequestInfoInterceptor,
    user_agent::UserAgentInterceptor,
};
use aws_sdk_dynamodb::{
    Client, Config,
    config::{
        BehaviorVersion, ConfigBag, Intercept, ProvideCredentials, SharedCredentialsProvider,
        SharedHttpClient, StalledStreamProtectionConfig,
        endpoint::{DefaultResolver, Endpoint, EndpointFuture, Params, ResolveEndpoint},
        interceptors::BeforeSerializationInterceptorContextRef,
        retry::RetryConfig,
        timeout::TimeoutConfig,
    },
};
use aws_smithy_runtime_api::client::{
    http::SharedHttpConnector,
    interceptors::{disable_interceptor, dyn_dispatch_hint},
};

use super::https;
use crate::{
    error::BoxError,
    function::{aws::Reach, env::Env},
};

/// Also gives the client's connector.
pub(super) async fn env() -> Result<(Env, SharedHttpConnector), BoxError> {
    let endpoint = variable("AWS_ENDPOINT_URL_DYNAMODB").or_else(|| variable("AWS_ENDPOINT_URL"));
    // `sam local` passes on the developer's real credentials.
    if endpoint.is_none() && variable("AWS_SAM_LOCAL").is_some() {
        return Err(
            "AWS_ENDPOINT_URL_DYNAMODB is not set, so this local invocation would write to \
                    real AWS. Set it to your local DynamoDB's URL, as the container sees it."
                .into(),
        );
    }
    let region = EnvironmentVariableRegionProvider::new().region().await;
    let region = region.ok_or("AWS_REGION is not set. Set it to the tables' Region.")?;
    let connector = https::for_region(region.as_ref())?;
    let https = https::shared(connector.clone());
    let credentials = credentials(&https).await?;
    let mut config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(region)
        .credentials_provider(credentials.clone())
        .http_client(https)
        // The protocol retries, and limits the time of every call.
        .retry_config(RetryConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .timeout_config(TimeoutConfig::disabled())
        .endpoint_resolver(OneEndpoint::default())
        .interceptor(NoTelemetryHeaders);
    config
        .set_endpoint_url(endpoint)
        .set_use_fips(parsed("AWS_USE_FIPS_ENDPOINT")?)
        .set_use_dual_stack(parsed("AWS_USE_DUALSTACK_ENDPOINT")?)
        .set_account_id_endpoint_mode(parsed("AWS_ACCOUNT_ID_ENDPOINT_MODE")?);
    let mut env = Env::new(Client::from_conf(config.build()), |name| std::env::var(name).ok());
    if variable("AWS_SAM_LOCAL").is_none() {
        env.reach = Reach::Aws(credentials);
    }
    Ok((env, connector))
}

async fn credentials(https: &SharedHttpClient) -> Result<SharedCredentialsProvider, BoxError> {
    let fixed = EnvironmentVariableCredentialsProvider::new().provide_credentials().await.ok();
    // Whatever is in the variables of a snapshot has expired by the time that it is restored.
    let has_endpoint = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").is_some();
    if has_endpoint && (is_snapshot() || fixed.is_none()) {
        let config = ProviderConfig::without_region().with_http_client(https.clone());
        return Ok(SharedCredentialsProvider::new(
            EcsCredentialsProvider::builder().configure(&config).build(),
        ));
    }
    Ok(SharedCredentialsProvider::new(
        fixed.ok_or("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set.")?,
    ))
}

pub(super) fn is_snapshot() -> bool {
    variable("AWS_LAMBDA_INITIALIZATION_TYPE").is_some_and(|kind| kind == "snap-start")
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>, String> {
    let parse =
        |value: String| value.to_lowercase().parse().map_err(|cause| format!("{name}: {cause}"));
    variable(name).map(parse).transpose()
}

/// The SDK remembers only its last table's endpoint, so it would work one out for most calls.
#[derive(Debug, Default)]
struct OneEndpoint {
    rules: DefaultResolver,
    /// The first call's. A client that is derived from ours shares this resolver.
    usual: OnceLock<(Params, Endpoint)>,
}

impl ResolveEndpoint for OneEndpoint {
    fn resolve_endpoint<'a>(&'a self, call: &'a Params) -> EndpointFuture<'a> {
        // A search has an endpoint of its own, and so has the account in a table's ARN.
        let tables = call.resource_arn_list().into_iter().flatten().map(String::as_str);
        let has_arn = tables.chain(call.resource_arn()).any(|table| table.starts_with("arn:"));
        if has_arn || call.is_search_operation().is_some() {
            return self.rules.resolve_endpoint(call);
        }
        match self.usual.get() {
            Some((first, usual)) if is_same_place(first, call) => {
                EndpointFuture::ready(Ok(usual.clone()))
            }
            Some(_) => self.rules.resolve_endpoint(call),
            None => EndpointFuture::new(async {
                let endpoint = self.rules.resolve_endpoint(call).await?;
                self.usual.get_or_init(|| (call.clone(), endpoint.clone()));
                Ok(endpoint)
            }),
        }
    }
}

fn is_same_place(one: &Params, other: &Params) -> bool {
    one.region() == other.region()
        && one.endpoint() == other.endpoint()
        && one.use_fips() == other.use_fips()
        && one.use_dual_stack() == other.use_dual_stack()
        && one.account_id() == other.account_id()
        && one.account_id_endpoint_mode() == other.account_id_endpoint_mode()
}

/// Saves building and signing the headers that describe the SDK and its own retries.
#[derive(Debug)]
struct NoTelemetryHeaders;

#[dyn_dispatch_hint]
impl Intercept for NoTelemetryHeaders {
    fn name(&self) -> &'static str {
        "NoTelemetryHeaders"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        config
            .interceptor_state()
            .store_put(disable_interceptor::<UserAgentInterceptor>(self.name()))
            .store_put(disable_interceptor::<InvocationIdInterceptor>(self.name()))
            .store_put(disable_interceptor::<RequestInfoInterceptor>(self.name()));
        Ok(())
    }
}
