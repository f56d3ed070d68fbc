//! Steps that wait. They sit in a table of their own, sorted by time, so a tick reads only those
//! that are due. It moves each into the steps table, where it is a background step like any other.

use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::types::{AttributeValue::S, TransactWriteItem};
use futures_util::{StreamExt, future::join_all, stream};

use super::{
    Steps,
    stored::{KEY, StepId, StoredStep},
    table::Table,
};
use crate::{
    error::BoxError,
    pacing::budget::Budget,
    store::{Item, attributes::since_epoch, dynamo::Sent, failure::Failure},
};

pub(super) const SORT_KEY: &str = "sk";
/// Part of the stored format. Each shard is a partition, which takes some 500 timers a second.
const SHARDS: u8 = 8;
const MOVES_AT_ONCE_IN_A_SHARD: usize = 8;
const PAGE: i32 = 500;
const MAX_WAIT: Duration = Duration::from_hours(2 * 365 * 24);

impl<'a> Steps<'a> {
    pub(super) fn timers(self) -> Option<Table<'a>> {
        let name = self.registry.timers_table.as_deref()?;
        Some(Table { dynamo: &self.settings.dynamo, name })
    }

    /// The write that leaves `step` for `time`.
    pub(super) fn put_timer(
        self,
        mut step: StoredStep,
        time: SystemTime,
    ) -> Result<TransactWriteItem, BoxError> {
        let name = &step.name;
        let timers = self.timers().ok_or_else(|| {
            format!("step `{name}` is a timer, and there is no timers table: name one with `Idempotency::timers_table`")
        })?;
        let wait = time.duration_since(step.left_at).unwrap_or_default();
        if wait > MAX_WAIT {
            let days = wait.as_secs() / 86_400;
            return Err(format!("timer `{name}` is {days} days ahead; the limit is 730").into());
        }
        // Times are stored in whole milliseconds, and rounding down would be early.
        let time = time + Duration::from_nanos(999_999);
        // Kept even if it has passed, since the finisher's clock may be behind this one.
        step.state.due_at = time;
        if wait.is_zero() {
            return self.table()?.put(step.encode());
        }
        step.left_at = time;
        let token = step.id.token();
        let mut item = step.encode();
        item.insert(KEY.into(), S((token.as_bytes()[0] % SHARDS).to_string()));
        item.insert(SORT_KEY.into(), S(format!("{}#{token}", sortable(time))));
        // In a table without the sort key, each timer would replace the last of its shard.
        timers.add(item)
    }

    /// Moves every timer that is due into the steps table. One that fails holds up no other.
    pub(super) async fn wake_timers(self, budget: &Budget) -> Result<(), Failure> {
        let Some(timers) = self.timers() else { return Ok(()) };
        let shards =
            (0..SHARDS).map(|shard| budget.in_time(self.wake_shard(timers, shard, budget)));
        join_all(shards).await.into_iter().collect()
    }

    async fn wake_shard(
        self,
        timers: Table<'_>,
        shard: u8,
        budget: &Budget,
    ) -> Result<(), Failure> {
        // `$` sorts just after the `#` that follows a timer's time.
        let until = format!("{}$", sortable(self.now()));
        let mut after = None;
        let mut woken = Ok(());
        loop {
            let query = || due(timers, shard, &until, after.clone());
            let (mut page, rest) = budget.renewed().persist(query).await?;
            // Rival ticks would otherwise meet at every timer.
            fastrand::shuffle(&mut page);
            let moves = stream::iter(page).map(|timer| self.wake(timers, timer, budget.renewed()));
            let moves: Vec<_> = moves.buffer_unordered(MOVES_AT_ONCE_IN_A_SHARD).collect().await;
            woken = woken.and(moves.into_iter().collect());
            if rest.is_none() {
                return woken;
            }
            after = rest;
        }
    }

    /// The delete is the guard, so a timer becomes a step once, however many ticks try.
    async fn wake(self, timers: Table<'_>, timer: Item, budget: Budget) -> Result<(), Failure> {
        let key = [KEY, SORT_KEY].map(|name| Some((name.to_owned(), timer.get(name)?.clone())));
        let delete = timers.delete(key.into_iter().flatten().collect()).map_err(Failure::defect)?;
        let step = as_step(timer).map_err(Failure::defect)?;
        let actions = vec![delete, self.table()?.put(step).map_err(Failure::defect)?];
        match budget.persist(|| timers.dynamo.write(actions.clone())).await? {
            Sent::Committed(_) | Sent::Taken(_) => Ok(()),
            Sent::Conditions { invalid, .. } => {
                Err(invalid.unwrap_or_else(|| Failure::defect("a timer's move was cancelled")))
            }
        }
    }
}

/// A timer's item, as the steps table holds it.
pub(super) fn as_step(mut timer: Item) -> Result<Item, BoxError> {
    let key = timer.remove(SORT_KEY).and_then(|key| key.as_s().ok().cloned()).unwrap_or_default();
    let token = key.split_once('#').and_then(|(_, token)| token.parse().ok());
    let token = token.ok_or_else(|| format!("timer {key:?}: the stored key is not a timer's"))?;
    timer.insert(KEY.into(), S(StepId::Later(token).to_string()));
    Ok(timer)
}

/// A page of timers, and the key to go on from.
async fn due(
    timers: Table<'_>,
    shard: u8,
    until: &str,
    after: Option<Item>,
) -> Result<(Vec<Item>, Option<Item>), Failure> {
    let query = (timers.dynamo.client.query())
        .table_name(timers.name)
        .consistent_read(true)
        .key_condition_expression(format!("{KEY} = :shard AND {SORT_KEY} < :until"))
        .expression_attribute_values(":shard", S(shard.to_string()))
        .expression_attribute_values(":until", S(until.into()))
        .limit(PAGE)
        .set_exclusive_start_key(after);
    let page = Box::pin(query.send()).await;
    let page = page.map_err(|error| timers.dynamo.failure("Query", timers.name, error))?;
    Ok((page.items.unwrap_or_default(), page.last_evaluated_key))
}

fn sortable(time: SystemTime) -> String {
    format!("{:015}", since_epoch(time).as_millis())
}
