//! Finds a temporary failure of DynamoDB inside whatever error the work returns.
//!
//! It never reads an error's message, which may hold a client's text.

use std::time::SystemTime;

use aws_sdk_dynamodb::{
    error::{ConnectorError, ProvideErrorMetadata, SdkError},
    operation::{
        batch_get_item::BatchGetItemError, get_item::GetItemError, query::QueryError,
        scan::ScanError, transact_get_items::TransactGetItemsError,
    },
};

use super::failure::{Failure, Kind};
use crate::{error::Error, redact::chain};

type Link = dyn std::error::Error + 'static;

const CANCELLED: &str = "TransactionCanceledException";

pub(crate) fn kind_of(error: &Link) -> Kind {
    match chain(error).find_map(by_type).or_else(|| chain(error).find_map(by_shape)) {
        // The credentials may be a caller's, at another service. Our own calls judge the function's.
        Some(Kind::Rejected) if !chain(error).any(|link| link.is::<Failure>()) => Kind::Unavailable,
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
            return Some(cause.downcast_ref::<Failure>().map_or(Kind::Unavailable, |f| f.kind));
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
}

/// anyhow, `#[error(transparent)]` and an enum with no `source` all hide the type of the error
/// that they hold. Its structure still shows in `{:#?}`, one field to a line. A string cannot pass
/// for that structure, since it is printed within one line, in quotes.
fn by_shape(link: &Link) -> Option<Kind> {
    let shape = format!("{link:#?}");
    let lines: Vec<&str> = shape.lines().map(str::trim).collect();
    let has = |line| lines.contains(&line);
    if has("DispatchFailure {") || has("TimeoutError {") || has("ResponseError {") {
        return Some(Kind::Unsettled);
    }
    if has("Unavailable(") && link.to_string() == crate::error::UNAVAILABLE {
        return Some(Kind::Unavailable);
    }
    let code = lines.windows(3).find_map(|lines| match lines {
        ["ErrorMetadata {" | "meta: ErrorMetadata {", "code: Some(", code] => {
            Some(code.trim_matches(['"', ',']))
        }
        _ => None,
    });
    match code? {
        CANCELLED if has(r#""ValidationError","#) => Some(Kind::Defect),
        CANCELLED if has(r#""TransactionConflict","#) => Some(Kind::Contended),
        CANCELLED => Some(Kind::Throttled),
        code => Kind::of_code(code),
    }
}
