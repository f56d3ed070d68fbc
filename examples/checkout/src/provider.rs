//! The payment provider's API. Replace it with your own provider's.

use idempost::BoxError;
use reqwest::{Client, Response, StatusCode, Url, redirect::Policy};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::shop::Text;

pub struct Provider {
    /// With no timeout and no retries of its own: a step has its deadline, and is run again.
    client: Client,
    url: String,
}

impl Provider {
    pub fn new(url: &str) -> Result<Self, BoxError> {
        Url::parse(url).map_err(|cause| format!("PROVIDER_URL is not a URL: {cause}."))?;
        Ok(Self {
            client: Client::builder().redirect(Policy::none()).build()?,
            url: url.trim_end_matches('/').into(),
        })
    }

    /// The charge's id, or `None` if the card is declined. An error settles nothing: the card may
    /// have been charged.
    pub async fn charge(
        &self,
        key: Uuid,
        cents: u64,
        card: &Text,
    ) -> Result<Option<String>, BoxError> {
        #[derive(Deserialize)]
        struct Charge {
            id: String,
        }
        let response = self.post("charges", key, json!({"cents": cents, "card": card})).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(response.json::<Charge>().await?.id)),
            StatusCode::PAYMENT_REQUIRED => Ok(None),
            status => Err(format!("the provider answered {status}").into()),
        }
    }

    pub async fn send_receipt(&self, key: Uuid, order_id: Uuid) -> Result<(), BoxError> {
        match self.post("receipts", key, json!({"orderId": order_id})).await?.status() {
            StatusCode::OK => Ok(()),
            status => Err(format!("the provider answered {status}").into()),
        }
    }

    async fn post(&self, path: &str, key: Uuid, body: Value) -> reqwest::Result<Response> {
        let request = self.client.post(format!("{}/{path}", self.url));
        request.header("Idempotency-Key", key.to_string()).json(&body).send().await
    }
}
