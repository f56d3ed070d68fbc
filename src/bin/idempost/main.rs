//! The command line: a local server, and a look at what is stored.

mod data;
mod gateway;
#[path = "../orders/https.rs"]
mod https;
mod inspect;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// POST endpoints that a client can retry without creating a duplicate.
///
/// With no command, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Options),
    Inspect(inspect::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(options) => serve::run(options).await.map(|()| ExitCode::SUCCESS),
        Command::Inspect(options) => inspect::run(options).await,
    };
    result.unwrap_or_else(|error| {
        eprintln!("idempost: {error}");
        ExitCode::from(2)
    })
}
