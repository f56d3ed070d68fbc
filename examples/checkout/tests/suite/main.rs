//! The real binary, behind a stand-in for Lambda.

mod checkout;
mod faults;
mod provider;
mod restock;
mod template;
mod world;
