//! A whole function: its handlers, and each kind of event's way to one of them.

pub(crate) mod env;

use std::{fmt, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use lambda_http::{Context, LambdaEvent, Request, RequestExt};
use serde_json::value::{RawValue, to_raw_value};

use crate::gateway::{
    event::{self, Event, Trigger},
    reply, request, route,
};
use crate::{
    Response,
    endpoint::{call::Call, idempotency::Idempotency, operation::Operation},
    error::{BoxError, Error},
    events::{Batch, Change, Failures, Message, Records},
};

type Handler<In, Out> = Arc<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

/// Your handlers, as one function: on Lambda, on the local server, and in tests.
///
/// If its [`Idempotency`] has a steps table, it is also the finisher: it takes that table's
/// stream, and any scheduled event.
#[derive(Clone)]
#[must_use]
pub struct Function {
    /// Answers and logs what reaches no handler.
    unrouted: Operation,
    http: Option<Handler<Request, Response>>,
    queue: Option<Handler<Batch<Message>, Failures>>,
    stream: Option<Handler<Batch<Change>, Failures>>,
}

fn erase<In, F>(handler: impl Fn(In) -> F + Send + Sync + 'static) -> Option<Handler<In, F::Output>>
where
    F: Future + Send + 'static,
{
    Some(Arc::new(move |input| handler(input).boxed()))
}

impl Function {
    /// A function with no handlers yet. It logs, maps errors and finishes steps as `idempotency` says.
    pub fn new(idempotency: &Idempotency) -> Self {
        Self { unrouted: idempotency.operation("unrouted"), http: None, queue: None, stream: None }
    }

    /// Takes requests from HTTP APIs, REST APIs, Function URLs and load balancers.
    pub fn http<F>(self, handler: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        Self { http: erase(handler), ..self }
    }

    /// Takes batches from SQS.
    pub fn queue<F>(self, handler: impl Fn(Batch<Message>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Failures> + Send + 'static,
    {
        Self { queue: erase(handler), ..self }
    }

    /// Takes batches from the streams of your own tables.
    pub fn stream<F>(self, handler: impl Fn(Batch<Change>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Failures> + Send + 'static,
    {
        Self { stream: erase(handler), ..self }
    }

    /// Answers one HTTP request.
    pub async fn handle(&self, request: Request) -> Response {
        let Some(handler) = &self.http else {
            return self.reject(&request, Error::NotFound("This function takes no HTTP requests."));
        };
        let (request, slashes) = route::as_matched(request);
        route::rebase_location(handler(request).await, slashes)
    }

    /// Answers one Lambda event. An HTTP event always gets a response. One that no handler takes
    /// gets an error, and a log line.
    pub async fn invoke(
        &self,
        event: &RawValue,
        context: Context,
    ) -> Result<Box<RawValue>, BoxError> {
        let (json, id) = (event, context.request_id.clone());
        let refuse = |why: &str| self.refuse(&id, why);
        let event = Event::new(Some(json));
        let failures = match event.trigger().map_err(refuse)? {
            Trigger::Http(gateway) => {
                let (request, unreadable) = request::build(&event, gateway);
                let request = request.with_lambda_context(context);
                let response = match unreadable {
                    Some(detail) => self.reject(&request, Error::invalid(detail)),
                    None => self.handle(request).await,
                };
                return Ok(reply::write(response, gateway)?);
            }
            Trigger::Queue => {
                let handler = self
                    .queue
                    .as_ref()
                    .ok_or_else(|| refuse("it is from SQS, and there is no queue handler"))?;
                handler(LambdaEvent::new(
                    event::records(json).map_err(|why| refuse(&why))?,
                    context,
                ))
                .await
            }
            Trigger::Stream => {
                let records = event::records(json).map_err(|why| refuse(&why))?;
                self.take_stream(LambdaEvent::new(records, context)).await.map_err(refuse)?
            }
            Trigger::Schedule if self.has_steps() => {
                let finisher = self.idempotency().finisher(&id, context.deadline());
                return Ok(to_raw_value(&Box::pin(finisher.tick()).await?)?);
            }
            Trigger::Schedule => {
                return Err(refuse("it is from a schedule, and there is no steps table"));
            }
            Trigger::EmptyBatch => Failures::default(),
        };
        Ok(to_raw_value(&failures)?)
    }

    async fn take_stream(&self, batch: Batch<Change>) -> Result<Failures, &'static str> {
        let Records { records } = &batch.payload;
        // The variable may hold the table's ARN.
        let steps_table =
            self.idempotency().settings.steps_table.as_deref().and_then(|t| t.rsplit('/').next());
        if records.first().map(Change::table) != steps_table {
            let handler = self
                .stream
                .as_ref()
                .ok_or("it is from a table's stream, and there is no stream handler")?;
            return Ok(handler(batch).await);
        }
        let left = records.iter().filter_map(Change::background_step).collect();
        let finisher =
            self.idempotency().finisher(&batch.context.request_id, batch.context.deadline());
        // What fails is left for the schedule, so that it cannot block the shard.
        Box::pin(finisher.run(left)).await;
        Ok(Failures::default())
    }

    pub(crate) fn idempotency(&self) -> &Idempotency {
        &self.unrouted.shared
    }

    pub(crate) fn has_steps(&self) -> bool {
        self.idempotency().settings.steps_table.is_some()
    }

    pub(crate) fn reject(&self, request: &Request, error: Error) -> Response {
        self.unrouted.reject(Call::from_lambda(request), error)
    }

    pub(crate) fn refuse(&self, request_id: &str, why: &str) -> BoxError {
        let message = format!("this function cannot take the event: {why}");
        self.idempotency().settings.log.failure(
            self.unrouted.name,
            request_id,
            &Error::Defect(message.clone().into()),
        );
        message.into()
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(self.idempotency()).finish()
    }
}
