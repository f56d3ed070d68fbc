//! What the protocol tells itself about a call that failed. Clients are told an `Error`.

use std::{fmt, time::SystemTime};

use aws_credential_types::provider::error::CredentialsError;
use aws_runtime::retries::classifiers::{THROTTLING_ERRORS, TRANSIENT_ERRORS};
use aws_sdk_dynamodb::{
    config::http::HttpResponse,
    error::{ConnectorError, ProvideErrorMetadata, SdkError},
    primitives::{DateTime, DateTimeFormat},
};

use crate::{
    error::{BoxError, Error},
    redact::chain,
};

pub(super) const CONDITION_FAILED: &str = "ConditionalCheckFailed";
const CONFLICT: &str = "TransactionConflict";
/// The SDK does not export its lists of these. It corrects its clock or refreshes its credentials,
/// and expects a retry.
const REJECTIONS: [&str; 7] = [
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "AuthFailure",
    "RequestTimeTooSkewed",
    "ExpiredToken",
    "ExpiredTokenException",
    "UnrecognizedClientException",
];
/// Beyond this the SDK blames its clock for a denial.
const MAX_SKEW_SECONDS: i64 = 4 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Another request is at work on this very key or step.
    Twin,
    /// Another request is at work on one of the business items.
    Contended,
    /// It did not take effect, and DynamoDB wants fewer calls.
    Throttled,
    /// Users' code could not reach something that it depends on.
    Unavailable,
    /// It cannot go on yet, and trying again within this request would not help.
    Deferred,
    /// It may have taken effect, or still may.
    Unsettled,
    /// The signature or credentials were refused, or there are none.
    Rejected,
    /// No retry will cure it.
    Defect,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub kind: Kind,
    pub cause: BoxError,
}

impl Failure {
    pub fn new(kind: Kind, cause: impl Into<BoxError>) -> Self {
        Self { kind, cause: cause.into() }
    }

    pub fn defect(cause: impl Into<BoxError>) -> Self {
        Self::new(Kind::Defect, cause)
    }

    pub fn is_temporary(&self) -> bool {
        self.kind != Kind::Defect
    }

    pub fn context(self, context: impl Into<String>) -> Self {
        #[derive(Debug, thiserror::Error)]
        #[error("{0}")]
        struct Context(String, #[source] BoxError);
        Self::new(self.kind, Context(context.into(), self.cause))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl std::error::Error for Failure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        // A temporary one stays whole, so that it is paced by its cause if the work passes it on.
        if failure.is_temporary() {
            Self::Unavailable(failure.into())
        } else {
            Self::Defect(failure.cause)
        }
    }
}

impl Kind {
    pub(super) fn of_call<E: ProvideErrorMetadata>(error: &SdkError<E>, now: SystemTime) -> Self {
        match error {
            SdkError::ConstructionFailure(_) => Self::Defect,
            SdkError::DispatchFailure(failure) => {
                failure.as_connector_error().map_or(Self::Unsettled, Self::of_dispatch)
            }
            SdkError::ServiceError(answer) => {
                let code = error.code().unwrap_or_default();
                Self::of_code(code).unwrap_or_else(|| match answer.raw().status().as_u16() {
                    429 => Self::Throttled,
                    _ if code == "AccessDeniedException" && is_skewed(answer.raw(), now) => {
                        Self::Rejected
                    }
                    408 => Self::Unsettled,
                    400..500 => Self::Defect,
                    _ => Self::Unsettled,
                })
            }
            _ => Self::Unsettled,
        }
    }

    pub(super) fn of_dispatch(error: &ConnectorError) -> Self {
        let is_unsigned = chain(error).any(|link| {
            link.is::<CredentialsError>()
                || link.to_string().starts_with("failed to select an auth")
        });
        if is_unsigned { Self::Rejected } else { Self::Unsettled }
    }

    /// `None` if the code alone does not show a temporary failure.
    pub(super) fn of_code(code: &str) -> Option<Self> {
        match code {
            // The SDK paces this as throttling, but the earlier send may yet commit.
            "TransactionInProgressException" => Some(Self::Unsettled),
            "InternalServerError" | "ServiceUnavailable" => Some(Self::Unsettled),
            "TransactionConflictException" | "ReplicatedWriteConflictException" => Some(Self::Twin),
            _ if THROTTLING_ERRORS.contains(&code) => Some(Self::Throttled),
            _ if TRANSIENT_ERRORS.contains(&code) => Some(Self::Unsettled),
            _ if REJECTIONS.contains(&code) => Some(Self::Rejected),
            _ => None,
        }
    }

    /// A cancellation's codes, the guard's first. `None` if only conditions and values are at fault.
    pub(super) fn of_reasons(codes: &[&str]) -> Option<Self> {
        let kinds = codes.iter().enumerate().filter_map(|(action, code)| match *code {
            "None" | CONDITION_FAILED | "ValidationError" => None,
            CONFLICT if action == 0 => Some(Self::Twin),
            CONFLICT => Some(Self::Contended),
            "ThrottlingError" | "ProvisionedThroughputExceeded" => Some(Self::Throttled),
            _ => Some(Self::Defect),
        });
        let gravest_first = [Self::Defect, Self::Throttled, Self::Twin, Self::Contended];
        gravest_first.into_iter().find(|kind| kinds.clone().any(|found| found == *kind))
    }
}

fn is_skewed(response: &HttpResponse, now: SystemTime) -> bool {
    let date = response.headers().get("date");
    let date = date.and_then(|date| DateTime::from_str(date, DateTimeFormat::HttpDate).ok());
    date.is_some_and(|date| (date.secs() - DateTime::from(now).secs()).abs() > MAX_SKEW_SECONDS)
}
