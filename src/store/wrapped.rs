//! Finds a temporary failure of DynamoDB inside whatever error the work returns.
//!
//! A wrong guess is safe either way: the work may always run again, and no error uses up a key.

use std::time::SystemTime;

use aws_sdk_dynamodb::{
    error::{ConnectorError, ErrorMetadata, ProvideErrorMetadata, SdkError},
    operation::{
        batch_get_item::BatchGetItemError, get_item::GetItemError, query::QueryError,
        scan::ScanError, transact_get_items::TransactGetItemsError,
    },
};

use super::failure::{Failure, Kind};
use crate::{
    error::{Error, UNAVAILABLE},
    redact::chain,
};

type Link = dyn std::error::Error + 'static;

const CANCELLED: &str = "TransactionCanceledException";
/// How the SDK words a timeout, a broken reply and a bare 5xx.
const NO_ANSWER: [&str; 3] = ["request has timed out", "response error", "unhandled error"];

pub(crate) fn kind_of(error: &Link) -> Kind {
    let typed = || chain(error).find_map(by_type);
    let worded = || chain(error).find_map(|link| by_words(&link.to_string()));
    match typed().or_else(worded).or_else(|| by_debug(error)) {
        // The credentials may be a caller's, at another service. Our own calls judge the function's.
        Some(Kind::Rejected) if !chain(error).any(|link| link.is::<Failure>()) => Kind::Throttled,
        kind => kind.unwrap_or(Kind::Defect),
    }
}

fn by_type(link: &Link) -> Option<Kind> {
    fn call<E: ProvideErrorMetadata + std::error::Error + 'static>(link: &Link) -> Option<Kind> {
        let error = link.downcast_ref::<SdkError<E>>().filter(|e| e.code() != Some(CANCELLED))?;
        Some(Kind::of_call(error, SystemTime::now()))
    }
    match link.downcast_ref::<Error>() {
        Some(Error::Unavailable(cause)) => {
            return Some(cause.downcast_ref::<Failure>().map_or(Kind::Throttled, |f| f.kind));
        }
        Some(_) => return Some(Kind::Defect),
        None => {}
    }
    (link.downcast_ref::<Failure>().map(|failure| failure.kind))
        .or_else(|| call::<GetItemError>(link))
        .or_else(|| call::<QueryError>(link))
        .or_else(|| call::<ScanError>(link))
        .or_else(|| call::<BatchGetItemError>(link))
        .or_else(|| call::<TransactGetItemsError>(link))
        .or_else(|| link.downcast_ref::<ConnectorError>().map(Kind::of_dispatch))
        .or_else(|| Kind::of_code(link.downcast_ref::<ErrorMetadata>()?.code()?))
}

/// anyhow and `#[error(transparent)]` keep the words of the error that they wrap, and hide its type.
fn by_words(words: &str) -> Option<Kind> {
    match words.split([':', ' ']).next()? {
        _ if words == UNAVAILABLE => Some(Kind::Throttled),
        _ if NO_ANSWER.contains(&words) => Some(Kind::Unsettled),
        code => by_code(code, words),
    }
}

/// An enum that holds the SDK's error, but gives no `source`, still shows it here.
fn by_debug(error: &Link) -> Option<Kind> {
    let debug = format!("{error:?}");
    if ["DispatchFailure {", "TimeoutError {", "ResponseError {"]
        .iter()
        .any(|name| debug.contains(name))
    {
        return Some(Kind::Unsettled);
    }
    let mut codes = debug.split("ErrorMetadata { code: Some(\"").skip(1);
    codes.find_map(|rest| by_code(rest.split('"').next()?, &debug))
}

fn by_code(code: &str, whole: &str) -> Option<Kind> {
    match code {
        CANCELLED if whole.contains("ValidationError") => Some(Kind::Defect),
        CANCELLED if whole.contains("TransactionConflict") => Some(Kind::Contended),
        CANCELLED => Some(Kind::Throttled),
        _ => Kind::of_code(code),
    }
}
