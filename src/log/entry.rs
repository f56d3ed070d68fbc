//! A line in the making. It is written when it is dropped, so nothing ends without one.

use std::{borrow::Cow, fmt, io::Write, sync::Arc};

use tokio::time::Instant;

use super::line::{LogLine, Outcome, StepRun, Tick};
use crate::{
    error::Error,
    identity::{actor::Actor, key::Key},
    pacing::budget::Budget,
    redact,
};

pub(crate) type Sink = Arc<dyn Fn(&LogLine) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Log {
    pub namespace: String,
    pub sink: Sink,
}

impl Default for Log {
    fn default() -> Self {
        // A closed stdout must not cost the client an answer that has been committed.
        let print =
            |line: &LogLine| drop(std::io::stdout().write_all((line.to_emf() + "\n").as_bytes()));
        Self { namespace: "idempost".into(), sink: Arc::new(print) }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Log").field(&self.namespace).finish()
    }
}

pub(crate) struct Entry<'a> {
    log: &'a Log,
    started: Instant,
    operation: Cow<'a, str>,
    /// `None` until it has ended by itself.
    outcome: Option<Outcome>,
    code: Option<&'static str>,
    pub request_id: String,
    pub budget: Option<Arc<Budget>>,
    pub status: u16,
    pub actor: Option<Actor>,
    pub key: Option<Key>,
    pub delivery_id: Option<String>,
    pub cause: Option<String>,
    pub step: Option<StepRun>,
    pub tick: Option<Tick>,
}

impl Log {
    pub fn entry<'a>(
        &'a self,
        operation: impl Into<Cow<'a, str>>,
        request_id: &str,
        started: Instant,
    ) -> Entry<'a> {
        Entry {
            log: self,
            started,
            operation: operation.into(),
            outcome: None,
            code: None,
            request_id: request_id.into(),
            budget: None,
            status: 0,
            actor: None,
            key: None,
            delivery_id: None,
            cause: None,
            step: None,
            tick: None,
        }
    }

    /// A line about a whole invocation.
    pub fn failure(&self, operation: &str, request_id: &str, error: &Error) {
        self.entry(operation, request_id, Instant::now()).fail(Outcome::of(error), error);
    }
}

impl Entry<'_> {
    pub fn end(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    pub fn fail(mut self, outcome: Outcome, error: &Error) {
        self.code = Some(error.code());
        self.cause = error.causes().or(self.cause.take());
        self.end(outcome);
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let outcome = self.outcome.unwrap_or_else(|| {
            self.code = Some("dropped");
            self.cause =
                Some("it was cut off before it ended: by a hang-up, a deadline or a panic".into());
            if self.step.is_some() { Outcome::StepFailed } else { Outcome::Unknown }
        });
        let actor = self.actor.as_ref().map(|actor| redact::actor(actor.as_str()));
        (self.log.sink)(&LogLine {
            outcome,
            status: self.status,
            code: self.code,
            operation: &self.operation,
            actor: actor.as_deref(),
            key: self.key.take(),
            request_id: &self.request_id,
            delivery_id: self.delivery_id.as_deref(),
            attempts: self.budget.as_ref().map_or(1, |budget| budget.attempts()),
            duration_ms: self.started.elapsed().as_micros() as f64 / 1000.0,
            cause: self.cause.take(),
            step: self.step.as_ref(),
            tick: self.tick,
            namespace: &self.log.namespace,
        });
    }
}
