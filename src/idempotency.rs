//! The settings that operations share.

use std::{io::Write, sync::Arc, time::Duration};

use aws_sdk_dynamodb::Client;

use crate::{BoxError, Error, LogLine, Operation, Problem, Response, table::Table};

const HOUR: Duration = Duration::from_secs(3600);
/// Keeps every date within four digits of year.
const MAX_RETENTION: Duration = HOUR.saturating_mul(24 * 365 * 100);

/// Whether a request reads its record before running the work. The guarantee is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// Read first: a new request makes two calls, and a retry one cheap read. The default.
    First,
    /// Write first: a new request makes one call, but a retry runs the work again and pays for a
    /// cancelled transaction.
    Skip,
}

type MapErrors = dyn Fn(&Error, Problem) -> Response + Send + Sync;

/// Where records are kept and for how long. Make one at start-up, and an [`Operation`] from it
/// for each endpoint.
#[derive(Clone)]
#[must_use]
pub struct Idempotency {
    pub(crate) table: Table,
    pub(crate) lookup: Lookup,
    pub(crate) retry_window: Duration,
    pub(crate) retention: Duration,
    pub(crate) namespace: String,
    pub(crate) map_errors: Arc<MapErrors>,
    pub(crate) log: Arc<dyn Fn(&LogLine) + Send + Sync>,
}

impl Idempotency {
    /// Keeps records in `table`, which has the string partition key `pk` and TTL on `expiresAt`.
    ///
    /// idempost's own calls use a copy of `client` with the SDK's retries off.
    pub fn new(client: Client, table: impl Into<String>) -> Self {
        Self {
            table: Table::new(client, table.into()),
            lookup: Lookup::First,
            retry_window: 24 * HOUR,
            retention: 168 * HOUR,
            namespace: "idempost".into(),
            map_errors: Arc::new(|_, problem| problem.into_response()),
            log: Arc::new(|line| {
                // A closed stdout must not cost the client an answer that has been committed.
                let _ = std::io::stdout().write_all((line.to_emf() + "\n").as_bytes());
            }),
        }
    }

    /// Names the table's partition key, which must be a string.
    pub fn partition_key(mut self, name: impl Into<String>) -> Self {
        self.table.partition_key = name.into();
        self
    }

    /// Names the table's sort key, if it has one. It must be a string.
    pub fn sort_key(mut self, name: impl Into<String>) -> Self {
        self.table.sort_key = Some(name.into());
        self
    }

    /// Names the table's TTL attribute.
    pub fn ttl_attribute(mut self, name: impl Into<String>) -> Self {
        self.table.ttl = name.into();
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
        (self.retry_window, self.retention) = (retry_window, retention);
        Ok(self)
    }

    /// Chooses between reading first and writing first.
    pub fn lookup(mut self, lookup: Lookup) -> Self {
        self.lookup = lookup;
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
        self.namespace = namespace.into();
        self
    }

    /// Hands each request's log line to `log`, instead of printing it to stdout.
    pub fn log_to(mut self, log: impl Fn(&LogLine) + Send + Sync + 'static) -> Self {
        self.log = Arc::new(log);
        self
    }

    /// One endpoint. Its name is part of every stored key: rename it, and retries duplicate.
    pub fn operation(&self, name: &'static str) -> Operation {
        Operation { settings: Arc::new(self.clone()), name }
    }
}
