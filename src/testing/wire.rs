//! Faults between the SDK and the database.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use super::conflicts::Conflicts;

const TRANSACTION: &str = "TransactWriteItems";

/// When a call takes effect, and what its caller gets instead of the real reply.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The call never reaches the database.
    Before(Reply),
    /// The call takes effect, and its reply is lost.
    After(Reply),
    /// The call is held back until [`Wire::land_late`].
    Late(Reply),
}

/// What a caller gets under a [`Fault`].
#[derive(Clone, Debug)]
pub enum Reply {
    /// The connection is reset.
    Reset,
    /// Nothing, ever.
    Hang,
    /// An HTTP status and one of DynamoDB's error codes, such as `(400, "ThrottlingException")`.
    Error(u16, &'static str),
    /// A cancelled transaction, with a reason for each action. The record is the first.
    Cancelled(Vec<&'static str>),
}

/// A connector beneath the SDK client that counts calls, injects faults and stages races.
#[derive(Clone)]
pub struct Wire(Arc<Shared>);

struct Shared {
    database: SharedHttpConnector,
    conflicts: Conflicts,
    state: Mutex<State>,
}

type Plan = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    queued: VecDeque<Fault>,
    plan: Option<Plan>,
    calls: BTreeMap<String, usize>,
    late: Vec<HttpRequest>,
    /// One handle for each transaction that a race still waits for.
    start_line: Vec<Arc<Barrier>>,
}

impl Wire {
    /// A wire to `database`. [`TestDb`](super::TestDb) makes its own.
    pub fn new(database: impl HttpConnector + 'static) -> Self {
        let database = SharedHttpConnector::new(database);
        Self(Arc::new(Shared {
            database,
            conflicts: Conflicts::default(),
            state: Mutex::default(),
        }))
    }

    /// The next transaction takes effect, but its caller sees a reset connection.
    pub fn lose_next_reply(&self) {
        self.fail_next_transaction(Fault::After(Reply::Reset));
    }

    /// The next transaction meets `fault`. Call it again to queue a fault for the one after.
    pub fn fail_next_transaction(&self, fault: Fault) {
        self.state().queued.push_back(fault);
    }

    /// Asks `plan` about every call from now on, by its operation's name, such as `GetItem`.
    /// Replaces any earlier plan. Queued faults come first.
    pub fn inject(&self, plan: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        self.state().plan = Some(Box::new(plan));
    }

    /// Ends the injected faults.
    pub fn heal(&self) {
        let mut state = self.state();
        state.plan = None;
        state.queued.clear();
    }

    /// Holds the next `callers` transactions until all have arrived, so that every look-up has
    /// missed, and from then on [models conflicts](Self::model_conflicts).
    ///
    /// A refusal is a transaction too. With too few callers there is no race: they time out, and
    /// their resends make up the number.
    pub fn race(&self, callers: usize) {
        self.0.conflicts.duration.lock().unwrap().get_or_insert(Duration::from_millis(5));
        let barrier = Arc::new(Barrier::new(callers));
        self.state().start_line = vec![barrier; callers];
    }

    /// Makes each transaction hold its items for `duration`. As on AWS, one that meets another is
    /// cancelled with `TransactionConflict`, and sometimes both are.
    pub fn model_conflicts(&self, duration: Duration) {
        *self.0.conflicts.duration.lock().unwrap() = Some(duration);
    }

    /// Names a table's key attributes, so that two puts of one item are seen to conflict.
    /// [`TestDb::table`](super::TestDb::table) does this.
    pub fn know_table(&self, table: &str, keys: &[&str]) {
        let keys = keys.iter().map(ToString::to_string).collect();
        self.0.conflicts.keys.lock().unwrap().insert(table.into(), keys);
    }

    /// Delivers the calls that [`Fault::Late`] held back, and says how many there were.
    pub async fn land_late(&self) -> usize {
        let late = std::mem::take(&mut self.state().late);
        let count = late.len();
        for request in late {
            self.deliver(request).await.expect("the database answers");
        }
        count
    }

    /// How many calls of each operation have been made since this was last asked.
    pub fn take_calls(&self) -> BTreeMap<String, usize> {
        std::mem::take(&mut self.state().calls)
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let fault = {
            let mut state = self.state();
            *state.calls.entry(operation(&request).into()).or_default() += 1;
            let queued = state.queued.pop_front_if(|_| operation(&request) == TRANSACTION);
            queued.or_else(|| state.plan.as_mut()?(operation(&request)))
        };
        match fault {
            None => self.deliver(request).await,
            Some(Fault::Before(reply)) => reply.give().await,
            Some(Fault::After(reply)) => {
                self.deliver(request).await?;
                reply.give().await
            }
            Some(Fault::Late(reply)) => {
                self.state().late.push(request);
                reply.give().await
            }
        }
    }

    async fn deliver(&self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        if operation(&request) != TRANSACTION {
            return self.0.database.call(request).await;
        }
        let (shared, start_line) = (self.0.clone(), self.state().start_line.pop());
        // Spawned, because a transaction goes on when its caller gives up.
        let transaction = tokio::spawn(async move {
            if let Some(barrier) = start_line {
                barrier.wait().await;
            }
            let body = request.body().bytes().unwrap_or_default().to_vec();
            match shared.conflicts.run(&body, async { shared.database.call(request).await }).await {
                Ok(answer) => answer,
                Err(reasons) => Reply::Cancelled(reasons).give().await,
            }
        });
        transaction.await.map_err(|error| ConnectorError::other(error.into(), None))?
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }
}

fn operation(request: &HttpRequest) -> &str {
    let target = request.headers().get("x-amz-target").unwrap_or_default();
    target.rsplit('.').next().unwrap_or_default()
}

impl Reply {
    async fn give(self) -> Result<HttpResponse, ConnectorError> {
        let (status, code, reasons) = match self {
            Self::Reset => {
                return Err(ConnectorError::io(
                    std::io::Error::from(std::io::ErrorKind::ConnectionReset).into(),
                ));
            }
            Self::Hang => return std::future::pending().await,
            Self::Error(status, code) => (status, code, Vec::new()),
            Self::Cancelled(reasons) => (400, "TransactionCanceledException", reasons),
        };
        let body = json!({
            "__type": format!("com.amazonaws.dynamodb.v20120810#{code}"),
            "Message": format!("injected {code} {reasons:?}"),
            "CancellationReasons": reasons.iter().map(|code| json!({ "Code": code, "Message": format!("because of {code}") })).collect::<Value>(),
        });
        Ok(HttpResponse::new(status.try_into().expect("an HTTP status"), body.to_string().into()))
    }
}

impl HttpConnector for Wire {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Wire")
    }
}
