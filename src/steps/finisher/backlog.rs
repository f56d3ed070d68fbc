//! What a tick knows of the steps: which to run next, and what is left.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, SystemTime},
};

use uuid::Uuid;

use super::throttle::{PROBES, Signal, Throttle};
use crate::{
    log::line::Tick,
    steps::{
        Registry,
        lease::{self, StepStatus},
        step::MAX_AT_ONCE,
        stored::{StepId, StoredStep, Summary},
    },
};

/// About as many as a tick can run. The rest wait for the next, which keeps memory flat.
const MAX_QUEUED_OF_A_NAME: usize = 30_000;
/// Rival ticks each blur the order by this much, so that they seldom want the same step.
const BLUR: Duration = Duration::from_mins(1);
/// A step that has never run cannot park, so it sorts after all that can.
const NEVER: Duration = Duration::from_hours(10 * 365 * 24);
/// How long a backlog may keep a step waiting whose run has died. Each further death makes it
/// four times as long, so that a real killer seldom gets to end a tick at its start.
const MAX_DELAY_OF_A_SUSPECT: Duration = Duration::from_mins(5);

/// A step that is due.
pub(super) struct Due {
    pub id: StepId,
    /// The whole step, if it has just been read.
    pub known: Option<Box<StoredStep>>,
    lane: usize,
    left_at: SystemTime,
    failures: u32,
}

/// What became of a [`Due`] step.
pub(super) struct Report {
    pub step: Due,
    pub fate: Fate,
    pub signal: Signal,
    pub took: Duration,
}

pub(super) enum Fate {
    /// With the step that its commit went on to, if any. Its input is left out, since thousands may queue.
    Finished(Option<Box<Summary>>),
    /// Another runner ended it.
    Gone,
    Unfinished,
    Parked,
}

/// The due steps of one name. Each name has its own, so a silent provider holds up no other.
struct Lane {
    /// The nearest to parking is first.
    queue: BTreeMap<(SystemTime, Uuid), Due>,
    throttle: Throttle,
    is_succeeding: bool,
    picks: usize,
}

/// A step whose last run died, perhaps because the step kills its process.
struct Suspect {
    step: Due,
    deaths: u32,
    is_overdue: bool,
}

/// Suspects run last, since one may end the tick. Only those that have waited long go first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Suspects {
    Overdue,
    All,
}

pub(super) struct Backlog<'a> {
    registry: &'a Registry,
    /// The tick's length.
    end: Duration,
    lanes: Vec<Lane>,
    names: HashMap<String, usize>,
    suspects: Vec<Suspect>,
    tally: Tally,
}

impl<'a> Backlog<'a> {
    pub fn new(registry: &'a Registry, end: Duration) -> Self {
        Self {
            registry,
            end,
            lanes: Vec::new(),
            names: HashMap::new(),
            suspects: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// `now` is by the wall clock, and `elapsed` is the tick's age.
    pub fn add(
        &mut self,
        Summary { id, name, left_at, state }: Summary,
        known: Option<Box<StoredStep>>,
        now: SystemTime,
        elapsed: Duration,
    ) {
        let index = self.lane_of(name);
        let lane = &mut self.lanes[index];
        if let Some(wait) = lease::wait_left(&state, now) {
            lane.throttle.pause_until(elapsed + wait);
        }
        let step = Due { id, known, lane: index, left_at, failures: state.failures };
        let status = lease::status(&state, now);
        if status == StepStatus::Parked {
            self.tally.add_parked();
        } else if status != StepStatus::Due {
            self.tally.add_unfinished(left_at);
        } else if state.deaths > 0 {
            let delay = MAX_DELAY_OF_A_SUSPECT * 4_u32.pow(state.deaths.min(5) - 1);
            let is_overdue = state.due_at + delay < now;
            self.suspects.push(Suspect { step, deaths: state.deaths, is_overdue });
        } else {
            let urgency = state.parks_at.unwrap_or(left_at + NEVER) + BLUR.mul_f64(fastrand::f64());
            lane.queue.insert((urgency, id.token()), step);
            if lane.queue.len() > MAX_QUEUED_OF_A_NAME
                && let Some((_, last)) = lane.queue.pop_last()
            {
                self.tally.add_unfinished(last.left_at);
            }
        }
    }

    pub fn add_unreadable(&mut self) {
        self.tally.add_parked();
    }

    /// A step that may start now.
    pub fn start(&mut self, elapsed: Duration) -> Option<Due> {
        let is_crowded = self.is_crowded();
        let ready = self
            .lanes
            .iter_mut()
            .filter(|lane| lane.next_start(elapsed, is_crowded) == Some(elapsed));
        let lane = ready.min_by_key(|lane| lane.throttle.running())?;
        lane.throttle.start();
        lane.picks += 1;
        // The most urgent may be failing for reasons of their own. Until one succeeds, every other
        // probe is the step that has failed least, so that the rest do not starve behind them.
        let from_front = lane.is_succeeding || lane.picks % 2 == 1;
        let (&place, _) = match from_front {
            true => lane.queue.first_key_value(),
            false => lane.queue.iter().rev().min_by_key(|(_, step)| step.failures),
        }?;
        lane.queue.remove(&place)
    }

    /// When a pause ends, if a step is waiting for that.
    pub fn next_start(&self, elapsed: Duration) -> Option<Duration> {
        let is_crowded = self.is_crowded();
        self.lanes.iter().filter_map(|lane| lane.next_start(elapsed, is_crowded)).min()
    }

    /// Suspects that run with nothing else beside them, so that a killer takes few others along.
    /// After one death that is a sixteenth of them, and after two it is one step alone.
    pub fn start_suspects(&mut self, which: Suspects, elapsed: Duration) -> Vec<Due> {
        let died_once = self.suspects.iter().filter(|suspect| suspect.deaths == 1).count();
        let mut group = Vec::new();
        while group.len() < died_once.div_ceil(16).max(1) {
            let may_start = |(_, suspect): &(usize, &Suspect)| {
                (suspect.is_overdue || which == Suspects::All)
                    && (suspect.deaths == 1 || group.is_empty())
                    && self.lanes[suspect.step.lane].throttle.next_start(elapsed) == Some(elapsed)
            };
            let next = self.suspects.iter().enumerate().filter(may_start);
            let Some((index, _)) = next.min_by_key(|(_, suspect)| suspect.deaths) else { break };
            let Suspect { step, deaths, .. } = self.suspects.swap_remove(index);
            self.lanes[step.lane].throttle.start();
            group.push(step);
            if deaths > 1 {
                break;
            }
        }
        group
    }

    pub fn finish(
        &mut self,
        Report { step, fate, signal, took }: Report,
        now: SystemTime,
        elapsed: Duration,
    ) {
        let lane = &mut self.lanes[step.lane];
        lane.throttle.finish(signal, took, elapsed);
        if signal != Signal::Silence {
            lane.is_succeeding = signal == Signal::Success;
        }
        match fate {
            Fate::Finished(next) => {
                self.tally.tick.finished_steps += 1;
                if let Some(next) = next {
                    self.add(*next, None, now, elapsed);
                }
            }
            Fate::Gone => {}
            Fate::Unfinished => self.tally.add_unfinished(step.left_at),
            Fate::Parked => self.tally.add_parked(),
        }
    }

    /// What the tick did, and left.
    pub fn close(mut self, now: SystemTime) -> Tick {
        let queued = self.lanes.into_iter().flat_map(|lane| lane.queue.into_values());
        for step in queued.chain(self.suspects.into_iter().map(|suspect| suspect.step)) {
            self.tally.add_unfinished(step.left_at);
        }
        let age = self.tally.oldest.and_then(|oldest| now.duration_since(oldest).ok());
        Tick { oldest_step_seconds: age.unwrap_or_default().as_secs(), ..self.tally.tick }
    }

    fn lane_of(&mut self, name: String) -> usize {
        *self.names.entry(name).or_insert_with_key(|name| {
            let throttle = Throttle::new(self.registry.at_once(name), self.end);
            self.lanes.push(Lane {
                queue: BTreeMap::new(),
                throttle,
                is_succeeding: false,
                picks: 0,
            });
            self.lanes.len() - 1
        })
    }

    fn is_crowded(&self) -> bool {
        self.lanes.iter().map(|lane| lane.throttle.running()).sum::<usize>() >= MAX_AT_ONCE
    }
}

impl Lane {
    /// However many others are running, a name always has its probes.
    fn next_start(&self, elapsed: Duration, is_crowded: bool) -> Option<Duration> {
        let has_room = !is_crowded || self.throttle.running() < PROBES;
        self.throttle.next_start(elapsed).filter(|_| has_room && !self.queue.is_empty())
    }
}

#[derive(Default)]
struct Tally {
    tick: Tick,
    /// Parked steps have an alarm of their own, and would hide any other trouble here.
    oldest: Option<SystemTime>,
}

impl Tally {
    fn add_unfinished(&mut self, left_at: SystemTime) {
        self.tick.unfinished_steps += 1;
        self.oldest = Some(self.oldest.map_or(left_at, |oldest| oldest.min(left_at)));
    }

    fn add_parked(&mut self) {
        self.tick.unfinished_steps += 1;
        self.tick.parked_steps += 1;
    }
}
