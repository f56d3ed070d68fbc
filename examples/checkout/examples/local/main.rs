//! The checkout on your own machine, with a pretend provider and some stock.
//!
//!     cargo run --example local

mod pretend;

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use idempost::{BoxError, Env, Function, local::Server};

fn main() -> std::process::ExitCode {
    Server::new()
        .table("SHOP_TABLE", "ShopTable", &["pk"])
        .table("STEPS_TABLE", "StepsTable", &["pk"])
        .table("PRETEND_TABLE", "PretendProvider", &["pk"])
        .example("/checkout", r#"{"sku":"lamp","units":1,"card":"visa"}"#)
        .run(function)
}

async fn function(env: Env) -> Result<Function, BoxError> {
    env.client()
        .update_item()
        .table_name(env.table("SHOP_TABLE")?)
        .key("pk", S("sku#lamp".into()))
        .update_expression(
            "SET units = if_not_exists(units, :units), cents = if_not_exists(cents, :cents)",
        )
        .expression_attribute_values(":units", N("100".into()))
        .expression_attribute_values(":cents", N("2500".into()))
        .send()
        .await?;
    let provider_url = match env.optional("PROVIDER_URL") {
        Some(url) => url,
        None => pretend::serve(env.client(), env.table("PRETEND_TABLE")?).await?,
    };
    checkout::function(&env, &provider_url)
}
