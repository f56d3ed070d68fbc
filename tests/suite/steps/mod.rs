//! Steps, in one process. The checkout example's tests have the real binary.

mod finisher;
mod money;
mod promises;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_sdk_dynamodb::types::Put;
use idempost::{Attempt, BoxError, Commit, Idempotency, Response, Run, Step, Tick};
use uuid::Uuid;

use crate::support::*;

/// The input is the amount. The provider treats some amounts as a card that goes wrong.
pub const CHARGE: Step<u32> = Step::new("charge");
const REFUND: Step<u32, ()> = Step::new("refund");
const DECLINED: u32 = 402;
const PANICS: u32 = 500;
const HANGS: u32 = 504;

#[derive(Default)]
pub struct Provider {
    pub is_down: bool,
    /// Each run's token, and whether it was told that it is the first.
    runs: Vec<(Uuid, bool)>,
    /// It never forgets a key.
    cents: HashMap<Uuid, i64>,
}

pub struct Till {
    pub shop: Shop,
    pub steps_table: String,
    pub provider: Arc<Mutex<Provider>>,
}

async fn move_money(
    provider: Arc<Mutex<Provider>>,
    cents: u32,
    sign: i64,
    run: Run,
) -> Result<(), BoxError> {
    provider.lock().unwrap().runs.push((run.token(), run.is_first()));
    match cents {
        PANICS => panic!("a bug"),
        HANGS => std::future::pending().await,
        _ if provider.lock().unwrap().is_down => Err("the provider is down".into()),
        DECLINED => Ok(()),
        _ => {
            provider.lock().unwrap().cents.insert(run.token(), sign * i64::from(cents));
            Ok(())
        }
    }
}

impl Till {
    pub async fn open(seats: u32) -> Self {
        let shop = Shop::open().await;
        shop.db
            .put(&shop.orders_table, [("pk", s("stock")), ("units", n(seats)), ("cents", n(50))])
            .await;
        Self { steps_table: shop.db.table(&["pk"]).await, shop, provider: Arc::default() }
    }

    pub fn idempotency(&self) -> Idempotency {
        self.with_steps(self.shop.idempotency())
    }

    pub fn with_steps(&self, idempotency: Idempotency) -> Idempotency {
        let (charges, refunds, table) =
            (self.provider.clone(), self.provider.clone(), self.shop.orders_table.clone());
        let charge = move |cents, run: Run| {
            let (charged, table) =
                (move_money(charges.clone(), cents, 1, run.clone()), table.clone());
            async move {
                charged.await?;
                let ticket = Put::builder()
                    .table_name(table)
                    .item("pk", s(run.token()))
                    .item("paid", n(cents));
                Ok(match cents {
                    DECLINED => Commit::new(response(402, "declined")),
                    _ => Commit::new(response(201, run.token().to_string())).write(ticket.build()?),
                })
            }
        };
        let refund = move |cents, run| {
            let refunded = move_money(refunds.clone(), cents, -1, run);
            async { refunded.await.map(Commit::new) }
        };
        idempotency.steps_table(&self.steps_table).step(&CHARGE, charge).step(&REFUND, refund)
    }

    /// Buys a seat for `offer` or, if that is 0, at the listed price.
    pub async fn buy(&self, key: impl ToString, offer: u32) -> Response {
        self.buy_on(&self.idempotency(), key, offer).await
    }

    pub async fn buy_on(
        &self,
        idempotency: &Idempotency,
        key: impl ToString,
        offer: u32,
    ) -> Response {
        let table = &self.shop.orders_table;
        let work = |offer, attempt: Attempt| async move {
            let listed = attempt.get(table, [("pk", s("stock"))]).await?.unwrap()["cents"]
                .as_n()
                .unwrap()
                .parse()?;
            let cents = if offer == 0 { listed } else { offer };
            Ok(Commit::next(&CHARGE, &cents).write_or(take_unit(table), response(422, "sold out")))
        };
        let patience =
            Duration::from_secs(if self.provider.lock().unwrap().is_down || offer == HANGS {
                1
            } else {
                10
            });
        idempotency.operation("buy").run(call(key).within(patience), Ok(offer), work).await
    }

    /// Leaves a background step.
    async fn leave_refund(&self, cents: u32) {
        let work = |(), _| async { Ok(Commit::new(response(202, ())).later(&REFUND, &cents)) };
        assert_eq!(
            self.idempotency().operation("refund").run(call(key()), Ok(()), work).await.status(),
            202
        );
    }

    /// Kills a request when its card has been charged, before it can say so.
    async fn crash_after_charge(&self, key: Uuid, offer: u32) {
        assert!(self.shop.db.wire().crash_at(4, false, self.buy(key, offer)).await.is_none());
        assert_eq!(self.steps().await.len(), 1);
    }

    async fn tick_after(&self, seconds: u64) -> Tick {
        self.shop.db.advance(Duration::from_secs(seconds));
        self.idempotency()
            .finish_steps(std::time::SystemTime::now() + Duration::from_secs(2))
            .await
            .unwrap()
    }

    pub async fn steps(&self) -> Vec<idempost::Item> {
        self.shop.db.items(&self.steps_table).await
    }

    fn runs(&self) -> Vec<(Uuid, bool)> {
        self.provider.lock().unwrap().runs.clone()
    }

    fn tokens(&self) -> usize {
        self.runs().iter().map(|run| run.0).collect::<BTreeSet<_>>().len()
    }

    /// What the provider holds, and what the table says was paid.
    async fn books(&self) -> (i64, i64) {
        let tickets = self.shop.orders().await;
        let booked =
            tickets.iter().filter_map(|item| item.get("paid")?.as_n().ok()?.parse::<i64>().ok());
        (self.provider.lock().unwrap().cents.values().sum(), booked.sum())
    }
}
