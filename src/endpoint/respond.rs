//! Over HTTP: from a call to exactly one response.

use std::panic::{AssertUnwindSafe, catch_unwind};

use lambda_http::http::{HeaderMap, header::CONTENT_ENCODING};
use serde::Serialize;

use super::{
    call::Call,
    operation::{Begun, Operation},
};
use crate::{
    Response,
    error::{BoxError, Error},
    http::{body, delivery::deliver},
    log::line::Outcome,
    work::{
        attempt::{Attempt, Reader},
        commit::Commit,
        failed::{contained, failure_of},
    },
};

impl Operation {
    /// Commits the work's writes at most once for the call's actor and key, and answers with what
    /// was stored, or with a problem. It answers before the call's deadline.
    ///
    /// **The work may run several times**, here and in racing requests, and may be dropped at the
    /// deadline. It should only read. An effect outside DynamoDB is a [`Step`](crate::Step).
    ///
    /// `fields` is everything the client chose that the work depends on, path parameters
    /// included, or the error from parsing it. The same key with other fields gets a 409.
    ///
    /// If the work fails with [`Error::Unavailable`] or a temporary failure of a DynamoDB read, it
    /// runs again. [`Setback::retry_after`](crate::Setback::retry_after) is a 503 at once. Any other
    /// error, and a panic, is a 500: a refusal belongs in a [`Commit`].
    pub async fn run<T, W, F>(&self, call: Call, fields: Result<T, Error>, work: W) -> Response
    where
        T: Serialize + Clone,
        W: FnMut(T, Attempt) -> F,
        F: Future<Output = Result<Commit, BoxError>>,
    {
        let fields = fields.map_err(|error| blame_encoding(error, &call.headers));
        let (begun, actor, key) = self.begin(call);
        let request = actor.and_then(|actor| Ok((actor, key?, fields?)));
        let ending = self.settle(&begun, request, work).await;
        let outcome = ending.outcome();
        let answered = match ending.into_answer() {
            Ok(answered) => answered,
            Err(error) => return self.respond_with_problem(begun, outcome, error),
        };
        match deliver(answered, outcome == Outcome::Replayed) {
            Ok(response) if outcome == Outcome::Created && response.status().is_client_error() => {
                respond(begun, Outcome::Refused, response)
            }
            Ok(response) => respond(begun, outcome, response),
            Err(cause) => self.respond_with_problem(begun, Outcome::Defect, Error::Defect(cause)),
        }
    }

    /// Serves a request that writes nothing, such as a GET, with the same deadline, retries,
    /// problems and log line. It needs an actor but no key, and stores nothing.
    pub async fn read<W, F>(&self, call: Call, mut work: W) -> Response
    where
        W: FnMut(Reader) -> F,
        F: Future<Output = Result<Response, BoxError>>,
    {
        let (begun, actor, _) = self.begin(call);
        let budget = &begun.budget;
        let answer = async move {
            let reader = Reader::new(&self.settings().dynamo, budget, &actor?);
            let read = move || {
                let started = catch_unwind(AssertUnwindSafe(|| work(reader.clone())));
                async {
                    let error = match contained(started).await {
                        Ok(response) => return Ok(Ok(response)),
                        Err(error) => error,
                    };
                    // Nothing is stored, so here an error such as `NotFound` is the answer.
                    match error.downcast().map(|error| *error) {
                        Ok(error @ (Error::Unavailable(_) | Error::Defect(_))) => {
                            Err(failure_of(error.into()))
                        }
                        Ok(refusal) => Ok(Err(refusal)),
                        Err(other) => Err(failure_of(other)),
                    }
                }
            };
            budget.in_time(budget.retry(read)).await?
        };
        match answer.await {
            Ok(response) => respond(begun, Outcome::Read, response),
            Err(error) => self.respond_with_problem(begun, Outcome::of(&error), error),
        }
    }

    /// Answers with `error` and logs it, for a request that reaches no work, such as a 405.
    pub fn reject(&self, call: Call, error: Error) -> Response {
        self.respond_with_problem(self.begin(call).0, Outcome::of(&error), error)
    }

    fn respond_with_problem(&self, begun: Begun, outcome: Outcome, error: Error) -> Response {
        let mut entry = begun.entry;
        let mut problem = error.problem(Some(&entry.request_id));
        begun.keys.explain(&error, &mut problem.detail);
        let response = (self.shared.map_errors)(&error, problem);
        entry.status = response.status().as_u16();
        entry.fail(outcome, &error);
        response
    }
}

fn respond(mut begun: Begun, outcome: Outcome, response: Response) -> Response {
    begun.entry.status = response.status().as_u16();
    begun.entry.end(outcome);
    response
}

/// A body that did not parse, and says that it is compressed, is told so.
fn blame_encoding(error: Error, headers: &HeaderMap) -> Error {
    let said = headers.get(CONTENT_ENCODING).and_then(|value| value.to_str().ok());
    let said = said.unwrap_or_default().to_ascii_lowercase();
    let known =
        ["gzip", "deflate", "br", "zstd", "compress"].into_iter().find(|name| said.contains(name));
    match (error, known) {
        (Error::InvalidRequest(_), Some(encoding)) => body::encoded(encoding),
        (error, _) => error,
    }
}
