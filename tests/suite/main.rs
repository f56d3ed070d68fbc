//! The whole suite, as one binary.

mod actors;
mod axum;
mod bad_input;
mod batches;
mod cli;
mod commands;
mod deliveries;
mod failures;
mod fault_matrix;
mod function;
mod gateways;
mod hosting;
mod identity;
mod library;
mod log;
mod one_write;
mod orders;
mod project;
mod properties;
mod races;
mod service;
mod simulation;
mod steps;
mod stored_format;
mod support;
mod template;
mod weather;

// Compiles only for as long as the order endpoint keeps to the public API.
#[allow(dead_code, unused_imports)]
#[path = "../../src/orders/mod.rs"]
mod orders_as_a_user_would_build_it;
