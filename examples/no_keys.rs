//! A bank that has no idempotency keys: only a step's first run sends, and any other looks the
//! payment up. A charge that never arrived is refused. A refund that never arrived waits for a person.
//!
//!     cargo run --example no_keys

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use idempost::{
    BoxError, Call, Commit, Idempotency, Run, Setback, StatusCode, Step, json_response,
    testing::{TestDb, post},
};
use uuid::Uuid;

const CHARGE: Step<i64> = Step::new("charge");
const REFUND: Step<i64, ()> = Step::new("refund");
/// Longer than the function's timeout and the bank's slowest payment together.
const SLOWEST: Duration = Duration::from_mins(5);

/// Whether the payment was made. It is sent at most once.
async fn pay(bank: &Bank, cents: i64, run: &Run) -> Result<bool, BoxError> {
    if run.is_first() {
        return match bank.send(run.token(), cents) {
            Ok(()) => Ok(true),
            Err(Fault::Refused) => Err(Setback::not_sent("the connection was refused").into()),
            Err(_) => Err("the connection was reset".into()),
        };
    }
    match bank.has(run.token()) {
        false if run.since_first() < SLOWEST => Err("the payment may still be on its way".into()),
        found => Ok(found),
    }
}

/// The buyer can try again, so a charge that was never made ends in a refusal.
async fn charge(bank: Bank, cents: i64, run: Run) -> Result<Commit, BoxError> {
    let is_paid = run.once(|| pay(&bank, cents, &run)).await?;
    let status = if is_paid { StatusCode::CREATED } else { StatusCode::PAYMENT_REQUIRED };
    Ok(Commit::new(json_response(status, &())?))
}

/// We owe this money, so it ends in a payment or in a parked step.
async fn refund(bank: Bank, cents: i64, run: Run) -> Result<Commit<()>, BoxError> {
    let call = async || match pay(&bank, -cents, &run).await? {
        true => Ok(()),
        false => Err(Setback::needs_person("the bank has no such refund: pay it by hand").into()),
    };
    run.once(call).await?;
    Ok(Commit::new(()))
}

/// It pays as often as it is asked to, and can look a payment up by its reference.
#[derive(Clone, Default)]
struct Bank {
    payments: Arc<Mutex<Vec<(Uuid, i64)>>>,
    next_fault: Arc<Mutex<Option<Fault>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Refused,
    RequestLost,
    ReplyLost,
}

impl Bank {
    fn send(&self, reference: Uuid, cents: i64) -> Result<(), Fault> {
        let fault = self.next_fault.lock().unwrap().take();
        if matches!(fault, None | Some(Fault::ReplyLost)) {
            self.payments.lock().unwrap().push((reference, cents));
        }
        fault.map_or(Ok(()), Err)
    }

    fn has(&self, reference: Uuid) -> bool {
        self.payments.lock().unwrap().iter().any(|payment| payment.0 == reference)
    }
}

/// Twenty minutes of the finisher. Gives the number of parked steps.
async fn ticks(db: &TestDb, idempotency: &Idempotency) -> Result<usize, BoxError> {
    let mut parked = 0;
    for _ in 0..20 {
        db.advance(Duration::from_mins(1));
        let deadline = SystemTime::now() + Duration::from_secs(10);
        parked = idempotency.finish_steps(deadline).await?.parked_steps;
    }
    Ok(parked)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    for (fault, expected) in [
        (Fault::Refused, (201, 2, 0)),
        (Fault::ReplyLost, (201, 2, 0)),
        (Fault::RequestLost, (402, 0, 1)),
    ] {
        let db = TestDb::start();
        let bank = Bank::default();
        let idempotency = db.idempotency().await.steps_table(db.table(&["pk"]).await);
        let idempotency =
            idempotency.step_with(&CHARGE, &bank, charge).step_with(&REFUND, &bank, refund);
        let idempotency = idempotency.log_to(|_| {});
        let request = post("/", "alice", Uuid::new_v4(), "");
        let call = || Call::from_lambda(&request).within(Duration::from_secs(2));

        let buy = idempotency.operation("buy");
        let work = async |(), _| Ok(Commit::next(&CHARGE, &500));
        *bank.next_fault.lock().unwrap() = Some(fault);
        buy.run(call(), Ok(()), work).await;
        ticks(&db, &idempotency).await?;
        let status = buy.run(call(), Ok(()), work).await.status().as_u16();

        let work = async |(), _| {
            Ok(Commit::new(json_response(StatusCode::ACCEPTED, &())?).later(&REFUND, &500))
        };
        *bank.next_fault.lock().unwrap() = Some(fault);
        idempotency.operation("refund").run(call(), Ok(()), work).await;
        let parked = ticks(&db, &idempotency).await?;

        let payments = bank.payments.lock().unwrap().len();
        println!(
            "{fault:?}: the charge got a {status}, with {payments} payments in all and {parked} refunds parked"
        );
        assert_eq!((status, payments, parked), expected);
    }
    Ok(())
}

#[test]
fn a_charge_ends_paid_or_refused_and_a_refund_paid_or_parked() -> Result<(), BoxError> {
    main()
}
