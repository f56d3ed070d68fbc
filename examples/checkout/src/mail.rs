//! The receipt.

use std::sync::Arc;

use idempost::{BoxError, Commit, Run, Setback, Step};
use reqwest::Client;
use serde_json::json;
use uuid::Uuid;

use crate::{App, provider::failure};

pub const RECEIPT: Step<Uuid, ()> = Step::new("receipt");

pub struct Mail {
    pub http: Client,
    pub url: String,
}

pub async fn send_receipt(app: Arc<App>, order_id: Uuid, run: Run) -> Result<Commit<()>, BoxError> {
    run.once(|| app.mail.send(run.token(), order_id)).await?;
    Ok(Commit::new(()))
}

impl Mail {
    async fn send(&self, key: Uuid, order_id: Uuid) -> Result<(), BoxError> {
        let request = self.http.post(&self.url).header("Idempotency-Key", key.to_string());
        let response = match request.json(&json!({"orderId": order_id})).send().await {
            Ok(response) => response,
            // Without the URL, which may hold a token.
            Err(cause) if cause.is_connect() => {
                return Err(Setback::not_sent(cause.without_url()).into());
            }
            Err(cause) => return Err(cause.without_url().into()),
        };
        match response.status().as_u16() {
            200..300 => Ok(()),
            400 | 422 => Err(Setback::needs_person(failure("the mail service", &response)).into()),
            _ => Err(failure("the mail service", &response)),
        }
    }
}
