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
use tokio::sync::{Barrier, oneshot};

use super::{
    conflicts::Conflicts,
    fault::{Fault, Reply},
};

/// A connector beneath the SDK client that counts calls, injects faults and stages races.
///
/// To it, any commit is a transaction: a record that is put alone too.
#[derive(Clone)]
pub struct Wire(Arc<Shared>);

struct Shared {
    database: SharedHttpConnector,
    conflicts: Conflicts,
    state: Mutex<State>,
}

type Plan = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

type Delay = Box<dyn FnMut(&str) -> Duration + Send>;

/// How many calls are to pass before a crash, whether that call lands, and whom to tell.
struct Crash(usize, bool, oneshot::Sender<()>);

#[derive(Default)]
struct State {
    delay: Option<Delay>,
    crash: Option<Crash>,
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

    /// Makes each reply, a fault's too, as late as `delay` says for its operation's name.
    pub fn slow(&self, delay: impl FnMut(&str) -> Duration + Send + 'static) {
        self.state().delay = Some(Box::new(delay));
    }

    /// Drops `request` at its `call`th call from now, counting from 1, as a killed process would.
    /// That call takes effect only if `lands`. Gives the request's output if it makes fewer calls.
    pub async fn crash_at<T>(
        &self,
        call: usize,
        lands: bool,
        request: impl Future<Output = T>,
    ) -> Option<T> {
        let (crash, crashed) = oneshot::channel();
        self.state().crash =
            Some(Crash(call.checked_sub(1).expect("calls count from 1"), lands, crash));
        let output = tokio::select! {
            output = request => Some(output),
            Ok(()) = crashed => None,
        };
        self.state().crash = None;
        output
    }

    /// Ends the injected faults and delays.
    pub fn heal(&self) {
        let mut state = self.state();
        state.plan = None;
        state.delay = None;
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
    /// cancelled with `TransactionConflict`. If they share two items or more, sometimes both are.
    pub fn model_conflicts(&self, duration: Duration) {
        *self.0.conflicts.duration.lock().unwrap() = Some(duration);
    }

    /// Names a table's key attributes, so that two puts of one item are seen to conflict.
    /// [`TestDb::table`](super::TestDb::table) does this.
    pub fn know_table(&self, table: &str, keys: &[&str]) {
        let keys = keys.iter().map(|key| key.trim_end_matches(":N").to_owned()).collect();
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
        let name = operation(&request).to_owned();
        let is_put = operation(&request) == "PutItem";
        let (crash, fault, delay) = {
            let mut state = self.state();
            *state.calls.entry(name.clone()).or_default() += 1;
            let crash = state
                .crash
                .take_if(|Crash(calls, ..)| std::mem::replace(calls, calls.saturating_sub(1)) == 0);
            let queued = state.queued.pop_front_if(|_| is_commit(&request));
            let fault = queued.or_else(|| state.plan.as_mut()?(&name));
            (crash, fault, state.delay.as_mut().map(|delay| delay(&name)))
        };
        if let Some(Crash(_, lands, crash)) = crash {
            if lands {
                self.deliver(request).await?;
            }
            let _ = crash.send(());
            return std::future::pending().await;
        }
        let due = delay.map(|delay| tokio::time::Instant::now() + delay);
        let reply = match fault {
            None => self.deliver(request).await,
            Some(Fault::Before(reply)) => reply.give(is_put).await,
            Some(Fault::After(reply)) => {
                self.deliver(request).await?;
                reply.give(is_put).await
            }
            Some(Fault::Late(reply)) => {
                self.state().late.push(request);
                reply.give(is_put).await
            }
        };
        if let Some(due) = due {
            tokio::time::sleep_until(due).await;
        }
        reply
    }

    async fn deliver(&self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        if !is_commit(&request) {
            return self.0.database.call(request).await;
        }
        let shared = self.0.clone();
        let start_line = self.state().start_line.pop();
        // Spawned, because a transaction goes on when its caller gives up.
        let transaction = tokio::spawn(async move {
            if let Some(barrier) = start_line {
                barrier.wait().await;
            }
            let body = request.body().bytes().unwrap_or_default().to_vec();
            let is_put = operation(&request) == "PutItem";
            match shared.conflicts.run(&body, async { shared.database.call(request).await }).await {
                Ok(answer) => answer,
                Err(reasons) => Reply::Cancelled(reasons).give(is_put).await,
            }
        });
        transaction.await.map_err(|error| ConnectorError::other(error.into(), None))?
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }
}

/// DynamoDB's name for the call or, on a wire to any other server, the end of its path.
fn operation(request: &HttpRequest) -> &str {
    let target = request.headers().get("x-amz-target").unwrap_or(request.uri());
    target.rsplit(['.', '/']).next().unwrap_or_default()
}

fn is_commit(request: &HttpRequest) -> bool {
    let body = || str::from_utf8(request.body().bytes().unwrap_or_default()).unwrap_or_default();
    match operation(request) {
        "PutItem" => body().contains(r#""idempost":{"M""#),
        other => other == "TransactWriteItems",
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
