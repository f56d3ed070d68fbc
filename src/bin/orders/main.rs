//! The Lambda function.

mod dynamodb;
mod https;

use std::{convert::Infallible, process::ExitCode};

use idempost::{
    BoxError,
    orders::{Orders, settings},
};

// A tenth of a warm request's CPU time goes to the system allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// Lambda hands a process one request at a time, so more threads would only cost start-up and memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run().await else {
        return ExitCode::SUCCESS;
    };
    eprintln!("orders: {error}");
    ExitCode::FAILURE
}

async fn run() -> Result<(), BoxError> {
    let (idempotency, table) =
        settings(dynamodb::client().await?, |name| std::env::var(name).ok())?;
    let orders = &Orders::new(&idempotency, table);
    let handler = |request| async move { Ok::<_, Infallible>(orders.handle(request).await) };
    let ended = lambda_http::run(lambda_http::service_fn(handler)).await;
    Ok(ended.map_err(|cause| format!("stopping, as Lambda's Runtime API has gone: {cause}"))?)
}
