//! Whether two requests under one key are the same request.

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::canonical::{NONE, SKIPPED, Writer};
use crate::error::Error;

pub(crate) type Hash = [u8; 32];

/// One hash cannot say both that a blank field equals a missing one, which lets a deploy add it,
/// and that a skipped field differs from a `None`. So fields that need them get further hashes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fingerprint {
    pub hash: Hash,
    /// With every `HashSet` sorted.
    pub sorted: Option<Hash>,
    /// Half a hash of which fields are blank, and half a hash of how each is.
    pub blanks: Option<Hash>,
}

impl Fingerprint {
    pub fn of(fields: &impl Serialize) -> Result<Self, Error> {
        let plain = Writer::write(fields, false, false)?;
        let mut fingerprint = Self { hash: hash(&plain.text), sorted: None, blanks: None };
        if plain.met_set {
            fingerprint.sorted = Some(hash(&Writer::write(fields, true, false)?.text));
        }
        if plain.met_blank {
            let mut text = Writer::write(fields, true, true)?.text;
            let mut blanks = hash(&text);
            text.iter_mut().for_each(|byte| *byte = if *byte == NONE { SKIPPED } else { *byte });
            blanks[..16].copy_from_slice(&hash(&text)[..16]);
            fingerprint.blanks = Some(blanks);
        }
        Ok(fingerprint)
    }

    pub fn matches(&self, other: &Self) -> bool {
        match (self.blanks, other.blanks) {
            // The same fields are blank, so no deploy has added one in between.
            (Some(ours), Some(theirs)) if ours[..16] == theirs[..16] => ours == theirs,
            _ => {
                let sorted = |of: &Self| of.sorted.unwrap_or(of.hash);
                self.hash == other.hash || sorted(self) == sorted(other)
            }
        }
    }
}

fn hash(text: &[u8]) -> Hash {
    Sha256::digest(text).into()
}
