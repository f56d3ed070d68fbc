//! Every fault at every DynamoDB call of the real `orders` binary, and then a retry.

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
}

#[derive(Clone, Debug)]
struct Case {
    lookup: Lookup,
    request: Request,
    call: usize,
    fault: Fault,
    span: Span,
}

fn cases() -> Vec<Case> {
    let calls = [
        (Lookup::First, Request::New, 0),
        (Lookup::First, Request::New, 1),
        (Lookup::First, Request::Retry, 0),
        (Lookup::First, Request::Settling, 2),
        (Lookup::Skip, Request::New, 0),
        (Lookup::Skip, Request::Retry, 0),
        (Lookup::Skip, Request::Settling, 1),
    ];
    let replies = [
        Reply::Reset,
        Reply::Error(500, "InternalServerError"),
        Reply::Error(400, "ThrottlingException"),
        Reply::Hang,
    ];
    let mut cases = Vec::new();
    for (lookup, request, call) in calls {
        for timing in [Fault::Before, Fault::After, Fault::Late] {
            let mut add = |reply, span| {
                cases.push(Case { lookup, request, call, fault: timing(reply), span })
            };
            add(Reply::Hang, Span::Kill);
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
    shop.db.wire().inject(move |operation| {
        let call = calls.next().unwrap();
        if case.request == Request::Settling && call + 1 == case.call {
            return Some(Fault::After(Reply::Reset));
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
    let shop = Shop::with(case.lookup).await;
    let (mut binary, event) = (shop.binary().await, order_event(key(), 1));
    let mut function = Function::start(&mut binary).await;
    let mut created: Vec<Value> = Vec::new();
    if case.request == Request::Retry {
        created.extend(function.invoke(&event, AMPLE).await);
    }

    let mut struck = arrange(&shop, case.clone());
    if case.span == Span::Kill {
        let moment = async {
            let writes = struck.recv().await.unwrap() == "TransactWriteItems";
            while writes && matches!(case.fault, Fault::After(_)) && shop.records().await.is_empty()
            {
            }
        };
        tokio::select! {
            answer = function.invoke(&event, AMPLE) => panic!("{case:?} was not killed: {answer:?}"),
            () = moment => drop(function),
        }
        function = Function::start(&mut binary).await;
    } else {
        let answer = function.invoke(&event, TIMEOUT).await;
        let answer =
            answer.unwrap_or_else(|| panic!("{case:?} was not answered before the deadline"));
        assert!(struck.try_recv().is_ok(), "{case:?} never struck");
        if case.span == Span::Once {
            assert_eq!(answer["statusCode"], 201, "{case:?}");
            let replayed = answer["headers"]["idempotent-replayed"] == "true";
            assert_eq!(replayed, case.request == Request::Retry, "{case:?}");
            created.push(answer);
        } else {
            assert_eq!(answer["statusCode"], 503, "{case:?}");
            assert_eq!(answer["headers"]["retry-after"], "1", "{case:?}");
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
    let location = format!("orders/{}", shop.orders().await[0]["pk"].as_s().unwrap());
    for answer in &created {
        assert_eq!(answer["statusCode"], 201, "{case:?}");
        assert_eq!(answer["headers"]["location"], location, "{case:?}");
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
