//! Carries out the states of one commit.

use aws_sdk_dynamodb::types::TransactWriteItem;

use super::states::{self, State};
use crate::{
    error::BoxError,
    pacing::budget::Budget,
    store::{
        Item,
        dynamo::{Dynamo, Sent},
        failure::Failure,
    },
    work::commit::Plan,
};

/// The condition that lets at most one commit land: that a key has no record, or that a step has
/// not ended.
pub(crate) trait Guard {
    /// What is known of the commit that passed the guard.
    type Winner;

    /// The transaction that commits `plan`, with the guard first, and the winner if it lands.
    fn transaction(&self, plan: &Plan) -> Result<(Vec<TransactWriteItem>, Self::Winner), BoxError>;

    /// Reads whether any commit has passed the guard.
    async fn look(&mut self) -> Result<Option<Self::Winner>, Failure>;

    /// The winner, from the item that DynamoDB returned when the guard failed.
    fn winner(&self, item: Option<Item>) -> Result<Option<Self::Winner>, Failure>;
}

/// Goes from state to state until a commit has won, or until users' code has to run: that is
/// `None`. The pace ends the loop after a few failures, and the caller's deadline in any case.
pub(crate) async fn carry_out<G: Guard>(
    mut state: State<G::Winner>,
    guard: &mut G,
    dynamo: &Dynamo,
    budget: &Budget,
) -> Result<Option<G::Winner>, Failure> {
    loop {
        state = match state {
            State::Look(otherwise) => states::after_look(*otherwise, guard.look().await),
            State::Send(plan) => {
                let write = budget.write(|| send(&plan, guard, dynamo));
                let sent = match &budget.turns {
                    Some(turns) => Box::pin(turns.in_turn(&plan.writes, write)).await,
                    None => write.await,
                };
                states::after_send(plan, sent)
            }
            State::Pause(failure, next) => {
                budget.pause(failure).await?;
                *next
            }
            State::Work => return Ok(None),
            State::Settled(winner) => return Ok(Some(winner)),
            State::Failed(failure) => return Err(failure),
        }
    }
}

async fn send<G: Guard>(
    plan: &Plan,
    guard: &G,
    dynamo: &Dynamo,
) -> Result<Sent<G::Winner>, Failure> {
    // A refusal that could not be sent is found now, and not on the day that stock runs out.
    for refusal in plan.refusals() {
        guard.transaction(refusal).map_err(Failure::defect)?;
    }
    let (actions, ours) = guard.transaction(plan).map_err(Failure::defect)?;
    Ok(match dynamo.write(actions).await? {
        Sent::Committed(_) => Sent::Committed(ours),
        Sent::Taken(item) => Sent::Taken(guard.winner(item)?),
        Sent::Conditions { failed, invalid } => Sent::Conditions { failed, invalid },
    })
}
