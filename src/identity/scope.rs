//! What a record is filed under.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{actor::Actor, key::Key};

/// How every record's partition key begins.
pub(crate) const RECORD_PREFIX: &str = "idempost#";

#[derive(Debug)]
pub(crate) struct Scope {
    pub actor: Actor,
    pub operation: String,
    pub key: Key,
    digest: [u8; 32],
}

impl Scope {
    pub fn new(actor: Actor, operation: &str, key: Key) -> Self {
        // Lengths keep the parts apart whatever they hold; the hash bounds the key's size.
        let mut hasher = Sha256::new();
        for part in [actor.as_str(), operation, key.as_str()] {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Self { actor, operation: operation.into(), key, digest: hasher.finalize().into() }
    }

    pub fn stored_key(&self) -> String {
        [RECORD_PREFIX, &hex::encode(self.digest)].concat()
    }

    /// The id of an item that holds its own record.
    pub fn item_id(&self) -> Uuid {
        Uuid::new_v8(std::array::from_fn(|i| self.digest[16 + i]))
    }
}
