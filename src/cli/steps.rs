//! `idempost steps`.

use std::{
    io::{BufWriter, Write},
    process::ExitCode,
};

use serde_json::Value;

use super::{
    report::{self, visible},
    source::{self, Access, Source},
    summary::{Summary, word},
};
use crate::{BoxError, StepStatus, UnfinishedStep, steps::StoredStep};

/// Summarise or list the unfinished steps
///
/// It only reads: from a local data file or, with --table, from a deployed steps table.
#[derive(clap::Args)]
pub struct List {
    /// Only those of this name
    #[arg(long)]
    name: Option<String>,
    /// Only those that are running, due, waiting or parked
    #[arg(long, value_parser = status)]
    status: Option<StepStatus>,
    /// The same as --status parked
    #[arg(long, conflicts_with = "status")]
    parked: bool,
    /// List those whose input contains this text, in any case: an order id or an address, say
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    find: Option<String>,
    /// Print one line for each step, in no order, and not a summary
    #[arg(long)]
    list: bool,
    /// Print a JSON array of the steps, in no order
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    /// A deployed timers table, to include the timers that wait. A file's are always included
    #[arg(long, value_name = "NAME")]
    timers_table: Option<String>,
}

fn status(text: &str) -> Result<StepStatus, &'static str> {
    let all = [StepStatus::Running, StepStatus::Due, StepStatus::Waiting, StepStatus::Parked];
    let found = all.into_iter().find(|status| word(*status) == text);
    found.ok_or("it is one of running, due, waiting and parked")
}

pub async fn list(options: List) -> Result<ExitCode, BoxError> {
    let source = options.source.open(source::STEPS, Access::Read).await?;
    let idempotency = source.as_steps_and_timers(options.timers_table).await;
    let status = options.status.or(options.parked.then_some(StepStatus::Parked));
    let needle = options.find.as_deref().map(as_in_json);
    let is_wanted = |stored: &StoredStep, step: &UnfinishedStep| {
        options.name.as_ref().is_none_or(|name| *name == step.name)
            && status.is_none_or(|status| status == step.status)
            && needle.as_ref().is_none_or(|needle| stored.input.to_lowercase().contains(needle))
    };

    let is_summary = !options.json && !options.list && needle.is_none();
    let mut summary = Summary::default();
    let mut out = BufWriter::new(std::io::stdout());
    let steps = idempotency.steps();
    let mut listing = steps.list()?;
    while let Some(page) = listing.next().await {
        for stored in page.map_err(|failure| source.cannot("list the steps", failure))? {
            let stored = match stored {
                Ok(stored) => stored,
                Err(cause) => {
                    eprintln!("idempost: cannot read {cause}");
                    continue;
                }
            };
            let step = steps.view(&stored);
            if !is_wanted(&stored, &step) {
                continue;
            }
            if options.json {
                let before = if summary.count == 0 { '[' } else { ',' };
                writeln!(out, "{before}{}", Value::from_iter(report::describe(&step)))?;
            } else if !is_summary {
                writeln!(out, "{}", line(&step))?;
            }
            summary.add(&step);
        }
    }
    if options.json {
        writeln!(out, "{}]", if summary.count == 0 { "[" } else { "" })?;
    } else {
        if is_summary {
            summary.print(&mut out)?;
        }
        writeln!(out, "{} listed, {} parked", summary.count, summary.parked)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// The text in lower case, and escaped as a JSON string holds it.
fn as_in_json(text: &str) -> String {
    let quoted = Value::from(text.trim().to_lowercase()).to_string();
    quoted[1..quoted.len() - 1].into()
}

fn line(step: &UnfinishedStep) -> String {
    let left_at = report::time(step.left_at);
    format!(
        "{}  {}  {}  {:.19}Z  {}",
        step.token,
        visible(&step.name),
        word(step.status),
        left_at.as_str().unwrap_or_default(),
        visible(step.last_failure.as_deref().unwrap_or("-")),
    )
}
