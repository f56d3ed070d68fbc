//! Builds what is measured.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

pub struct Contender {
    pub name: String,
    pub program: PathBuf,
    /// What would be uploaded to Lambda.
    pub artifact: PathBuf,
    pub kind: Kind,
    /// Only `orders` has a `GET`.
    pub has_get: bool,
    pub variables: Vec<(&'static str, String)>,
    /// A request's body. Another number makes it another request.
    pub body: fn(u32) -> Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ours,
    Textbook,
    Powertools,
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

/// The default release build of one of the workspace's programs, with its own features alone.
pub fn ours(package: &str, program: &str) -> PathBuf {
    run(cargo_build("target").args(["--package", package, "--bin", program]));
    Path::new("target/release").join(program)
}

fn textbook(target_dir: &str, no_jitter: &str) -> PathBuf {
    let manifest = ["--manifest-path", "bench/peers/textbook/Cargo.toml"];
    run(cargo_build(target_dir).args(manifest).env("AWS_LC_SYS_NO_JITTER_ENTROPY", no_jitter));
    Path::new(target_dir).join("release/textbook")
}

fn binary(name: &str, program: PathBuf, kind: Kind) -> Contender {
    let body = |quantity| json!({"productId": "sku-1", "quantity": quantity});
    Contender {
        name: name.into(),
        artifact: program.clone(),
        program,
        kind,
        has_get: kind == Kind::Ours,
        variables: Vec::new(),
        body,
    }
}

/// `others` are more builds of `orders`, and `guides` of the guide's function.
pub fn builds(others: Vec<PathBuf>, guides: Vec<PathBuf>) -> Vec<Contender> {
    let (orders, starter) = (ours("idempost", "orders"), ours("starter", "starter"));
    run(cargo_build("target").args(["--example", "one_write"]));
    let guide = |name: &str, program| Contender {
        has_get: false,
        body: |number| json!({"title": format!("No coffee on floor {number}")}),
        ..binary(name, program, Kind::Ours)
    };
    let builds = [
        binary("idempost", orders.clone(), Kind::Ours),
        guide("idempost, the guide's function", starter),
        Contender {
            has_get: false,
            body: |cents| json!({"account": "account-1", "cents": cents}),
            ..binary("idempost, one write", "target/release/examples/one_write".into(), Kind::Ours)
        },
        Contender {
            variables: vec![("IDEMPOTENCY_LOOKUP", "skip".into())],
            ..binary("idempost, write first", orders, Kind::Ours)
        },
    ];
    builds
        .into_iter()
        .chain(others.into_iter().map(|path| binary(&path.display().to_string(), path, Kind::Ours)))
        .chain(guides.into_iter().map(|path| guide(&path.display().to_string(), path)))
        .collect()
}

/// A program in the peers' folder, which is built on first use.
pub fn script(program: &str) -> PathBuf {
    let folder = Path::new("target/bench/peers");
    if !folder.join(program).exists() {
        run(Command::new("bash").arg("bench/peers/setup.sh").arg(folder));
    }
    folder.join(program)
}

pub fn peers() -> [Contender; 4] {
    let script = |name, program, artifact| Contender {
        artifact: script(artifact),
        ..binary(name, script(program), Kind::Powertools)
    };
    [
        binary(
            "Textbook Rust, no jitter entropy",
            textbook("target/bench/textbook-no-jitter", "1"),
            Kind::Textbook,
        ),
        binary("Textbook Rust", textbook("target/bench/textbook", "0"), Kind::Textbook),
        script("Powertools Node", "node/handler", "node/handler.mjs"),
        script("Powertools Python", "python/bootstrap", "python/venv/lib"),
    ]
}

/// Node's handler on LLRT. Its own warm-up would call AWS, so in the second of these the handler
/// connects to the benchmark's endpoint during init instead.
pub fn on_llrt(llrt: &Path) -> [Contender; 2] {
    let folder = std::path::absolute(script("llrt/handler.mjs").parent().unwrap()).unwrap();
    [("Powertools LLRT", "handler"), ("Powertools LLRT, connected in init", "connected")].map(
        |(name, file)| {
            let variables = vec![
                ("_HANDLER", format!("{file}.handler")),
                ("LAMBDA_TASK_ROOT", folder.display().to_string()),
            ];
            Contender { variables, ..binary(name, llrt.into(), Kind::Powertools) }
        },
    )
}

pub fn size(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| size(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}
