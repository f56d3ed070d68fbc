//! What a record is filed under. This is stored data: changing it makes retries duplicate.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{Actor, Key};

pub(crate) struct Scope {
    pub actor: Actor,
    pub operation: &'static str,
    pub key: Key,
    digest: [u8; 32],
}

impl Scope {
    pub fn new(actor: Actor, operation: &'static str, key: Key) -> Self {
        // Lengths keep the parts apart whatever they hold; the hash bounds the key's size.
        let mut hasher = Sha256::new();
        for part in [actor.as_str(), operation, &key.to_string()] {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        let digest = hasher.finalize().into();
        Self { actor, operation, key, digest }
    }

    pub fn stored_key(&self) -> String {
        format!("idempost#{}", hex::encode(self.digest))
    }

    pub fn token(&self) -> Uuid {
        Uuid::new_v8(std::array::from_fn(|i| self.digest[i]))
    }
}
