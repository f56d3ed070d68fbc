//! Steps, in one process. The checkout example's tests have the real binary.

mod calls;
mod finisher;
mod money;
mod promises;
mod setbacks;
mod timers;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use aws_sdk_dynamodb::types::Put;
use idempost::{Attempt, BoxError, Commit, Idempotency, Response, Run, Step, Tick};
use uuid::Uuid;

use crate::support::{provider::*, *};

/// The input is the amount. The provider treats some amounts as a card that goes wrong.
pub const CHARGE: Step<u32> = Step::new("charge");
pub const REFUND: Step<u32, ()> = Step::new("refund");

pub struct Till {
    pub shop: Shop,
    pub steps_table: String,
    pub timers_table: String,
    pub provider: Provider,
}

impl Till {
    pub async fn open(seats: u32) -> Self {
        let shop = Shop::open().await;
        shop.db
            .put(&shop.orders_table, [("pk", s("stock")), ("units", n(seats)), ("cents", n(50))])
            .await;
        Self {
            steps_table: shop.db.table(&["pk"]).await,
            timers_table: shop.db.table(&["pk", "sk"]).await,
            shop,
            provider: Provider::default(),
        }
    }

    pub fn idempotency(&self) -> Idempotency {
        self.with_steps(self.shop.idempotency())
    }

    pub fn with_steps(&self, idempotency: Idempotency) -> Idempotency {
        let table = self.shop.orders_table.clone();
        let charge = move |provider: Provider, cents: u32, run: Run| {
            let ticket = Put::builder().table_name(&table).item("pk", s(run.token()));
            async move {
                run.once(|| provider.call(cents.into(), &run)).await?;
                let paid = Commit::new(response(201, run.token().to_string()));
                Ok(match cents {
                    DECLINED => Commit::new(response(402, "declined")),
                    _ => paid.write(ticket.item("paid", n(cents)).build()?),
                })
            }
        };
        let refund = async |provider: Provider, cents: u32, run: Run| {
            run.once(|| provider.call(-i64::from(cents), &run)).await.map(Commit::new)
        };
        idempotency
            .steps_table(&self.steps_table)
            .timers_table(&self.timers_table)
            .step_with(&CHARGE, &self.provider, charge)
            .step_with(&REFUND, &self.provider, refund)
    }

    /// A request whose work returns `commit`.
    pub async fn ask(
        idempotency: &Idempotency,
        key: Uuid,
        commit: impl Fn() -> Commit,
    ) -> Response {
        let call = call(key).within(Duration::from_secs(5));
        idempotency.operation("test").run(call, Ok(()), async |(), _| Ok(commit())).await
    }

    /// The lines of steps' runs that were logged as defects.
    fn defects(&self) -> usize {
        let log = self.shop.log();
        log.iter().filter(|line| line["outcome"] == "defect" && line["step"].is_string()).count()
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
        let patience = Duration::from_secs(if self.provider.books().is_down || offer == HANGS {
            1
        } else {
            10
        });
        idempotency.operation("buy").run(call(key).within(patience), Ok(offer), work).await
    }

    /// Leaves a background step.
    pub async fn leave_refund(&self, cents: u32) {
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

    pub async fn tick_after(&self, seconds: u64) -> Tick {
        self.shop.db.advance(Duration::from_secs(seconds));
        self.idempotency().finish_steps(soon()).await.unwrap()
    }

    pub async fn steps(&self) -> Vec<idempost::Item> {
        self.shop.db.items(&self.steps_table).await
    }

    pub fn runs(&self) -> Vec<(Uuid, bool)> {
        self.provider.books().calls.clone()
    }

    fn tokens(&self) -> usize {
        self.runs().iter().map(|run| run.0).collect::<BTreeSet<_>>().len()
    }

    /// What the provider holds, and what the table says was paid.
    async fn books(&self) -> (i64, i64) {
        let tickets = self.shop.orders().await;
        let booked =
            tickets.iter().filter_map(|item| item.get("paid")?.as_n().ok()?.parse::<i64>().ok());
        (self.provider.books().cents.values().sum(), booked.sum())
    }
}

pub fn accepted() -> Commit {
    Commit::new(response(202, ()))
}
