//! An error that says what it means.

use std::{error::Error, fmt, time::Duration};

use crate::{error::BoxError, redact::chain};

/// Longer than any step runs for, and safe to add to a date.
const MAX_WAIT: Duration = Duration::from_hours(24 * 366);

/// An error that tells idempost what to do next. Return it with `.into()`, or wrapped in an error
/// of your own.
///
/// A plain error from a step means "it may have acted; try again". A setback can be the cause of
/// another, and then both apply: `Setback::not_sent(Setback::retry_after(wait, "429"))`.
#[derive(Debug)]
pub struct Setback(Marked);

impl Setback {
    /// Nothing runs the step again until `wait` has passed, and the finisher holds back other steps
    /// of its name too. From the work, it stores nothing. Either way a waiting client gets a 503
    /// at once, with the wait in `Retry-After`.
    pub fn retry_after(wait: Duration, cause: impl Into<BoxError>) -> Self {
        Self::new(Meaning { wait: Some(wait.min(MAX_WAIT)), ..Meaning::default() }, cause)
    }

    /// This run certainly did not reach the provider: the connection was refused, say. If it was
    /// the [first run](crate::Run::is_first), the next is told that it is the first, and the time
    /// until the step parks has not started.
    pub fn not_sent(cause: impl Into<BoxError>) -> Self {
        Self::new(Meaning { sent_nothing: true, ..Meaning::default() }, cause)
    }

    /// Parks the step now. The operator is shown `reason`.
    pub fn needs_person(reason: impl Into<BoxError>) -> Self {
        Self::new(Meaning { needs_person: true, ..Meaning::default() }, reason)
    }

    fn new(meaning: Meaning, cause: impl Into<BoxError>) -> Self {
        Self(Marked { meaning, cause: cause.into() })
    }
}

/// What the setbacks within an error say. The default is what a plain error says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Meaning {
    pub wait: Option<Duration>,
    pub sent_nothing: bool,
    pub needs_person: bool,
}

impl Meaning {
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let marks = chain(error).filter_map(|link| link.downcast_ref::<Marked>());
        marks.fold(Self::default(), |all, Marked { meaning, .. }| Self {
            wait: all.wait.max(meaning.wait),
            sent_nothing: all.sent_nothing || meaning.sent_nothing,
            needs_person: all.needs_person || meaning.needs_person,
        })
    }
}

/// A setback's source. anyhow and `#[error(transparent)]` hide the type of the error that they
/// wrap, but not the type of its source.
#[derive(Debug)]
struct Marked {
    meaning: Meaning,
    cause: BoxError,
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.meaning {
            Meaning { wait: Some(wait), .. } => write!(f, "it must wait {wait:.0?}"),
            Meaning { sent_nothing: true, .. } => f.write_str("nothing was sent"),
            _ => f.write_str("a person must look"),
        }
    }
}

impl Error for Setback {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Marked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for Marked {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
