//! A provider that keeps books.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Default)]
pub struct Books {
    /// Each charge or receipt that was made, and what it was asked with.
    pub made: Vec<(String, Value)>,
    /// For each key that it remembers, the place in `made`.
    pub keys: HashMap<String, usize>,
    /// Statuses to answer with first, doing nothing.
    pub refusals: Vec<u16>,
}

pub type Provider = Arc<Mutex<Books>>;

/// Gives its URL.
pub async fn serve(provider: Provider) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/{kind}", post(take)).with_state(provider))
            .into_future(),
    );
    url
}

async fn take(
    State(provider): State<Provider>,
    Path(kind): Path<String>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let (books, asked) = (&mut *provider.lock().unwrap(), (kind, body));
    if let Some(status) = books.refusals.pop().or((asked.1["card"] == "declined").then_some(402)) {
        return Err(status.try_into().unwrap());
    }
    let place = *books
        .keys
        .entry(headers["idempotency-key"].to_str().unwrap().into())
        .or_insert(books.made.len());
    match books.made.get(place) {
        None => books.made.push(asked),
        Some(first) if *first != asked => return Err(StatusCode::BAD_REQUEST),
        Some(_) => {}
    }
    Ok(Json(json!({"id": format!("ch_{place}")})))
}
