//! A pretend provider. It keeps its keys in the data file, so it remembers them after a kill.
//!
//! It declines the card `declined`. It charges the card `slow`, and then takes five seconds to say so.

use std::time::Duration;

use aws_sdk_dynamodb::{
    Client,
    types::{AttributeValue::S, ReturnValue},
};
use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use idempost::BoxError;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Gives its URL.
pub async fn serve(client: Client, table: String) -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let router = Router::new().route("/{kind}", post(take)).with_state((client, table));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}

async fn take(
    State((client, table)): State<(Client, String)>,
    Path(kind): Path<String>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let key = headers
        .get("idempotency-key")
        .and_then(|key| key.to_str().ok())
        .ok_or(StatusCode::BAD_REQUEST)?;
    if body["card"] == "declined" {
        return Err(StatusCode::PAYMENT_REQUIRED);
    }
    let keep = client.put_item().table_name(table).item("pk", S(format!("{kind}#{key}")));
    let kept = keep.return_values(ReturnValue::AllOld).send().await;
    if kept.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.attributes.is_none() {
        eprintln!("The pretend provider adds to its {kind}: {body}");
        if body["card"] == "slow" {
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }
    Ok(Json(json!({"id": format!("ch_{key}")})))
}
