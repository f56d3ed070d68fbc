//! Extractors for axum, and errors as its responses.

use ::axum::{
    Router,
    body::{Body, to_bytes},
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
};
use lambda_http::{RequestExt, tower::ServiceExt};
use serde::de::DeserializeOwned;
use tracing::Instrument;

use crate::{
    endpoint::call::Call,
    error::Error,
    function::Function,
    http::{
        body::{MAX_BODY_BYTES, json_body_up_to},
        problem::Problem,
    },
    identity::actor::Actor,
};

/// Lets each request run to its end when its client hangs up, where axum would drop it in
/// mid-commit. Apply it after adding the routes. Off Lambda, the [`Call`] extractor insists on it.
pub fn outlive_clients<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    router.layer(from_fn(async |mut request: Request, next: Next| {
        request.extensions_mut().insert(OutlivesClient);
        match tokio::spawn(next.run(request).in_current_span()).await {
            Ok(response) => response,
            Err(ended) => Error::Defect(ended.into()).into_response(),
        }
    }))
}

#[derive(Clone, Copy)]
struct OutlivesClient;

/// A request's id for the log, problems and the record. Middleware puts it in the extensions.
#[derive(Clone, Debug)]
pub struct RequestId(pub String);

/// The actor is the [`Actor`] that your middleware has put in the request's extensions, or else
/// the one that API Gateway's authorizer vouches for.
impl<S: Sync> FromRequestParts<S> for Call {
    type Rejection = !;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, !> {
        let request = Request::from_parts(parts.clone(), ());
        let is_safe = parts.extensions.get::<OutlivesClient>().is_some()
            || request.lambda_context_ref().is_some();
        let actor = match parts.extensions.get::<Actor>() {
            _ if !is_safe => {
                Err(Error::Defect("wrap the router in `idempost::axum::outlive_clients`".into()))
            }
            Some(actor) => Ok(actor.clone()),
            None => Actor::from_authorizer(&request),
        };
        let call = Call::from_request(&request, actor);
        Ok(match parts.extensions.get::<RequestId>() {
            Some(RequestId(id)) => call.with_request_id(id),
            None => call,
        })
    }
}

/// The JSON body, of up to `LIMIT` bytes, as [`json_body`](crate::json_body) parses it. It holds
/// the error, so that [`Operation::run`](crate::Operation::run) answers and logs that too.
#[derive(Debug)]
pub struct Fields<T, const LIMIT: usize = MAX_BODY_BYTES>(pub Result<T, Error>);

impl<S: Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for Fields<T, LIMIT> {
    type Rejection = !;

    async fn from_request(request: Request, _: &S) -> Result<Self, !> {
        Ok(Self(match to_bytes(request.into_body(), LIMIT).await {
            Ok(body) => json_body_up_to(&body, LIMIT),
            Err(cause)
                if crate::redact::chain(&cause)
                    .any(|link| link.is::<http_body_util::LengthLimitError>()) =>
            {
                Err(Error::TooLarge { limit: LIMIT })
            }
            Err(_) => Err(Error::invalid("The body broke off. Send it again.")),
        }))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        Problem::into_response(self).map(Body::new)
    }
}

/// The default problem, with no log line. [`Operation::reject`](crate::Operation::reject) logs one.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        IntoResponse::into_response(self.problem(None))
    }
}

impl Function {
    /// Takes HTTP requests with an axum router. Paths are the event's own, with no stage added.
    pub fn router(self, router: Router) -> Self {
        let router = outlive_clients(router);
        self.http(move |request| {
            let response = router.clone().oneshot(request);
            async move {
                let Ok(response) = response.await;
                let (parts, body) = response.into_parts();
                match to_bytes(body, usize::MAX).await {
                    Ok(body) => crate::Response::from_parts(parts, Vec::from(body).into()),
                    Err(cause) => Error::Defect(cause.into()).problem(None).into_response(),
                }
            }
        })
    }
}
