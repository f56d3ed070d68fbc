//! A function's real process behind a stand-in for the Lambda Runtime API. Shared with the benchmark.

use std::{
    process::{Child, Command},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
    task::JoinSet,
};
use uuid::Uuid;

/// A command whose whole environment is what Lambda sets, with dummy credentials, and these tables.
pub fn command(
    program: impl AsRef<std::ffi::OsStr>,
    endpoint: &str,
    orders: &str,
    records: &str,
) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_DEFAULT_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL_DYNAMODB", endpoint),
        ("AWS_LAMBDA_FUNCTION_NAME", "orders"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        ("HOME", "/nonexistent"),
        ("ORDERS_TABLE", orders),
        ("IDEMPOTENCY_TABLE", records),
    ]);
    command
}

enum Step {
    Polled,
    Answered(Option<Bytes>),
}

pub struct Function {
    pub process: Child,
    events: mpsc::UnboundedSender<Response<Full<Bytes>>>,
    steps: mpsc::UnboundedReceiver<Step>,
    idle: bool,
    _server: JoinSet<()>,
}

impl Function {
    pub async fn start(command: &mut Command) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        command.env("AWS_LAMBDA_RUNTIME_API", listener.local_addr().unwrap().to_string());
        let (events, queue) = mpsc::unbounded_channel();
        let (report, steps) = mpsc::unbounded_channel();
        let queue = Arc::new(Mutex::new(queue));
        let api = service_fn(move |request: Request<Incoming>| {
            let (queue, report) = (queue.clone(), report.clone());
            async move {
                if request.uri().path().ends_with("/next") {
                    let _ = report.send(Step::Polled);
                    return queue.lock().await.recv().await.ok_or("the function was dropped");
                }
                let succeeded = request.uri().path().ends_with("/response");
                let body = request.collect().await.map_err(|_| "the function died")?.to_bytes();
                let _ = report.send(Step::Answered(succeeded.then_some(body)));
                Ok(Response::builder().status(202).body(r#"{"status":"OK"}"#.into()).unwrap())
            }
        });
        let mut server = JoinSet::new();
        server.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                tokio::spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(stream), api.clone()),
                );
            }
        });
        Self { process: command.spawn().unwrap(), events, steps, idle: false, _server: server }
    }

    /// Waits until the function asks for its next event.
    pub async fn ready(&mut self) {
        while !self.idle {
            let step = tokio::time::timeout(Duration::from_secs(30), self.steps.recv()).await;
            self.idle =
                matches!(step.expect("the function never asked for an event"), Some(Step::Polled));
        }
    }

    /// The function's response, or `None` if it failed or Lambda would have had to kill it.
    pub async fn invoke(&mut self, event: &Value, timeout: Duration) -> Option<Value> {
        self.ready().await;
        self.idle = false;
        let deadline = (SystemTime::now() + timeout).duration_since(UNIX_EPOCH).unwrap();
        let invocation = Response::builder()
            .header("content-type", "application/json")
            .header("lambda-runtime-aws-request-id", Uuid::new_v4().to_string())
            .header("lambda-runtime-deadline-ms", deadline.as_millis().to_string())
            .header(
                "lambda-runtime-invoked-function-arn",
                "arn:aws:lambda:us-east-1:123456789012:function:orders",
            )
            .header(
                "lambda-runtime-trace-id",
                "Root=1-6b38d0a0-0123456789abcdef01234567;Sampled=0",
            );
        self.events.send(invocation.body(event.to_string().into()).unwrap()).unwrap();
        match tokio::time::timeout(timeout, self.steps.recv()).await {
            Ok(Some(Step::Answered(Some(body)))) => Some(serde_json::from_slice(&body).unwrap()),
            _ => None,
        }
    }
}

/// SIGKILL.
impl Drop for Function {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `events/create-order.json` with this key and quantity.
pub fn order_event(key: Uuid, quantity: u32) -> Value {
    let mut event: Value =
        serde_json::from_str(include_str!("../../../events/create-order.json")).unwrap();
    event["headers"]["idempotency-key"] = key.to_string().into();
    event["body"] = format!(r#"{{"productId":"sku-1","quantity":{quantity}}}"#).into();
    event
}
