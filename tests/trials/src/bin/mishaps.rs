//! A function whose steps and messages go wrong as they are told to. Its outside call is the mail
//! service, which counts. It needs only the checkout's dependencies, so it builds in a copy of that.

use std::{process::ExitCode, sync::Arc, time::Duration};

use aws_sdk_dynamodb::{
    Client,
    types::{AttributeValue::S, ConditionCheck},
};
use idempost::{
    BoxError, Call, Commit, Env, Function, Operation, Request, Response, Run, Step,
    events::{Event, Message},
    json_body,
};
use serde::{Deserialize, Serialize};

/// What happens after a step's call. The first three end when the item `mended` exists.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Mishap {
    Stale,
    Refused,
    Deadline,
    Panic,
    Kill,
    /// It blocks its thread for 600 ms.
    Block,
    /// It blocks its thread for an hour.
    Freeze,
    /// It takes 300 ms.
    Dawdle,
    None,
}

/// The mishap of each step of a chain.
type Chain = Vec<Mishap>;

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    /// Run by the request.
    #[serde(default)]
    now: Chain,
    /// Each is left for the finisher.
    #[serde(default)]
    later: Vec<Chain>,
}

const NOW: Step<Chain> = Step::new("now");
const LATER: Step<Chain, ()> = Step::new("later");
const KILLER: Step<Chain, ()> = Step::new("killer");

struct App {
    http: reqwest::Client,
    mail_url: String,
    table: String,
}

async fn step<A: Default>(
    app: Arc<App>,
    name: &Step<Chain, A>,
    chain: Chain,
    run: Run,
) -> Result<Commit<A>, BoxError> {
    let send = async || {
        let request =
            app.http.post(&app.mail_url).header("Idempotency-Key", run.token().to_string());
        request.json(&serde_json::json!({"orderId": chain[0]})).send().await?.error_for_status()?;
        Ok(())
    };
    run.once(send).await?;
    let commit = match &chain[1..] {
        [] => Commit::new(A::default()),
        rest => Commit::next(name, &rest.to_vec()),
    };
    let mended = || S("mended".into());
    let check = ConditionCheck::builder().table_name(&app.table).key("pk", mended());
    let check = check.condition_expression("attribute_exists(pk)").build()?;
    match chain[0] {
        Mishap::Stale => return Ok(commit.write_or_rerun(check)),
        Mishap::Refused => return Ok(commit.write(check)),
        Mishap::Deadline if run.get(&app.table, [("pk", mended())]).await?.is_none() => {
            std::future::pending().await
        }
        Mishap::Panic => panic!("a step's bug"),
        Mishap::Kill => std::process::abort(),
        Mishap::Block => std::thread::sleep(Duration::from_millis(600)),
        Mishap::Freeze => std::thread::sleep(Duration::from_hours(1)),
        Mishap::Dawdle => std::thread::sleep(Duration::from_millis(300)),
        Mishap::Deadline | Mishap::None => {}
    }
    Ok(commit)
}

async fn order(operation: Operation, request: Request) -> Response {
    let work = async |order: Order, _| {
        let mut commit = match order.now[..] {
            [] => Commit::new(Response::default()),
            _ => Commit::next(&NOW, &order.now),
        };
        for chain in &order.later {
            commit = commit.later(if chain[0] == Mishap::Kill { &KILLER } else { &LATER }, chain);
        }
        Ok(commit)
    };
    operation.run(Call::from_lambda(&request), json_body(request.body()), work).await
}

/// Counts the tables at the event's URL, with a client that is derived from the function's.
async fn count_tables(ours: Client, event: Event) -> Result<usize, BoxError> {
    ours.list_tables().send().await?;
    let config =
        ours.config().to_builder().endpoint_url(event.payload["url"].as_str().ok_or("no url")?);
    Ok(Client::from_conf(config.build()).list_tables().send().await?.table_names().len())
}

async fn function(env: Env) -> Result<Function, BoxError> {
    let app = Arc::new(App {
        http: checkout::client_builder()?.build()?,
        mail_url: env.required("MAIL_URL")?,
        table: env.table("SHOP_TABLE")?,
    });
    let idempotency = env
        .idempotency()?
        .steps_table(env.table("STEPS_TABLE")?)
        .step_with(&NOW, &app, |app, chain, run| step(app, &NOW, chain, run))
        .step_with(&LATER, &app, |app, chain, run| step(app, &LATER, chain, run))
        .step_with(&KILLER, &app, |app, chain, run| step(app, &KILLER, chain, run));
    let orders = idempotency.operation("order");
    let messages = idempotency.operation("message");
    let take = |mishap, _| async move {
        assert!(mishap != Mishap::Panic, "a message's bug");
        Ok(Commit::new(()))
    };
    let client = env.client();
    Ok(Function::new(&idempotency)
        .http(move |request| order(orders.clone(), request))
        .event(move |event| count_tables(client.clone(), event))
        .queue(move |batch| {
            let messages = messages.clone();
            async move { messages.consume(batch, Message::json::<Mishap>, take).await }
        }))
}

fn main() -> ExitCode {
    idempost::lambda::run(function)
}
