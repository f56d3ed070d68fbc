//! The four calls that we make to Stripe. No error quotes Stripe's message, which can name a card.

use idempost::{BoxError, Setback};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use uuid::Uuid;

use crate::{provider::failure, shop::Text};

const CURRENCY: &str = "usd";
/// Otherwise each account's own default applies, and later versions refuse `payment_method_types`.
const VERSION: &str = "2026-07-29.dahlia";

pub struct Stripe {
    pub http: Client,
    pub url: String,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Intent {
    pub status: Status,
    /// What the buyer's browser needs for 3-D Secure.
    pub client_secret: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    RequiresPaymentMethod,
    RequiresConfirmation,
    RequiresAction,
    RequiresCapture,
    Processing,
    Succeeded,
    Canceled,
}

impl Stripe {
    /// The id of a new, unconfirmed intent. `None` if Stripe will not take this card or amount.
    pub async fn create(
        &self,
        key: Uuid,
        order_id: Uuid,
        cents: u64,
        card: &Text,
    ) -> Result<Option<String>, BoxError> {
        #[derive(Deserialize)]
        struct Created {
            id: String,
        }
        let form = [
            ("amount", cents.to_string()),
            ("currency", CURRENCY.into()),
            ("payment_method", card.as_str().into()),
            // Without this, Stripe confirms only with a `return_url`.
            ("payment_method_types[]", "card".into()),
            ("metadata[orderId]", order_id.to_string()),
        ];
        let response = self.send_keyed(key, || self.post("", &form)).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(parse::<Created>(response).await?.id)),
            status if is_refusal(status) => check_refusal(response).await.map(|()| None),
            _ => Err(failure("Stripe", &response)),
        }
    }

    pub async fn confirm(&self, key: Uuid, id: &str) -> Result<Intent, BoxError> {
        let response = self.send_keyed(key, || self.post(&format!("/{id}/confirm"), &[])).await?;
        let was_refused = is_refusal(response.status());
        let mut intent = self.intent_after(response, id).await?;
        if was_refused && intent.status == Status::RequiresConfirmation {
            // Stripe will not try this card, which is as good as a decline.
            intent.status = Status::RequiresPaymentMethod;
        }
        Ok(intent)
    }

    /// It needs no key: a second cancel changes nothing, and a saved refusal could be out of date.
    pub async fn cancel(&self, id: &str) -> Result<Intent, BoxError> {
        self.intent_after(self.post(&format!("/{id}/cancel"), &[]).send().await?, id).await
    }

    /// After any answer but a 200, only the intent itself says what is true.
    async fn intent_after(&self, response: Response, id: &str) -> Result<Intent, BoxError> {
        let response = match response.status() {
            StatusCode::OK | StatusCode::TOO_MANY_REQUESTS => response,
            _ => self.request(Method::GET, &format!("/{id}")).send().await?,
        };
        match response.status() {
            StatusCode::OK => parse(response).await,
            StatusCode::NOT_FOUND => {
                let reason = format!("Stripe has no intent {id}. Is the key another account's?");
                Err(Setback::needs_person(reason).into())
            }
            _ => Err(failure("Stripe", &response)),
        }
    }

    /// Stripe saves a 500 under its key, and would repeat it for a day. Creating moves no money,
    /// and an intent is paid only once, so both calls are safe to try without the key.
    async fn send_keyed(
        &self,
        key: Uuid,
        request: impl Fn() -> RequestBuilder,
    ) -> reqwest::Result<Response> {
        let response = request().header("Idempotency-Key", key.to_string()).send().await?;
        match response.status() {
            StatusCode::INTERNAL_SERVER_ERROR => request().send().await,
            _ => Ok(response),
        }
    }

    fn post(&self, path: &str, form: &[(&str, String)]) -> RequestBuilder {
        self.request(Method::POST, path).form(form)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/v1/payment_intents{path}", self.url);
        self.http.request(method, url).bearer_auth(&self.key).header("Stripe-Version", VERSION)
    }
}

/// Whether Stripe has considered the request, and said no.
fn is_refusal(status: StatusCode) -> bool {
    [400, 402, 404].contains(&status.as_u16())
}

/// Fails if Stripe blames a parameter that the buyer did not choose. The shop's own mistake must
/// set off an alarm, and not look like a declined card.
async fn check_refusal(response: Response) -> Result<(), BoxError> {
    let is_decline = response.status() == StatusCode::PAYMENT_REQUIRED;
    let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    match body["error"]["param"].as_str() {
        Some(name) if !is_decline && !["amount", "payment_method"].contains(&name) => {
            Err(format!("Stripe refused our parameter `{name}`").into())
        }
        _ => Ok(()),
    }
}

async fn parse<T: DeserializeOwned>(response: Response) -> Result<T, BoxError> {
    let body = response.bytes().await?;
    Ok(serde_json::from_slice(&body)
        .map_err(|_| "Stripe's answer is not an intent that we know")?)
}
