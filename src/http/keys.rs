//! Where an operation takes its key from, and by which rule.

use lambda_http::http::HeaderMap;

use crate::{error::Error, identity::key::Key};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeyRule {
    /// `None` for a key that the caller's own code has extracted.
    pub header: Option<&'static str>,
    pub takes_text: bool,
}

impl KeyRule {
    pub const DEFAULT: Self = Self { header: Some("Idempotency-Key"), takes_text: false };

    pub fn parse(self, text: &str) -> Result<Key, Error> {
        if self.takes_text { Key::text(text) } else { text.parse() }
    }

    pub fn read(self, headers: &HeaderMap) -> Result<Key, Error> {
        let mut values = self.header.into_iter().flat_map(|name| headers.get_all(name));
        let first = values.next().ok_or(Error::KeyMissing)?;
        if values.any(|other| other != first) {
            return Err(Error::KeyInvalid);
        }
        self.parse(str::from_utf8(first.as_bytes()).map_err(|_| Error::KeyInvalid)?)
    }

    /// Makes an error's `detail` name the header and the rule that are in force.
    pub fn explain(self, error: &Error, detail: &mut String) {
        let key =
            self.header.map_or("The idempotency key".into(), |name| format!("The {name} header"));
        let kind = if self.takes_text { "key" } else { "UUID" };
        *detail = match error {
            Error::KeyMissing => format!(
                "{key} is missing or empty. Send a new {kind} for each request, and the same one with every retry of it."
            ),
            Error::KeyInvalid if self.takes_text => {
                format!("{key} must be one text of 1 to 255 characters, in UTF-8.")
            }
            Error::KeyInvalid => format!(
                "{key} must be exactly one UUID, and not all zeros or all f's. Generate a random UUID for each request."
            ),
            Error::KeyReused | Error::Defect(_) | Error::Unavailable(_) => {
                detail.replace("idempotency key", self.header.unwrap_or("idempotency key"))
            }
            _ => return,
        };
    }
}
