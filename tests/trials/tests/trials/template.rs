//! template.yaml, held against what the binary really does.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture},
    orchestrator::HttpRequest,
};
use idempost::testing::{Wire, events, proxy};
use serde_json::{Value, json};
use uuid::Uuid;

use trials::{pretend::*, world::*};

use crate::shop;

/// The template's resources as JSON, in which `!Ref X` reads `{"!Ref": "X"}`.
fn resources() -> Value {
    json!(
        serde_norway::from_str::<serde_norway::Value>(include_str!(
            "../../../../examples/checkout/template.yaml"
        ))
        .unwrap()
    )["Resources"]
        .take()
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_else(|| vec![value.clone()])
}

/// Notes each IAM action, its table, and whether it was in a transaction.
#[derive(Clone, Debug)]
struct Recorder(Wire, Arc<Mutex<BTreeSet<(String, String, bool)>>>);

impl HttpConnector for Recorder {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let body: Value = serde_json::from_slice(request.body().bytes().unwrap()).unwrap();
        let name = request.headers().get("x-amz-target").unwrap().rsplit('.').next().unwrap();
        let note = |action, call: &Value, within| {
            self.1.lock().unwrap().insert((
                action,
                call["TableName"].as_str().unwrap().into(),
                within,
            ))
        };
        for (kind, action) in body["TransactItems"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|action| action.as_object().unwrap())
        {
            note(format!("dynamodb:{kind}Item"), action, true);
        }
        if name != "TransactWriteItems" {
            note(format!("dynamodb:{name}"), &body, false);
        }
        self.0.call(request)
    }
}

#[tokio::test]
async fn its_role_grants_what_is_used_and_its_stream_and_queue_are_set_as_the_code_needs() {
    let (world, resources) = (shop().await, resources());
    let recorder = Recorder(world.db.wire().clone(), Arc::default());
    let url = proxy::listen(recorder.clone(), world.db.url()).await;
    let function =
        world.start_as(world.command().await.env("AWS_ENDPOINT_URL_DYNAMODB", url)).await;
    for (units, card) in [(1, VISA), (1, DECLINED), (1, THREE_D_SECURE), (999, VISA)] {
        function.invoke(&checkout(Uuid::new_v4(), units, card), AMPLE).await.unwrap();
    }
    let properties = &resources["CheckoutFunction"]["Properties"];
    let finisher = &resources["FinisherFunction"]["Properties"];
    assert_eq!(finisher["Environment"], properties["Environment"]);
    let filter =
        finisher["Events"]["NewSteps"]["Properties"]["FilterCriteria"]["Filters"][0]["Pattern"]
            .as_str()
            .unwrap();
    let prefix =
        filter.parse::<Value>().unwrap()["dynamodb"]["Keys"]["pk"]["S"][0]["prefix"].take();
    assert!(world.steps().await[0]["pk"].as_s().unwrap().starts_with(prefix.as_str().unwrap()));
    let input = finisher["Events"]["Tick"]["Properties"]["Input"].as_str().unwrap();
    assert_eq!(input.parse::<Value>().unwrap(), events::schedule());
    world.advance(std::time::Duration::from_mins(15));
    let tick = function.invoke(&events::schedule(), AMPLE).await.unwrap();
    for alarm in ["ParkedStepAlarm", "OldStepAlarm"] {
        assert!(tick[resources[alarm]["Properties"]["MetricName"].as_str().unwrap()].is_number());
    }
    assert_eq!(
        properties["Events"]["Restock"]["Properties"]["FunctionResponseTypes"],
        json!(["ReportBatchItemFailures"])
    );

    let mut granted = BTreeSet::new();
    for statement in
        list(&resources["CheckoutRole"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"])
    {
        let is_its = |(variable, _): &(&str, &str)| {
            let table = properties["Environment"]["Variables"][variable]["!Ref"].as_str().unwrap();
            list(&statement["Resource"]).contains(&json!({"!GetAtt": format!("{table}.Arn")}))
        };
        for (_, table) in world.tables.variables().into_iter().filter(is_its) {
            let within = statement.get("Condition").is_some();
            granted.extend(
                list(&statement["Action"])
                    .iter()
                    .map(|action| (action.as_str().unwrap().into(), table.into(), within)),
            );
        }
    }
    // A grant with no condition covers transactions too.
    let mut used = recorder.1.lock().unwrap().clone();
    used.retain(|(action, table, within)| {
        !within || !granted.contains(&(action.clone(), table.clone(), false))
    });
    assert_eq!(used, granted);
}

#[test]
fn only_the_webhook_is_outside_the_authorizer_and_both_secrets_are_from_secrets_manager() {
    let function = &resources()["CheckoutFunction"]["Properties"];
    for event in function["Events"].as_object().unwrap().values() {
        let route = &event["Properties"];
        assert_eq!(route["Auth"]["Authorizer"] == "NONE", route["Path"] == "/stripe");
    }
    for secret in ["STRIPE_SECRET_KEY", "STRIPE_WEBHOOK_SECRET"] {
        let value = function["Environment"]["Variables"][secret]["!Sub"].as_str().unwrap();
        assert!(value.starts_with("{{resolve:secretsmanager:"));
    }
}
