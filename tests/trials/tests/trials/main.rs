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

fn body(answer: &Value) -> Value {
    answer["body"].as_str().unwrap().parse().unwrap()
}
