//! What the work wants written and answered.

use aws_sdk_dynamodb::types::{ConditionCheck, Delete, Put, TransactWriteItem, Update};

use crate::{Error, Response};

/// The writes to commit, and the response to store with them. Nothing happens until the work
/// returns it.
///
/// A response may have any status from 200 to 499 but 429. A business refusal ("sold out") is a
/// `Commit` too, with no writes: it is stored before it is sent, so it is final.
#[derive(Debug)]
#[must_use]
pub struct Commit {
    pub(crate) response: Response,
    pub(crate) writes: Vec<TransactWriteItem>,
    /// One for each write.
    pub(crate) if_failed: Vec<IfFailed>,
}

#[derive(Debug)]
pub(crate) enum IfFailed {
    Defect,
    Refuse(Box<Response>),
    RunAgain,
}

impl Commit {
    /// Answers with `response`, if all the writes added afterwards succeed.
    pub fn new(response: Response) -> Self {
        Self { response, writes: Vec::new(), if_failed: Vec::new() }
    }

    /// Adds a write that is expected to succeed. If its condition fails, the answer is a 500.
    pub fn write(self, write: impl Into<Write>) -> Self {
        self.push(write.into(), IfFailed::Defect)
    }

    /// Adds a write whose condition is a business rule. If it fails, none of the writes happen,
    /// and `refusal` is stored and answered instead. Of several that fail, the first added wins.
    pub fn write_or(self, write: impl Into<Write>, refusal: Response) -> Self {
        self.push(write.into(), IfFailed::Refuse(Box::new(refusal)))
    }

    /// Adds a write whose condition is a version check: that what the work read is unchanged.
    /// If it fails, the work runs again, before any refusal is considered.
    pub fn write_or_rerun(self, write: impl Into<Write>) -> Self {
        self.push(write.into(), IfFailed::RunAgain)
    }

    fn push(mut self, write: Write, if_failed: IfFailed) -> Self {
        self.writes.push(write.0);
        self.if_failed.push(if_failed);
        self
    }

    /// What to commit instead, given the writes whose conditions failed. `None` means that the
    /// work must run again.
    pub(crate) fn instead(&self, failed: &[usize]) -> Result<Option<Self>, Error> {
        let attached = |write: &usize| self.if_failed.get(*write);
        // Stale reads can make any other write fail too.
        if failed.iter().any(|write| matches!(attached(write), Some(IfFailed::RunAgain))) {
            return Ok(None);
        }
        let mut first = None;
        for write in failed {
            let Some(IfFailed::Refuse(refusal)) = attached(write) else {
                return Err(Error::defect(format!(
                    "the condition of write {write} failed, and it has no refusal or rerun attached"
                )));
            };
            first.get_or_insert(refusal);
        }
        Ok(first.map(|refusal| Self::new(Response::clone(refusal))))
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
