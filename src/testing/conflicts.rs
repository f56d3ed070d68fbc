//! `TransactionConflict`, which AWS gives to overlapping transactions and emulators never do.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use serde_json::Value;

#[derive(Default)]
pub(super) struct Conflicts {
    /// How long a transaction holds its items. Without it, none conflict.
    pub duration: Mutex<Option<Duration>>,
    pub keys: Mutex<HashMap<String, Vec<String>>>,
    /// Each item in flight, and whether its holder has been cancelled by a rival.
    held: Mutex<HashMap<String, Arc<AtomicBool>>>,
}

impl Conflicts {
    /// Runs `commit` while holding the transaction's items, or gives the cancellation reasons.
    pub async fn run<T>(
        &self,
        body: &[u8],
        commit: impl Future<Output = T>,
    ) -> Result<T, Vec<&'static str>> {
        let Some(duration) = *self.duration.lock().unwrap() else {
            return Ok(commit.await);
        };
        let body: Value = serde_json::from_slice(body).expect("the SDK sends JSON");
        let items = self.items(&body);
        let cancelled = Arc::new(AtomicBool::new(false));
        let is_transaction = body.get("TransactItems").is_some();
        {
            let mut held = self.held.lock().unwrap();
            let holders: Vec<_> = items.iter().map(|item| held.get(item)).collect();
            if holders.iter().any(Option::is_some) {
                // Items are prepared in parallel, so with two in common each side can hold one.
                let holds = |holder| {
                    holders.iter().flatten().filter(|other| Arc::ptr_eq(other, holder)).count()
                };
                if let Some(holder) = holders.iter().flatten().find(|holder| holds(holder) > 1) {
                    holder.fetch_or(fastrand::u8(..8) == 0, SeqCst);
                }
                return Err(holders
                    .iter()
                    .map(|holder| holder.map_or("None", |_| "TransactionConflict"))
                    .collect());
            }
            if is_transaction {
                held.extend(items.iter().map(|item| (item.clone(), cancelled.clone())));
            }
        }
        // A lone put gives way to a transaction, and holds nothing itself.
        if !is_transaction {
            return Ok(commit.await);
        }
        tokio::time::sleep(duration).await;
        let result = match cancelled.load(SeqCst) {
            true => Err(vec!["TransactionConflict"; items.len()]),
            false => Ok(commit.await),
        };
        self.held.lock().unwrap().retain(|_, holder| !Arc::ptr_eq(holder, &cancelled));
        result
    }

    /// The table and key of each action.
    fn items(&self, body: &Value) -> Vec<String> {
        let keys = self.keys.lock().unwrap();
        let actions = body["TransactItems"].as_array().into_iter().flatten();
        let actions = actions.filter_map(|action| action.as_object()?.values().next());
        let item = |action: &Value| {
            let table = action["TableName"].as_str().unwrap_or_default();
            let attributes = action.get("Key").unwrap_or(&action["Item"]);
            match keys.get(table) {
                Some(names) => {
                    names.iter().fold(table.into(), |id, name| format!("{id} {}", attributes[name]))
                }
                None => format!("{table} {attributes}"),
            }
        };
        actions.chain(body.get("Item").and(Some(body))).map(item).collect()
    }
}
