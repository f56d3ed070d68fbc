//! What can go wrong with a call.

use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::ConnectorError};
use serde_json::{Value, json};

/// When a call takes effect, and what its caller gets instead of the real reply.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The call never reaches the database.
    Before(Reply),
    /// The call takes effect, and its reply is lost.
    After(Reply),
    /// The call is held back until [`Wire::land_late`](super::Wire::land_late).
    Late(Reply),
}

/// What a caller gets under a [`Fault`].
#[derive(Clone, Debug)]
pub enum Reply {
    /// The connection is reset.
    Reset,
    /// Nothing, ever.
    Hang,
    /// An HTTP status and one of DynamoDB's error codes, such as `(400, "ThrottlingException")`.
    Error(u16, &'static str),
    /// A cancelled transaction, with a reason for each action. The record is the first.
    Cancelled(Vec<&'static str>),
}

impl Reply {
    /// A lone put is not cancelled, but fails with an error of the same meaning.
    pub(super) async fn give(self, is_put: bool) -> Result<HttpResponse, ConnectorError> {
        let (status, code, reasons) = match self {
            Self::Reset => {
                let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
                return Err(ConnectorError::io(reset.into()));
            }
            Self::Hang => return std::future::pending().await,
            Self::Error(status, code) => (status, code.into(), Vec::new()),
            Self::Cancelled(reasons) if is_put => {
                let reason =
                    reasons.into_iter().find(|reason| *reason != "None").unwrap_or("Validation");
                (400, format!("{}Exception", reason.trim_end_matches("Error")), Vec::new())
            }
            Self::Cancelled(reasons) => (400, "TransactionCanceledException".into(), reasons),
        };
        let reason = |code| json!({"Code": code, "Message": format!("because of {code}")});
        let body = json!({
            "__type": format!("com.amazonaws.dynamodb.v20120810#{code}"),
            "Message": format!("injected {code} {reasons:?}"),
            "CancellationReasons": reasons.iter().map(reason).collect::<Value>(),
        });
        Ok(HttpResponse::new(status.try_into().expect("an HTTP status"), body.to_string().into()))
    }
}
