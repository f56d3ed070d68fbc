//! Does during init what the first request would otherwise pay for.
//!
//! Lambda lends a whole core for init, and afterwards only a share that goes by the memory size: a
//! fourteenth at 128 MB. So init runs one request against a connector that sends nothing, which
//! loads the code, and then opens the connection. Neither needs a permission or uses capacity.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::SeqCst},
    time::Duration,
};

use aws_sdk_dynamodb::{
    Client,
    types::{AttributeValue::S, Put},
};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
};
use aws_smithy_types::byte_stream::ByteStream;
use lambda_http::Request;
use serde_json::value::RawValue;

use super::https;
use crate::{
    BoxError, Call, Commit, Function, Idempotency, StatusCode, function::context, json_body,
    json_response, pacing::budget::CREDENTIALS_FAILED,
};

const LONGEST: Duration = Duration::from_millis(100);
const EVENT: &str = r#"{
    "version": "2.0",
    "rawPath": "/",
    "headers": {"host": "localhost", "idempotency-key": "6f1c2a9e-3b7d-4e58-9a41-0c5d8e7f2b13"},
    "requestContext": {"http": {"method": "POST"}, "authorizer": {"jwt": {"claims": {"iss": "a", "sub": "a"}}}},
    "body": "[\"a\"]"
}"#;

/// Nothing that goes wrong here matters: the first request then does the work itself.
pub(super) async fn warm_up(ours: &Idempotency, connector: SharedHttpConnector) {
    let deadline = tokio::time::Instant::now() + LONGEST;
    let offline = Offline::default();
    let _ = tokio::time::timeout_at(deadline, rehearse(ours, offline.clone())).await;
    CREDENTIALS_FAILED.store(false, SeqCst);
    // Plain HTTP has no handshake to save.
    if let Some(url) = offline.url.get().filter(|url| url.starts_with("https://")) {
        // Spawned, so that a slow handshake goes on after init.
        let connected = tokio::spawn(connect(url.clone(), connector));
        let _ = tokio::time::timeout_at(deadline, connected).await;
    }
}

async fn rehearse(ours: &Idempotency, offline: Offline) -> Result<(), BoxError> {
    let config = ours.settings.dynamo.client.config().to_builder();
    let client = Client::from_conf(config.http_client(https::shared(offline)).build());
    let idempotency = Idempotency::new(client, &ours.settings.records.table);
    let idempotency = idempotency.log_to(|line| drop(std::hint::black_box(line.to_emf())));
    let operation = idempotency.operation("warm-up");
    let work = async |fields: Vec<String>, _| {
        let put = Put::builder().table_name("none").item("pk", S(uuid::Uuid::new_v4().to_string()));
        Ok(Commit::new(json_response(StatusCode::OK, &fields)?).write(put.build()?))
    };
    let function =
        Function::new(&idempotency).http(move |request: Request| {
            let operation = operation.clone();
            async move {
                operation.run(Call::from_lambda(&request), json_body(request.body()), work).await
            }
        });
    function.invoke(serde_json::from_str::<&RawValue>(EVENT)?, context(LONGEST)).await.map(drop)
}

/// An unsigned `GET /` is DynamoDB's health check. Reading its reply puts the connection in the pool.
async fn connect(url: String, connector: SharedHttpConnector) -> Result<(), BoxError> {
    let reply = connector.call(HttpRequest::get(url)?).await?;
    ByteStream::new(reply.into_body()).collect().await?;
    Ok(())
}

/// Answers every call with an empty success, and notes where it would have gone.
#[derive(Clone, Debug, Default)]
struct Offline {
    url: Arc<OnceLock<String>>,
}

impl HttpConnector for Offline {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        self.url.get_or_init(|| request.uri().into());
        let ok = 200.try_into().expect("200 is a status");
        HttpConnectorFuture::ready(Ok(HttpResponse::new(ok, "{}".into())))
    }
}
