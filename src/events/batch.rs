//! A batch: each delivery commits once, in its order, and only the unfinished go back.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::SystemTime,
};

use futures_util::{FutureExt, StreamExt, stream};
use lambda_http::LambdaEvent;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    endpoint::{
        call::{Call, time_until},
        ending::Ending,
        operation::Operation,
        perform::conclude,
    },
    error::{BoxError, Error},
    pacing::turns::Turns,
    work::{attempt::Attempt, commit::Commit},
};

const AT_ONCE: usize = 32;

/// One invocation's deliveries, with its id and deadline.
pub type Batch<D> = LambdaEvent<Records<D>>;

/// The payload of a [`Batch`].
#[derive(Debug, Deserialize)]
pub struct Records<D> {
    /// The deliveries, in the order in which they came.
    #[serde(rename = "Records")]
    pub records: Vec<D>,
}

/// A [`Message`](super::Message) or a [`Change`](super::Change).
pub trait Delivery {
    /// The actor's id. It names no queue or table, so that replacing one makes no duplicate.
    #[doc(hidden)]
    const SOURCE: &str;
    /// The same in every redelivery.
    fn id(&self) -> &str;
    /// What Lambda knows it by in a partial batch response.
    #[doc(hidden)]
    fn item_identifier(&self) -> &str;
    /// Deliveries of one group keep their order. The others are independent.
    #[doc(hidden)]
    fn group(&self) -> Option<String>;
    /// Whether it only reports idempost's own writing.
    #[doc(hidden)]
    fn is_ours(&self) -> bool;
}

/// Lambda's partial batch response: what goes back. The event source mapping must have
/// `ReportBatchItemFailures`, or Lambda ignores it and deletes the whole batch.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Failures {
    batch_item_failures: Vec<ItemFailure>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct ItemFailure {
    item_identifier: String,
}

impl Failures {
    pub(crate) fn of(ids: impl IntoIterator<Item = String>) -> Self {
        let failures = ids.into_iter().map(|item_identifier| ItemFailure { item_identifier });
        Self { batch_item_failures: failures.collect() }
    }

    pub(crate) fn and(mut self, more: Self) -> Self {
        self.batch_item_failures.extend(more.batch_item_failures);
        self
    }

    /// The message ids, or the stream's sequence numbers.
    pub fn ids(&self) -> Vec<&str> {
        self.batch_item_failures.iter().map(|failure| &*failure.item_identifier).collect()
    }
}

impl Operation {
    /// Commits the work's writes once for each delivery, keyed by its id, and says which go back.
    ///
    /// `parse` gives a delivery's request fields. One that does not parse, reuses a key, fails or
    /// has no time goes back, and so do those behind it in a FIFO group, or of the same item in a
    /// stream. Up to 32 independent deliveries run at once. It answers before the deadline.
    ///
    /// A message that is sent again, or redriven from a dead-letter queue, has a new id. So for a
    /// queue, prefer [`consume_keyed`](Self::consume_keyed).
    pub async fn consume<D, T, V, F>(
        &self,
        batch: Batch<D>,
        parse: impl Fn(&D) -> Result<T, Error>,
        work: impl Fn(T, Attempt) -> F,
    ) -> Failures
    where
        D: Delivery,
        T: Serialize + Clone,
        V: Serialize + DeserializeOwned,
        F: Future<Output = Result<Commit<V>, BoxError>>,
    {
        let keyed = move |delivery: &D| Ok((delivery.id().to_owned(), parse(delivery)?));
        self.consume_keyed(batch, keyed, work).await
    }

    /// [`consume`](Self::consume) with a key that `parse` takes from the delivery: any text of 1 to
    /// 255 characters.
    pub async fn consume_keyed<D, T, V, F>(
        &self,
        batch: Batch<D>,
        parse: impl Fn(&D) -> Result<(String, T), Error>,
        work: impl Fn(T, Attempt) -> F,
    ) -> Failures
    where
        D: Delivery,
        T: Serialize + Clone,
        V: Serialize + DeserializeOwned,
        F: Future<Output = Result<Commit<V>, BoxError>>,
    {
        let deliveries = batch.payload.records;
        let request_id = &batch.context.request_id;
        // The rest of the time is for the answer, which may list ten thousand ids.
        let total = time_until(batch.context.deadline());
        let deadline = SystemTime::now() + total - total / 20;
        let turns = Arc::new(Turns::default());
        let (deliveries, parse, work, turns) = (&deliveries, &parse, &work, &turns);

        let run_in_order = |mut group: Vec<usize>| async move {
            for done in 0..group.len() {
                if time_until(deadline) <= total / 10 {
                    return GoingBack { failed: None, untried: group.split_off(done) };
                }
                let delivery = &deliveries[group[done]];
                let mut call = Call::for_delivery(D::SOURCE, request_id, deadline);
                call.delivery_id = Some(delivery.id().into());
                call.turns = Some(turns.clone());
                // A panic fails its own delivery, and no other.
                let taken = AssertUnwindSafe(self.take(call, || parse(delivery), work));
                if !taken.catch_unwind().await.unwrap_or(false) {
                    return GoingBack {
                        failed: Some(group[done]),
                        untried: group.split_off(done + 1),
                    };
                }
            }
            GoingBack::default()
        };
        let mut groups =
            stream::iter(groups(deliveries)).map(run_in_order).buffer_unordered(AT_ONCE);
        let mut back = Vec::new();
        let mut untried = 0;
        while let Some(group) = groups.next().await {
            untried += group.untried.len();
            back.extend(group.failed.into_iter().chain(group.untried));
        }
        if untried > 0 {
            let cause = format!(
                "{untried} deliveries go back untried: they had no time, or follow one that failed"
            );
            self.settings().log.failure(self.name, request_id, &Error::Unavailable(cause.into()));
        }
        back.sort_unstable();
        Failures::of(back.into_iter().map(|index| deliveries[index].item_identifier().into()))
    }

    /// Whether the delivery's commit has landed. If it has, the finisher sees to any step that it
    /// left. Sending it back could bring it again under a new id, from a dead-letter queue.
    async fn take<T, V, F>(
        &self,
        mut call: Call,
        parse: impl FnOnce() -> Result<(String, T), Error>,
        work: impl Fn(T, Attempt) -> F,
    ) -> bool
    where
        T: Serialize + Clone,
        V: Serialize + DeserializeOwned,
        F: Future<Output = Result<Commit<V>, BoxError>>,
    {
        let parsed = catch_unwind(AssertUnwindSafe(parse));
        let parsed = parsed.unwrap_or_else(|_| Err(Error::Defect("parse panicked".into())));
        let fields = parsed.map(|(key, fields)| {
            call.key = Some(key);
            fields
        });
        let (begun, ending) = self.settle_without_http(call, fields, work).await;
        let is_owed = matches!(ending, Ending::Owed(_));
        conclude::<V>(begun, ending).is_ok() || is_owed
    }
}

/// The indexes of a group's deliveries that go back.
#[derive(Default)]
struct GoingBack {
    failed: Option<usize>,
    untried: Vec<usize>,
}

/// The indexes of the deliveries, in groups that each keep their order.
fn groups<D: Delivery>(deliveries: &[D]) -> Vec<Vec<usize>> {
    let mut groups = Vec::<Vec<usize>>::new();
    let mut places = HashMap::new();
    for (index, delivery) in
        deliveries.iter().enumerate().filter(|(_, delivery)| !delivery.is_ours())
    {
        let end = groups.len();
        match delivery.group().map_or(end, |group| *places.entry(group).or_insert(end)) {
            place if place == end => groups.push(vec![index]),
            place => groups[place].push(index),
        }
    }
    groups
}
