//! Measurements that take too long for CI. docs/performance.md gives the method. Linux only.

mod brownout;
mod chart;
mod checkout;
mod commands;
mod compare;
mod contenders;
mod cost;
mod database;
mod finisher;
mod lambda;
mod measure;
mod shop;
mod soak;
mod width;

use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// The function against its peers, interleaved, over TLS. Needs Python, Node and openssl
    Compare {
        #[arg(long, default_value_t = 30)]
        rounds: usize,
        /// Another build of `orders` to enter, such as the one from `sam build`
        #[arg(long, value_name = "BINARY")]
        with: Vec<PathBuf>,
        /// Another build of the guide's function
        #[arg(long, value_name = "BINARY")]
        with_guide: Vec<PathBuf>,
        /// An LLRT binary with the DynamoDB SDK built in, to run Powertools on
        #[arg(long, value_name = "BINARY")]
        llrt: Option<PathBuf>,
        /// Without the peers that it builds, for tuning and profiling
        #[arg(long)]
        no_peers: bool,
    },
    /// Fifty functions that share forty calls a second, beside Powertools; and fifty buyers of one item
    Brownout,
    /// The checkout example's requests and batches, beside Powertools
    Checkout,
    /// The finisher on backlogs and outages
    Finisher,
    /// The finisher on timers that wait, and on 100,000 that come due together
    Timers,
    /// The operator's commands on 100,000 steps
    Commands,
    /// The library and the local server on small and large inputs
    Width,
    /// Many requests through random faults and kills, and then an audit
    Soak {
        #[arg(long, default_value_t = 100_000)]
        requests: usize,
        /// How many checkouts follow, with their steps
        #[arg(long, default_value_t = 10_000)]
        checkouts: usize,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    std::env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    std::fs::create_dir_all("target/bench").unwrap();
    match Cli::parse().command {
        Command::Compare { rounds, with, with_guide, llrt, no_peers } => {
            let mut contenders = contenders::builds(with, with_guide);
            contenders.extend(llrt.iter().flat_map(|llrt| contenders::on_llrt(llrt)));
            if !no_peers {
                contenders.extend(contenders::peers());
            }
            compare::run(rounds, contenders).await;
        }
        Command::Width => width::run().await,
        Command::Brownout => brownout::run().await,
        Command::Checkout => checkout::run().await,
        Command::Finisher => finisher::run().await,
        Command::Timers => finisher::timers().await,
        Command::Commands => commands::run().await,
        Command::Soak { requests, checkouts } => {
            soak::orders(requests).await;
            soak::checkouts(checkouts).await;
        }
    }
}
