//! A DynamoDB that is slow, throttled, or refuses the function's signature.

use std::{
    io::Read,
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use aws_sdk_dynamodb::{
    Client,
    config::{retry::RetryConfig, timeout::TimeoutConfig},
    error::SdkError,
    operation::get_item::GetItemError,
    primitives::{DateTime, DateTimeFormat},
    types::{Get, TransactGetItem},
};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::{HttpRequest, HttpResponse},
};
use futures_util::future::join_all;
use idempost::{
    Attempt, BoxError, Commit,
    testing::{
        Fault::Before,
        Reply::{self, Cancelled, Error},
        Wire, engine,
    },
};
use serde_json::{Value, json};

use crate::support::{lambda::*, *};

/// The template's.
const TIMEOUT: Duration = Duration::from_secs(5);
const THROTTLED: Reply = Error(400, "ThrottlingException");

/// Ends the process, and gives its log.
fn log_of(mut function: Process) -> Vec<Value> {
    let (mut stdout, mut log) = (function.child.stdout.take().unwrap(), String::new());
    drop(function);
    stdout.read_to_string(&mut log).unwrap();
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_request_that_is_given_up_costs_at_most_eight_calls_and_logs_the_real_failure() {
    let replies = [
        (THROTTLED, 400),
        (Error(500, "InternalServerError"), 500),
        (Cancelled(vec!["None", "ThrottlingError"]), 400),
    ];
    let cases = replies.iter().flat_map(|reply| {
        LOOKUPS.map(|lookup| [true, false].map(|all| (reply.clone(), lookup, all)))
    });
    join_all(cases.flatten().map(async |((reply, status), lookup, all)| {
        let (shop, is_throttled) = (Shop::with(lookup).await, status == 400);
        let function = Process::start(shop.binary().await.stdout(Stdio::piped())).await;
        let all = all && !matches!(reply, Cancelled(_));
        shop.db
            .wire()
            .inject(move |call| (all || call != "GetItem").then(|| Before(reply.clone())));
        shop.db.wire().slow(|_| Duration::from_millis(150));
        assert_eq!(
            function.invoke(&order_event(key(), 1), TIMEOUT).await.unwrap()["statusCode"],
            503
        );
        let (reads, commits) = shop.calls();
        assert!((4..=8).contains(&(reads + commits)), "{reads} reads and {commits} commits");
        assert!(!is_throttled || commits == 0 || reads <= 1, "{reads} reads after throttling");
        let line = log_of(function).remove(0);
        assert!(line["cause"].as_str().unwrap().contains(&format!("got HTTP {status}")), "{line}");
    }))
    .await;
}

#[tokio::test]
async fn slow_calls_that_fit_the_deadline_get_their_answer() {
    join_all([1400, 1900].map(async |millis| {
        let (shop, event) = (Shop::open().await, order_event(key(), 1));
        let function = Process::start(&mut shop.binary().await).await;
        shop.db.wire().slow(move |_| Duration::from_millis(millis));
        for is_replay in [false, true] {
            let answer = function.invoke(&event, TIMEOUT).await.unwrap();
            assert_eq!(
                (&answer["statusCode"], answer["headers"]["idempotent-replayed"] == "true"),
                (&json!(201), is_replay)
            );
        }
        assert_eq!(shop.counts().await, (1, 1));
    }))
    .await;
}

#[tokio::test]
async fn a_slow_call_outlives_the_failures_of_those_tried_beside_it() {
    let shop = Shop::open().await;
    let (mut planned, mut delayed) = (0.., 0..);
    shop.db.wire().inject(move |call| {
        (call != "GetItem" && planned.next() > Some(0)).then_some(Before(THROTTLED))
    });
    shop.db.wire().slow(move |call| {
        Duration::from_secs(3) * u32::from(call != "GetItem" && delayed.next() == Some(0))
    });
    assert_created(&shop.order(key(), A).await);
    assert!(shop.calls().1 > 2);
}

#[tokio::test]
async fn a_slow_transaction_is_not_crowded_by_the_sends_that_conflict_with_it() {
    let shop = Shop::open().await;
    // Not `model_conflicts`, in which the second send sometimes cancels the first as well.
    let (mut planned, mut delayed) = (0.., 0..);
    shop.db.wire().inject(move |call| {
        let conflict = Before(Cancelled(vec!["TransactionConflict"; 2]));
        (call != "GetItem" && planned.next() > Some(0)).then_some(conflict)
    });
    shop.db.wire().slow(move |call| {
        Duration::from_millis(1500) * u32::from(call != "GetItem" && delayed.next() == Some(0))
    });
    assert_created(&shop.order(key(), A).await);
    assert_eq!(shop.calls().1, 2);
}

#[tokio::test]
async fn credentials_that_the_work_finds_expired_are_not_taken_for_the_functions() {
    let shop = Shop::open().await;
    let theirs = Wire::new(engine::connector());
    theirs.inject(|_| Some(Before(Error(400, "ExpiredTokenException"))));
    let theirs = engine::client(shop.db.url(), theirs);
    let work = async |(), _| {
        theirs.get_item().table_name("any").key("pk", s("a")).send().await?;
        Ok(Commit::new(response(201, ())))
    };
    let call = call(key()).within(Duration::from_secs(1));
    let answer = shop.idempotency().operation("test").run(call, Ok(()), work).await;
    assert!(!assert_problem(&answer, 503, "retry_with_same_key").contains("credentials"));
}

#[tokio::test]
async fn a_clients_text_never_decides_what_kind_of_error_it_is() {
    let shop = Shop::open().await;
    let unavailable = idempost::Error::Unavailable("x".into()).to_string();
    let skus = [
        "TransactionConflictException",
        "request has timed out",
        "\nDispatchFailure {\n",
        "\nErrorMetadata {\ncode: Some(\n\"ThrottlingException\",\n",
        &unavailable,
    ];
    let wraps: [fn(&str) -> BoxError; 3] = [
        |sku| format!("{sku} is unknown").into(),
        |sku| anyhow::anyhow!("{sku}").into(),
        |sku| anyhow::anyhow!("unknown").context(sku.to_owned()).into(),
    ];
    for (sku, wrap) in skus.into_iter().flat_map(|sku| wraps.map(|wrap| (sku, wrap))) {
        let work = async |(), _| Err::<Commit, _>(wrap(sku));
        let answer = shop.idempotency().operation("test").run(call(key()), Ok(()), work).await;
        assert_problem(&answer, 500, "internal_error");
        assert_eq!(shop.last_line()["attempts"], 1, "{sku}");
    }
    let own = || anyhow::Error::from(idempost::Error::Unavailable("x".into()));
    let work = async |(), _| Err::<Commit, _>(own().into());
    let call = call(key()).within(Duration::from_secs(1));
    assert_eq!(shop.idempotency().operation("test").run(call, Ok(()), work).await.status(), 503);
}

/// A DynamoDB whose clock is an hour ahead, and which quotes the request that it refuses.
#[derive(Clone, Debug)]
struct Ahead {
    wire: Wire,
    code: &'static str,
    accepts_corrected: bool,
}

impl HttpConnector for Ahead {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let now = DateTime::from(SystemTime::now() + Duration::from_hours(1));
        let earliest = DateTime::from_secs(now.secs() - 300)
            .fmt(DateTimeFormat::DateTime)
            .unwrap()
            .replace(['-', ':'], "");
        if self.accepts_corrected && request.headers().get("x-amz-date").unwrap() > &*earliest {
            return self.wire.call(request);
        }
        let headers: String =
            request.headers().iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let message =
            format!("Signature expired.\n\n'POST\n/\n{headers}'{}", "and so on ".repeat(10_000));
        let body = json!({"__type": format!("com.amazon.coral.service#{}", self.code), "message": message});
        let mut response = HttpResponse::new(400.try_into().unwrap(), body.to_string().into());
        response.headers_mut().insert("date", now.fmt(DateTimeFormat::HttpDate).unwrap());
        HttpConnectorFuture::ready(Ok(response))
    }
}

async fn start_behind(shop: &Shop, code: &'static str, accepts_corrected: bool) -> Process {
    let url = proxy::listen(
        Ahead { wire: shop.db.wire().clone(), code, accepts_corrected },
        shop.db.url(),
    )
    .await;
    let mut binary = shop.binary().await;
    binary.env("AWS_ENDPOINT_URL_DYNAMODB", url).env("AWS_SESSION_TOKEN", "a-secret");
    Process::start(binary.stdout(Stdio::piped()).stderr(Stdio::null())).await
}

#[tokio::test]
async fn a_skewed_clock_is_corrected_within_the_request() {
    for code in ["InvalidSignatureException", "RequestTimeTooSkewed", "AccessDeniedException"] {
        let shop = Shop::open().await;
        let function = start_behind(&shop, code, true).await;
        assert_eq!(
            function.invoke(&order_event(key(), 1), TIMEOUT).await.unwrap()["statusCode"],
            201,
            "{code}"
        );
        assert!(log_of(function)[0]["attempts"].as_u64() > Some(1));
    }
}

#[tokio::test]
async fn credentials_that_stay_refused_are_named_without_being_logged_and_end_the_process() {
    for code in ["ExpiredTokenException", "InvalidSignatureException"] {
        let shop = Shop::open().await;
        let mut function = start_behind(&shop, code, false).await;
        let answer = function.invoke(&order_event(key(), 1), TIMEOUT).await.unwrap();
        assert!(
            answer["statusCode"] == 500 && answer["body"].as_str().unwrap().contains("credentials"),
            "{answer}"
        );
        let exit = async {
            while function.child.try_wait().unwrap().is_none() {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
        };
        tokio::time::timeout(TIMEOUT, exit).await.unwrap();
        let line = log_of(function).remove(0);
        assert_eq!(line["attempts"], 3);
        let line = line.to_string();
        assert!(
            line.len() < 2500
                && line.contains(code)
                && !line.contains("a-secret")
                && !line.contains("Signature="),
            "{line}"
        );
    }
}

#[tokio::test]
async fn a_client_without_credentials_is_told_so_at_once() {
    let shop = Shop::with(idempost::Lookup::Skip).await;
    let fails = || async {
        Err(aws_credential_types::provider::error::CredentialsError::not_loaded("none"))
    };
    let config = engine::client(shop.db.url(), engine::connector()).config().to_builder();
    let config = config
        .credentials_provider(aws_credential_types::credential_fn::provide_credentials_fn(fails));
    let operation = shop.idempotency_on(Client::from_conf(config.build())).operation("test");
    let answer = operation
        .run(call(key()), Ok(()), |(), _| async { Ok(Commit::new(response(201, ()))) })
        .await;
    assert!(assert_problem(&answer, 500, "internal_error").contains("credentials"));
    assert_eq!(shop.last_line()["attempts"], 3);
}

#[derive(Debug, thiserror::Error)]
enum Own {
    #[error("the read failed")]
    Source(#[source] SdkError<GetItemError>),
    #[error(transparent)]
    Transparent(aws_sdk_dynamodb::Error),
    #[error("the read failed: {0}")]
    Sourceless(SdkError<GetItemError>),
}

#[tokio::test]
async fn a_passing_failure_runs_the_work_again_however_it_is_wrapped() {
    type Wrap = fn(SdkError<GetItemError>) -> BoxError;
    let wraps: [Wrap; 7] = [
        |error| anyhow::Error::from(error).into(),
        |error| anyhow::Error::from(error).context("pricing").into(),
        |error| aws_sdk_dynamodb::Error::from(error).into(),
        |error| anyhow::Error::from(aws_sdk_dynamodb::Error::from(error)).into(),
        |error| Own::Source(error).into(),
        |error| Own::Transparent(error.into()).into(),
        |error| Own::Sourceless(error).into(),
    ];
    let replies = [
        (THROTTLED, 201),
        (Error(400, "ProvisionedThroughputExceededException"), 201),
        (Error(500, "InternalServerError"), 201),
        (Error(503, "ServiceUnavailable"), 201),
        (Reply::Reset, 201),
        (Reply::Hang, 201),
        (Error(400, "ValidationException"), 500),
    ];
    let shop = Shop::open().await;
    let cases =
        wraps.iter().enumerate().flat_map(|wrap| replies.clone().map(|reply| (wrap, reply)));
    join_all(cases.map(async |((index, wrap), (reply, status))| {
        let (wire, has_failed) = (Wire::new(engine::connector()), AtomicU32::new(0));
        let case = format!("wrap {index}, {reply:?}");
        wire.inject(move |_| Some(Before(reply.clone())));
        let config = engine::client(shop.db.url(), wire)
            .config()
            .to_builder()
            .retry_config(RetryConfig::disabled());
        let own = Client::from_conf(
            config
                .timeout_config(
                    TimeoutConfig::builder().operation_timeout(Duration::from_secs(1)).build(),
                )
                .build(),
        );
        let work = |(), _| async {
            if has_failed.fetch_add(1, SeqCst) == 0 {
                own.get_item().table_name("any").key("pk", s("a")).send().await.map_err(wrap)?;
            }
            Ok(Commit::new(response(201, ())))
        };
        assert_eq!(
            shop.idempotency().operation("test").run(call(key()), Ok(()), work).await.status(),
            status,
            "{case}"
        );
    }))
    .await;
}

#[tokio::test]
async fn a_wrapped_get_and_a_read_transaction_that_meets_a_conflict_run_the_work_again() {
    let shop = Shop::open().await;
    let own = Client::from_conf(
        shop.db.client().config().to_builder().retry_config(RetryConfig::disabled()).build(),
    );
    let mut faults =
        vec![("TransactGetItems", Cancelled(vec!["TransactionConflict"])), ("GetItem", THROTTLED)];
    let mut calls = 0..;
    shop.db.wire().inject(move |call| {
        let is_lookup = calls.next() == Some(0);
        faults.pop_if(|fault| !is_lookup && fault.0 == call).map(|fault| Before(fault.1))
    });
    let (own, table) = (&own, &shop.orders_table);
    let work = |(), attempt: Attempt| async move {
        attempt.get(table, [("pk", s("a"))]).await.map_err(anyhow::Error::from)?;
        let get = TransactGetItem::builder()
            .get(Get::builder().table_name(table).key("pk", s("a")).build()?);
        own.transact_get_items().transact_items(get.build()).send().await?;
        Ok(Commit::new(response(201, ())))
    };
    assert_created(&shop.idempotency().operation("test").run(call(key()), Ok(()), work).await);
    assert_eq!(shop.last_line()["attempts"], 3);
}

#[tokio::test]
async fn a_stale_read_that_spoils_another_write_runs_the_work_again() {
    let shop = Shop::open().await;
    shop.db.wire().fail_next_transaction(Before(Cancelled(vec![
        "None",
        "ConditionalCheckFailed",
        "ValidationError",
    ])));
    let table = &shop.orders_table;
    let work = |(), _| async {
        Ok(Commit::new(response(201, ())).write_or_rerun(put(table, "a")).write(put(table, "b")))
    };
    assert_created(&shop.idempotency().operation("test").run(call(key()), Ok(()), work).await);
}

#[tokio::test]
async fn work_that_outlasts_the_retention_is_still_replayed() {
    let (shop, key) = (Shop::open().await, key());
    let idempotency =
        shop.idempotency().retention(Duration::from_secs(1), Duration::from_secs(3)).unwrap();
    let slow = |(), _| async {
        shop.db.advance(Duration::from_secs(5));
        Ok(Commit::new(response(201, self::key().to_string())))
    };
    let first = idempotency.operation("test").run(call(key), Ok(()), slow).await;
    assert_replay(&idempotency.operation("test").run(call(key), Ok(()), slow).await, &first);
}
