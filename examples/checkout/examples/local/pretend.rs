//! A pretend Stripe, and a pretend mail service at `/mail`. It follows Stripe's documents:
//!
//! - <https://docs.stripe.com/payments/paymentintents/lifecycle>
//! - <https://docs.stripe.com/api/payment_intents/cancel>
//! - <https://docs.stripe.com/api/idempotent_requests>
//! - <https://docs.stripe.com/webhooks>
//! - <https://docs.stripe.com/changelog/dahlia/2026-08-26/removes-payment-method-types-parameter-from-payment-intents-setup-intents>

#![allow(dead_code, reason = "the local server and the tests each use a part")]

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::{SystemTime, UNIX_EPOCH},
};

use axum::{
    Form, Json, Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    routing::post,
};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use uuid::Uuid;

pub const KEY: &str = "sk_test_pretend";
pub const WEBHOOK_SECRET: &str = "whsec_pretend";

/// The payment methods that it knows.
pub const VISA: &str = "pm_card_visa";
pub const DECLINED: &str = "pm_card_visa_chargeDeclined";
pub const THREE_D_SECURE: &str = "pm_card_authenticationRequired";
/// Not one of Stripe's test cards: it stands for a payment that the bank takes days over.
pub const SLOW: &str = "pm_card_processing";

type Parameters = BTreeMap<String, String>;
type Answer = (u16, Value);

#[derive(Clone, Default)]
pub struct Pretend(Arc<Mutex<Books>>);

#[derive(Default)]
pub struct Books {
    pub intents: HashMap<String, Value>,
    /// For each idempotency key, its first request and answer.
    pub keys: HashMap<String, (String, Answer)>,
    /// Events that have not been delivered, the oldest first.
    pub events: Vec<Value>,
    /// Every call to the mail service: its key, and its order.
    pub mails: Vec<(String, Value)>,
    /// The next POST to a path with this ending answers 500, after it has acted or without acting.
    pub next_500: Option<(&'static str, Acts)>,
    /// As if the shop had mistyped its currency.
    pub refuses_currency: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Acts {
    Yes,
    No,
}

impl Pretend {
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap()
    }

    pub fn router(&self) -> Router {
        Router::new().route("/mail", post(mail)).fallback(stripe).with_state(self.clone())
    }
}

/// Serves `router` on loopback, and gives its URL.
pub async fn serve(router: Router) -> std::io::Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}

/// The `Stripe-Signature` header for a webhook's body.
pub fn signature(secret: &str, time: SystemTime, body: &str) -> String {
    let time = time.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    let digest = mac.chain_update(format!("{time}.{body}")).finalize().into_bytes();
    format!("t={time},v1={}", hex::encode(digest))
}

async fn mail(State(pretend): State<Pretend>, headers: HeaderMap, Json(body): Json<Value>) {
    let key = header(&headers, "idempotency-key").unwrap_or_default();
    pretend.books().mails.push((key, body["orderId"].clone()));
}

async fn stripe(
    State(pretend): State<Pretend>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    Form(parameters): Form<Parameters>,
) -> (StatusCode, Json<Value>) {
    let is_buyer = uri.path().ends_with("/_authenticate");
    // As on a new account, a call that names no version gets the latest.
    let is_latest = header(&headers, "stripe-version").is_none_or(|date| &*date >= "2026-08-26");
    let (status, body) =
        if !is_buyer && header(&headers, "authorization") != Some(format!("Bearer {KEY}")) {
            error(401, "api_key_invalid")
        } else if is_latest && parameters.contains_key("payment_method_types[]") {
            error(400, "payment_method_types_no_longer_supported")
        } else {
            let key = header(&headers, "idempotency-key");
            pretend.books().answer(&method, uri.path(), &parameters, key)
        };
    (StatusCode::from_u16(status).unwrap(), Json(body))
}

impl Books {
    /// The first answer to a key is saved, even a 500.
    fn answer(
        &mut self,
        method: &Method,
        path: &str,
        given: &Parameters,
        key: Option<String>,
    ) -> Answer {
        let request = format!("{path} {given:?}");
        match key.as_ref().and_then(|key| self.keys.get(key)) {
            Some((first, answer)) if *first == request => return answer.clone(),
            Some(_) => return error(400, "idempotency_error"),
            None => {}
        }
        let mishap =
            self.next_500.take_if(|(end, _)| method == Method::POST && path.ends_with(*end));
        let mut answer = error(500, "api_error");
        if mishap.is_none_or(|(_, acts)| acts == Acts::Yes) {
            let real = self.act(method, path, given);
            answer = if mishap.is_some() { answer } else { real };
        }
        self.keys.extend(key.map(|key| (key, (request, answer.clone()))));
        answer
    }

    fn act(&mut self, method: &Method, path: &str, given: &Parameters) -> Answer {
        let segments: Vec<&str> = path.split('/').collect();
        let (id, verb) = match segments[1..] {
            ["v1", "payment_intents"] if method == Method::POST => return self.create(given),
            ["v1", "payment_intents", id] if method == Method::GET => (id, "read"),
            ["v1", "payment_intents", id, verb] if method == Method::POST => (id, verb),
            _ => return error(404, "url_invalid"),
        };
        let Some(intent) = self.intents.get(id).cloned() else {
            return error(404, "resource_missing");
        };
        let status = intent["status"].as_str().unwrap_or_default();
        match (verb, status) {
            ("read", _) => (200, intent),
            ("confirm", "requires_confirmation" | "requires_action") => self.confirm(&intent),
            ("cancel", _) if status.starts_with("requires_") => (200, self.change(id, "canceled")),
            // Not Stripe's: it stands for the buyer's browser.
            ("_authenticate", "requires_action") => (200, self.change(id, "succeeded")),
            _ => error(400, "payment_intent_unexpected_state"),
        }
    }

    fn create(&mut self, given: &Parameters) -> Answer {
        let get = |name| given.get(name).map(String::as_str);
        let Some(amount @ 50..=99_999_999) =
            get("amount").and_then(|cents| cents.parse::<u64>().ok())
        else {
            return invalid("amount", "amount_too_small");
        };
        if ![VISA, DECLINED, THREE_D_SECURE, SLOW].map(Some).contains(&get("payment_method")) {
            return invalid("payment_method", "resource_missing");
        }
        if self.refuses_currency {
            return invalid("currency", "parameter_invalid");
        }
        let id = format!("pi_{}", Uuid::new_v4().simple());
        let intent = json!({
            "id": id,
            "object": "payment_intent",
            "amount": amount,
            "client_secret": format!("{id}_secret_{}", Uuid::new_v4().simple()),
            "metadata": {"orderId": get("metadata[orderId]")},
            "payment_method": get("payment_method"),
            "payment_method_types": Vec::from_iter(get("payment_method_types[]")),
        });
        self.intents.insert(id.clone(), intent);
        (200, self.change(&id, "requires_confirmation"))
    }

    fn confirm(&mut self, intent: &Value) -> Answer {
        if intent["payment_method_types"] == json!([]) {
            return error(400, "return_url_required");
        }
        let id = intent["id"].as_str().unwrap_or_default();
        match intent["payment_method"].as_str() {
            Some(VISA) => (200, self.change(id, "succeeded")),
            Some(THREE_D_SECURE) => (200, self.change(id, "requires_action")),
            Some(SLOW) => (200, self.change(id, "processing")),
            _ => {
                self.change(id, "requires_payment_method");
                error(402, "card_declined")
            }
        }
    }

    /// Gives an intent a new status, and queues the event that says so.
    pub fn change(&mut self, id: &str, status: &str) -> Value {
        let intent = self.intents.get_mut(id).expect("an intent");
        intent["status"] = status.into();
        let kind = match status {
            "requires_confirmation" => "created",
            "requires_payment_method" => "payment_failed",
            other => other,
        };
        self.events.push(json!({
            "id": format!("evt_{}", Uuid::new_v4().simple()),
            "type": format!("payment_intent.{kind}"),
            "data": {"object": intent},
        }));
        intent.clone()
    }
}

fn error(status: u16, code: &str) -> Answer {
    (status, json!({"error": {"code": code}}))
}

fn invalid(parameter: &str, code: &str) -> Answer {
    (400, json!({"error": {"code": code, "param": parameter}}))
}

fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(headers.get(name)?.to_str().ok()?.into())
}
