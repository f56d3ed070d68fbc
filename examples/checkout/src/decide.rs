//! What each status of a PaymentIntent means for an order. The steps, the webhook and the timer
//! all ask here.

use crate::{
    shop::{Age, State},
    stripe::Status,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Ask Stripe to take the money.
    Confirm,
    /// Ask Stripe to cancel. If the buyer is paying at that moment, Stripe decides who was first.
    Cancel,
    /// The buyer or the bank has more to do.
    Wait,
    /// The bank has taken so long that a person has to ask it why.
    Investigate,
    MarkPaid,
    /// Put the stock back. Only a cancelled intent leads here, since any other could still be paid.
    Release,
    /// We have money for an order that we gave up, and a person has to refund it.
    Escalate,
    Nothing,
}

pub fn decide(order: State, intent: Status, age: Age) -> Action {
    match (order, intent) {
        (State::Held, Status::Succeeded) => Action::MarkPaid,
        (State::Held, Status::Canceled) => Action::Release,
        (State::Held, Status::Processing) if age == Age::Overdue => Action::Investigate,
        // The bank can take days, and the payment cannot be cancelled meanwhile.
        (State::Held, Status::Processing) => Action::Wait,
        // A buyer who has waited longer has left, and may have ordered again.
        (State::Held, Status::RequiresConfirmation) if age == Age::Fresh => Action::Confirm,
        (State::Held, Status::RequiresAction) if age < Age::Expired => Action::Wait,
        // The card has failed, or the time is up.
        (State::Held, _) => Action::Cancel,
        (State::Released, Status::Succeeded) => Action::Escalate,
        // Events come in any order, and a settled order stays settled.
        (State::Paid | State::Released, _) => Action::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, *};

    #[test]
    fn every_status_has_its_action() {
        for (status, if_held, if_released) in [
            (Status::RequiresConfirmation, [Confirm, Cancel, Cancel, Cancel], Nothing),
            (Status::RequiresAction, [Wait, Wait, Cancel, Cancel], Nothing),
            (Status::RequiresPaymentMethod, [Cancel; 4], Nothing),
            (Status::RequiresCapture, [Cancel; 4], Nothing),
            (Status::Processing, [Wait, Wait, Wait, Investigate], Nothing),
            (Status::Succeeded, [MarkPaid; 4], Escalate),
            (Status::Canceled, [Release; 4], Nothing),
        ] {
            let ages = [Age::Fresh, Age::Holding, Age::Expired, Age::Overdue];
            let actions = |state| ages.map(|age| decide(state, status, age));
            assert_eq!(actions(State::Held), if_held);
            assert_eq!(actions(State::Released), [if_released; 4]);
            assert_eq!(actions(State::Paid), [Nothing; 4]);
        }
    }
}
