//! Carries out the states of one commit, a request's or a step's.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    runner::Runner,
    states::{self, State},
    transaction::{Guard, Left},
};
use crate::{
    store::{Item, dynamo::Sent, failure::Failure, record::Origin},
    work::commit::Plan,
};

impl Runner<'_> {
    /// The one retry loop. The pace ends it after a few failures, and the deadline in any case.
    pub(crate) async fn commit<F>(
        &self,
        guard: Guard<'_>,
        mut state: State<Left>,
        mut work: impl FnMut() -> F,
    ) -> Result<Left, Failure>
    where
        F: Future<Output = Result<Plan, Failure>>,
    {
        // Whoever holds a step knows that it has not ended.
        let mut has_looked = matches!(guard, Guard::Step(_));
        loop {
            state = match state {
                State::Look(otherwise) => {
                    has_looked = true;
                    states::after_look(*otherwise, self.look(guard).await)
                }
                State::Work => states::after_work(work().await, has_looked),
                State::Send(plan) => {
                    let sent = self.budget.write(|| self.send(guard, &plan)).await;
                    states::after_send(plan, sent)
                }
                State::Pause(failure, next) => match self.budget.pause(failure).await {
                    Ok(()) => *next,
                    Err(last) => State::Failed(last),
                },
                State::Settled(left) => return Ok(left),
                State::Failed(failure) => return Err(failure),
            }
        }
    }

    /// `None` while the guard is still to be won.
    pub(crate) async fn look(&self, guard: Guard<'_>) -> Result<Option<Left>, Failure> {
        let (dynamo, records) = (&self.settings.dynamo, &self.settings.records);
        match guard {
            Guard::Key(origin) => {
                let item =
                    self.budget.call(|| dynamo.get(&records.table, records.key(&origin.scope)));
                let winner = item.await.and_then(|item| {
                    records.has_been_read.store(true, Relaxed);
                    self.winner(item, origin)
                });
                self.is_key_free.store(matches!(winner, Ok(None)), Relaxed);
                winner
            }
            Guard::Step(step) => Ok(self.load(step.id).await?.is_none().then(Left::default)),
        }
    }

    async fn send(&self, guard: Guard<'_>, plan: &Plan) -> Result<Sent<Left>, Failure> {
        let (actions, left) = self.actions(guard, plan).map_err(Failure::defect)?;
        Ok(match (self.settings.dynamo.write(actions).await?, guard) {
            (Sent::Committed(_), _) => Sent::Committed(left),
            (Sent::Taken(item), Guard::Key(origin)) => Sent::Taken(self.winner(item, origin)?),
            (Sent::Taken(_), Guard::Step(_)) => Sent::Taken(Some(Left::default())),
            (Sent::Conditions { failed, invalid }, _) => Sent::Conditions { failed, invalid },
        })
    }

    /// Expiry is judged at the request's start, so that every read and every guard agree.
    fn winner(&self, item: Option<Item>, origin: &Origin) -> Result<Option<Left>, Failure> {
        let Some(item) = item else { return Ok(None) };
        let record = self.settings.records.live(item, &origin.scope, origin.created_at);
        Ok(record.map_err(Failure::defect)?.map(|record| Left { record: Some(record), held: None }))
    }
}
