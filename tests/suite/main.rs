//! The whole suite, as one binary.

mod actors;
mod bad_input;
mod cli;
mod failures;
mod fault_matrix;
mod function;
mod library;
mod log;
mod orders;
mod properties;
mod races;
mod simulation;
mod stored_format;
mod support;
mod template;

// Compiles only for as long as the order endpoint keeps to the public API.
#[allow(dead_code, unused_imports)]
#[path = "../../src/orders/mod.rs"]
mod orders_as_a_user_would_build_it;
