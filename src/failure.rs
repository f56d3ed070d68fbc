//! What a failed DynamoDB call means.

use aws_sdk_dynamodb::{
    error::{ProvideErrorMetadata, SdkError},
    operation::{
        batch_get_item::BatchGetItemError, get_item::GetItemError, query::QueryError,
        scan::ScanError, transact_get_items::TransactGetItemsError,
        transact_write_items::TransactWriteItemsError,
    },
    types::CancellationReason,
};

use crate::{BoxError, Error, Item};

/// Why a transaction did not report success.
pub(crate) enum Failure {
    /// The record's guard failed. Holds the winner, if DynamoDB returned it.
    Taken(Option<Item>),
    /// It may have committed, or still may.
    Unknown(BoxError),
    /// It did not commit, and may succeed if resent.
    Busy(BoxError),
    /// Only the conditions of these business writes failed.
    Conditions(Vec<usize>),
    Defect(BoxError),
}

const CONDITION_FAILED: &str = "ConditionalCheckFailed";
const BUSY_REASONS: [&str; 3] =
    ["TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"];
const BUSY_CODES: [&str; 5] = [
    "ThrottlingException",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "TransactionConflictException",
    // The SDK refreshes its credentials on this, and expects a retry.
    "ExpiredTokenException",
];

pub(crate) fn of_transaction(error: SdkError<TransactWriteItemsError>) -> Failure {
    let Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) =
        error.as_service_error()
    else {
        return match class(&error) {
            Class::Unknown => Failure::Unknown(error.into()),
            Class::Busy => Failure::Busy(error.into()),
            Class::Defect => Failure::Defect(error.into()),
        };
    };
    // There is one reason for each action, in order, and the record is the first.
    let reasons = cancelled.cancellation_reasons();
    let codes: Vec<&str> = reasons.iter().map(|reason| reason.code().unwrap_or("None")).collect();
    if codes.first() == Some(&CONDITION_FAILED) {
        return Failure::Taken(reasons[0].item.clone());
    }
    let is_busy = |code: &&str| BUSY_REASONS.contains(code);
    let is_known = |code: &&str| is_busy(code) || ["None", CONDITION_FAILED].contains(code);
    let failed = codes.iter().skip(1).enumerate().filter(|(_, code)| **code == CONDITION_FAILED);
    let failed: Vec<usize> = failed.map(|(write, _)| write).collect();
    if !codes.iter().all(is_known) {
        Failure::Defect(cancellation(error))
    } else if codes.iter().any(is_busy) {
        Failure::Busy(cancellation(error))
    } else if failed.is_empty() {
        Failure::Defect(cancellation(error))
    } else {
        Failure::Conditions(failed)
    }
}

/// DynamoDB's own message lists only the codes; a reason's message says what was invalid.
fn cancellation(source: SdkError<TransactWriteItemsError>) -> BoxError {
    #[derive(Debug, thiserror::Error)]
    #[error("the transaction was cancelled ({reasons})")]
    struct Cancelled {
        reasons: String,
        source: SdkError<TransactWriteItemsError>,
    }
    let reasons = match source.as_service_error() {
        Some(TransactWriteItemsError::TransactionCanceledException(e)) => e.cancellation_reasons(),
        _ => &[],
    };
    let messages: Vec<&str> = reasons.iter().filter_map(CancellationReason::message).collect();
    Box::new(Cancelled { reasons: messages.join("; "), source })
}

enum Class {
    Unknown,
    Busy,
    Defect,
}

fn class<E: ProvideErrorMetadata>(error: &SdkError<E>) -> Class {
    match error {
        SdkError::ConstructionFailure(_) => Class::Defect,
        SdkError::ServiceError(answer) => match (answer.raw().status().as_u16(), error.code()) {
            (408, _) | (_, Some("TransactionInProgressException")) => Class::Unknown,
            (429, _) => Class::Busy,
            (400..500, Some(code)) if BUSY_CODES.contains(&code) => Class::Busy,
            (400..500, _) => Class::Defect,
            _ => Class::Unknown,
        },
        _ => Class::Unknown,
    }
}

/// Classes an error from a read, ours or the work's: it is either worth a retry or a defect.
pub(crate) fn of_read(error: BoxError) -> Error {
    fn class_as<E: ProvideErrorMetadata + std::error::Error + 'static>(
        error: &BoxError,
    ) -> Option<Class> {
        error.downcast_ref::<SdkError<E>>().map(class)
    }
    let error = match error.downcast::<Error>() {
        Ok(classed) => return *classed,
        Err(other) => other,
    };
    let class = class_as::<GetItemError>(&error)
        .or_else(|| class_as::<QueryError>(&error))
        .or_else(|| class_as::<ScanError>(&error))
        .or_else(|| class_as::<BatchGetItemError>(&error))
        .or_else(|| class_as::<TransactGetItemsError>(&error));
    match class {
        Some(Class::Unknown | Class::Busy) => Error::Unavailable(error),
        Some(Class::Defect) | None => Error::Defect(error),
    }
}
