//! The commands with which an operator ends an incident.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use idempost::{
    Commit, Idempotency, Run, Setback, Step,
    testing::{Fault, Reply},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    cli::{finish, idempost},
    steps::{REFUND, Till, accepted},
    support::{provider::Provider, *},
};

#[derive(Serialize, Deserialize)]
struct Payment {
    id: String,
}

const PAY: Step<String> = Step::new("pay");
const EMAIL: Step<String, ()> = Step::new("email");

/// A shop whose `pay` and `email` steps park on their first run.
struct Incident {
    till: Till,
    idempotency: Idempotency,
    url: String,
}

impl Incident {
    async fn start() -> Self {
        let till = Till::open(0).await;
        let pay = async |provider: Provider, _, run: Run| {
            let call = async || {
                provider.call(1, &run).await?;
                Err(Setback::needs_person("the bank is unsure").into())
            };
            let payment: Payment = run.once(call).await?;
            Ok(Commit::new(response(201, payment.id)))
        };
        let email = async |to: String, _| {
            Err::<Commit<()>, _>(Setback::needs_person(format!("{to} bounced")).into())
        };
        let idempotency =
            till.idempotency().step_with(&PAY, &till.provider, pay).step(&EMAIL, email);
        let url = proxy::listen(till.shop.db.wire().clone(), till.shop.db.url()).await;
        Self { till, idempotency, url }
    }

    async fn park_emails(&self, count: usize) {
        let leave = |number| {
            let commit = move || accepted().later(&EMAIL, &format!("Zoë.{number}@example.com"));
            Till::ask(&self.idempotency, key(), commit)
        };
        for number in 0..count {
            assert_eq!(leave(number).await.status(), 202);
        }
        for _ in 0..10 {
            if self.tick().await.parked_steps == count {
                return;
            }
        }
        panic!("not every email parked");
    }

    async fn tick(&self) -> idempost::Tick {
        self.idempotency.finish_steps(soon()).await.unwrap()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = idempost(Path::new("."), arguments);
        command.args(["--table", &self.till.steps_table]);
        command.env("AWS_ENDPOINT_URL_DYNAMODB", &self.url);
        command
    }

    fn run(&self, arguments: &[&str]) -> (i32, String) {
        finish(&mut self.command(arguments))
    }

    fn token_of(&self, name: &str) -> String {
        let listed = self.run(&["steps", "--json", "--name", name]).1;
        serde_json::from_str::<Value>(&listed).unwrap()[0]["token"].as_str().unwrap().into()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_steps_fit_one_screen_and_one_is_found_by_its_input() {
    let incident = Incident::start().await;
    incident.park_emails(60).await;
    incident.till.leave_refund(5).await;
    Till::ask(&incident.idempotency, key(), || accepted().later_at(&REFUND, &77, soon())).await;

    let summary = incident.run(&["steps"]).1;
    assert!(summary.contains("60 email, parked") && summary.contains("1 refund, due"), "{summary}");
    assert_eq!(summary.lines().count(), 4, "{summary}");
    let timers = ["steps", "--find", "77", "--timers-table", &incident.till.timers_table];
    for (arguments, count) in [
        (&["steps", "--list", "--parked"][..], 60),
        (&["steps", "--list", "--status", "due"], 1),
        (&["steps", "--list", "--name", "nothing"], 0),
        (&["steps", "--find", " ZOË.17@example.com"], 1),
        (&timers, 1),
    ] {
        assert_eq!(incident.run(arguments).1.lines().count(), count + 1, "{arguments:?}");
    }
    let timer = incident.run(&timers).1;
    let shown = incident.run(&["show", &timer[..36], timers[3], timers[4]]).1;
    assert!(shown.contains("input       77"), "{shown}");
    let found = incident.run(&["steps", "--find", "zoë.17@"]).1;
    let (code, shown) = incident.run(&["show", &found[..36]]);
    assert!(code == 0 && shown.contains(r#"input       "Zoë.17@example.com""#), "{shown}");
    assert_eq!(incident.run(&["steps", "--json", "--name", "nothing"]).1, "[]\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn resuming_a_name_says_how_far_it_got() {
    let incident = Incident::start().await;
    incident.park_emails(100).await;
    assert!(incident.run(&["resume", "--name", "other"]).1.starts_with("0 resumed"));
    let mut updates = 0..;
    incident.till.shop.db.wire().inject(move |call| {
        let is_denied = call == "UpdateItem" && updates.next() >= Some(30);
        is_denied.then_some(Fault::Before(Reply::Error(400, "AccessDeniedException")))
    });
    let (code, text) = incident.run(&["resume", "--name", "email"]);
    assert!(code == 2 && text.starts_with("30 resumed") && text.contains("AccessDenied"), "{text}");
    incident.till.shop.db.wire().heal();
    assert!(incident.run(&["resume", "--name", "email"]).1.starts_with("70 resumed"));
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn resuming_gives_its_count_when_it_is_interrupted() {
    let incident = Incident::start().await;
    incident.park_emails(1).await;
    let (hung, mut has_hung) = tokio::sync::mpsc::unbounded_channel();
    incident.till.shop.db.wire().inject(move |call| {
        (call == "UpdateItem").then(|| hung.send(())).map(|_| Fault::Before(Reply::Hang))
    });
    let mut command = incident.command(&["resume", "--all"]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    tokio::time::timeout(Duration::from_secs(30), has_hung.recv()).await.unwrap();
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.stdout.starts_with(b"0 resumed"), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("interrupted"), "{output:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_given_by_hand_does_the_books_and_sends_nothing() {
    let (incident, key) = (Incident::start().await, key());
    let pay = || Till::ask(&incident.idempotency, key, || Commit::next(&PAY, &"order-1".into()));
    assert_eq!(pay().await.status(), 503);
    let token = incident.token_of("pay");
    let (code, text) = incident.run(&["discard", &token, "--reason", "tired of it"]);
    assert!(code == 1 && text.contains("owes a client"), "{text}");
    assert_eq!(incident.run(&["settle", &token, "{id: 1}"]).0, 1);

    assert_eq!(incident.run(&["settle", &token, r#"{"name":"x"}"#]).0, 0);
    assert_eq!(incident.run(&["settle", &token, "1"]).0, 1, "it is no longer parked");
    assert_eq!(incident.tick().await.parked_steps, 1);
    let shown = incident.run(&["show", &token]).1;
    assert!(
        shown.contains("given by hand does not read") && shown.contains("missing field `id`"),
        "{shown}"
    );
    assert!(!incident.till.steps().await[0].contains_key("given"));

    assert_eq!(incident.run(&["settle", &token, r#"{"id":"pay_1"}"#]).0, 0);
    assert_eq!(incident.tick().await.finished_steps, 1);
    assert_eq!((pay().await.body(), incident.till.runs().len()), (&"pay_1".into(), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_parked_step_is_discarded_and_all_of_it_is_printed() {
    let incident = Incident::start().await;
    incident.park_emails(1).await;
    incident.till.leave_refund(5).await;
    assert_eq!(incident.run(&["discard", &incident.token_of("refund"), "--reason", "x"]).0, 1);

    let token = incident.token_of("email");
    let (code, text) = incident.run(&["settle", &token, "null"]);
    assert!(code == 1 && text.contains("--force"), "its code has no `once`: {text}");
    assert_eq!(incident.run(&["discard", &token]).0, 2, "it needs a reason");
    let (code, text) = incident.run(&["discard", &token, "--reason", "no such mailbox"]);
    let parts = [&*token, "Zoë.0@example.com", "jwt:local#alice", "no such mailbox", "1 discarded"];
    assert!(code == 0 && parts.iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(incident.till.steps().await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_that_somebody_else_ends_first_is_not_said_to_be_discarded_or_settled() {
    for command in [["discard", "--reason", "x"], ["settle", "--force", "null"]] {
        let incident = Incident::start().await;
        incident.park_emails(1).await;
        let token = incident.token_of("email");
        // By the time of the command's write, the step has gone.
        let gone = Fault::After(Reply::Error(400, "ConditionalCheckFailedException"));
        incident.till.shop.db.wire().inject(move |call| (call != "GetItem").then(|| gone.clone()));
        let (code, text) = incident.run(&[command[0], &token, command[1], command[2]]);
        assert!(code == 1 && text.contains("somebody else"), "{text}");
    }
}
