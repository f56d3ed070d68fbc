//! Keeps the commits of one invocation from cancelling each other.
//!
//! DynamoDB cancels a transaction that overlaps another on any item. So the messages of a batch,
//! and the steps of a tick, take turns at an item that several of them write.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use aws_sdk_dynamodb::types::TransactWriteItem;
use tokio::{sync::Notify, time::timeout};

/// A send that has stalled holds up the others no longer than this.
const LONGEST_TURN: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(crate) struct Turns {
    busy: Mutex<HashSet<String>>,
    freed: Notify,
}

/// Frees its items when it is dropped.
struct Turn<'a> {
    turns: &'a Turns,
    items: Vec<String>,
}

impl Turns {
    /// Runs `send` once no other commit is being sent to any item of `writes`.
    pub async fn in_turn<F: Future>(&self, writes: &[TransactWriteItem], send: F) -> F::Output {
        let turn = self.take(writes).await;
        let mut send = pin!(send);
        if let Ok(sent) = timeout(LONGEST_TURN, &mut send).await {
            return sent;
        }
        drop(turn);
        send.await
    }

    /// Taking all of the items or none rules out a deadlock.
    async fn take(&self, writes: &[TransactWriteItem]) -> Turn<'_> {
        let items: Vec<String> = writes.iter().filter_map(item_of).collect();
        loop {
            let freed = self.freed.notified();
            if self.try_to_take(&items) {
                return Turn { turns: self, items };
            }
            freed.await;
        }
    }

    fn try_to_take(&self, items: &[String]) -> bool {
        let mut busy = self.busy();
        let are_free = items.iter().all(|item| !busy.contains(item));
        if are_free {
            busy.extend(items.iter().cloned());
        }
        are_free
    }

    fn busy(&self) -> MutexGuard<'_, HashSet<String>> {
        self.busy.lock().expect("nothing panics while holding the items")
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut busy = self.turns.busy();
        for item in &self.items {
            busy.remove(item);
        }
        self.turns.freed.notify_waiters();
    }
}

/// `None` for a put, which does not say which of its attributes are the key.
fn item_of(write: &TransactWriteItem) -> Option<String> {
    let (table, key) = (write.update().map(|update| (update.table_name(), update.key())))
        .or(write.delete().map(|delete| (delete.table_name(), delete.key())))
        .or(write.condition_check().map(|check| (check.table_name(), check.key())))?;
    Some(format!("{table} {:?}", BTreeMap::from_iter(key)))
}
