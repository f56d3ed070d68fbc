//! Every fault at every DynamoDB call of a real function, and then a retry.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use idempost::{
    Lookup,
    testing::{Fault, Reply},
};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::support::{lambda::*, *};

const TIMEOUT: Duration = Duration::from_secs(2);
/// For the invocations that meet no fault.
const AMPLE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Endpoint {
    Orders(Lookup),
    OneWrite,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Request {
    New,
    Retry,
    /// A new order, at the read that follows a lost reply.
    Settling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Span {
    Once,
    WholeInvocation,
    Kill,
    /// No failure, but a reply that comes only after another call has been tried and has hung.
    Slow,
}

#[derive(Clone, Debug)]
struct Case {
    endpoint: Endpoint,
    request: Request,
    call: usize,
    fault: Fault,
    span: Span,
}

fn cases() -> Vec<Case> {
    let calls = [
        (Endpoint::Orders(Lookup::First), Request::New, 0),
        (Endpoint::Orders(Lookup::First), Request::New, 1),
        (Endpoint::Orders(Lookup::First), Request::Retry, 0),
        (Endpoint::Orders(Lookup::First), Request::Settling, 2),
        (Endpoint::Orders(Lookup::Skip), Request::New, 0),
        (Endpoint::Orders(Lookup::Skip), Request::Retry, 0),
        (Endpoint::Orders(Lookup::Skip), Request::Settling, 1),
        (Endpoint::OneWrite, Request::New, 0),
        (Endpoint::OneWrite, Request::New, 1),
        (Endpoint::OneWrite, Request::Retry, 0),
        (Endpoint::OneWrite, Request::Settling, 2),
    ];
    let replies = [
        Reply::Reset,
        Reply::Error(500, "InternalServerError"),
        Reply::Error(400, "ThrottlingException"),
        Reply::Hang,
    ];
    let mut cases = Vec::new();
    for (endpoint, request, call) in calls {
        let slow =
            Case { endpoint, request, call, fault: Fault::Before(Reply::Reset), span: Span::Slow };
        cases.push(slow);
        for timing in [Fault::Before, Fault::After, Fault::Late] {
            let mut add = |reply, span| {
                cases.push(Case { endpoint, request, call, fault: timing(reply), span })
            };
            add(Reply::Hang, Span::Kill);
            // As after a freeze, or with a skewed clock.
            add(Reply::Error(400, "InvalidSignatureException"), Span::Once);
            for reply in &replies {
                add(reply.clone(), Span::Once);
                add(reply.clone(), Span::WholeInvocation);
            }
        }
    }
    cases
}

/// Arranges the case's fault, and tells each time that it strikes which operation it struck.
fn arrange(shop: &Shop, case: Case) -> mpsc::UnboundedReceiver<String> {
    let (strike, struck) = mpsc::unbounded_channel();
    let mut calls = 0..;
    if case.span == Span::Slow {
        let mut calls = 0..;
        let delay = move |_: &str| {
            Duration::from_millis(if calls.next() == Some(case.call) { 1200 } else { 0 })
        };
        shop.db.wire().slow(delay);
    }
    shop.db.wire().inject(move |operation| {
        let call = calls.next().unwrap();
        if case.request == Request::Settling && call + 1 == case.call {
            return Some(Fault::After(Reply::Reset));
        }
        if case.span == Span::Slow {
            let _ = strike.send(operation.to_owned());
            return (call == case.call + 1).then_some(Fault::Before(Reply::Hang));
        }
        let strikes = call == case.call || (call > case.call && case.span != Span::Once);
        strikes.then(|| {
            let _ = strike.send(operation.to_owned());
            case.fault.clone()
        })
    });
    struck
}

async fn run(case: Case) {
    let mut event = order_event(key(), 1);
    let (shop, mut binary) = match case.endpoint {
        Endpoint::Orders(lookup) => {
            let shop = Shop::with(lookup).await;
            let binary = shop.binary().await;
            (shop, binary)
        }
        Endpoint::OneWrite => {
            // Its item is both the order and the record.
            let mut shop = Shop::open().await;
            shop.records_table = shop.orders_table.clone();
            event["body"] = r#"{"account":"alice","cents":5}"#.into();
            let binary = shop.one_write_binary().await;
            (shop, binary)
        }
    };
    let mut function = Process::start(&mut binary).await;
    let mut created: Vec<Value> = Vec::new();
    if case.request == Request::Retry {
        created.extend(function.invoke_as("shared", event.to_string(), AMPLE).await);
    }

    let mut struck = arrange(&shop, case.clone());
    if case.span == Span::Kill {
        let moment = async {
            let writes = struck.recv().await.unwrap() != "GetItem";
            while writes && matches!(case.fault, Fault::After(_)) && shop.records().await.is_empty()
            {
            }
        };
        tokio::select! {
            answer = function.invoke(&event, AMPLE) => panic!("{case:?} was not killed: {answer:?}"),
            () = moment => drop(function),
        }
        function = Process::start(&mut binary).await;
    } else {
        shop.calls();
        // Every invocation has the same id, which must not make a retry look like the first request.
        let answer = function.invoke_as("shared", event.to_string(), TIMEOUT).await;
        let answer =
            answer.unwrap_or_else(|| panic!("{case:?} was not answered before the deadline"));
        assert!(struck.try_recv().is_ok(), "{case:?} never struck");
        if matches!(case.span, Span::Once | Span::Slow) {
            assert_eq!(answer["statusCode"], 201, "{case:?}");
            let replayed = answer["headers"]["idempotent-replayed"] == "true";
            assert_eq!(replayed, case.request == Request::Retry, "{case:?}");
            created.push(answer);
        } else {
            assert_eq!(answer["statusCode"], 503, "{case:?}");
            assert_eq!(answer["headers"]["retry-after"], "1", "{case:?}");
            let (reads, commits) = shop.calls();
            assert!(reads + commits <= 8, "{case:?} cost {reads} reads and {commits} commits");
        }
    }
    let (orders, records) = shop.counts().await;
    assert!(
        orders == records && orders <= 1,
        "{case:?} left {orders} orders and {records} records"
    );

    shop.db.wire().heal();
    created.push(function.invoke(&event, AMPLE).await.unwrap());
    let landed = shop.db.wire().land_late().await;
    assert_eq!(landed > 0, matches!(case.fault, Fault::Late(_)), "{case:?}");
    created.push(function.invoke(&event, AMPLE).await.unwrap());

    assert_eq!(shop.counts().await, (1, 1), "{case:?}");
    let id = shop.orders().await[0]["pk"].as_s().unwrap().clone();
    for answer in &created {
        assert_eq!(answer["statusCode"], 201, "{case:?}");
        assert!(answer["body"].as_str().unwrap().contains(&id), "{case:?}");
        assert_eq!(answer["body"], created[0]["body"], "{case:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_duplicates_an_order_or_blocks_its_retry() {
    // Most of a case's time is spent waiting for its deadline. A named server may be a slow one.
    let at_once = if std::env::var_os("IDEMPOST_TEST_ENDPOINT").is_some() { 4 } else { 12 };
    let run = async |case| tokio::spawn(run(case)).await.unwrap();
    stream::iter(cases()).for_each_concurrent(at_once, run).await;
}
