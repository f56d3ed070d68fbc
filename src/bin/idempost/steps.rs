//! `idempost steps` and `idempost resume`. No command discards a step: money may hang on it.

use std::{io::Write, process::ExitCode};

use idempost::{BoxError, Idempotency, StepStatus, UnfinishedStep};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    report::{self, Report},
    source::{self, Access, Opened, Source},
};

/// List the unfinished steps, the oldest first
///
/// It only reads: from a local data file or, with --table, from a deployed steps table.
#[derive(clap::Args)]
pub struct List {
    /// Only those that wait for an operator
    #[arg(long)]
    parked: bool,
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Let the finisher run a parked step again
///
/// The provider may have forgotten the step's token by now. First ask it what became of the step.
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 done, 1 no parked step has that token, 2 it failed.")]
pub struct Resume {
    /// The step's token, as `idempost steps` shows it
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    token: Option<Uuid>,
    /// Every parked step
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    source: Source,
}

pub async fn list(options: List) -> Result<ExitCode, BoxError> {
    let source = options.source.open(source::STEPS, Access::Read).await?;
    let steps = find(&source, options.parked).await?;
    let (reports, mut out) =
        (steps.iter().map(describe), std::io::BufWriter::new(std::io::stdout()));
    if options.json {
        writeln!(out, "{:#}", reports.map(Value::from_iter).collect::<Value>())?;
    } else {
        for report in reports {
            report::print(&mut out, &report)?;
            writeln!(out)?;
        }
        let parked = steps.iter().filter(|step| step.status == StepStatus::Parked).count();
        writeln!(out, "{} listed, {parked} parked", steps.len())?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(options: Resume) -> Result<ExitCode, BoxError> {
    let source = options.source.open(source::STEPS, Access::Write).await?;
    let tokens = match options.token {
        Some(token) => vec![token],
        None => find(&source, true).await?.iter().map(|step| step.token).collect(),
    };
    let (idempotency, mut resumed) = (idempotency(&source), 0);
    for token in tokens {
        if idempotency.resume_step(token).await.map_err(source::failed("resume the step"))? {
            resumed += 1;
        } else if !options.all {
            eprintln!("idempost: no parked step has the token {token}");
            return Ok(ExitCode::FAILURE);
        }
    }
    writeln!(std::io::stdout(), "{resumed} resumed, for the finisher's next tick")?;
    Ok(ExitCode::SUCCESS)
}

/// Neither command touches the record table.
fn idempotency(source: &Opened) -> Idempotency {
    Idempotency::new(source.client.clone(), source::RECORDS).steps_table(&source.table).log_to(
        |line| eprintln!("idempost: cannot read {}", line.cause.as_deref().unwrap_or_default()),
    )
}

async fn find(source: &Opened, only_parked: bool) -> Result<Vec<UnfinishedStep>, BoxError> {
    let mut steps =
        idempotency(source).unfinished_steps().await.map_err(source::failed("list the steps"))?;
    steps.retain(|step| !only_parked || step.status == StepStatus::Parked);
    Ok(steps)
}

fn describe(step: &UnfinishedStep) -> Report {
    let mut report = vec![("token", json!(step.token)), ("step", json!(step.name))];
    report.extend(report::progress(step));
    report.extend([
        ("owesAnswer", json!(step.owes_answer)),
        ("operation", json!(step.operation)),
        ("actor", json!(step.actor.as_str())),
        ("key", json!(step.key)),
        ("requestId", json!(step.request_id)),
    ]);
    report
}
