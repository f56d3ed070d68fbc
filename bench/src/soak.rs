//! Several function processes through random faults and kills, and then an audit of the tables.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    process::Stdio,
    time::{Duration, Instant, UNIX_EPOCH},
};

use futures_util::future::join_all;
use idempost::testing::{Fault, Reply, TestDb, events};
use serde_json::{Value, json};
use trials::{
    pretend::{THREE_D_SECURE, VISA},
    world::{World, checkout, webhook},
};
use uuid::Uuid;

use crate::{
    contenders,
    lambda::{self, Process},
    measure::peak_megabytes,
    shop::UNITS,
};

const PROCESSES: usize = 12;
/// These are never killed, so that a leak would show.
const LONG_LIVED: usize = 4;
const TIMEOUT: Duration = Duration::from_millis(600);
/// Longer than an invocation, so that a fast clock finds others' holds lapsed while they run.
const MAX_SKEW_SECONDS: u64 = 2;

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
    async fn order(
        &self,
        function: &mut Process,
        start: &mut impl AsyncFnMut() -> Process,
        mortal: bool,
        event: impl Fn(Uuid) -> Value,
    ) {
        let key = self.next_key();
        let event = event(key);
        for _ in 0..100 {
            let doomed = mortal && fastrand::u8(..100) == 0;
            let lifetime =
                if doomed { Duration::from_millis(fastrand::u64(..8)) } else { Duration::MAX };
            let Ok(answer) = tokio::time::timeout(lifetime, function.invoke(&event, TIMEOUT)).await
            else {
                self.note("kills");
                *function = start().await;
                continue;
            };
            let mut answer = answer.expect("an answer before the deadline");
            if answer["statusCode"] == 503 {
                self.note("503s");
                continue;
            }
            // A checkout may also need 3-D Secure, or outlast its hold.
            assert!([201, 202, 402].map(Value::from).contains(&answer["statusCode"]), "{answer}");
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

/// `throttled` is the status with which the server asks for fewer calls.
fn random_fault(throttled: u16) -> Option<Fault> {
    let reply = match fastrand::u16(..1000) {
        0 => Reply::Hang,
        1..20 => Reply::Reset,
        20..35 => Reply::Error(500, "InternalServerError"),
        35..50 => return Some(Fault::Before(Reply::Error(throttled, "ThrottlingException"))),
        _ => return None,
    };
    Some(fastrand::choice([Fault::Before, Fault::After, Fault::Late])?(reply))
}

pub async fn orders(requests: usize) {
    let program = contenders::ours("idempost", "orders");
    let (db, clients, start) = (TestDb::start(), Clients::default(), Instant::now());
    let (orders, records) = (db.table(&["pk"]).await, db.table(&["pk"]).await);
    db.wire().model_conflicts(Duration::from_millis(2));
    // An outage in every twentieth second outlasts the deadline.
    db.wire().inject(move |_| match start.elapsed().as_secs() % 20 {
        3 => Some(Fault::After(Reply::Reset)),
        _ => random_fault(400),
    });

    let event = |key| lambda::event("/orders", key, json!({"productId": "sku-1", "quantity": 1}));
    let process = async |index: usize| {
        let mut command = db.command(&program).await;
        command.envs([("ORDERS_TABLE", &orders), ("IDEMPOTENCY_TABLE", &records)]);
        command.env("IDEMPOTENCY_LOOKUP", ["first", "skip"][index % 2]).stdout(Stdio::null());
        let mut start = async || Process::start(&mut command).await;
        let mut function = start().await;
        let mut early = None;
        while clients.sent.replace(clients.sent.get() + 1) < requests {
            clients.order(&mut function, &mut start, index >= LONG_LIVED, event).await;
            if clients.sent.get() >= requests / 10 {
                early.get_or_insert_with(|| peak_megabytes(&function.child));
            }
            if index >= LONG_LIVED && fastrand::u8(..50) == 0 {
                db.wire().land_late().await;
            }
        }
        (early.unwrap_or_default(), peak_megabytes(&function.child))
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

/// The same clients against the checkout example, with faults at Stripe too, and with finishers
/// that are killed. A third of the cards need 3-D Secure, and half of those buyers leave. Webhooks
/// come late, twice or never. The processes' clocks differ, and they all jump, so that timers come
/// due all the while.
pub async fn checkouts(requests: usize) {
    let program = contenders::ours("checkout", "checkout");
    let world = World::with_stock(program.display().to_string(), UNITS).await;
    let (clients, start) = (Clients::default(), Instant::now());
    let wires = [world.db.wire(), &world.provider_wire];
    world.db.wire().inject(|_| random_fault(400));
    world.provider_wire.inject(|_| random_fault(429));
    // The clock jumps only between invocations, whose deadlines would jump with it.
    let between = tokio::sync::RwLock::new(HashSet::new());
    let event =
        |key: Uuid| checkout(key, 1, [VISA, VISA, THREE_D_SECURE][key.as_u128() as usize % 3]);
    let process = async |index: usize| {
        let mut command = world.command().await;
        let skew = index as u64 % (MAX_SKEW_SECONDS + 1);
        let mut start = async || world.start_skewed(&mut command, skew).await;
        let mut function = start().await;
        while clients.sent.replace(clients.sent.get() + 1) < requests {
            if fastrand::u16(..500) == 0 {
                let mut seen = between.write().await;
                check_timers(&world, &mut seen).await;
                world.advance(Duration::from_mins(4));
            }
            let _busy = between.read().await;
            clients.order(&mut function, &mut start, index >= LONG_LIVED, event).await;
            for event in world.take_events() {
                let intent = &event["data"]["object"];
                let id = intent["id"].as_str().unwrap();
                if world.pretend.books().intents[id]["status"] == "requires_action"
                    && event["type"] == "payment_intent.requires_action"
                    && fastrand::bool()
                {
                    world.pretend.books().change(id, "succeeded");
                }
                for _ in 0..fastrand::u8(..3) {
                    function.invoke(&webhook(&event.to_string(), world.db.now()), TIMEOUT).await;
                }
            }
            if fastrand::u8(..20) == 0 {
                let lifetime = Duration::from_millis(fastrand::u64(..1500));
                let tick = events::schedule();
                if tokio::time::timeout(lifetime, function.invoke(&tick, 2 * TIMEOUT))
                    .await
                    .is_err()
                {
                    clients.note("finishers killed");
                    function = start().await;
                }
                tokio::join!(wires[0].land_late(), wires[1].land_late());
            }
        }
    };
    join_all((0..PROCESSES).map(process)).await;
    println!("{requests} checkouts in {:.0?}, with {:?}", start.elapsed(), clients.events.take());

    for wire in wires {
        wire.heal();
        wire.land_late().await;
    }
    let timers = between.read().await.len();
    assert!(timers > 0, "no timer was seen");
    println!("{timers} timers were seen waiting, and none was woken early");
    let paid = world.audit(&world.start().await, "the soak").await.len();
    let (orders, keys) = (world.orders().await.len(), clients.answers.take().len());
    assert_eq!(orders, keys);
    println!(
        "{keys} keys acknowledged = orders. {paid} paid = succeeded intents = receipts = units sold; {} released; none held",
        orders - paid
    );
}

/// Checks that each timer in `seen` still waits, unless it is due by the fastest clock. Adds the new ones.
async fn check_timers(world: &World, seen: &mut HashSet<String>) {
    let timers = world.db.items(&world.tables.timers).await;
    let waiting: HashSet<String> =
        timers.iter().map(|timer| timer["sk"].as_s().unwrap().clone()).collect();
    let fastest = world.db.now() + Duration::from_secs(MAX_SKEW_SECONDS);
    for woken in seen.difference(&waiting) {
        let (millis, _) = woken.split_once('#').unwrap();
        let due = UNIX_EPOCH + Duration::from_millis(millis.parse().unwrap());
        assert!(due <= fastest, "timer {woken} was woken early");
    }
    seen.extend(waiting);
}
