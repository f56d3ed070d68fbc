//! Runs a [`Function`] on Lambda, with a client that is tuned for it.

mod client;
mod https;
mod warm_up;

use std::{
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use lambda_http::{LambdaEvent, lambda_runtime::Runtime, service_fn, tower::util::MapFutureLayer};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub use self::https::with_system_roots;
use crate::{
    error::BoxError,
    function::{Function, env::Env},
    pacing::budget::CREDENTIALS_FAILED,
    steps::is_code_blocked,
};

/// The whole of a function's `main`: builds the client, gives it to `build`, and serves invocations.
///
/// If that cannot start, it prints why and gives a failure.
pub fn run(build: impl AsyncFnOnce(Env) -> Result<Function, BoxError>) -> ExitCode {
    let serve = async {
        let (env, connector) = client::env().await?;
        let function = build(env).await?;
        // A snapshot must hold no connection and no credentials.
        if !client::is_snapshot() {
            warm_up::warm_up(function.idempotency(), connector).await;
        }
        serve(function).await
    };
    // Managed Instances send several invocations at once, and have the cores for them.
    let mut runtime = match client::variable("AWS_LAMBDA_MAX_CONCURRENCY") {
        Some(_) => tokio::runtime::Builder::new_multi_thread(),
        None => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build().map_err(BoxError::from);
    let Err(error) = runtime.and_then(|runtime| runtime.block_on(serve)) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("idempost: {error}");
    ExitCode::FAILURE
}

/// The loop of [`run`] alone, for a `main` that has its own tokio runtime and its own client.
pub async fn serve(function: Function) -> Result<(), BoxError> {
    if client::variable("AWS_LAMBDA_RUNTIME_API").is_none() {
        return Err("AWS_LAMBDA_RUNTIME_API is not set, so this is not Lambda. To run it here, use the local server.".into());
    }
    let function = Arc::new(function);
    let handler = service_fn(move |LambdaEvent { payload: Payload(payload), context }| {
        let function = function.clone();
        async move {
            match payload {
                Some(event) => function.invoke(&event, context).await,
                None => Err(function.refuse(&context.request_id, "it is not JSON")),
            }
        }
    });
    // As a task, since each waking of the main future costs a system call.
    let runtime = Runtime::new(handler).layer(MapFutureLayer::new(retire));
    let ended = tokio::spawn(runtime.run_concurrent()).await?;
    Ok(ended.map_err(|cause| format!("stopping, as Lambda's Runtime API has gone: {cause}"))?)
}

/// Never fails to parse, since the runtime would refuse the event without a word in the log.
struct Payload(Option<Box<RawValue>>);

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Deserialize::deserialize(deserializer).ok()))
    }
}

/// Ends a process that must not go on, once it has answered. Lambda starts another.
async fn retire<F: Future>(invocation: F) -> F::Output {
    static ACTIVE: AtomicUsize = AtomicUsize::new(0);
    ACTIVE.fetch_add(1, SeqCst);
    let answered = invocation.await;
    if ACTIVE.fetch_sub(1, SeqCst) > 1 {
        return answered;
    }
    let why = if CREDENTIALS_FAILED.load(SeqCst) {
        "the AWS credentials are missing, expired or refused"
    } else if is_code_blocked() {
        "a step that was cut off is still blocking its thread"
    } else {
        return answered;
    };
    eprintln!("idempost: stopping, as {why}");
    std::process::exit(1);
}
