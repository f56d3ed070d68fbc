//! How a request ended, before it is put as a response, a value or a batch's failure.

use crate::{
    error::Error,
    log::line::Outcome,
    store::{failure::Failure, record::Answered},
};

#[derive(Debug)]
pub(crate) enum Ending {
    /// This request's own commit stored the answer, even if its reply was lost on the way.
    Created(Answered),
    Replayed(Answered),
    /// Its actor, key or fields are unusable, or the key belongs to another request.
    Rejected(Error),
    /// Its commit has landed, and a step that has not ended owes the answer.
    Owed(Failure),
    /// It may have taken effect, or still may.
    Unsettled(Failure),
    /// It met a fault, and has not taken effect.
    Defect(Failure),
}

impl Ending {
    /// A fault is logged as one, even where the client has to be told to retry.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Created(_) => Outcome::Created,
            Self::Replayed(_) => Outcome::Replayed,
            Self::Rejected(error) => Outcome::of(error),
            Self::Owed(failure) | Self::Unsettled(failure) if failure.is_temporary() => {
                Outcome::Unknown
            }
            Self::Owed(_) | Self::Unsettled(_) | Self::Defect(_) => Outcome::Defect,
        }
    }

    pub fn into_answer(self) -> Result<Answered, Error> {
        match self {
            Self::Created(answered) | Self::Replayed(answered) => Ok(answered),
            Self::Rejected(error) => Err(error),
            Self::Owed(failure) | Self::Unsettled(failure) => {
                Err(Error::Unavailable(failure.cause))
            }
            Self::Defect(failure) => Err(Error::Defect(failure.cause)),
        }
    }
}
