//! An error's HTTP form.

use lambda_http::http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;

use crate::{Response, error::Error, pacing::budget::Unauthorized, work::setback::Meaning};

impl Error {
    pub(crate) fn problem(&self, request_id: Option<&str>) -> Problem {
        let (status, extra) = match self {
            Self::KeyMissing | Self::KeyInvalid | Self::InvalidRequest(_) => {
                (StatusCode::BAD_REQUEST, None)
            }
            Self::Unauthenticated => {
                (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Bearer")))
            }
            Self::NotFound(_) => (StatusCode::NOT_FOUND, None),
            Self::MethodNotAllowed { allow } => {
                (StatusCode::METHOD_NOT_ALLOWED, Some((header::ALLOW, *allow)))
            }
            Self::KeyReused => (StatusCode::CONFLICT, None),
            Self::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Self::Defect(_) => (StatusCode::INTERNAL_SERVER_ERROR, None),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
        };
        let mut problem = Problem::new(status, self.code(), self.to_string());
        if matches!(self, Self::Defect(cause) if cause.is::<Unauthorized>()) {
            problem
                .detail
                .insert_str(0, "The service's own credentials are missing, expired or refused. ");
        }
        if let Self::Unavailable(cause) = self {
            let wait = Meaning::of(&**cause).wait.unwrap_or_default();
            let seconds = wait.as_secs_f64().ceil().max(1.0) as u64;
            problem.headers.insert(header::RETRY_AFTER, seconds.into());
        }
        problem.request_id = request_id.map(Into::into);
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
