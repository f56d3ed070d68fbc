//! Over HTTP: from a call to exactly one response.

use lambda_http::http::{HeaderMap, header::CONTENT_ENCODING};
use serde::Serialize;

use super::{
    call::Call,
    operation::{Begun, Operation, work_failed},
};
use crate::{
    Response,
    error::{BoxError, Error},
    http::{body, delivery::deliver},
    log::line::Outcome,
    work::{
        attempt::{Attempt, Reader},
        commit::Commit,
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
    /// runs again. Any other error is a 500: a refusal belongs in a [`Commit`].
    pub async fn run<T, W, F>(&self, call: Call, fields: Result<T, Error>, work: W) -> Response
    where
        T: Serialize + Clone,
        W: FnMut(T, Attempt) -> F,
        F: Future<Output = Result<Commit, BoxError>>,
    {
        let fields = fields.map_err(|error| blame_encoding(error, &call.headers));
        let (begun, actor, key) = self.begin(call);
        let request = actor.and_then(|actor| Ok((actor, key?, fields?)));
        let answer = self.settle(&begun, request, work).await.and_then(|(answered, is_replay)| {
            let response = deliver(answered, is_replay).map_err(Error::Defect)?;
            Ok(match is_replay {
                true => (Outcome::Replayed, response),
                false if response.status().is_client_error() => (Outcome::Refused, response),
                false => (Outcome::Created, response),
            })
        });
        self.respond(begun, answer)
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
            let reader = Reader {
                dynamo: self.settings().dynamo.clone(),
                budget: budget.clone(),
                actor: actor?,
            };
            let read = move || {
                let response = work(reader.clone());
                async {
                    let error = match response.await {
                        Ok(response) => return Ok(Ok(response)),
                        Err(error) => error,
                    };
                    // Nothing is stored, so here an error such as `NotFound` is the answer.
                    match error.downcast().map(|error| *error) {
                        Ok(error @ (Error::Unavailable(_) | Error::Defect(_))) => {
                            Err(work_failed(error.into()))
                        }
                        Ok(refusal) => Ok(Err(refusal)),
                        Err(other) => Err(work_failed(other)),
                    }
                }
            };
            budget.in_time(budget.retry(read)).await?
        };
        let answer = answer.await.map(|response| (Outcome::Read, response));
        self.respond(begun, answer)
    }

    /// Answers with `error` and logs it, for a request that reaches no work, such as a 405.
    pub fn reject(&self, call: Call, error: Error) -> Response {
        self.respond(self.begin(call).0, Err(error))
    }

    fn respond(&self, begun: Begun, answer: Result<(Outcome, Response), Error>) -> Response {
        let mut entry = begun.entry;
        match answer {
            Ok((outcome, response)) => {
                entry.status = response.status().as_u16();
                entry.end(outcome);
                response
            }
            Err(error) => {
                let mut problem = error.problem(Some(&entry.request_id));
                begun.keys.explain(&error, &mut problem.detail);
                let response = (self.shared.map_errors)(&error, problem);
                entry.status = response.status().as_u16();
                entry.fail(&error);
                response
            }
        }
    }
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
