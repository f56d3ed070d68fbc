//! template.yaml, held against what the code really does.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::HttpRequest,
};
use idempost::{
    orders::Orders,
    testing::{TestDb, Wire, engine, post},
};
use serde_json::{Value, json};

use crate::support::*;

/// The template as JSON, in which `!Ref X` reads `{"!Ref": "X"}`.
fn template() -> Value {
    json!(
        serde_norway::from_str::<serde_norway::Value>(include_str!("../../template.yaml")).unwrap()
    )
}

fn properties(resource: &str) -> Value {
    template()["Resources"][resource]["Properties"].take()
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_else(|| vec![value.clone()])
}

#[tokio::test]
async fn it_declares_the_variables_that_the_function_reads_with_usable_defaults() {
    let declared = properties("OrdersFunction")["Environment"]["Variables"].take();
    let read = Arc::new(Mutex::new(BTreeSet::new()));
    let (noted, values) = (read.clone(), declared.clone());
    let variable = move |name: &str| {
        noted.lock().unwrap().insert(name.to_owned());
        let value = values.get(name)?;
        let value = value.get("!Ref").or(value.get("!Sub")).unwrap_or(value);
        let default = template()["Parameters"][value.as_str()?].get("Default").cloned();
        Some(default.as_ref().unwrap_or(value).to_string().replace('"', ""))
    };
    let env = idempost::Env::new(TestDb::start().client(), variable);
    assert!(idempost::orders::function(env).await.is_ok());
    let mut read = read.lock().unwrap().clone();
    // The client reads this one, and `sam local` would drop it if it were not declared.
    read.insert("AWS_ENDPOINT_URL_DYNAMODB".into());
    assert_eq!(read, declared.as_object().unwrap().keys().cloned().collect());
}

/// Notes the IAM action and the table of each call.
#[derive(Clone, Debug)]
struct Recorder(Wire, Arc<Mutex<BTreeSet<(String, String)>>>);

impl HttpConnector for Recorder {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let body: Value = serde_json::from_slice(request.body().bytes().unwrap()).unwrap();
        let operation = request.headers().get("x-amz-target").unwrap().rsplit('.').next().unwrap();
        let note = |action: String, call: &Value| {
            self.1.lock().unwrap().insert((action, call["TableName"].as_str().unwrap().into()));
        };
        match body["TransactItems"].as_array() {
            None => {
                assert_eq!(body["ConsistentRead"], true);
                note(format!("dynamodb:{operation}"), &body);
            }
            Some(actions) => {
                for (kind, action) in actions.iter().flat_map(|action| action.as_object().unwrap())
                {
                    assert!(
                        action["ConditionExpression"]
                            .as_str()
                            .unwrap()
                            .starts_with("attribute_not_exists")
                    );
                    note(format!("dynamodb:{kind}Item in {operation}"), action);
                }
            }
        }
        self.0.call(request)
    }
}

#[tokio::test]
async fn its_routes_tables_iam_and_cors_are_what_the_code_uses() {
    let mut shop = Shop::open().await;
    let key_of =
        |table| properties(table)["KeySchema"][0]["AttributeName"].as_str().unwrap().to_owned();
    shop.orders_table = shop.db.table(&[&key_of("OrdersTable")]).await;
    shop.records_table = shop.db.table(&[&key_of("IdempotencyTable")]).await;
    let recorder = Recorder(shop.db.wire().clone(), Arc::default());
    let idempotency = shop.idempotency_on(engine::client(shop.db.url(), recorder.clone()));
    let (orders, key) = (Orders::new(&idempotency, &shop.orders_table), key());

    let id = json(&orders.handle(post("/orders", "alice", key, A)).await)["orderId"].take();
    let cors = properties("Api")["CorsConfiguration"].to_string().to_lowercase();
    let events = properties("OrdersFunction")["Events"].take();
    assert_eq!(events.as_object().unwrap().len(), 2);
    for event in events.as_object().unwrap().values() {
        let route = &event["Properties"];
        assert!(route.get("Auth").is_none(), "a route may not opt out of the default authorizer");
        let mut request = post(
            &route["Path"].as_str().unwrap().replace("{orderId}", id.as_str().unwrap()),
            "alice",
            key,
            A,
        );
        *request.method_mut() = route["Method"].as_str().unwrap().parse().unwrap();
        let response = orders.handle(request).await;
        assert!(response.status().is_success(), "{route}");
        assert!(response.headers().keys().all(|name| cors.contains(name.as_str())));
    }
    assert!(cors.contains("idempotency-key") && cors.contains("retry-after"));
    assert_eq!(properties("Api")["Auth"]["DefaultAuthorizer"], "Jwt");

    let ttl = properties("IdempotencyTable")["TimeToLiveSpecification"]["AttributeName"].take();
    assert!(shop.records().await[0][ttl.as_str().unwrap()].is_n());
    assert!(properties("OrdersTable").get("TimeToLiveSpecification").is_none());

    let mut granted = BTreeSet::new();
    for statement in list(&properties("OrdersFunction")["Policies"][0]["Statement"]) {
        let within =
            statement["Condition"]["ForAnyValue:StringEquals"]["dynamodb:EnclosingOperation"][0]
                .as_str();
        for action in list(&statement["Action"]) {
            let action =
                [action.as_str(), within].into_iter().flatten().collect::<Vec<_>>().join(" in ");
            granted.extend(list(&statement["Resource"]).iter().map(|arn| {
                match arn["!GetAtt"].as_str() {
                    Some("OrdersTable.Arn") => (action.clone(), shop.orders_table.clone()),
                    Some("IdempotencyTable.Arn") => (action.clone(), shop.records_table.clone()),
                    _ => panic!("access to {arn}"),
                }
            }));
        }
    }
    assert_eq!(granted, *recorder.1.lock().unwrap());
}

#[tokio::test]
async fn its_alarms_watch_metrics_that_are_emitted() {
    let shop = Shop::open().await;
    shop.order(key(), A).await;
    let directive = shop.last_line()["_aws"]["CloudWatchMetrics"][0].take();
    for (alarm, outcome) in
        [("DefectAlarm", idempost::Outcome::Defect), ("UnknownAlarm", idempost::Outcome::Unknown)]
    {
        let alarm = properties(alarm);
        assert_eq!(
            alarm["Namespace"],
            properties("OrdersFunction")["Environment"]["Variables"]["METRICS_NAMESPACE"]
        );
        assert_eq!(
            alarm["Dimensions"],
            json!([{"Name": directive["Dimensions"][0][0], "Value": outcome}])
        );
        assert!(
            list(&directive["Metrics"]).iter().any(|metric| metric["Name"] == alarm["MetricName"])
        );
    }
}

#[test]
fn a_failed_first_deploy_leaves_nothing_and_the_architecture_has_one_source() {
    let template = template();
    for (name, resource) in template["Resources"].as_object().unwrap() {
        let holds_data = ["AWS::DynamoDB::Table", "AWS::Cognito::UserPool"]
            .contains(&resource["Type"].as_str().unwrap());
        assert_eq!(resource["DeletionPolicy"] == "RetainExceptOnCreate", holds_data, "{name}");
    }
    assert!(properties("OrdersFunction")["Architectures"][0].is_string());
    assert_eq!(properties("ApiAlarm")["MetricName"], "5xx");
}

#[tokio::test]
async fn its_parameters_take_just_the_numbers_that_the_function_does() {
    for (name, usable) in [("RetryWindowHours", 1..=167), ("RetentionHours", 168..=876_000)] {
        let pattern = regex_lite::Regex::new(
            template()["Parameters"][name]["AllowedPattern"].as_str().unwrap(),
        )
        .unwrap();
        assert!(
            (0..2000)
                .chain((0..1_000_000).step_by(1000).flat_map(|at| at..at + 2))
                .all(|hours| pattern.is_match(&hours.to_string()) == usable.contains(&hours))
        );
        assert!(!pattern.is_match("170.5") && !pattern.is_match("1.5"));
    }
    let extremes = [
        ("IDEMPOTENCY_TABLE", "records"),
        ("RETRY_WINDOW_HOURS", "167"),
        ("RETENTION_HOURS", "876000"),
    ];
    assert!(TestDb::start().env(&extremes).idempotency().is_ok());
}
