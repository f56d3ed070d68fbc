//! Where things are kept, and which steps there are.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use crate::{
    error::BoxError,
    log::entry::Log,
    steps::{step::Registered, table::Steps},
    store::{Item, dynamo::Dynamo, record::Retention, records::Records},
};

/// Whether a request reads its record before running the work. The guarantee is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// Read first: a new request makes two calls, and a retry one cheap read. The default.
    First,
    /// Write first: a new request makes one call, but a retry runs the work again and pays for a
    /// cancelled transaction.
    Skip,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub dynamo: Dynamo,
    pub records: Records,
    pub lookup: Lookup,
    pub retention: Retention,
    pub steps_table: Option<String>,
    pub registered: HashMap<&'static str, Registered>,
    /// Where the last tick stopped, if it had no time to list every step.
    pub listed_up_to: Arc<Mutex<Option<Item>>>,
    pub log: Log,
}

impl Settings {
    pub fn steps(&self) -> Result<Steps<'_>, BoxError> {
        let table = self.steps_table.as_deref();
        let table =
            table.ok_or("there is no steps table: name one with `Idempotency::steps_table`")?;
        Ok(Steps { dynamo: &self.dynamo, table })
    }

    /// The code that can run this step on this input.
    pub fn code_for(&self, name: &str, input: &str) -> Result<&Registered, BoxError> {
        match self.registered.get(name) {
            None => Err(format!("step `{name}` is not registered with `Idempotency::step`").into()),
            Some(code) if (code.understands)(input) => Ok(code),
            Some(_) => {
                Err(format!("the input of step `{name}` does not read back as its type").into())
            }
        }
    }
}
