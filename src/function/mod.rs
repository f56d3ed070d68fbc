//! A whole function: its handlers, and each kind of event's way to one of them.

pub(crate) mod aws;
pub(crate) mod env;

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use lambda_http::{Context, LambdaEvent, Request, RequestExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};
use tracing::{Instrument, Span};

use crate::{
    Response,
    endpoint::{call::Call, idempotency::Idempotency, operation::Operation},
    error::{BoxError, Error},
    events::{self, Batch, Change, Delivery, Failures, Message, Records},
    gateway::{
        event::{Event, Trigger},
        reply, request, route,
    },
};

type Handler<In, Out> = Arc<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;
type Answer = Result<Box<RawValue>, BoxError>;

/// Your handlers, as one function: on Lambda, on the local server, and in tests.
///
/// If its [`Idempotency`] has a steps table, it is also the finisher: it takes that table's
/// stream, and ticks on the event `{"idempost": "tick"}`. A function without an
/// [`event`](Self::event) handler has no other use for a schedule, and ticks on any.
#[derive(Clone)]
#[must_use]
pub struct Function {
    /// Answers and logs what reaches no handler.
    unrouted: Operation,
    http: Option<Handler<Request, Response>>,
    queue: Option<Handler<Batch<Message>, Failures>>,
    stream: Option<Handler<Batch<Change>, Failures>>,
    event: Option<Handler<events::Event, Answer>>,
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
        Self {
            unrouted: idempotency.operation("unrouted"),
            http: None,
            queue: None,
            stream: None,
            event: None,
        }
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

    /// Takes every other event: your own schedules, EventBridge, S3 and so on. [`Call::from_event`]
    /// makes its work happen once. An error fails the invocation, so that Lambda can retry it.
    pub fn event<T, F>(self, handler: impl Fn(events::Event) -> F + Send + Sync + 'static) -> Self
    where
        T: Serialize,
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        let answer = move |event| handler(event).map(|value| Ok(to_raw_value(&value?)?));
        Self { event: erase(answer), ..self }
    }

    /// Answers one HTTP request.
    pub async fn handle(&self, request: Request) -> Response {
        let Some(handler) = &self.http else {
            return self.reject(&request, Error::NotFound("This function takes no HTTP requests."));
        };
        let (request, slashes) = route::as_matched(request);
        let request_id = request.lambda_context_ref().map(|context| context.request_id.clone());
        match AssertUnwindSafe(async { handler(request).await }).catch_unwind().await {
            Ok(response) => route::rebase_location(response, slashes),
            Err(_) => {
                let call = Call::from_lambda(&Request::default());
                let call = request_id.into_iter().fold(call, Call::with_request_id);
                self.unrouted.reject(call, Error::Defect("the handler panicked".into()))
            }
        }
    }

    /// Answers one Lambda event. An HTTP event always gets a response. One that no handler takes
    /// gets an error, and a log line.
    pub async fn invoke(
        &self,
        event: &RawValue,
        context: Context,
    ) -> Result<Box<RawValue>, BoxError> {
        let span = span_of(&context);
        self.dispatch(event, context).instrument(span).await
    }

    async fn dispatch(&self, json: &RawValue, context: Context) -> Answer {
        let id = context.request_id.clone();
        let refuse = |why: &str| self.refuse(&id, why);
        let event = Event::new(Some(json));
        match (event.trigger(), &self.event) {
            (Trigger::Http(gateway), _) => {
                let (request, unreadable) = request::build(&event, gateway);
                let request = request.with_lambda_context(context);
                let response = match unreadable {
                    Some(detail) => self.reject(&request, Error::invalid(detail)),
                    None => self.handle(request).await,
                };
                Ok(reply::write(response, gateway)?)
            }
            (Trigger::Queue, _) => {
                let missing = || refuse("it is from SQS, and there is no queue handler");
                let handler = self.queue.as_ref().ok_or_else(missing)?;
                let (batch, unreadable) = self.batch(&event, context)?;
                Ok(to_raw_value(&handler(batch).await.and(unreadable))?)
            }
            (Trigger::Stream, _) => {
                let (batch, unreadable) = self.batch(&event, context)?;
                Ok(to_raw_value(&self.take_stream(batch).await.map_err(refuse)?.and(unreadable))?)
            }
            (Trigger::EmptyBatch, _) => Ok(to_raw_value(&Failures::default())?),
            (Trigger::Schedule | Trigger::Other, Some(handler)) => {
                let unreadable = |_| refuse("its JSON cannot be read");
                let payload = serde_json::from_str(json.get()).map_err(unreadable)?;
                handler(LambdaEvent::new(payload, context)).await
            }
            (Trigger::Tick | Trigger::Schedule, _) if self.has_steps() => {
                let finisher = self.idempotency().finisher(&id, context.deadline());
                Ok(to_raw_value(&Box::pin(finisher.tick()).await?)?)
            }
            (Trigger::Tick | Trigger::Schedule, _) => {
                Err(refuse("it is from a schedule, and there is no steps table"))
            }
            (Trigger::Other, None) => Err(refuse(
                "it is not from API Gateway, a Function URL, a load balancer, SQS or a stream, and there is no event handler",
            )),
        }
    }

    /// The deliveries for a handler, and those that go back without reaching it.
    fn batch<D: Delivery + DeserializeOwned>(
        &self,
        event: &Event,
        context: Context,
    ) -> Result<(Batch<D>, Failures), BoxError> {
        let id = &context.request_id;
        let deliveries = event.deliveries().map_err(|why| self.refuse(id, &why))?;
        if let Some(why) = deliveries.why {
            self.log_defect(id, why);
        }
        let batch = LambdaEvent::new(Records { records: deliveries.readable }, context);
        Ok((batch, Failures::of(deliveries.going_back)))
    }

    async fn take_stream(&self, batch: Batch<Change>) -> Result<Failures, &'static str> {
        let Records { records } = &batch.payload;
        let Some(first) = records.first() else { return Ok(Failures::default()) };
        // The variable may hold the table's ARN.
        let steps_table = self.idempotency().registry.table.as_deref();
        if steps_table.and_then(|table| table.rsplit('/').next()) != Some(first.table()) {
            let missing = "it is from a table's stream, and there is no stream handler";
            return Ok(self.stream.as_ref().ok_or(missing)?(batch).await);
        }
        let new_steps = records.iter().filter_map(Change::background_step).collect();
        let finisher =
            self.idempotency().finisher(&batch.context.request_id, batch.context.deadline());
        // What fails is left for the schedule, so that it cannot block the shard.
        Box::pin(finisher.run_new(new_steps)).await;
        Ok(Failures::default())
    }

    pub(crate) fn idempotency(&self) -> &Idempotency {
        &self.unrouted.shared
    }

    pub(crate) fn has_steps(&self) -> bool {
        self.idempotency().registry.table.is_some()
    }

    pub(crate) fn reject(&self, request: &Request, error: Error) -> Response {
        self.unrouted.reject(Call::from_lambda(request), error)
    }

    pub(crate) fn refuse(&self, request_id: &str, why: &str) -> BoxError {
        let message = format!("this function cannot take the event: {why}");
        self.log_defect(request_id, message.clone());
        message.into()
    }

    fn log_defect(&self, request_id: &str, cause: String) {
        let log = &self.idempotency().settings.log;
        log.failure(self.unrouted.name, request_id, &Error::Defect(cause.into()));
    }
}

/// The context of an invocation that does not come from Lambda, with `within` until its deadline.
#[cfg(any(feature = "lambda", feature = "local", feature = "testing"))]
pub(crate) fn context(within: std::time::Duration) -> Context {
    let deadline = crate::store::attributes::since_epoch(std::time::SystemTime::now() + within);
    let mut context = Context::default();
    context.request_id = uuid::Uuid::new_v4().to_string();
    context.deadline = deadline.as_millis() as u64;
    context
}

/// Gives users' own `tracing` lines the ids that lambda_http's loop would.
pub(crate) fn span_of(context: &Context) -> Span {
    tracing::info_span!(
        "invocation",
        requestId = context.request_id,
        xrayTraceId = context.xray_trace_id
    )
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(self.idempotency()).finish()
    }
}
