//! What the work wants written and answered.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::types::{ConditionCheck, Delete, Put, TransactWriteItem, Update};
use uuid::Uuid;

use crate::{Response, error::BoxError, store::record::StoredAnswer};

/// The writes to commit, with the answer to store beside them or the step that will give it.
/// Nothing happens until the work returns it.
///
/// Over HTTP the answer is a response, with any status from 200 to 499 but 429. Elsewhere it is
/// any serializable value, or `()`. A business refusal ("sold out") is a `Commit` too: it is
/// stored before it is sent, so it is final.
#[derive(Debug)]
#[must_use]
pub struct Commit<A = Response> {
    pub(crate) then: Then<A>,
    pub(crate) writes: Vec<TransactWriteItem>,
    /// One for each write.
    pub(crate) if_failed: Vec<IfFailed<A>>,
    pub(crate) later: Vec<NewStep>,
}

/// A commit whose answers are in their stored form.
pub(crate) type Plan = Commit<StoredAnswer>;

#[derive(Debug)]
pub(crate) enum Then<A> {
    Answer(A),
    Step(NewStep),
}

#[derive(Debug)]
pub(crate) enum IfFailed<A> {
    Defect,
    Refuse(Box<Commit<A>>),
    RunAgain,
}

/// A step in a commit that has not landed yet.
pub(crate) struct NewStep {
    pub name: &'static str,
    pub token: Uuid,
    /// JSON, or why the input cannot be stored.
    pub input: Result<String, String>,
    pub run_for: Duration,
    /// Set for a timer.
    pub due_at: Option<SystemTime>,
}

/// Inputs are never logged.
impl fmt::Debug for NewStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.name).finish()
    }
}

impl<A> Commit<A> {
    /// Answers with `answer`, if all the writes added afterwards succeed.
    pub fn new(answer: A) -> Self {
        Self::of(Then::Answer(answer))
    }

    /// Adds a write that is expected to succeed. If its condition fails, that is a defect.
    pub fn write(self, write: impl Into<Write>) -> Self {
        self.push(write.into(), IfFailed::Defect)
    }

    /// Adds a write whose condition is a business rule. If it fails, none of this commit happens,
    /// and `refusal` is committed instead: an answer, or a whole `Commit` with writes and steps of
    /// its own. Of several that fail, the first added wins.
    pub fn write_or(self, write: impl Into<Write>, refusal: impl Into<Self>) -> Self {
        self.push(write.into(), IfFailed::Refuse(Box::new(refusal.into())))
    }

    /// Adds a write whose condition is a version check: that what the work read is unchanged.
    /// If it fails, the work runs again, before any refusal is considered.
    pub fn write_or_rerun(self, write: impl Into<Write>) -> Self {
        self.push(write.into(), IfFailed::RunAgain)
    }

    pub(crate) fn of(then: Then<A>) -> Self {
        Self { then, writes: Vec::new(), if_failed: Vec::new(), later: Vec::new() }
    }

    fn push(mut self, write: Write, if_failed: IfFailed<A>) -> Self {
        self.writes.push(write.0);
        self.if_failed.push(if_failed);
        self
    }

    /// Every commit that could be sent in this one's place.
    pub(crate) fn refusals(&self) -> Vec<&Self> {
        let mut all = Vec::new();
        for if_failed in &self.if_failed {
            if let IfFailed::Refuse(refusal) = if_failed {
                all.push(&**refusal);
                all.extend(refusal.refusals());
            }
        }
        all
    }

    /// Puts each answer into its stored form. That includes the refusals, so that one that cannot be stored is found now, and not on the day that
    /// stock runs out.
    pub(crate) fn into_plan(
        self,
        store: fn(A) -> Result<StoredAnswer, BoxError>,
    ) -> Result<Plan, BoxError> {
        let if_failed = self.if_failed.into_iter().map(|if_failed| {
            Ok(match if_failed {
                IfFailed::Defect => IfFailed::Defect,
                IfFailed::Refuse(refusal) => IfFailed::Refuse(Box::new(refusal.into_plan(store)?)),
                IfFailed::RunAgain => IfFailed::RunAgain,
            })
        });
        Ok(Plan {
            if_failed: if_failed.collect::<Result<_, BoxError>>()?,
            then: match self.then {
                Then::Answer(answer) => Then::Answer(store(answer)?),
                Then::Step(step) => Then::Step(step),
            },
            writes: self.writes,
            later: self.later,
        })
    }
}

impl<A> From<A> for Commit<A> {
    fn from(answer: A) -> Self {
        Self::new(answer)
    }
}

/// One action of a transaction: the SDK's `Put`, `Update`, `Delete` or `ConditionCheck`.
#[derive(Clone, Debug)]
pub struct Write(TransactWriteItem);

impl From<Put> for Write {
    fn from(put: Put) -> Self {
        Self(TransactWriteItem::builder().put(put).build())
    }
}

impl From<Update> for Write {
    fn from(update: Update) -> Self {
        Self(TransactWriteItem::builder().update(update).build())
    }
}

impl From<Delete> for Write {
    fn from(delete: Delete) -> Self {
        Self(TransactWriteItem::builder().delete(delete).build())
    }
}

impl From<ConditionCheck> for Write {
    fn from(check: ConditionCheck) -> Self {
        Self(TransactWriteItem::builder().condition_check(check).build())
    }
}
