//! Runs the steps that no request will: those just left, and on each tick whatever is due.
//!
//! Each tick may land on a new process, so all that outlasts one is stored with the steps.

mod backlog;
mod throttle;

use std::{sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use tokio::time::{Instant, sleep, timeout};

use self::{
    backlog::{Backlog, Due, Fate, Report, Suspects},
    throttle::Signal,
};
use super::{
    Steps,
    lease::Role,
    runner::{Ended, Runner, Taken},
    scan::Scan,
    stored::{StepId, Summary},
    verdict::Next,
};
use crate::{
    error::Error,
    log::line::{Outcome, Tick},
    pacing::budget::Budget,
    redact::causes,
    store::{Item, failure::Failure, random},
};

pub(crate) const FINISHER: &str = "finisher";
const READS_AT_ONCE: usize = 32;

pub(crate) struct Finisher<'a> {
    steps: Steps<'a>,
    request_id: &'a str,
    budget: Budget,
}

type Running<'a> = FuturesUnordered<BoxFuture<'a, Report>>;

/// A tick's reading of the steps table.
struct Listing<'a> {
    scan: Scan<'a>,
    pages: usize,
    /// Why some steps were not seen.
    failure: Option<Failure>,
    /// What is wrong with one of the items that cannot be read.
    unreadable: Option<String>,
}

impl<'a> Finisher<'a> {
    pub fn new(steps: Steps<'a>, request_id: &'a str, time: Duration) -> Self {
        let mut budget = Budget::of(time);
        budget.turns = Some(Arc::default());
        Self { steps, request_id, budget }
    }

    pub async fn tick(&self) -> Result<Tick, Error> {
        let mut entry =
            self.steps.settings.log.entry(FINISHER, self.request_id, self.budget.started);
        match self.run_all().await {
            Ok((tick, unreadable)) => {
                entry.tick = Some(tick);
                entry.cause = unreadable;
                entry.end(Outcome::Tick);
                Ok(tick)
            }
            Err(failure) => {
                let error = Error::from(failure);
                entry.fail(Outcome::of(&error), &error);
                Err(error)
            }
        }
    }

    /// Runs steps that the stream has announced. What fails, or gets no turn, is left for a tick.
    pub async fn run_new(&self, ids: Vec<StepId>) {
        let Ok(table) = self.steps.table() else { return };
        let read = |id| async move { self.budget.renewed().persist(|| table.get(id)).await };
        let mut reads = stream::iter(ids).map(read).buffer_unordered(READS_AT_ONCE);
        let mut backlog = Backlog::new(self.steps.registry, self.budget.length);
        while let Some(step) = reads.next().await {
            match step {
                Ok(Some(step)) => {
                    backlog.add(
                        step.summary(),
                        Some(step.into()),
                        self.steps.now(),
                        self.elapsed(),
                    );
                }
                Ok(None) => {}
                Err(failure) => self.log(failure.context("cannot read a new step")),
            }
        }
        self.run_lanes(&mut backlog, &mut Running::new(), None).await;
    }

    /// Gives the tick's report, and what is wrong with an unreadable item if there is one.
    async fn run_all(&self) -> Result<(Tick, Option<String>), Failure> {
        let scan =
            Scan::new(self.steps.table()?, Summary::ATTRIBUTES, Some(self.budget.give_up_at));
        let mut listing = Listing { scan, pages: 0, failure: None, unreadable: None };
        let mut backlog = Backlog::new(self.steps.registry, self.budget.length);
        let woken = self.steps.wake_timers(&Budget::of(self.budget.length / 3)).await;

        // The listing has a head start, so that the most urgent steps are known before any is run.
        let head_start = async {
            while let Some(page) = listing.scan.next().await {
                self.add(page, &mut listing, &mut backlog);
            }
        };
        let _ = timeout(self.budget.length / 10, head_start).await;
        // Suspects that are slow go on beside the other steps, and do not take their whole tick.
        let mut running = Running::new();
        let overdue = self.run_suspects(&mut backlog, &mut running, Suspects::Overdue);
        let _ = timeout(self.budget.length / 4, overdue).await;
        self.run_lanes(&mut backlog, &mut running, Some(&mut listing)).await;
        self.run_suspects(&mut backlog, &mut running, Suspects::All).await;
        // The steps that those went on to.
        self.run_lanes(&mut backlog, &mut running, None).await;

        let mut tick = backlog.close(self.steps.now());
        if let Err(failure) = woken {
            tick.is_partial = true;
            self.log(failure.context("not every timer that is due was woken"));
        }
        match listing.failure {
            Some(failure) if listing.pages == 0 => return Err(failure),
            Some(failure) => {
                tick.is_partial = true;
                self.log(failure.context("not every step was listed"));
            }
            None => {}
        }
        Ok((tick, listing.unreadable))
    }

    fn add(&self, page: Result<Vec<Item>, Failure>, listing: &mut Listing, backlog: &mut Backlog) {
        let items = match page {
            Ok(items) => items,
            Err(failure) => {
                listing.failure.get_or_insert(failure);
                return;
            }
        };
        listing.pages += 1;
        let now = self.steps.now();
        for item in items {
            match Summary::decode(item) {
                Ok(summary) => backlog.add(summary, None, now, self.elapsed()),
                Err(cause) => {
                    listing.unreadable.get_or_insert_with(|| causes(&*cause));
                    backlog.add_unreadable();
                }
            }
        }
    }

    /// Runs steps as fast as each name's throttle allows, while the rest of the table is listed.
    async fn run_lanes<'s>(
        &'s self,
        backlog: &mut Backlog<'_>,
        running: &mut Running<'s>,
        mut listing: Option<&mut Listing<'_>>,
    ) {
        loop {
            let elapsed = self.elapsed();
            while let Some(step) = backlog.start(elapsed) {
                running.push(Box::pin(self.run(step)));
            }
            let pause = backlog.next_start(elapsed).map(|start| start - elapsed);
            tokio::select! {
                biased;
                Some(page) = async { listing.as_mut()?.scan.next().await } => {
                    self.add(page, listing.as_mut().expect("it gave the page"), backlog);
                }
                Some(report) = running.next() => backlog.finish(report, self.steps.now(), self.elapsed()),
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                else => return,
            }
        }
    }

    async fn run_suspects<'s>(
        &'s self,
        backlog: &mut Backlog<'_>,
        running: &mut Running<'s>,
        which: Suspects,
    ) {
        loop {
            let group = backlog.start_suspects(which, self.elapsed());
            if group.is_empty() {
                return;
            }
            for step in group {
                running.push(Box::pin(self.run(step)));
            }
            while let Some(report) = running.next().await {
                backlog.finish(report, self.steps.now(), self.elapsed());
            }
        }
    }

    async fn run(&self, mut step: Due) -> Report {
        let started = Instant::now();
        let budget = Arc::new(self.budget.renewed());
        let runner = Runner {
            steps: self.steps,
            budget: &budget,
            request_id: self.request_id,
            role: Role::Finisher,
            nonce: random(),
        };
        let (fate, signal) = match budget.in_time(runner.take(step.id, step.known.take())).await {
            Ok(Taken::Held(held)) => match runner.run(*held).await {
                Ok(Ended::Next(next)) => {
                    (Fate::Finished(Some(next.summary().into())), Signal::Success)
                }
                Ok(_) => (Fate::Finished(None), Signal::Success),
                Err((Next::Park, _)) => (Fate::Parked, Signal::Silence),
                Err((Next::Wait(wait), _)) => (Fate::Unfinished, Signal::Failure(wait)),
                Err(_) => (Fate::Unfinished, Signal::Failure(Duration::ZERO)),
            },
            Ok(Taken::Gone) => (Fate::Gone, Signal::Silence),
            Ok(Taken::Passed) => (Fate::Unfinished, Signal::Silence),
            Err(failure) => {
                self.log(failure.context(format!("cannot take step {}", step.id.token())));
                (Fate::Unfinished, Signal::Failure(Duration::ZERO))
            }
        };
        Report { step, fate, signal, took: started.elapsed() }
    }

    fn elapsed(&self) -> Duration {
        self.budget.started.elapsed()
    }

    fn log(&self, failure: Failure) {
        self.steps.settings.log.failure(FINISHER, self.request_id, &failure.into());
    }
}
