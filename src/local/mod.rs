//! Runs a [`Function`](crate::Function) on your own machine, over an embedded engine in a file.

pub mod engine;
pub(crate) mod stand_in;

#[cfg(feature = "local")]
mod console;
#[cfg(feature = "local")]
mod file;
#[cfg(feature = "local")]
mod gateway;
#[cfg(feature = "local")]
mod server;

#[cfg(feature = "local")]
pub use {
    file::{DEFAULT_FILE, open_existing},
    server::{Options, Server},
};
