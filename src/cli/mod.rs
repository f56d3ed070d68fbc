//! The `idempost` command: a local server, a look at what is stored, and an operator's actions.

mod actions;
mod inspect;
mod report;
mod source;
mod steps;
mod summary;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{
    error::BoxError,
    local::{self, Server},
};

#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, long_about = None)]
#[command(
    about = "POST endpoints that a client can retry without creating a duplicate. With no command, it serves POST /orders."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: local::Options,
}

#[derive(Subcommand)]
enum Command {
    Serve(local::Options),
    Inspect(inspect::Options),
    Steps(steps::List),
    Show(actions::Show),
    Resume(actions::Resume),
    Settle(actions::Settle),
    Discard(actions::Discard),
}

/// The whole of the command's `main`.
#[tokio::main]
pub async fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(options) => serve(options).await,
        Command::Inspect(options) => inspect::run(options).await,
        Command::Steps(options) => steps::list(options).await,
        Command::Show(options) => actions::show(options).await,
        Command::Resume(options) => actions::resume(options).await,
        Command::Settle(options) => actions::settle(options).await,
        Command::Discard(options) => actions::discard(options).await,
    };
    result.unwrap_or_else(|error| {
        eprintln!("idempost: {error}");
        ExitCode::from(2)
    })
}

async fn serve(options: local::Options) -> Result<ExitCode, BoxError> {
    let server = Server::new().table("ORDERS_TABLE", "OrdersTable", &["pk"]);
    let server = server.example("/orders", r#"{"productId":"sku-1","quantity":2}"#);
    server.serve(options, crate::orders::function).await.and(Ok(ExitCode::SUCCESS))
}
