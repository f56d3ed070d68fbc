//! What the protocol needs from a request, besides its fields.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use lambda_http::{
    RequestExt,
    http::{HeaderMap, Request},
};
use tokio::time::Instant;
use uuid::Uuid;

use crate::{error::Error, identity::actor::Actor, pacing::budget::Budget};

/// How long a request may take where no deadline says.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(900);

/// One request's actor, key, id and deadline.
///
/// Making one cannot fail: a missing actor or key is reported, and logged, by the
/// [`Operation`](crate::Operation) that is given the call.
#[must_use]
pub struct Call {
    pub(crate) actor: Result<Actor, Error>,
    /// Which of these holds the key is the operation's choice.
    pub(crate) headers: HeaderMap,
    pub(crate) key: Option<String>,
    pub(crate) request_id: String,
    pub(crate) delivery_id: Option<String>,
    started: Instant,
    timeout: Duration,
    longest: Duration,
}

impl Call {
    /// A call that did not come over HTTP. On Lambda, the deadline is `context.deadline()`.
    pub fn new(actor: Actor, key: impl ToString, deadline: SystemTime) -> Self {
        Self::until(Ok(actor), Uuid::new_v4().to_string(), Some(deadline)).with_key(key)
    }

    /// A request from API Gateway, whose actor is [`Actor::from_authorizer`].
    pub fn from_lambda<B>(request: &Request<B>) -> Self {
        Self::from_request(request, Actor::from_authorizer(request))
    }

    /// Any HTTP request, with an actor that you have established.
    ///
    /// On Lambda it takes the invocation's id and deadline. Elsewhere it gets a new id and ten seconds.
    pub fn from_request<B>(request: &Request<B>, actor: Result<Actor, Error>) -> Self {
        let call = match request.lambda_context_ref() {
            Some(lambda) => Self::until(actor, lambda.request_id.clone(), Some(lambda.deadline())),
            None => Self::until(actor, Uuid::new_v4().to_string(), None),
        };
        Self { headers: request.headers().clone(), ..call }
    }

    /// Takes this key, which you have found in the body, say, and not a header's. The operation's
    /// rule for keys still applies.
    pub fn with_key(mut self, key: impl ToString) -> Self {
        self.key = Some(key.to_string());
        self
    }

    /// Sets the id that the log line, problems and the record show.
    pub fn with_request_id(mut self, id: impl Into<String>) -> Self {
        self.request_id = id.into();
        self.request_id.truncate(self.request_id.floor_char_boundary(256));
        self
    }

    /// Answers within `timeout` of the call's making, but never after its deadline or 15 minutes.
    pub fn within(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(self.longest);
        self
    }

    pub(crate) fn until(
        actor: Result<Actor, Error>,
        request_id: String,
        deadline: Option<SystemTime>,
    ) -> Self {
        let left = deadline.map(time_until);
        let (timeout, longest) = (left.unwrap_or(DEFAULT_TIMEOUT), left.unwrap_or(MAX_TIMEOUT));
        let (headers, started) = (HeaderMap::new(), Instant::now());
        Self { actor, headers, key: None, request_id, delivery_id: None, started, timeout, longest }
    }

    pub(super) fn budget(&self) -> Budget {
        Budget::new(self.started, self.started + self.timeout)
    }
}

pub(crate) fn time_until(deadline: SystemTime) -> Duration {
    deadline.duration_since(SystemTime::now()).unwrap_or_default().min(MAX_TIMEOUT)
}

/// Without the headers, which hold credentials.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut call = f.debug_struct("Call");
        call.field("actor", &self.actor)
            .field("request_id", &self.request_id)
            .finish_non_exhaustive()
    }
}
