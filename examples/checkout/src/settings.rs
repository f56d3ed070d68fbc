//! Where Stripe and the mail service are, and the secrets for Stripe.

use std::{net::IpAddr, time::Duration};

use idempost::Env;
use reqwest::Url;

/// It has no `Debug`, so that no secret can be logged.
pub struct Settings {
    pub stripe_url: String,
    pub stripe_key: String,
    pub webhook_secret: String,
    pub mail_url: String,
    /// How long a buyer has to finish paying.
    pub hold: Duration,
}

impl Settings {
    pub const STRIPE_URL: &str = "https://api.stripe.com";
    pub const HOLD: Duration = Duration::from_mins(15);

    pub fn from_env(env: &Env) -> Result<Self, String> {
        let stripe_url = env.optional("STRIPE_URL").unwrap_or(Self::STRIPE_URL.into());
        Ok(Self {
            stripe_url: safe_url("STRIPE_URL", stripe_url)?.trim_end_matches('/').into(),
            stripe_key: env.required("STRIPE_SECRET_KEY")?,
            webhook_secret: env.required("STRIPE_WEBHOOK_SECRET")?,
            mail_url: safe_url("MAIL_URL", env.required("MAIL_URL")?)?,
            hold: Self::HOLD,
        })
    }
}

/// Secrets leave this machine only over TLS.
fn safe_url(variable: &str, text: String) -> Result<String, String> {
    let url = Url::parse(&text).map_err(|cause| format!("{variable} is not a URL: {cause}."))?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match url.scheme() {
        "https" => Ok(text),
        "http" if is_loopback => Ok(text),
        _ => Err(format!("{variable} must begin with https://, unless it is on loopback.")),
    }
}
