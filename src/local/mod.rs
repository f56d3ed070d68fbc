//! Runs a [`Function`](crate::Function) on your own machine, over an embedded engine in a file.

#[doc(hidden)]
pub mod engine;
pub(crate) mod stand_in;

#[cfg(feature = "local")]
mod console;
#[cfg(feature = "local")]
mod file;
#[cfg(feature = "local")]
mod gateway;
#[cfg(feature = "local")]
mod listener;
#[cfg(feature = "local")]
mod server;
#[cfg(feature = "local")]
mod shortcut;

#[cfg(feature = "local")]
#[doc(hidden)]
pub use file::{DEFAULT_FILE, open_existing};
#[cfg(feature = "local")]
pub use server::{Options, Server};

/// How long a request or an event has, and how long a client may stall.
#[cfg(feature = "local")]
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
