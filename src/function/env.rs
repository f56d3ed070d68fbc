//! What a function starts from: a client, and variables.

use std::{fmt, sync::Arc, time::Duration};

use aws_sdk_dynamodb::Client;
use aws_types::SdkConfig;

use super::aws::{self, Reach};
use crate::{endpoint::idempotency::Idempotency, log::entry::Sink, protocol::settings::Lookup};

pub(super) type Variables = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// A DynamoDB client and environment variables. Lambda, the local server and tests each give
/// their own, so one function builds your [`Function`](crate::Function) for all three.
///
/// Every error names the variable at fault.
pub struct Env {
    client: Client,
    variable: Variables,
    pub(crate) reach: Reach,
    pub(crate) sink: Option<Sink>,
}

impl Env {
    /// Your own client, and variables as `variable` gives them.
    pub fn new(
        client: Client,
        variable: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { client, variable: Arc::new(variable), reach: Reach::Emulators(None), sink: None }
    }

    /// The client. On Lambda its own retries are off: a read that fails in the work runs the work again.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The configuration for any other AWS client: `aws_sdk_sqs::Client::new(&env.aws_config())`.
    ///
    /// It has the Region, credentials and TLS of [`client`](Self::client), and no retries, which
    /// could repeat a step's outside call. It takes endpoints from `AWS_ENDPOINT_URL` and
    /// `AWS_ENDPOINT_URL_<SERVICE>`. Only the `Env` that `lambda::run` gives on real Lambda
    /// reaches AWS. Any other has dummy credentials, and reaches only `http://` endpoints.
    pub fn aws_config(&self) -> SdkConfig {
        aws::shared_config(self.client.config(), &self.reach, self.variable.clone())
    }

    /// A variable, unless it is empty, which is how a template declares one that is not in use.
    pub fn optional(&self, name: &str) -> Option<String> {
        (self.variable)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// A variable that must be set.
    pub fn required(&self, name: &str) -> Result<String, String> {
        self.optional(name).ok_or_else(|| format!("{name} is not set."))
    }

    /// A variable that must hold a table's name or ARN.
    pub fn table(&self, name: &str) -> Result<String, String> {
        let table =
            self.required(name).map_err(|unset| unset + " Set it to a DynamoDB table's name.")?;
        if table.len() < 3
            || !table.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/".contains(c))
        {
            return Err(format!("{name} must be a DynamoDB table's name or ARN, not {table:?}."));
        }
        Ok(table)
    }

    /// The settings in `IDEMPOTENCY_TABLE` and, if they are set, `RETRY_WINDOW_HOURS`,
    /// `RETENTION_HOURS`, `IDEMPOTENCY_LOOKUP` and `METRICS_NAMESPACE`.
    pub fn idempotency(&self) -> Result<Idempotency, String> {
        let lookup = match self.optional("IDEMPOTENCY_LOOKUP").as_deref() {
            None | Some("first") => Lookup::First,
            Some("skip") => Lookup::Skip,
            Some(other) => {
                return Err(format!(
                    "IDEMPOTENCY_LOOKUP must be `first` or `skip`, not {other:?}."
                ));
            }
        };
        let mut idempotency = Idempotency::new(self.client(), self.table("IDEMPOTENCY_TABLE")?)
            .lookup(lookup)
            .retention(self.hours("RETRY_WINDOW_HOURS", 24)?, self.hours("RETENTION_HOURS", 168)?)
            .map_err(|rule| format!("RETRY_WINDOW_HOURS and RETENTION_HOURS: {rule}."))?;
        if let Some(namespace) = self.optional("METRICS_NAMESPACE") {
            idempotency = idempotency.metrics_namespace(namespace);
        }
        if let Some(sink) = &self.sink {
            idempotency.settings.log.sink = sink.clone();
        }
        Ok(idempotency)
    }

    fn hours(&self, name: &str, default: u32) -> Result<Duration, String> {
        let parse = |text: String| {
            text.parse()
                .map_err(|_| format!("{name} must be a whole number of hours, not {text:?}."))
        };
        Ok(Duration::from_hours(self.optional(name).map_or(Ok(default), parse)?.into()))
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").finish_non_exhaustive()
    }
}
