//! Runs the steps that no request will: those just left, and on each tick whatever is due.

use std::{sync::Arc, time::SystemTime};

use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::Instant;

use super::{
    lease::{self, Role, StepStatus},
    stored::StepId,
};
use crate::protocol::{runner::Runner, settings::Settings};
use crate::{
    error::Error,
    log::{
        entry::intern,
        line::{Outcome, Tick},
    },
    pacing::budget::Budget,
    redact::causes,
    store::failure::Failure,
};

const AT_ONCE: usize = 32;
pub(crate) const FINISHER: &str = "finisher";

pub(crate) struct Finisher<'a> {
    pub settings: &'a Settings,
    pub budget: Budget,
    pub request_id: &'a str,
}

/// All that a tick keeps of a step, so that its memory does not grow with their inputs.
struct Listed {
    id: StepId,
    name: &'static str,
    status: StepStatus,
    left_at: SystemTime,
    due_at: SystemTime,
}

impl Finisher<'_> {
    pub async fn tick(&self) -> Result<Tick, Error> {
        let mut entry = self.settings.log.entry(FINISHER, self.request_id, self.budget.started);
        let (mut listed, unreadable) = match self.list().await {
            Ok(listing) => listing,
            Err(failure) => {
                let error = Error::from(failure);
                entry.fail(&error);
                return Err(error);
            }
        };
        // The longest due go first, so that steps that keep failing or hanging starve no other.
        listed.sort_by_key(|step| (step.name, step.status != StepStatus::Due, step.due_at));
        // Each name has its own runs at once, so that a silent provider holds up no other.
        let of_each_name = listed.chunk_by(|one, other| one.name == other.name);
        let left = join_all(of_each_name.map(|steps| self.run_due(steps))).await.concat();

        let oldest = left.iter().map(|step| step.left_at).min();
        let age = oldest.and_then(|oldest| self.settings.dynamo.now().duration_since(oldest).ok());
        let tick = Tick {
            finished_steps: listed.len() - left.len(),
            unfinished_steps: left.len() + unreadable.len(),
            parked_steps: left.iter().filter(|step| step.status == StepStatus::Parked).count()
                + unreadable.len(),
            oldest_step_seconds: age.unwrap_or_default().as_secs(),
        };
        (entry.tick, entry.cause) = (Some(tick), unreadable.into_iter().next());
        entry.end(Outcome::Tick);
        Ok(tick)
    }

    /// Runs those that are due, which come first, and gives all that are left.
    async fn run_due<'s>(&self, steps: &'s [Listed]) -> Vec<&'s Listed> {
        let due = steps.iter().take_while(|step| step.status == StepStatus::Due);
        let mut ended = self.run(due.map(|step| step.id).collect()).await.into_iter();
        steps.iter().filter(|_| ended.next() != Some(true)).collect()
    }

    /// Says of each step whether it was ended. One that is not is left for a later tick.
    pub async fn run(&self, steps: Vec<StepId>) -> Vec<bool> {
        // A run that started later would only be cut off, and back off for it.
        let least = (self.budget.deadline - self.budget.started) / 4;
        let mut ended = vec![false; steps.len()];
        let in_time = steps.into_iter().enumerate().take_while(|_| self.budget.left() > least);
        let runs =
            stream::iter(in_time).map(|(index, id)| async move { (index, self.run_one(id).await) });
        let mut runs = runs.buffer_unordered(AT_ONCE);
        while let Some((index, is_ended)) = runs.next().await {
            ended[index] = is_ended;
        }
        ended
    }

    async fn run_one(&self, id: StepId) -> bool {
        let budget = self.part();
        let runner = Runner {
            role: Role::Finisher,
            ..Runner::for_request(self.settings, &budget, self.request_id)
        };
        let mut held = budget.in_time(runner.take(id)).await.unwrap_or_else(|failure| {
            let failure = failure.context(format!("cannot take step {}", id.token));
            self.settings.log.failure(FINISHER, self.request_id, &failure.into());
            None
        });
        let mut is_ended = false;
        // A run logs its own failure.
        while let Some(step) = held
            && let Ok(left) = budget.in_time(runner.run(&step)).await
        {
            (held, is_ended) = (left.held, true);
        }
        is_ended
    }

    /// Every step, or as many as a third of the time allows, and why any could not be read.
    async fn list(&self) -> Result<(Vec<Listed>, Vec<String>), Failure> {
        let steps = self.settings.steps().map_err(Failure::defect)?;
        let (mut listed, mut unreadable) = (Vec::new(), Vec::new());
        let cursor = || self.settings.listed_up_to.lock().expect("nothing panics while holding it");
        let (mut from, keep) = (cursor().take(), self.budget.left() * 2 / 3);
        loop {
            let budget = self.part();
            let page = budget.retry(|| budget.call(|| steps.list(from.clone())));
            let page = match budget.in_time(page).await {
                Ok(page) => page,
                Err(failure) if listed.is_empty() => return Err(failure),
                // What has been listed is still run, and the next tick goes on from here.
                Err(failure) => {
                    self.settings.log.failure(FINISHER, self.request_id, &failure.into());
                    break;
                }
            };
            let now = self.settings.dynamo.now();
            for step in page.steps {
                match step {
                    Ok(step) => listed.push(Listed {
                        id: step.id,
                        name: intern(&step.name),
                        status: lease::status(&step.state, now),
                        left_at: step.left_at,
                        due_at: step.state.due_at.max(step.left_at),
                    }),
                    Err(cause) => unreadable.push(causes(&*cause)),
                }
            }
            from = page.next;
            if from.is_none() || self.budget.left() < keep {
                break;
            }
        }
        *cursor() = from;
        Ok((listed, unreadable))
    }

    /// Each page and each step has calls of its own to spend.
    fn part(&self) -> Arc<Budget> {
        let now = Instant::now();
        Arc::new(Budget::new(now, now + self.budget.left()))
    }
}
