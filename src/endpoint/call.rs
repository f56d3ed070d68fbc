//! What the protocol needs from a request, besides its fields.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use lambda_http::{
    LambdaEvent, RequestExt,
    http::{HeaderMap, Request},
};
use serde_json::Value;
use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    error::Error,
    identity::actor::Actor,
    pacing::{budget::Budget, turns::Turns},
};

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
    /// It is for a message or an event, whose key may be any text.
    pub(crate) is_delivery: bool,
    pub(crate) turns: Option<Arc<Turns>>,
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

    /// An event that reached [`Function::event`](crate::Function::event). Its key is its `id`, which
    /// EventBridge keeps in every redelivery. An event without one is keyed by the invocation's id,
    /// which only Lambda's own retries keep. [`with_key`](Self::with_key) takes any text instead.
    pub fn from_event(event: &LambdaEvent<Value>) -> Self {
        let request_id = &event.context.request_id;
        let id = event.payload["id"].as_str().filter(|_| event.payload["detail-type"].is_string());
        let call = Self::for_delivery("lambda", request_id, event.context.deadline());
        call.with_key(id.unwrap_or(request_id))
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

    pub(crate) fn for_delivery(source: &str, request_id: &str, deadline: SystemTime) -> Self {
        let actor = Actor::prefixed("event", source);
        Self { is_delivery: true, ..Self::until(actor, request_id.into(), Some(deadline)) }
    }

    fn until(
        actor: Result<Actor, Error>,
        request_id: String,
        deadline: Option<SystemTime>,
    ) -> Self {
        let left = deadline.map(time_until);
        Self {
            actor,
            headers: HeaderMap::new(),
            key: None,
            request_id,
            delivery_id: None,
            is_delivery: false,
            turns: None,
            started: Instant::now(),
            timeout: left.unwrap_or(DEFAULT_TIMEOUT),
            longest: left.unwrap_or(MAX_TIMEOUT),
        }
    }

    pub(super) fn budget(&self) -> Budget {
        let mut budget = Budget::new(self.started, self.started + self.timeout);
        budget.turns = self.turns.clone();
        budget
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
