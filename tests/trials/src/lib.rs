//! What the trials and the benchmark share: the checkout's surroundings, and the audit of its books.

pub mod audit;
#[path = "../../../examples/checkout/examples/local/pretend.rs"]
pub mod pretend;
pub mod world;
