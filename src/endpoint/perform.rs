//! Without HTTP: from a call to a typed outcome.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    answer,
    call::Call,
    ending::Ending,
    operation::{Begun, Operation},
};
use crate::{
    error::{BoxError, Error},
    log::line::Outcome,
    redact::unquoted,
    work::{attempt::Attempt, commit::Commit},
};

/// How [`Operation::perform`] ended.
#[derive(Debug)]
#[must_use]
pub enum Performed<V> {
    /// This call's commit went through, with this value.
    DoneNow(V),
    /// An earlier call's did.
    DoneBefore(V),
    /// The key belongs to a call with other fields. Nothing changed.
    KeyReused,
    /// It may or may not have taken effect. Call again with the same key.
    NotSettled(BoxError),
    /// A fault in code, permissions or tables. The key is safe to use again.
    Defect(BoxError),
    /// The actor, the key or the fields are unusable. Nothing was stored.
    Invalid(Error),
}

impl<V> Performed<V> {
    /// The value, whichever call stored it, or why there is none.
    pub fn into_result(self) -> Result<V, Error> {
        match self {
            Self::DoneNow(value) | Self::DoneBefore(value) => Ok(value),
            Self::KeyReused => Err(Error::KeyReused),
            Self::NotSettled(cause) => Err(Error::Unavailable(cause)),
            Self::Defect(cause) => Err(Error::Defect(cause)),
            Self::Invalid(error) => Err(error),
        }
    }
}

impl Operation {
    /// [`run`](Self::run) without HTTP. The work answers with any value that goes to JSON and
    /// back, or with `()`. A refusal is such a value too: an `Err` in a `Result`, say.
    pub async fn perform<T, V, W, F>(
        &self,
        call: Call,
        fields: Result<T, Error>,
        work: W,
    ) -> Performed<V>
    where
        T: Serialize + Clone,
        V: Serialize + DeserializeOwned,
        W: FnMut(T, Attempt) -> F,
        F: Future<Output = Result<Commit<V>, BoxError>>,
    {
        let (begun, ending) = self.settle_without_http(call, fields, work).await;
        let outcome = ending.outcome();
        match conclude(begun, ending) {
            Ok(value) if outcome == Outcome::Replayed => Performed::DoneBefore(value),
            Ok(value) => Performed::DoneNow(value),
            Err(Error::KeyReused) => Performed::KeyReused,
            Err(Error::Unavailable(cause)) => Performed::NotSettled(cause),
            Err(Error::Defect(cause)) => Performed::Defect(cause),
            Err(invalid) => Performed::Invalid(invalid),
        }
    }

    pub(crate) async fn settle_without_http<T, V, F>(
        &self,
        call: Call,
        fields: Result<T, Error>,
        work: impl FnMut(T, Attempt) -> F,
    ) -> (Begun<'_>, Ending)
    where
        T: Serialize + Clone,
        V: Serialize + DeserializeOwned,
        F: Future<Output = Result<Commit<V>, BoxError>>,
    {
        let (begun, actor, key) = self.begin(call);
        let request = actor.and_then(|actor| {
            // First, because a message's key is often one of its fields.
            let fields = fields?;
            Ok((actor, key?, fields))
        });
        let ending = self.settle(&begun, request, work).await;
        (begun, ending)
    }
}

/// Writes the call's log line, and gives its value.
pub(crate) fn conclude<V: DeserializeOwned>(begun: Begun, ending: Ending) -> Result<V, Error> {
    let mut entry = begun.entry;
    let outcome = ending.outcome();
    let (outcome, error) = match ending.into_answer().map(|done| answer::value(&done.answer)) {
        Ok(Ok(value)) => {
            entry.end(outcome);
            return Ok(value);
        }
        Ok(Err(unreadable)) => (Outcome::Defect, Error::Defect(unreadable)),
        Err(error) => (outcome, error),
    };
    // No client is told, so the log says why.
    let mut detail = match &error {
        Error::InvalidRequest(text) => format!("its fields are unusable: {}", unquoted(text)),
        _ => error.to_string(),
    };
    begun.keys.explain(&error, &mut detail);
    entry.cause = Some(detail);
    entry.fail(outcome, &error);
    Err(error)
}
