//! Every way a request can end without a stored answer, and its HTTP form.

use lambda_http::http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;

use crate::Response;

/// Any error. The work returns this, so `?` accepts everything.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request got no stored answer. `Display` is safe to show to the client; a
/// [`source`](std::error::Error::source) is not.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// 400: no `Idempotency-Key`, or an empty one.
    #[error(
        "The Idempotency-Key header is missing or empty. Send a new UUID for each request, \
         and the same one with every retry of it."
    )]
    KeyMissing,
    /// 400: the header is not one usable UUID.
    #[error(
        "Idempotency-Key must be exactly one UUID, and not all zeros or all f's. \
         Generate a random UUID for each request."
    )]
    KeyInvalid,
    /// 400: the owned fields could not be parsed. The text goes to the client, and not to the log.
    #[error("{0}")]
    InvalidRequest(String),
    /// 401: nobody vouches for the caller.
    #[error(
        "The request has no authenticated caller. Send valid credentials, such as a bearer token."
    )]
    Unauthenticated,
    /// 404, with text for the client.
    #[error("{0}")]
    NotFound(&'static str),
    /// 405.
    #[error("This resource does not take that method. Use {allow}.")]
    MethodNotAllowed {
        /// The value of the `Allow` header.
        allow: &'static str,
    },
    /// 409: the key belongs to another request, which completed.
    #[error(
        "An earlier, different request with this Idempotency-Key has completed, and this one \
         changed nothing. Resend the earlier request to get its answer, or use a new key."
    )]
    KeyReused,
    /// 413.
    #[error("The body is over the limit of {limit} bytes. Send a smaller one.")]
    TooLarge {
        /// The largest body accepted, in bytes.
        limit: usize,
    },
    /// 500: a fault in code, permissions or tables, which a retry will not cure.
    #[error(
        "The service has a fault. Keep the Idempotency-Key, which is safe to resend, and \
         report the requestId."
    )]
    Defect(#[source] BoxError),
    /// 503: a dependency is unavailable, or the outcome is unknown. When the work returns this,
    /// it is run again until the deadline.
    #[error(
        "The request could not be settled in time, and may or may not have taken effect. \
         Resend it with the same Idempotency-Key."
    )]
    Unavailable(#[source] BoxError),
}

impl Error {
    /// An [`Error::InvalidRequest`]. Name the field and the cure.
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::InvalidRequest(detail.into())
    }

    pub(crate) fn defect(cause: impl Into<BoxError>) -> Self {
        Self::Defect(cause.into())
    }

    /// The stable `code` of the problem response.
    pub fn code(&self) -> &'static str {
        self.status_and_code().1
    }

    fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::KeyMissing => (StatusCode::BAD_REQUEST, "idempotency_key_missing"),
            Self::KeyInvalid => (StatusCode::BAD_REQUEST, "idempotency_key_invalid"),
            Self::InvalidRequest(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::MethodNotAllowed { .. } => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::KeyReused => (StatusCode::CONFLICT, "idempotency_key_reused"),
            Self::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::Defect(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "retry_with_same_key"),
        }
    }

    pub(crate) fn problem(&self, request_id: &str) -> Problem {
        let (status, code) = self.status_and_code();
        let mut problem = Problem::new(status, code, self.to_string());
        problem.request_id = Some(request_id.into());
        let extra = match self {
            Self::Unauthenticated => Some((header::WWW_AUTHENTICATE, "Bearer")),
            Self::MethodNotAllowed { allow } => Some((header::ALLOW, *allow)),
            Self::Unavailable(_) => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        problem.headers.extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        problem
    }
}

/// An RFC 9457 problem: a business refusal of yours, or an [`Error`] on its way through
/// [`Idempotency::map_errors`](crate::Idempotency::map_errors).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The HTTP status.
    pub status: StatusCode,
    /// `Content-Type`, and `Allow`, `Retry-After` or `WWW-Authenticate` where they apply.
    pub headers: HeaderMap,
    /// What clients match on.
    pub code: &'static str,
    /// The cause and the cure.
    pub detail: String,
    /// For an error, the request's id in the log.
    pub request_id: Option<String>,
}

impl Problem {
    /// A problem in the same shape as idempost's own.
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        let json = HeaderValue::from_static("application/problem+json");
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, json)]);
        Self { status, headers, code, detail: detail.into(), request_id: None }
    }

    /// The `application/problem+json` response.
    pub fn into_response(self) -> Response {
        let mut body = json!({
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "code": self.code,
            "detail": self.detail,
        });
        if let Some(id) = self.request_id {
            body["requestId"] = id.into();
        }
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response
    }
}
