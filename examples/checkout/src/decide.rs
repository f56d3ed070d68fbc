//! What each status of a PaymentIntent means for an order. The steps, the webhook and the timer
//! all ask here.

use crate::{shop::State, stripe::Status};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Ask Stripe to take the money.
    Confirm,
    /// Ask Stripe to cancel. If the buyer is paying at that moment, Stripe decides who was first.
    Cancel,
    /// The buyer or the bank has more to do.
    Wait,
    MarkPaid,
    /// Put the stock back. Only a cancelled intent leads here, since any other could still be paid.
    Release,
    /// We have money for an order that we gave up, and a person has to refund it.
    Escalate,
    Nothing,
}

pub fn decide(order: State, intent: Status, hold_is_over: bool) -> Action {
    match (order, intent) {
        (State::Held, Status::Succeeded) => Action::MarkPaid,
        (State::Held, Status::Canceled) => Action::Release,
        // A bank debit can take days, and cannot be cancelled.
        (State::Held, Status::Processing) => Action::Wait,
        (State::Held, Status::RequiresConfirmation) if !hold_is_over => Action::Confirm,
        (State::Held, Status::RequiresAction) if !hold_is_over => Action::Wait,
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
        for (status, within_the_hold, afterwards, if_released) in [
            (Status::RequiresConfirmation, Confirm, Cancel, Nothing),
            (Status::RequiresAction, Wait, Cancel, Nothing),
            (Status::RequiresPaymentMethod, Cancel, Cancel, Nothing),
            (Status::RequiresCapture, Cancel, Cancel, Nothing),
            (Status::Processing, Wait, Wait, Nothing),
            (Status::Succeeded, MarkPaid, MarkPaid, Escalate),
            (Status::Canceled, Release, Release, Nothing),
        ] {
            let actions = |state| [false, true].map(|is_over| decide(state, status, is_over));
            assert_eq!(actions(State::Held), [within_the_hold, afterwards]);
            assert_eq!(actions(State::Released), [if_released; 2]);
            assert_eq!(actions(State::Paid), [Nothing; 2]);
        }
    }
}
