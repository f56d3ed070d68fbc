//! What a step's code is given, and the place for its outside call.

use std::{
    any::type_name,
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::types::AttributeValue;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    error::{BoxError, Error},
    identity::actor::Actor,
    redact::unquoted,
    store::Item,
    work::{attempt::Reader, json, setback::Setback},
};

/// With the largest input, a step that holds two such values still fits in an item.
pub(crate) const MAX_VALUE_BYTES: usize = 64 * 1024;

/// What a [`Step`](crate::Step)'s code is given.
#[derive(Clone)]
pub struct Run {
    pub(super) reader: Reader,
    pub(super) token: Uuid,
    pub(super) is_first: bool,
    pub(super) since_first: Duration,
    pub(super) cut_off_at: Instant,
    pub(super) call: Arc<OutsideCall>,
}

impl Run {
    /// Makes the step's outside call, unless an earlier run has its value already.
    ///
    /// Once `call` has returned a value, the step keeps it, and no trouble with the step's commit
    /// repeats the call. Only a process that dies, or cannot reach DynamoDB, before its next write
    /// loses the value. Give the provider the [`token`](Self::token) to cover that.
    ///
    /// The value is JSON of up to 64 KB, and is never logged. `call` may make several requests, but
    /// a step uses `once` only once: a second use is a defect, and parks the step.
    pub async fn once<T, F>(&self, call: impl FnOnce() -> F) -> Result<T, BoxError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, BoxError>>,
    {
        if let Some(json) = self.call.enter()? {
            return serde_json::from_str(&json).map_err(|complaint| {
                let complaint = unquoted(&complaint.to_string());
                self.call.misuse(format!("does not read as a `{}`: {complaint}", type_name::<T>()))
            });
        }
        // Code that blocked its thread can get here late, when nobody is left to store the value.
        if self.time_left().is_zero() {
            return Err(Setback::not_sent("there was no time left for the call").into());
        }
        let value = call().await?;
        let json = json::to_stored(&value, MAX_VALUE_BYTES).map_err(|why| self.call.misuse(why))?;
        self.call.state().value = Some(json);
        Ok(value)
    }

    /// The same in every run of this step, and different for any other. Give it to the provider
    /// as its idempotency key.
    pub fn token(&self) -> Uuid {
        self.token
    }

    /// Whether no earlier run can have reached the outside. Only one run of a step is told so,
    /// unless that run fails with [`Setback::not_sent`](crate::Setback::not_sent).
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// How long ago the first run began, or the first since an operator resumed the step.
    pub fn since_first(&self) -> Duration {
        self.since_first
    }

    /// The time, by the clock that timers go by and that a test can move.
    pub fn now(&self) -> SystemTime {
        self.reader.dynamo.now()
    }

    /// How long until this run is cut off.
    pub fn time_left(&self) -> Duration {
        self.cut_off_at.saturating_duration_since(Instant::now())
    }

    /// The caller whose request left the step.
    pub fn actor(&self) -> &Actor {
        self.reader.actor()
    }

    /// See [`Reader::get`].
    pub async fn get<const N: usize>(
        &self,
        table: &str,
        key: [(&str, AttributeValue); N],
    ) -> Result<Option<Item>, Error> {
        self.reader.get(table, key).await
    }
}

/// Without the call's value.
impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("token", &self.token).finish_non_exhaustive()
    }
}

/// What one run has done with [`Run::once`]. The runner reads it when the code has ended.
pub(super) struct OutsideCall(Mutex<CallState>);

#[derive(Clone, Default)]
pub(super) struct CallState {
    pub was_entered: bool,
    /// As JSON, from this run or an earlier one.
    pub value: Option<String>,
    /// Kept here, since the code could swallow the error and commit a wrong answer.
    pub misuse: Option<Misuse>,
}

#[derive(Clone)]
pub(super) enum Misuse {
    SecondCall,
    /// Holds the end of a sentence about the value.
    Value(String),
}

impl OutsideCall {
    pub fn new(value: Option<String>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(CallState { value, ..CallState::default() })))
    }

    pub fn state(&self) -> MutexGuard<'_, CallState> {
        self.0.lock().expect("nothing panics while holding the call's state")
    }

    /// The value, if the call has been made.
    fn enter(&self) -> Result<Option<String>, BoxError> {
        let mut state = self.state();
        if state.was_entered {
            state.misuse = Some(Misuse::SecondCall);
            return Err("a step can use `once` only once".into());
        }
        state.was_entered = true;
        Ok(state.value.clone())
    }

    fn misuse(&self, why: String) -> BoxError {
        let error = format!("the call's value {why}");
        self.state().misuse = Some(Misuse::Value(why));
        error.into()
    }
}
