//! Several function processes through random faults and kills, and then an audit of the tables.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use idempost::testing::{Fault, Reply, TestDb};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    contenders,
    lambda::{self, Function},
    measure::peak_megabytes,
    proxy,
};

const PROCESSES: usize = 12;
/// These are never killed, so that a leak would show.
const LONG_LIVED: usize = 4;
const TIMEOUT: Duration = Duration::from_millis(600);

#[derive(Default)]
struct Clients {
    sent: Cell<usize>,
    keys: RefCell<Vec<Uuid>>,
    answers: RefCell<HashMap<Uuid, Value>>,
    events: RefCell<HashMap<&'static str, usize>>,
}

impl Clients {
    fn note(&self, event: &'static str) {
        *self.events.borrow_mut().entry(event).or_default() += 1;
    }

    /// A third are duplicates: half of a request that may still be in flight, half of any.
    fn next_key(&self) -> Uuid {
        let mut keys = self.keys.borrow_mut();
        if keys.is_empty() || fastrand::u8(..3) > 0 {
            keys.push(Uuid::new_v4());
            return keys[keys.len() - 1];
        }
        let newest = if fastrand::bool() { keys.len().min(4) } else { keys.len() };
        keys[keys.len() - fastrand::usize(1..=newest)]
    }

    /// Follows the clients' rule: resend until the answer is a stored one.
    async fn order(&self, function: &mut Function, command: &mut Command, mortal: bool) {
        let key = self.next_key();
        let event = lambda::order_event(key, 1);
        for _ in 0..100 {
            let doomed = mortal && fastrand::u8(..100) == 0;
            let lifetime =
                if doomed { Duration::from_millis(fastrand::u64(..8)) } else { Duration::MAX };
            let Ok(answer) = tokio::time::timeout(lifetime, function.invoke(&event, TIMEOUT)).await
            else {
                self.note("kills");
                *function = Function::start(command).await;
                continue;
            };
            let mut answer = answer.expect("an answer before the deadline");
            if answer["statusCode"] == 503 {
                self.note("503s");
                continue;
            }
            assert_eq!(answer["statusCode"], 201, "{answer}");
            if answer["headers"].as_object_mut().unwrap().remove("idempotent-replayed").is_some() {
                self.note("replays");
            }
            let answer = json!([answer["headers"], answer["body"]]);
            assert_eq!(
                self.answers.borrow_mut().entry(key).or_insert(answer.clone()),
                &answer,
                "two answers for {key}"
            );
            return;
        }
        panic!("{key} was never acknowledged");
    }
}

fn random_fault() -> Option<Fault> {
    let reply = match fastrand::u16(..1000) {
        0 => Reply::Hang,
        1..20 => Reply::Reset,
        20..35 => Reply::Error(500, "InternalServerError"),
        35..50 => return Some(Fault::Before(Reply::Error(400, "ThrottlingException"))),
        _ => return None,
    };
    Some(fastrand::choice([Fault::Before, Fault::After, Fault::Late])?(reply))
}

pub async fn run(requests: usize) {
    let program = contenders::ours("orders");
    let (db, clients, start) = (TestDb::start(), Clients::default(), Instant::now());
    let (orders, records) = (db.table(&["pk"]).await, db.table(&["pk"]).await);
    let url = proxy::listen(db.wire().clone(), db.url()).await;
    db.wire().model_conflicts(Duration::from_millis(2));
    // An outage in every twentieth second outlasts the deadline.
    db.wire().inject(move |_| match start.elapsed().as_secs() % 20 {
        3 => Some(Fault::After(Reply::Reset)),
        _ => random_fault(),
    });

    let process = async |index: usize| {
        let mut command = lambda::command(&program, &url, &orders, &records);
        command.env("IDEMPOTENCY_LOOKUP", ["first", "skip"][index % 2]).stdout(Stdio::null());
        let mut function = Function::start(&mut command).await;
        let mut early = None;
        while clients.sent.replace(clients.sent.get() + 1) < requests {
            clients.order(&mut function, &mut command, index >= LONG_LIVED).await;
            if clients.sent.get() >= requests / 10 {
                early.get_or_insert_with(|| peak_megabytes(&function.process));
            }
            if index >= LONG_LIVED && fastrand::u8(..50) == 0 {
                db.wire().land_late().await;
            }
        }
        (early.unwrap_or_default(), peak_megabytes(&function.process))
    };
    let memory = join_all((0..PROCESSES).map(process)).await;
    db.wire().land_late().await;

    let (orders, answers) = (db.items(&orders).await, clients.answers.take());
    let (keys, records) = (answers.len(), db.items(&records).await.len());
    println!("{requests} requests in {:.0?}, with {:?}", start.elapsed(), clients.events.take());
    println!(
        "{keys} keys acknowledged, each with one answer; {} orders; {records} records",
        orders.len()
    );
    let mut seen = HashSet::new();
    for order in &orders {
        let key: Uuid = order["idempotencyKey"].as_s().unwrap().parse().unwrap();
        assert!(seen.insert(key), "two orders for {key}");
        assert_eq!(answers[&key][0]["location"], format!("orders/{}", order["pk"].as_s().unwrap()));
    }
    assert_eq!((orders.len(), records), (keys, keys));
    for (early, late) in &memory[..LONG_LIVED] {
        println!("peak memory of a process: {early:.2} MB after a tenth, {late:.2} MB at the end");
        assert!(*late < early * 1.05, "memory grew");
    }
}
