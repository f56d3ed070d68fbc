//! `idempost show`, `resume`, `settle` and `discard`.

use std::{io::Write, process::ExitCode};

use futures_util::{StreamExt, stream};
use serde_json::{json, value::RawValue};
use uuid::Uuid;

use super::{
    report::{self, Report},
    source::{self, Access, Opened, Source},
};
use crate::{
    BoxError, Error,
    steps::{Steps, StoredStep, run::MAX_VALUE_BYTES},
    store::failure::Failure,
};

const RESUMED_AT_ONCE: usize = 64;
const EXIT_CODES: &str = "Exit codes: 0 done, 1 refused and nothing changed, 2 it failed.";

/// Show one step whole, with its input and its call's value
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Show {
    /// The step's token, as `idempost steps` shows it
    token: Uuid,
    #[command(flatten)]
    source: Source,
    /// A deployed timers table, to look among the timers that wait too
    #[arg(long, value_name = "NAME")]
    timers_table: Option<String>,
}

/// Let the finisher run parked steps again
///
/// The provider may have forgotten a step's token by now. First ask it what became of the step.
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
#[command(group(clap::ArgGroup::new("which").required(true)))]
pub struct Resume {
    /// One step's token, as `idempost steps` shows it
    #[arg(group = "which")]
    token: Option<Uuid>,
    /// Every parked step of this name
    #[arg(long, group = "which")]
    name: Option<String>,
    /// Every parked step
    #[arg(long, group = "which")]
    all: bool,
    #[command(flatten)]
    source: Source,
}

/// Give a parked step the value of its outside call
///
/// The finisher then runs the step with that value, so your code does the books and sends nothing.
/// If the code cannot read the value, the step parks again and says why.
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Settle {
    /// The step's token, as `idempost steps` shows it
    token: Uuid,
    /// What `run.once` is to return, as JSON
    #[arg(allow_hyphen_values = true)]
    value: String,
    /// You have checked that the step's code makes its outside call only in `run.once`
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    source: Source,
}

/// Delete a parked step that owes no answer, and print it
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Discard {
    /// The step's token, as `idempost steps` shows it
    token: Uuid,
    /// Why. It is printed with the step, for your own records
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
    #[command(flatten)]
    source: Source,
}

pub async fn show(options: Show) -> Result<ExitCode, BoxError> {
    let source = options.source.open(source::STEPS, Access::Read).await?;
    let idempotency = source.as_steps_and_timers(options.timers_table).await;
    let steps = idempotency.steps();
    let found = match steps.find(options.token).await {
        Ok(None) => steps.find_timer(options.token).await,
        found => found,
    };
    let Some(step) = found.map_err(|failure| source.cannot("read the step", failure))? else {
        return refuse(
            "no step has that token. It has ended, or is a timer that needs --timers-table",
        );
    };
    report::print(&mut std::io::stdout(), &whole(steps, &step))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(options: Resume) -> Result<ExitCode, BoxError> {
    let source = options.source.open(source::STEPS, Access::Write).await?;
    let idempotency = source.as_steps();
    let mut resumed = 0;
    let ended = match options.token {
        Some(token) => match idempotency.resume_step(token).await {
            Ok(false) => return refuse(&format!("no parked step has the token {token}")),
            done => done.map(|_| resumed = 1),
        },
        None => tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err(Error::Unavailable("it was interrupted".into())),
            ended = resume_each(idempotency.steps(), options.name, &mut resumed) => ended.map_err(Into::into),
        },
    };
    writeln!(std::io::stdout(), "{resumed} resumed, for the finisher's next tick")?;
    ended.map_err(|error| source.cannot("resume any more", error))?;
    Ok(ExitCode::SUCCESS)
}

/// Stops at the first failure, once those in flight have been counted.
async fn resume_each(
    steps: Steps<'_>,
    name: Option<String>,
    resumed: &mut usize,
) -> Result<(), Failure> {
    let is_wanted = |step: &StoredStep| {
        steps.is_parked(step) && name.as_ref().is_none_or(|name| *name == step.name)
    };
    let mut listing = steps.list()?;
    let failure = std::cell::OnceCell::new();
    while let Some(page) = listing.next().await {
        let wanted = page?.into_iter().flatten().filter(is_wanted);
        let wanted = stream::iter(wanted.take_while(|_| failure.get().is_none()));
        let mut updates = wanted.map(|step| steps.resume(step)).buffer_unordered(RESUMED_AT_ONCE);
        while let Some(update) = updates.next().await {
            match update {
                Ok(is_done) => *resumed += usize::from(is_done),
                Err(cause) => drop(failure.set(cause)),
            }
        }
        if failure.get().is_some() {
            break;
        }
    }
    failure.into_inner().map_or(Ok(()), Err)
}

pub async fn settle(options: Settle) -> Result<ExitCode, BoxError> {
    if let Err(cause) = serde_json::from_str::<&RawValue>(&options.value) {
        return refuse(&format!("the value is not JSON: {cause}. Text needs double quotes"));
    }
    if options.value.len() > MAX_VALUE_BYTES {
        return refuse("the value is over the limit of 64 KB");
    }
    let source = options.source.open(source::STEPS, Access::Write).await?;
    let idempotency = source.as_steps();
    let steps = idempotency.steps();
    let Some(mut step) = parked(&source, steps, options.token).await? else {
        return refuse("no parked step has that token");
    };
    if !step.state.uses_once && !options.force {
        return refuse(
            "no run of this step is known to have reached `run.once`. If its code makes the outside \
             call anywhere else, it would make it again. Check the code, and then add --force",
        );
    }
    step.given = Some(options.value);
    if !steps.resume(step).await.map_err(|failure| source.cannot("settle the step", failure))? {
        return refuse("somebody else has just changed that step");
    }
    writeln!(
        std::io::stdout(),
        "The finisher's next tick runs it with that value. Check with `idempost show`"
    )?;
    Ok(ExitCode::SUCCESS)
}

pub async fn discard(options: Discard) -> Result<ExitCode, BoxError> {
    let source = options.source.open(source::STEPS, Access::Write).await?;
    let idempotency = source.as_steps();
    let steps = idempotency.steps();
    let Some(step) = parked(&source, steps, options.token).await? else {
        return refuse("no parked step has that token");
    };
    if steps.view(&step).owes_answer {
        return refuse("that step owes a client its answer. Resume it, or settle it");
    }
    // First, so that nothing is lost if the delete lands and its reply does not.
    let mut report = whole(steps, &step);
    report.push(("reason", json!(options.reason)));
    report::print(&mut std::io::stdout(), &report)?;
    if !steps.discard(&step).await.map_err(|failure| source.cannot("discard the step", failure))? {
        return refuse("somebody else has just changed that step, so it was not discarded");
    }
    writeln!(std::io::stdout(), "1 discarded")?;
    Ok(ExitCode::SUCCESS)
}

async fn parked(
    source: &Opened,
    steps: Steps<'_>,
    token: Uuid,
) -> Result<Option<StoredStep>, String> {
    let found =
        steps.find(token).await.map_err(|failure| source.cannot("read the step", failure))?;
    Ok(found.filter(|step| steps.is_parked(step)))
}

fn whole(steps: Steps, step: &StoredStep) -> Report {
    let mut report = report::describe(&steps.view(step));
    report.extend([
        ("input", json!(step.input)),
        ("value", json!(step.value)),
        ("given", json!(step.given)),
    ]);
    report
}

fn refuse(why: &str) -> Result<ExitCode, BoxError> {
    eprintln!("idempost: {why}");
    Ok(ExitCode::FAILURE)
}
