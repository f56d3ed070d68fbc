//! Any number of steps in one screen: by name, status and last failure.

use std::{cmp::Reverse, collections::BTreeMap, io::Write};

use uuid::Uuid;

use super::report::visible;
use crate::{StepStatus, UnfinishedStep};

const SHOWN: usize = 10;
/// Beyond this, new kinds of failure share a group, so that memory stays flat.
const MAX_GROUPS: usize = 1000;
const FAILURE_WIDTH: usize = 150;

#[derive(Default)]
pub struct Summary {
    pub count: usize,
    pub parked: usize,
    /// By name, status and kind of failure.
    groups: BTreeMap<(String, StepStatus, String), Group>,
}

struct Group {
    count: usize,
    example: Uuid,
    last_failure: Option<String>,
}

impl Summary {
    pub fn add(&mut self, step: &UnfinishedStep) {
        self.count += 1;
        self.parked += usize::from(step.status == StepStatus::Parked);
        let kind = kind_of(step.last_failure.as_deref().unwrap_or_default());
        let mut key = (step.name.clone(), step.status, kind);
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&key) {
            key.2.clear();
        }
        let new =
            || Group { count: 0, example: step.token, last_failure: step.last_failure.clone() };
        self.groups.entry(key).or_insert_with(new).count += 1;
    }

    /// The parked first, and then the largest.
    pub fn print(&self, out: &mut impl Write) -> std::io::Result<()> {
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by_key(|((_, status, _), group)| {
            (*status != StepStatus::Parked, Reverse(group.count))
        });
        for ((name, status, _), Group { count, example, last_failure }) in groups.iter().take(SHOWN)
        {
            writeln!(out, "{count:>7} {}, {}, such as {example}", visible(name), word(*status))?;
            if let Some(failure) = last_failure {
                writeln!(out, "        {:.FAILURE_WIDTH$}", visible(failure))?;
            }
        }
        let more: usize = groups.iter().skip(SHOWN).map(|(_, group)| group.count).sum();
        if more > 0 {
            writeln!(out, "{more:>7} more. Narrow it down with --name or --status, or use --list")?;
        }
        Ok(())
    }
}

pub fn word(status: StepStatus) -> &'static str {
    match status {
        StepStatus::Running => "running",
        StepStatus::Due => "due",
        StepStatus::Waiting => "waiting",
        StepStatus::Parked => "parked",
    }
}

/// A failure without the words that look like ids or addresses. An HTTP status is short, and stays.
fn kind_of(failure: &str) -> String {
    let is_id =
        |word: &&str| word.contains('@') || (word.len() > 4 && word.contains(char::is_numeric));
    failure.split(' ').filter(|word| !is_id(word)).collect()
}
