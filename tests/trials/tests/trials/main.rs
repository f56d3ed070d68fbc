//! Real binaries, behind a stand-in for Lambda. The moved clock needs Linux.

#![cfg(target_os = "linux")]

mod checkout;
mod faults;
mod localstripe;
mod mishaps;
mod pretend;
mod rehearsal;
mod restock;
mod template;

use serde_json::Value;
use trials::world::{STOCK, World};

/// To run the trials on another build, such as SAM's, name it in the variable.
fn program(variable: &str, default: &str) -> String {
    std::env::var(variable).unwrap_or(default.into())
}

async fn shop() -> World {
    World::with_stock(program("CHECKOUT_TEST_BINARY", env!("CARGO_BIN_EXE_trial-checkout")), STOCK)
        .await
}

/// Runs each case on a runtime of its own, so that its servers and sockets end with it.
fn run_apart<F: Future<Output = ()> + Send>(cases: impl IntoIterator<Item = F>) {
    // Much of a case's time is spent waiting for a deadline. A named server may be a slow one.
    let at_once = if std::env::var_os("IDEMPOST_TEST_ENDPOINT").is_some() { 4 } else { 8 };
    let cases = std::sync::Mutex::new(Vec::from_iter(cases));
    let next = || cases.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let runtime =
                        tokio::runtime::Builder::new_current_thread().enable_all().build();
                    runtime.unwrap().block_on(case);
                }
            });
        }
    });
}

fn body(answer: &Value) -> Value {
    answer["body"].as_str().unwrap().parse().unwrap()
}
