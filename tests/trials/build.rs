//! Compiles `clock.rs` into a library that the trials preload.

use std::{env::var, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=clock.rs");
    let library = format!("{}/clock.so", var("OUT_DIR").unwrap());
    let arguments = ["--edition=2024", "--crate-type=cdylib", "-O", "clock.rs", "-o", &library];
    assert!(Command::new(var("RUSTC").unwrap()).args(arguments).status().unwrap().success());
    println!("cargo::rustc-env=CLOCK_LIBRARY={library}");
}
