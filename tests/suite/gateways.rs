//! Events from each gateway, whatever they hold, and events from elsewhere.

use std::{process::Stdio, time::Duration};

use fastrand::Rng;
use idempost::{
    Function, Request,
    lambda_http::{self, RequestExt},
    testing::events,
};
use serde_json::{Value, json};

use crate::support::{lambda::*, *};

const TIMEOUT: Duration = Duration::from_secs(20);

fn rest_event() -> Value {
    serde_json::from_str(include_str!("../../events/create-order-rest.json")).unwrap()
}

fn load_balancer_event(has_lists: bool) -> Value {
    let mut event = json!({
        "requestContext": {"elb": {"targetGroupArn": "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/a/1"}},
        "httpMethod": "POST", "path": "/orders", "body": A, "isBase64Encoded": false,
    });
    let headers =
        json!({"host": "shop.example", "idempotency-key": key(), "x-amzn-oidc-identity": "alice"});
    if has_lists {
        event["multiValueHeaders"] = headers
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.clone(), json!([value])))
            .collect();
        event["multiValueQueryStringParameters"] = json!({"q": ["a%20b", "%26"]});
    } else {
        (event["headers"], event["queryStringParameters"]) = (headers, json!({"q": "a%20b"}));
    }
    event
}

fn function_url_event() -> Value {
    let mut event = order_event(key(), 1);
    event["requestContext"]["routeKey"] = "$default".into();
    event["requestContext"]["authorizer"] =
        json!({"iam": {"userArn": "arn:aws:iam::123456789012:user/a", "cognitoIdentity": null}});
    event
}

/// `event` as text, with `json` at `pointer`. Only text can hold a lone surrogate.
fn with(mut event: Value, pointer: &str, json: &str) -> String {
    *pointer.split('/').skip(1).fold(&mut event, |parent, name| &mut parent[name]) = "@@".into();
    event.to_string().replace("\"@@\"", json)
}

#[tokio::test]
async fn what_is_not_needed_is_ignored_and_what_cannot_be_read_is_a_400() {
    let shop = Shop::open().await;
    let function = Process::start(&mut shop.binary().await).await;
    let (deep, long) = ("[".repeat(200) + &"]".repeat(200), format!("\"{}\"", "q".repeat(70_000)));
    for (pointer, json, status) in [
        ("/rawQueryString", r#""q=a b""#, 201),
        ("/rawQueryString", r#""f={\"x\":1}#%zz\u0000é\ud800""#, 201),
        ("/rawQueryString", &long, 201),
        ("/headers/host", r#""a b:c[""#, 201),
        ("/headers/x-forwarded-proto", r#""http, https""#, 201),
        ("/headers/bad name", r#""x""#, 201),
        ("/headers/x-odd", r#""a\u0001\n\ud800""#, 201),
        ("/cookies", r#"["a=\u0000", null, 7]"#, 201),
        ("/pathParameters", r#"{"a": null, "b": 1}"#, 201),
        ("/requestContext/http/userAgent", r#""\udfff""#, 201),
        ("/requestContext/timeEpoch", "null", 201),
        ("/requestContext/authorizer/jwt/claims/exp", "1e999", 201),
        ("/requestContext/authorizer/jwt/claims/groups", r#"["a", {"b": true}]"#, 201),
        ("/requestContext/authorizer/jwt/claims/deep", &deep, 201),
        ("/requestContext/authorizer/jwt/scopes", r#""a b""#, 201),
        ("/requestContext/authorizer/jwt/claims/sub", "null", 401),
        ("/requestContext/authorizer/jwt/claims/sub", r#""\ud800""#, 401),
        ("/requestContext/http/method", r#""PO ST""#, 400),
        ("/headers/idempotency-key", r#""\u0000""#, 400),
        ("/isBase64Encoded", "true", 400),
        ("/body", r#""\ud800""#, 400),
    ] {
        let answer =
            function.invoke_as("id", with(order_event(key(), 1), pointer, json), TIMEOUT).await;
        assert_eq!(answer.unwrap()["statusCode"], status, "{pointer} = {json:.40}");
    }
    assert!(
        shop.orders()
            .await
            .iter()
            .all(|order| order["actorId"].as_s().unwrap().ends_with("3b4a59"))
    );
}

#[tokio::test]
async fn an_unknown_event_gets_an_error_and_a_line_that_says_why() {
    let shop = Shop::open().await;
    let mut function = Process::start(shop.binary().await.stdout(Stdio::piped())).await;
    let unknown = [
        (json!({"hello": "world"}).to_string(), "not from API Gateway"),
        ("7".into(), "not from API Gateway"),
        ("{not json".into(), "not JSON"),
        (json!({"Records": [{"eventSource": "aws:s3"}]}).to_string(), "no event handler"),
        (events::batch([events::message(1, "")]).to_string(), "no queue handler"),
        (
            events::batch([events::change("t", 1, json!({"pk": {"S": "a"}}))]).to_string(),
            "no stream handler",
        ),
        (events::schedule().to_string(), "no steps table"),
    ];
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(function.child.stdout.take().unwrap()));
    for (event, why) in unknown {
        assert_eq!(function.invoke_as("id", event, TIMEOUT).await, None);
        let line = lines.next().unwrap().unwrap();
        assert!(line.contains(why) && line.contains(r#""outcome":"defect""#), "{line}");
    }
    assert_eq!(function.invoke(&order_event(key(), 1), TIMEOUT).await.unwrap()["statusCode"], 201);
}

#[tokio::test]
async fn no_mutation_of_an_event_fails_the_invocation_or_changes_who_is_calling() {
    fn leaves(value: &Value, pointer: String, all: &mut Vec<String>) {
        for (name, inner) in value.as_object().into_iter().flatten() {
            all.push(format!("{pointer}/{name}"));
            leaves(inner, format!("{pointer}/{name}"), all);
        }
    }
    let (shop, mut rng) = (Shop::open().await, Rng::with_seed(5));
    let function = Process::start(&mut shop.binary().await).await;
    let pieces = [
        "a", " ", "%", "%00", "/", "..", "?", "#", ":", "[", "@", "{", "é", "🎁", "\\\"", "\\\\",
        "\\n", "\\u0000", "\\ud800",
    ];
    let mut statuses = std::collections::BTreeSet::new();
    for round in 0..1500 {
        let event = [
            order_event(key(), 2),
            rest_event(),
            function_url_event(),
            load_balancer_event(round % 8 == 3),
        ][round % 4]
            .clone();
        let mut pointers = Vec::new();
        leaves(&event, String::new(), &mut pointers);
        // Without these it is no longer an event from a gateway.
        pointers.retain(|pointer| {
            !["/requestContext", "/requestContext/elb", "/httpMethod"].contains(&&**pointer)
        });
        let text: String = (0..rng.u8(..6)).map(|_| rng.choice(pieces).unwrap()).collect();
        let json = match rng.u8(..10) {
            0 => rng.choice(["null", "true", "-1.5", "1e999", "{}", "[]"]).unwrap().into(),
            1 => format!(r#"["{text}", null]"#),
            2 => format!(r#"{{"{text}": "{text}"}}"#),
            _ => format!(r#""{text}""#),
        };
        let pointer = rng.choice(pointers).unwrap();
        let answer = function.invoke_as("id", with(event, &pointer, &json), TIMEOUT).await;
        let status =
            answer.unwrap_or_else(|| panic!("{pointer} = {json}"))["statusCode"].as_u64().unwrap();
        assert!(
            status < 500 && (round % 4 < 2 || status != 201 || pointer.contains("authorizer")),
            "{pointer} = {json}: {status}"
        );
        statuses.insert(status);
    }
    assert!([201, 400, 401, 404].iter().all(|status| statuses.contains(status)), "{statuses:?}");
}

#[tokio::test]
async fn a_request_is_what_lambda_http_would_have_made_of_a_clean_event() {
    fn seen(request: &Request) -> String {
        let mut headers: Vec<_> =
            request.headers().iter().map(|header| format!("{header:?}")).collect();
        headers.sort();
        let (query, context) =
            (request.query_string_parameters(), json!(request.request_context_ref()));
        let first = (query.all("q").map(|all| all[0].to_owned()), request.path_parameters());
        format!(
            "{} {} {headers:?} {first:?} {context} {:?}",
            request.method(),
            request.raw_http_path(),
            request.body()
        )
    }
    let shop = Shop::open().await;
    let echo =
        Function::new(&shop.idempotency()).http(async |request| response(200, seen(&request)));
    let (mut v2, mut v1) = (order_event(key(), 1), rest_event());
    (v2["rawQueryString"], v2["cookies"], v2["pathParameters"]) =
        ("q=a%20b&q=c".into(), json!(["a=1", "b=2"]), json!({"id": "7"}));
    (v1["multiValueQueryStringParameters"], v1["body"], v1["isBase64Encoded"]) =
        (json!({"q": ["a b&"]}), "/wA=".into(), true.into());
    for event in
        [v2, v1, function_url_event(), load_balancer_event(false), load_balancer_event(true)]
    {
        let expected = seen(&lambda_http::request::from_str(&event.to_string()).unwrap());
        assert_eq!(events::invoke(&echo, &event, TIMEOUT).await.unwrap()["body"], expected);
    }
}

#[tokio::test]
async fn each_gateway_gets_the_response_in_its_own_form() {
    let shop = Shop::open().await;
    let function = Function::new(&shop.idempotency()).http(async |_| {
        let response =
            lambda_http::Response::builder().status(201).header("link", "a").header("link", "b");
        response
            .header("set-cookie", "a=1")
            .header("set-cookie", "b=2")
            .body(vec![0xff, 0].into())
            .unwrap()
    });
    let lists = json!({"link": ["a", "b"], "set-cookie": ["a=1", "b=2"]});
    for (event, expected) in [
        (function_url_event(), json!({"headers": {"link": "a, b"}, "cookies": ["a=1", "b=2"]})),
        (rest_event(), json!({"headers": {}, "multiValueHeaders": lists})),
        (
            load_balancer_event(true),
            json!({"headers": {}, "multiValueHeaders": lists, "statusDescription": "201 Created"}),
        ),
        (
            load_balancer_event(false),
            json!({"headers": {"link": "a, b", "set-cookie": "b=2"}, "statusDescription": "201 Created"}),
        ),
    ] {
        let mut answer = events::invoke(&function, &event, TIMEOUT).await.unwrap();
        let common = ["statusCode", "body", "isBase64Encoded"]
            .map(|name| answer.as_object_mut().unwrap().remove(name));
        assert_eq!((json!(common), answer), (json!([201, "/wA=", true]), expected));
    }
}

#[tokio::test]
async fn any_spelling_that_the_gateway_matched_works_as_its_route() {
    let shop = Shop::open().await;
    let function = Process::start(&mut shop.binary().await).await;
    let mut location = String::new();
    for (path, prefix) in [("/orders/", "../"), ("/orders", ""), ("/v1/orders//", "../../")] {
        let mut event = rest_event();
        event["path"] = path.into();
        let answer = function.invoke(&event, TIMEOUT).await.unwrap();
        location = format!("orders/{}", shop.orders().await[0]["pk"].as_s().unwrap());
        assert_eq!(answer["multiValueHeaders"]["location"][0], format!("{prefix}{location}"));
    }
    for path in [format!("/{location}/"), format!("/{}", location.replace('-', "%2D"))] {
        let mut event = rest_event();
        (event["path"], event["httpMethod"]) = (path.into(), "GET".into());
        (event["requestContext"]["resourcePath"], event["pathParameters"]) =
            ("/orders/{orderId}".into(), json!({"orderId": location[7..]}));
        assert_eq!(function.invoke(&event, TIMEOUT).await.unwrap()["statusCode"], 200);
    }
}

#[tokio::test]
async fn a_compressed_body_is_refused_by_the_name_of_its_encoding() {
    let shop = Shop::open().await;
    let gzip: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0";
    for (body, header, named) in [
        (gzip, "identity", "gzip"),
        (b"\x0b\x01\x80{}\x03", "br", "br"),
        (b"\x78\x9c\xab", "Deflate", "deflate"),
    ] {
        let mut request = idempost::testing::post("/orders", "alice", key(), body);
        request.headers_mut().insert("content-encoding", header.parse().unwrap());
        let detail = assert_problem(&shop.instance().handle(request).await, 400, "invalid_request");
        assert!(detail.contains(&format!("encoded with {named}")), "{detail}");
    }
}

#[tokio::test]
async fn a_route_is_found_behind_a_stage_or_a_base_path() {
    let shop = Shop::open().await;
    let echo = async |request| response(200, idempost::route_path(&request));
    let function = Function::new(&shop.idempotency()).http(echo);
    for (route, path, parameters, expected) in [
        ("ANY /{proxy+}", "/shop/orders/7", json!({"proxy": "orders/7"}), "/orders/7"),
        ("GET /orders/{id}", "/shop/orders/a%2Db", json!({"id": "a-b"}), "/orders/a-b"),
        ("POST /orders", "/shop/orders", json!({}), "/orders"),
        ("$default", "/live/orders", json!({}), "/orders"),
        ("$default", "/lively/orders", json!({}), "/lively/orders"),
    ] {
        let mut event = order_event(key(), 1);
        event["rawPath"] = path.into();
        event["pathParameters"] = parameters;
        event["requestContext"]["routeKey"] = route.into();
        event["requestContext"]["stage"] = "live".into();
        assert_eq!(events::invoke(&function, &event, TIMEOUT).await.unwrap()["body"], expected);
    }
    let mut event = rest_event();
    event["path"] = "/shop/orders".into();
    event["pathParameters"] = json!({"proxy": "orders"});
    event["requestContext"]["resourcePath"] = "/{proxy+}".into();
    let orders = Process::start(&mut shop.binary().await).await;
    assert_eq!(orders.invoke(&event, TIMEOUT).await.unwrap()["statusCode"], 201);
}
