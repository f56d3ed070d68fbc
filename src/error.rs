//! What a caller is told when a request ends without a stored answer.

/// Any error. The work returns this, so `?` accepts everything.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) const UNAVAILABLE: &str = "The request has no final answer yet, and may or may not \
    have taken effect. Resend it with the same idempotency key.";

/// Why a request got no stored answer. `Display` is safe to show to the client; a
/// [`source`](std::error::Error::source) is not.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// 400: no key, or an empty one.
    #[error("The idempotency key is missing or empty.")]
    KeyMissing,
    /// 400: the key breaks the operation's rule for keys.
    #[error("The idempotency key is not of the kind that this operation takes.")]
    KeyInvalid,
    /// 400: the request fields could not be parsed. The text goes to the client, and not to the log.
    #[error("{0}")]
    InvalidRequest(String),
    /// 401: nobody vouches for the caller.
    #[error(
        "The request has no authenticated caller. Send valid credentials, such as a bearer token \
         or a webhook's signature."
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
    /// 409: the key belongs to another request.
    #[error(
        "An earlier, different request with this idempotency key has completed or is under way, \
         and this one changed nothing. Resend the earlier request to get its answer, or use a new key."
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
        "The service has a fault. Keep the idempotency key, which is safe to resend, and \
         report the requestId."
    )]
    Defect(#[source] BoxError),
    /// 503: a dependency is unavailable, or the outcome is unknown. When the work returns this,
    /// it is run again a few times.
    #[error("{UNAVAILABLE}")]
    Unavailable(#[source] BoxError),
}

impl Error {
    /// An [`Error::InvalidRequest`]. Name the field and the cure.
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::InvalidRequest(detail.into())
    }

    /// The stable `code` of the problem response and the log line.
    pub fn code(&self) -> &'static str {
        match self {
            Self::KeyMissing => "idempotency_key_missing",
            Self::KeyInvalid => "idempotency_key_invalid",
            Self::InvalidRequest(_) => "invalid_request",
            Self::Unauthenticated => "unauthenticated",
            Self::NotFound(_) => "not_found",
            Self::MethodNotAllowed { .. } => "method_not_allowed",
            Self::KeyReused => "idempotency_key_reused",
            Self::TooLarge { .. } => "request_too_large",
            Self::Defect(_) => "internal_error",
            Self::Unavailable(_) => "retry_with_same_key",
        }
    }

    /// The chain of sources, as the log line shows it. Not for clients: it can name tables.
    pub fn causes(&self) -> Option<String> {
        std::error::Error::source(self).map(crate::redact::causes)
    }
}
