//! What the protocol needs from a request, besides its owned fields.

use std::time::{Duration, SystemTime};

use lambda_http::{RequestExt, http::Request};
use tokio::time::Instant;
use uuid::Uuid;

use crate::{Actor, Error, Key};

/// How long a request may take where no Lambda deadline says.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(900);

/// One request's actor, key, id and deadline.
///
/// Making one cannot fail: a missing actor or key is reported, and logged, by the
/// [`Operation`](crate::Operation) that is given the call.
#[derive(Debug)]
#[must_use]
pub struct Call {
    pub(crate) actor: Result<Actor, Error>,
    pub(crate) key: Result<Key, Error>,
    pub(crate) request_id: String,
    pub(crate) started: Instant,
    pub(crate) timeout: Duration,
    /// What Lambda leaves.
    longest: Option<Duration>,
}

impl Call {
    /// A request from API Gateway, whose actor is [`Actor::from_authorizer`].
    pub fn from_lambda<B>(request: &Request<B>) -> Self {
        Self::from_request(request, Actor::from_authorizer(request))
    }

    /// Any HTTP request, with an actor that you have established.
    ///
    /// On Lambda it takes the invocation's id and deadline. Elsewhere it gets a new id and ten seconds.
    pub fn from_request<B>(request: &Request<B>, actor: Result<Actor, Error>) -> Self {
        let (request_id, longest) = match request.lambda_context_ref() {
            Some(lambda) => {
                let left = lambda.deadline().duration_since(SystemTime::now());
                (lambda.request_id.clone(), Some(left.unwrap_or_default()))
            }
            None => (Uuid::new_v4().to_string(), None),
        };
        let key = Key::from_headers(request.headers());
        let timeout = longest.unwrap_or(DEFAULT_TIMEOUT);
        Self { actor, key, request_id, started: Instant::now(), timeout, longest }
    }

    /// Answers within `timeout` of the call's making, but never after Lambda's deadline or 15 minutes.
    pub fn within(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(self.longest.unwrap_or(MAX_TIMEOUT));
        self
    }
}
