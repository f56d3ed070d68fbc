//! Builds what is measured.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub struct Contender {
    pub name: String,
    pub program: PathBuf,
    /// What would be uploaded to Lambda.
    pub artifact: PathBuf,
    /// The peers have no `GET`.
    pub is_ours: bool,
    pub lookup: &'static str,
}

pub fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn cargo_build(target_dir: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--locked", "--target-dir", target_dir]);
    cargo
}

/// The default release build of one of the package's programs.
pub fn ours(program: &str) -> PathBuf {
    run(cargo_build("target").args(["--bin", program]));
    Path::new("target/release").join(program)
}

fn textbook(target_dir: &str, no_jitter: &str) -> PathBuf {
    let manifest = ["--manifest-path", "bench/peers/textbook/Cargo.toml"];
    run(cargo_build(target_dir).args(manifest).env("AWS_LC_SYS_NO_JITTER_ENTROPY", no_jitter));
    Path::new(target_dir).join("release/textbook")
}

fn binary(name: &str, program: PathBuf, is_ours: bool) -> Contender {
    Contender { name: name.into(), artifact: program.clone(), program, is_ours, lookup: "first" }
}

pub fn builds(others: Vec<PathBuf>) -> Vec<Contender> {
    let orders = ours("orders");
    let write_first =
        Contender { lookup: "skip", ..binary("idempost, write first", orders.clone(), true) };
    let others = others.into_iter().map(|path| binary(&path.display().to_string(), path, true));
    [binary("idempost", orders, true), write_first].into_iter().chain(others).collect()
}

pub fn peers() -> [Contender; 4] {
    let folder = Path::new("target/bench/peers");
    if !folder.join("node/bootstrap").exists() {
        run(Command::new("bash").arg("bench/peers/setup.sh").arg(folder));
    }
    let script = |name, program, artifact| Contender {
        artifact: folder.join(artifact),
        ..binary(name, folder.join(program), false)
    };
    [
        binary(
            "Textbook Rust, no jitter entropy",
            textbook("target/bench/textbook-no-jitter", "1"),
            false,
        ),
        binary("Textbook Rust", textbook("target/bench/textbook", "0"), false),
        script("Powertools Node", "node/bootstrap", "node/index.mjs"),
        script("Powertools Python", "python/bootstrap", "python/venv/lib"),
    ]
}

pub fn size(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| size(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}
