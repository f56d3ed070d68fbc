//! A function's real process, behind a stand-in for the Lambda Runtime API.

use std::{
    collections::HashMap,
    ffi::OsStr,
    process::{Child, Command},
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use aws_smithy_async::time::TimeSource;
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
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::timeout,
};
use uuid::Uuid;

use super::{clock::Clock, db::TestDb};

type Reply = Response<Full<Bytes>>;

/// A command whose whole environment is what Lambda sets, with dummy credentials, and with
/// DynamoDB at `endpoint`.
pub fn lambda_command(program: impl AsRef<OsStr>, endpoint: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_DEFAULT_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL_DYNAMODB", endpoint),
        ("AWS_LAMBDA_FUNCTION_NAME", "test"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        ("HOME", "/nonexistent"),
    ]);
    command
}

/// A running function. Dropping it is `kill -9`.
#[derive(Debug)]
pub struct Process {
    /// The process itself.
    pub child: Child,
    api: Arc<Api>,
    /// What its deadlines go by, and how far they are ahead of that.
    clock: Clock,
    skew: Duration,
    /// The function's workers that have asked for an event.
    idle: tokio::sync::Mutex<mpsc::UnboundedReceiver<oneshot::Sender<Reply>>>,
    _server: JoinSet<()>,
}

#[derive(Debug)]
struct Api {
    idle: mpsc::UnboundedSender<oneshot::Sender<Reply>>,
    running: Mutex<HashMap<String, oneshot::Sender<Option<Bytes>>>>,
}

impl Api {
    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, &'static str> {
        let path = request.uri().path().to_owned();
        match path.rsplit('/').collect::<Vec<_>>()[..] {
            // A snapshot is restored at once.
            ["next", "restore", ..] => Ok(Reply::default()),
            ["next", ..] => {
                let (worker, event) = oneshot::channel();
                let _ = self.idle.send(worker);
                event.await.map_err(|_| "the function was dropped")
            }
            [outcome, id, ..] => {
                let body = request.collect().await.map_err(|_| "the function died")?.to_bytes();
                if let Some(caller) = self.running.lock().unwrap().remove(id) {
                    let _ = caller.send((outcome == "response").then_some(body));
                }
                Ok(Response::builder().status(202).body(r#"{"status":"OK"}"#.into()).unwrap())
            }
            _ => Err("no such route"),
        }
    }
}

impl Process {
    /// Starts `command`, which [`lambda_command`] makes.
    pub async fn start(command: &mut Command) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        command.env("AWS_LAMBDA_RUNTIME_API", listener.local_addr().unwrap().to_string());
        let (workers, idle) = mpsc::unbounded_channel();
        let api = Arc::new(Api { idle: workers, running: Mutex::default() });
        let mut server = JoinSet::new();
        let served = api.clone();
        server.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let api = served.clone();
                let api = service_fn(move |request| api.clone().serve(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), api));
            }
        });
        Self {
            child: command.spawn().unwrap(),
            api,
            clock: Clock::default(),
            skew: Duration::ZERO,
            idle: idle.into(),
            _server: server,
        }
    }

    /// Gives it deadlines `skew` ahead of the clock of `db`, for a process whose own clock is moved alike.
    #[doc(hidden)]
    pub fn on_clock_of(mut self, db: &TestDb, skew: Duration) -> Self {
        self.clock = db.clock.clone();
        self.skew = skew;
        self
    }

    /// Waits until the function asks for an event.
    pub async fn ready(&self) {
        let _ = self.api.idle.send(self.worker().await);
    }

    /// The function's response, or `None` if it failed or Lambda would have had to kill it.
    pub async fn invoke(&self, event: &Value, within: Duration) -> Option<Value> {
        self.invoke_as(&Uuid::new_v4().to_string(), event.to_string(), within).await
    }

    /// [`invoke`](Self::invoke) with this request id, and any text as the event.
    pub async fn invoke_as(&self, id: &str, event: String, within: Duration) -> Option<Value> {
        let worker = self.worker().await;
        let (caller, answer) = oneshot::channel();
        self.api.running.lock().unwrap().insert(id.into(), caller);
        let deadline = (self.clock.now() + self.skew + within).duration_since(UNIX_EPOCH).unwrap();
        let invocation = Response::builder()
            .header("content-type", "application/json")
            .header("lambda-runtime-aws-request-id", id)
            .header("lambda-runtime-deadline-ms", deadline.as_millis().to_string())
            .header(
                "lambda-runtime-invoked-function-arn",
                "arn:aws:lambda:us-east-1:123456789012:function:test",
            )
            .header(
                "lambda-runtime-trace-id",
                "Root=1-6b38d0a0-0123456789abcdef01234567;Sampled=0",
            );
        worker.send(invocation.body(event.into()).unwrap()).ok()?;
        Some(serde_json::from_slice(&timeout(within, answer).await.ok()?.ok()??).unwrap())
    }

    async fn worker(&self) -> oneshot::Sender<Reply> {
        let worker =
            timeout(Duration::from_secs(30), async { self.idle.lock().await.recv().await }).await;
        worker.ok().flatten().expect("the function never asked for an event")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
