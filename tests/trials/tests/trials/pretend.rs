//! The pretend Stripe, held to Stripe's documents. None of this uses the checkout's code.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use trials::pretend::{self, Acts, Pretend};

pub struct Api {
    pub url: String,
}

impl Api {
    pub async fn call(
        &self,
        path: &str,
        key: Option<&str>,
        form: Option<&[(&str, &str)]>,
    ) -> (u16, Value) {
        let client = checkout::client_builder().unwrap().no_proxy().build().unwrap();
        let url = format!("{}{path}", self.url);
        let mut request = form.map_or(client.get(&url), |form| client.post(&url).form(form));
        if let Some(key) = key {
            request = request.header("Idempotency-Key", key);
        }
        let request =
            request.bearer_auth(pretend::KEY).header("Stripe-Version", "2026-07-29.dahlia");
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    async fn create(&self, key: Option<&str>, card: &str) -> (u16, Value) {
        let form = [
            ("amount", "2000"),
            ("currency", "usd"),
            ("payment_method", card),
            ("payment_method_types[]", "card"),
        ];
        self.call("/v1/payment_intents", key, Some(&form)).await
    }

    /// The call's HTTP status, and the intent's status afterwards.
    async fn act(&self, intent: &Value, verb: &str, key: Option<&str>) -> (u16, String) {
        let path = format!("/v1/payment_intents/{}", intent["id"].as_str().unwrap());
        let (status, _) = self.call(&format!("{path}/{verb}"), key, Some(&[])).await;
        (status, self.call(&path, None, None).await.1["status"].as_str().unwrap().into())
    }

    /// docs.stripe.com/payments/paymentintents/lifecycle, and /api/payment_intents/cancel.
    pub async fn check_lifecycle(&self, [good, declined, three_d_secure]: [&str; 3]) {
        for (card, confirmed, cancelled) in [
            (good, (200, "succeeded"), (400, "succeeded")),
            (declined, (402, "requires_payment_method"), (200, "canceled")),
            (three_d_secure, (200, "requires_action"), (200, "canceled")),
        ] {
            let (_, intent) = self.create(None, card).await;
            assert_eq!(intent["status"], "requires_confirmation");
            assert!(
                intent["client_secret"]
                    .as_str()
                    .unwrap()
                    .starts_with(intent["id"].as_str().unwrap())
            );
            for (verb, (code, status)) in [
                ("confirm", confirmed),
                ("cancel", cancelled),
                ("cancel", (400, cancelled.1)),
                ("confirm", (400, cancelled.1)),
            ] {
                assert_eq!(
                    self.act(&intent, verb, None).await,
                    (code, status.into()),
                    "{verb} {card}"
                );
            }
        }
        let (status, _) = self.create(None, "pm_mistyped").await;
        assert!([400, 404].contains(&status), "an unknown card is an invalid request, and no 402");
    }
}

async fn start() -> (Api, Pretend) {
    let pretend = Pretend::default();
    (Api { url: pretend::serve(pretend.router()).await.unwrap() }, pretend)
}

#[tokio::test]
async fn an_intent_goes_through_the_documented_statuses() {
    let (api, _) = start().await;
    api.check_lifecycle([pretend::VISA, pretend::DECLINED, pretend::THREE_D_SECURE]).await;
    let (_, slow) = api.create(None, pretend::SLOW).await;
    assert_eq!(api.act(&slow, "confirm", None).await, (200, "processing".into()));
    assert_eq!(api.act(&slow, "cancel", None).await, (400, "processing".into()));

    let form = [("amount", "2000"), ("currency", "usd"), ("payment_method", pretend::VISA)];
    let (_, may_redirect) = api.call("/v1/payment_intents", None, Some(&form)).await;
    assert_eq!(api.act(&may_redirect, "confirm", None).await.0, 400, "it needs a return_url");
}

#[tokio::test]
async fn the_latest_version_takes_no_payment_method_types() {
    let (api, _) = start().await;
    let client = checkout::client_builder().unwrap().no_proxy().build().unwrap();
    let request = client.post(format!("{}/v1/payment_intents", api.url)).bearer_auth(pretend::KEY);
    let answer = request.form(&[("payment_method_types[]", "card")]).send().await.unwrap();
    assert!(answer.text().await.unwrap().contains("payment_method_types_no_longer_supported"));
}

/// docs.stripe.com/api/idempotent_requests, and /error-low-level.
#[tokio::test]
async fn a_key_repeats_its_first_answer_even_a_500_and_refuses_other_parameters() {
    let (api, pretend) = start().await;
    let (_, intent) = api.create(Some("a"), pretend::VISA).await;
    assert_eq!(api.create(Some("a"), pretend::VISA).await.1, intent);
    assert_eq!(api.create(Some("a"), pretend::DECLINED).await.0, 400);
    pretend.books().next_500 = Some(("confirm", Acts::Yes));
    for _ in 0..2 {
        assert_eq!(api.act(&intent, "confirm", Some("b")).await, (500, "succeeded".into()));
    }
}

/// docs.stripe.com/webhooks. The digest is from `openssl dgst -sha256 -hmac whsec_x`.
#[test]
fn a_signature_is_the_hmac_of_the_time_a_dot_and_the_body() {
    let signature =
        pretend::signature("whsec_x", UNIX_EPOCH + Duration::from_secs(1_700_000_000), "{}");
    assert_eq!(
        signature,
        "t=1700000000,v1=be8cb8325f2202445260a855532f967e30ad2a9394ce28da66ee02880ddcb661"
    );
}
