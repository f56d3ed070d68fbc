//! Who is calling.

use crate::error::Error;

/// The authenticated caller. Keys are scoped by it, so no caller can replay another's answer.
///
/// Each source has its own prefix, so ids from different sources never merge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Actor(pub(crate) String);

impl Actor {
    /// A user whom your own code has authenticated. The id must never change for that user, and
    /// is logged, so it must not be a secret. A blank id is [`Error::Unauthenticated`].
    pub fn authenticated(user_id: &str) -> Result<Self, Error> {
        Self::prefixed("user", user_id)
    }

    /// The actor that a log line or a record shows, for [`Operation::inspect`](crate::Operation::inspect).
    /// `None` if no actor is written that way.
    pub fn from_log(text: &str) -> Option<Self> {
        match text.split_once(':')? {
            (source @ ("jwt" | "principal" | "identity" | "iam" | "user" | "event"), id) => {
                Self::prefixed(source, id).ok()
            }
            _ => None,
        }
    }

    /// The form that is stored and logged, such as `jwt:https://issuer.example#alice`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn from_claims<'a>(claim: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Error> {
        let claim = |name| claim(name).filter(|value| !value.trim().is_empty());
        let (issuer, subject) = claim("iss").zip(claim("sub")).ok_or(Error::Unauthenticated)?;
        // Escaped so that the first `#` always ends the issuer.
        let issuer = issuer.replace('%', "%25").replace('#', "%23");
        Ok(Self(format!("jwt:{issuer}#{subject}")))
    }

    pub(crate) fn prefixed(source: &str, id: &str) -> Result<Self, Error> {
        if id.trim().is_empty() {
            return Err(Error::Unauthenticated);
        }
        Ok(Self(format!("{source}:{id}")))
    }
}
