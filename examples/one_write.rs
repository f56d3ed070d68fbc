//! A Lambda function whose every request is one conditional PutItem: a ledger entry, which is never
//! changed, holds its own record.
//!
//!     cargo build --release --example one_write

use std::{process::ExitCode, sync::Arc};

use aws_sdk_dynamodb::types::{
    AttributeValue::{N, S},
    Put,
};
use idempost::{
    Attempt, BoxError, Call, Commit, Env, Function, Operation, Request, Response, StatusCode,
    json_body, json_response,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    account: String,
    cents: i64,
}

struct Ledger {
    append: Operation,
    table: String,
}

async fn append(ledger: Arc<Ledger>, request: Request) -> Response {
    let table = &ledger.table;
    let work = |entry: Entry, attempt: Attempt| async move {
        let created = json_response(StatusCode::CREATED, &json!({"entryId": attempt.item_id()}))?;
        let item = Put::builder()
            .table_name(table)
            .item("account", S(entry.account))
            .item("cents", N(entry.cents.to_string()));
        Ok(Commit::new(created).write(item.build()?))
    };
    ledger.append.run(Call::from_lambda(&request), json_body(request.body()), work).await
}

async fn function(env: Env) -> Result<Function, BoxError> {
    let (idempotency, table) = (env.idempotency()?, env.table("LEDGER_TABLE")?);
    let ledger =
        Arc::new(Ledger { append: idempotency.operation("append-entry").one_write(&table), table });
    Ok(Function::new(&idempotency).http(move |request| append(ledger.clone(), request)))
}

pub(crate) fn main() -> ExitCode {
    idempost::lambda::run(function)
}
