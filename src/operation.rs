//! An endpoint's entry points: from a call to exactly one response and one log line.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use lambda_http::http::HeaderValue;
use serde::Serialize;
use tokio::time::Instant;

use crate::{
    Actor, Attempt, BoxError, Call, Commit, Error, Idempotency, Key, LogLine, Outcome, Reader,
    Record, Response,
    budget::Budget,
    failure,
    fingerprint::fingerprint,
    protocol::{Protocol, Settled},
    record::REPLAYED,
    scope::Scope,
};

/// One endpoint, made by [`Idempotency::operation`]. Cheap to clone.
#[derive(Clone)]
pub struct Operation {
    pub(crate) settings: Arc<Idempotency>,
    pub(crate) name: &'static str,
}

impl Operation {
    /// Commits the work's writes at most once for the call's actor and key, and answers with what
    /// was stored, or with a problem. It answers before the call's deadline.
    ///
    /// **The work may run several times**, here and in racing requests, and may be dropped at the
    /// deadline. It should only read. For an effect outside DynamoDB, see [`Attempt::token`].
    ///
    /// `fields` is everything the client chose that the work depends on, path parameters
    /// included, or the error from parsing it. The same key with other fields gets a 409.
    ///
    /// If the work fails with [`Error::Unavailable`] or a passing failure of a DynamoDB read, it
    /// runs again. Any other error is a 500: a refusal belongs in a [`Commit`].
    pub async fn run<T, W, F>(&self, call: Call, fields: Result<T, Error>, mut work: W) -> Response
    where
        T: Serialize + Clone,
        W: FnMut(T, Attempt) -> F,
        F: Future<Output = Result<Commit, BoxError>>,
    {
        let request = Request::new(self, &call);
        let settled = async {
            let scope = Arc::new(Scope::new(call.actor?, self.name, call.key?));
            let fields = fields?;
            let protocol = Protocol {
                settings: &self.settings,
                budget: &request.budget,
                scope: &scope,
                hash: fingerprint(&fields)?,
                request_id: &call.request_id,
                now: whole_seconds(self.settings.table.now()),
            };
            let attempt = Attempt {
                reader: request.reader(scope.actor.clone()),
                scope: scope.clone(),
                now: protocol.now,
            };
            let work = move || {
                let commit = work(fields.clone(), attempt.clone());
                async { commit.await.map_err(work_failed) }
            };
            request.budget.spend(protocol.run(work)).await
        };
        let answer = settled.await.map(|settled| match settled {
            Settled::Written(record) if record.response.status().is_client_error() => {
                (Outcome::Refused, record.into_response())
            }
            Settled::Written(record) => (Outcome::Created, record.into_response()),
            Settled::Replayed(record) => {
                let mut response = record.into_response();
                response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
                (Outcome::Replayed, response)
            }
        });
        request.finish(&call.request_id, answer)
    }

    /// Serves a request that writes nothing, such as a GET, with the same deadline, retries,
    /// problems and log line. It needs an actor but no key, and stores nothing.
    pub async fn read<W, F>(&self, call: Call, mut work: W) -> Response
    where
        W: FnMut(Reader) -> F,
        F: Future<Output = Result<Response, BoxError>>,
    {
        let request = Request::new(self, &call);
        let answer = async {
            let reader = request.reader(call.actor?);
            retry(&request.budget, || work(reader.clone())).await
        };
        let answer = answer.await.map(|response| (Outcome::Read, response));
        request.finish(&call.request_id, answer)
    }

    /// Answers with `error` and logs it, for a request that reaches no work, such as a 405.
    pub fn reject(&self, call: Call, error: Error) -> Response {
        Request::new(self, &call).finish(&call.request_id, Err(error))
    }

    /// Reads what is stored for an actor and key, even if it has expired. Gives up after five seconds.
    pub async fn inspect(&self, actor: Actor, key: Key) -> Result<Option<Record>, Error> {
        let (table, scope) = (&self.settings.table, Scope::new(actor, self.name, key));
        let budget = Budget::new(Instant::now(), Duration::from_secs(5));
        let item =
            retry(&budget, || async { Ok(table.get_record(&scope, &budget).await?) }).await?;
        item.map(|item| Record::decode(item, &table.ttl)).transpose().map_err(Error::Defect)
    }
}

async fn retry<T, F>(budget: &Budget, mut read: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, BoxError>>,
{
    let retries = async {
        loop {
            match read().await.map_err(failure::of_read) {
                Err(Error::Unavailable(cause)) => budget.pause(cause).await,
                answer => return answer,
            }
        }
    };
    budget.spend(retries).await
}

fn work_failed(error: BoxError) -> Error {
    match failure::of_read(error) {
        error @ (Error::Unavailable(_) | Error::Defect(_)) => error,
        // Unstored, it would say "no" while a twin's send may still land.
        refusal => Error::defect(format!(
            "the work failed with `{}`; to refuse a request, return a Commit",
            refusal.code()
        )),
    }
}

fn whole_seconds(time: SystemTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}

/// What a request needs from its start to its log line.
struct Request<'a> {
    operation: &'a Operation,
    budget: Arc<Budget>,
    started: Instant,
    actor: Option<Actor>,
    key: Option<Key>,
}

impl<'a> Request<'a> {
    fn new(operation: &'a Operation, call: &Call) -> Self {
        Self {
            operation,
            budget: Arc::new(Budget::new(call.started, call.timeout)),
            started: call.started,
            actor: call.actor.as_ref().ok().cloned(),
            key: call.key.as_ref().ok().copied(),
        }
    }

    fn reader(&self, actor: Actor) -> Reader {
        Reader { settings: self.operation.settings.clone(), budget: self.budget.clone(), actor }
    }

    fn finish(self, request_id: &str, answer: Result<(Outcome, Response), Error>) -> Response {
        let settings = &self.operation.settings;
        let (outcome, response, error) = match answer {
            Ok((outcome, response)) => (outcome, response, None),
            Err(error) => {
                let response = (settings.map_errors)(&error, error.problem(request_id));
                (Outcome::of(&error), response, Some(error))
            }
        };
        (settings.log)(&LogLine {
            outcome,
            status: response.status().as_u16(),
            code: error.as_ref().map(Error::code),
            operation: self.operation.name,
            actor: self.actor.as_ref().map(Actor::as_str),
            key: self.key,
            request_id,
            attempts: self.budget.attempts(),
            duration_ms: self.started.elapsed().as_micros() as f64 / 1000.0,
            cause: error.as_ref().and_then(Error::causes),
            namespace: &settings.namespace,
        });
        response
    }
}
