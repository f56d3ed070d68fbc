//! The runtime loop and the tuned client, on each kind of Lambda.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::primitives::{DateTime, DateTimeFormat};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::{HttpRequest, HttpResponse},
};
use futures_util::future::join_all;
use idempost::testing::Wire;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::{TlsAcceptor, rustls};

use crate::support::{lambda::*, *};

const TIMEOUT: Duration = Duration::from_secs(20);

#[tokio::test]
async fn a_managed_instance_serves_invocations_at_once() {
    let (shop, event) = (Shop::open().await, order_event(key(), 1));
    let function = Process::start(shop.binary().await.env("AWS_LAMBDA_MAX_CONCURRENCY", "8")).await;
    // One at a time, the first would commit on its resends, and the others would only read.
    shop.db.wire().race(8);
    let answers = join_all((0..8).map(|_| function.invoke(&event, Duration::from_secs(4)))).await;
    let answers: Vec<_> = answers.into_iter().map(Option::unwrap).collect();
    assert!(
        answers
            .iter()
            .all(|answer| answer["statusCode"] == 201 && answer["body"] == answers[0]["body"])
    );
    assert_eq!(
        answers.iter().filter(|answer| answer["headers"]["idempotent-replayed"].is_null()).count(),
        1
    );
    assert!(shop.calls().1 >= 8 && shop.counts().await == (1, 1));
}

/// Lambda's credentials endpoint, and a DynamoDB that takes only the newest of its keys.
#[derive(Clone, Debug)]
struct Rotating {
    wire: Wire,
    generation: Arc<AtomicUsize>,
    client_tokens: Arc<Mutex<Vec<String>>>,
}

impl HttpConnector for Rotating {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (key, authorization) = (
            format!("KEY{}", self.generation.load(SeqCst)),
            request.headers().get("authorization").unwrap(),
        );
        let (status, body) = if request.uri().ends_with("/credentials") {
            assert_eq!(authorization, "a-token");
            let expiry = DateTime::from(SystemTime::now() + Duration::from_hours(6))
                .fmt(DateTimeFormat::DateTime)
                .unwrap();
            (
                200,
                json!({"AccessKeyId": key, "SecretAccessKey": "test", "Token": "test", "Expiration": expiry}),
            )
        } else if authorization.contains(&key) {
            let body: serde_json::Value =
                serde_json::from_slice(request.body().bytes().unwrap()).unwrap();
            self.client_tokens
                .lock()
                .unwrap()
                .extend(body["ClientRequestToken"].as_str().map(Into::into));
            return self.wire.call(request);
        } else {
            (400, json!({"__type": "com.amazon.coral.service#ExpiredTokenException"}))
        };
        HttpConnectorFuture::ready(Ok(HttpResponse::new(
            status.try_into().unwrap(),
            body.to_string().into(),
        )))
    }
}

#[tokio::test]
async fn under_snapstart_credentials_refresh_and_tokens_are_not_the_sdks() {
    let shop = Shop::open().await;
    let aws = Rotating {
        wire: shop.db.wire().clone(),
        generation: Arc::default(),
        client_tokens: Arc::default(),
    };
    let (url, mut binary) = (proxy::listen(aws.clone(), shop.db.url()).await, shop.binary().await);
    binary.envs([
        ("AWS_LAMBDA_INITIALIZATION_TYPE", "snap-start"),
        ("AWS_ENDPOINT_URL_DYNAMODB", &url),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("{url}/credentials")),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "a-token"),
    ]);
    let function = Process::start(&mut binary).await;
    for _ in 0..2 {
        aws.generation.fetch_add(1, SeqCst);
        assert_eq!(
            function.invoke(&order_event(key(), 1), TIMEOUT).await.unwrap()["statusCode"],
            201
        );
    }
    // The SDK's, from a generator that a snapshot clones, are UUIDs with hyphens.
    let tokens = aws.client_tokens.lock().unwrap();
    assert!(tokens.len() == 2 && tokens[0] != tokens[1] && !tokens[0].contains('-'), "{tokens:?}");
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_if_a_variable_names_it() {
    let (shop, folder) = (Shop::open().await, tempfile::TempDir::new().unwrap());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(folder.path().join("root.pem"), made.cert.pem()).unwrap();
    let key_der = rustls::pki_types::PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "ring is the only provider in this build")]
    let config = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key_der);
    let (acceptor, listener) = (
        TlsAcceptor::from(Arc::new(config.unwrap())),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let (url, wire, upstream) = (
        format!("https://{}", listener.local_addr().unwrap()),
        shop.db.wire().clone(),
        shop.db.url().to_owned(),
    );
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(stream).await {
                tokio::spawn(proxy::forward(stream, wire.clone(), upstream.clone()));
            }
        }
    });
    let file = folder.path().join("root.pem");
    for (name, path, region, status) in [
        ("SSL_CERT_FILE", &*file, "us-east-1", 201),
        ("SSL_CERT_DIR", folder.path(), "cn-north-1", 201),
        ("SSL_CERT_FILE", &*file, "us-iso-east-1", 201),
        ("UNRELATED", &*file, "us-east-1", 503),
    ] {
        let mut binary = shop.binary().await;
        let function = Process::start(
            binary.env("AWS_ENDPOINT_URL_DYNAMODB", &url).env("AWS_REGION", region).env(name, path),
        )
        .await;
        let answer = function.invoke(&order_event(key(), 1), Duration::from_secs(3)).await.unwrap();
        assert_eq!(answer["statusCode"], status, "{name} in {region}");
    }
}

#[tokio::test]
async fn init_connects_but_is_not_held_up_by_a_silent_server_and_never_does_so_for_a_snapshot() {
    for (kind, connects) in [("on-demand", true), ("snap-start", false)] {
        let shop = Shop::open().await;
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut binary = shop.binary().await;
        binary
            .env("AWS_ENDPOINT_URL_DYNAMODB", format!("https://{}", silent.local_addr().unwrap()));
        let function = Process::start(binary.env("AWS_LAMBDA_INITIALIZATION_TYPE", kind)).await;
        function.ready().await;
        let has_connected = tokio::time::timeout(Duration::from_millis(500), silent.accept()).await;
        assert_eq!(has_connected.is_ok(), connects, "{kind}");
    }
}

#[tokio::test]
async fn init_makes_no_call_that_needs_a_permission() {
    let shop = Shop::open().await;
    Process::start(&mut shop.binary().await).await.ready().await;
    assert_eq!((shop.calls(), shop.counts().await), ((0, 0), (0, 0)));
}
