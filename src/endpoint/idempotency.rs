//! The settings that operations share.

use std::{fmt, sync::Arc, time::Duration};

use aws_sdk_dynamodb::Client;

use crate::{
    Response,
    error::{BoxError, Error},
    http::problem::Problem,
    log::line::LogLine,
    protocol::settings::{Lookup, Settings},
    steps::Registry,
    store::{dynamo::Dynamo, record::Retention, records::Records},
};

/// Keeps every date within four digits of year.
const MAX_RETENTION: Duration = Duration::from_hours(24 * 365 * 100);

type MapErrors = dyn Fn(&Error, Problem) -> Response + Send + Sync;

/// Where records are kept and for how long, and which steps there are. Make one at start-up, and
/// then an [`Operation`](crate::Operation) from it for each endpoint.
#[derive(Clone)]
#[must_use]
pub struct Idempotency {
    pub(crate) settings: Settings,
    pub(crate) registry: Registry,
    pub(crate) message_retention: Duration,
    pub(super) map_errors: Arc<MapErrors>,
}

impl fmt::Debug for Idempotency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotency")
            .field("records", &self.settings.records)
            .finish_non_exhaustive()
    }
}

impl Idempotency {
    /// Keeps records in `table`, which has the string partition key `pk` and TTL on `expiresAt`.
    ///
    /// idempost's own calls use a copy of `client` with the SDK's retries off.
    pub fn new(client: Client, table: impl Into<String>) -> Self {
        let settings = Settings {
            dynamo: Dynamo::new(client),
            records: Records::new(table.into()),
            lookup: Lookup::First,
            retention: Retention {
                retry_window: Duration::from_hours(24),
                keep: Duration::from_hours(168),
            },
            log: Default::default(),
        };
        let map_errors = Arc::new(|_: &Error, problem: Problem| problem.into_response());
        Self {
            settings,
            registry: Registry::default(),
            message_retention: Duration::from_hours(35 * 24),
            map_errors,
        }
    }

    /// Names the table's partition key, which must be a string.
    pub fn partition_key(mut self, name: impl Into<String>) -> Self {
        self.settings.records.partition_key = name.into();
        self
    }

    /// Names the table's sort key, if it has one. It must be a string.
    pub fn sort_key(mut self, name: impl Into<String>) -> Self {
        self.settings.records.sort_key = Some(name.into());
        self
    }

    /// Names the table's TTL attribute.
    pub fn ttl_attribute(mut self, name: impl Into<String>) -> Self {
        self.settings.records.ttl = name.into();
        self
    }

    /// Sets how long clients are told they may retry (24 hours by default), and how long records
    /// are kept (168 hours), in whole seconds. Fails unless the second is the longer.
    pub fn retention(
        mut self,
        retry_window: Duration,
        retention: Duration,
    ) -> Result<Self, BoxError> {
        let [retry_window, retention] =
            [retry_window, retention].map(|d| Duration::from_secs(d.as_secs()));
        if retry_window.is_zero() || retention <= retry_window || retention > MAX_RETENTION {
            return Err("the retry window must be above zero, and the retention longer than it \
                        and at most 100 years"
                .into());
        }
        self.settings.retention = Retention { retry_window, keep: retention };
        Ok(self)
    }

    /// Sets how long the record of a webhook, a message or an event is kept. That is any record
    /// whose key is not required to be a UUID in `Idempotency-Key`.
    ///
    /// The default is 35 days: Stripe and Adyen can resend for 30, and a queue and its dead-letter
    /// queue can keep a message for 28. It is never below the retention.
    pub fn message_retention(mut self, retention: Duration) -> Self {
        self.message_retention = retention.min(MAX_RETENTION);
        self
    }

    /// Chooses between reading first and writing first.
    pub fn lookup(mut self, lookup: Lookup) -> Self {
        self.settings.lookup = lookup;
        self
    }

    /// Turns errors into responses your own way, given the error and its default problem.
    pub fn map_errors(
        mut self,
        map: impl Fn(&Error, Problem) -> Response + Send + Sync + 'static,
    ) -> Self {
        self.map_errors = Arc::new(map);
        self
    }

    /// Sets the CloudWatch namespace of the log line's metrics, which is `idempost` by default.
    pub fn metrics_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.log.namespace = namespace.into();
        self
    }

    /// Hands each log line to `log`, instead of printing it to stdout.
    pub fn log_to(mut self, log: impl Fn(&LogLine) + Send + Sync + 'static) -> Self {
        self.settings.log.sink = Arc::new(log);
        self
    }
}
