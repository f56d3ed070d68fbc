//! Reads a whole table, a few pages at a time.

use std::{collections::HashSet, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{stored::KEY, table::Table};
use crate::{
    pacing::budget::Budget,
    store::{Item, failure::Failure},
};

const SEGMENTS: i32 = 64;
const PAGES_AT_ONCE: usize = 4;
const TIME_FOR_A_PAGE: Duration = Duration::from_secs(15);

/// A table that fits in one page takes one call. A longer one is read in segments, in a random
/// order, so that a reader who runs out of time does not miss the same part every time.
pub(super) struct Scan<'a> {
    table: Table<'a>,
    /// Empty for all of them.
    attributes: &'static [&'static str],
    deadline: Option<Instant>,
    waiting: Vec<Cursor>,
    reading: FuturesUnordered<BoxFuture<'a, Result<Page, Failure>>>,
    /// The keys on the first page, which the segments bring again.
    seen: HashSet<String>,
}

#[derive(Clone, Default)]
struct Cursor {
    segment: Option<i32>,
    after: Option<Item>,
}

struct Page {
    items: Vec<Item>,
    rest: Option<Cursor>,
}

impl<'a> Scan<'a> {
    pub fn new(
        table: Table<'a>,
        attributes: &'static [&'static str],
        deadline: Option<Instant>,
    ) -> Self {
        Self {
            table,
            attributes,
            deadline,
            waiting: vec![Cursor::default()],
            reading: FuturesUnordered::new(),
            seen: HashSet::new(),
        }
    }

    /// The next page to arrive. After a failure no new segment is begun. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Vec<Item>, Failure>> {
        while self.reading.len() < PAGES_AT_ONCE
            && let Some(cursor) = self.waiting.pop()
        {
            let left = self.deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let budget = Budget::of(left.unwrap_or(TIME_FOR_A_PAGE).min(TIME_FOR_A_PAGE));
            let Self { table, attributes, .. } = *self;
            let page = async move { budget.persist(|| read(table, attributes, &cursor)).await };
            self.reading.push(Box::pin(page));
        }
        let Page { mut items, rest } = match self.reading.next().await? {
            Ok(page) => page,
            Err(failure) => {
                self.waiting.clear();
                return Some(Err(failure));
            }
        };
        if !self.seen.is_empty() {
            items.retain(|item| !self.seen.contains(&key_of(item)));
        }
        match rest {
            Some(Cursor { segment: None, .. }) => {
                self.seen = items.iter().map(key_of).collect();
                let segment = |segment| Cursor { segment: Some(segment), after: None };
                self.waiting = (0..SEGMENTS).map(segment).collect();
                fastrand::shuffle(&mut self.waiting);
            }
            rest => self.waiting.extend(rest),
        }
        Some(Ok(items))
    }
}

async fn read(table: Table<'_>, attributes: &[&str], cursor: &Cursor) -> Result<Page, Failure> {
    let mut scan = (table.dynamo.client.scan())
        .table_name(table.name)
        .consistent_read(true)
        .set_segment(cursor.segment)
        .set_total_segments(cursor.segment.and(Some(SEGMENTS)))
        .set_exclusive_start_key(cursor.after.clone());
    if !attributes.is_empty() {
        let aliases: Vec<String> = attributes.iter().map(|name| format!("#{name}")).collect();
        scan = scan.projection_expression(aliases.join(","));
        for (alias, name) in aliases.into_iter().zip(attributes) {
            scan = scan.expression_attribute_names(alias, *name);
        }
    }
    let page =
        scan.send().await.map_err(|error| table.dynamo.failure("Scan", table.name, error))?;
    let rest = page.last_evaluated_key.map(|key| Cursor { after: Some(key), ..*cursor });
    Ok(Page { items: page.items.unwrap_or_default(), rest })
}

/// A timer is told apart by its sort key.
fn key_of(item: &Item) -> String {
    let key = item.get(super::timers::SORT_KEY).or(item.get(KEY));
    key.and_then(|key| key.as_s().ok()).cloned().unwrap_or_default()
}
