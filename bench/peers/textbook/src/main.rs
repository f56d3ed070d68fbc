use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{AttributeValue as Av, Put, TransactWriteItem};
use lambda_http::{Body, Error, Request, RequestExt, Response, run, service_fn};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::time::{SystemTime, UNIX_EPOCH};
use uuid::Uuid;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewOrder {
    product_id: String,
    quantity: i64,
}

struct App {
    db: Client,
    idempotency_table: String,
    orders_table: String,
}

fn respond(status: u16, body: String, replayed: bool) -> Result<Response<Body>, Error> {
    let mut r = Response::builder().status(status).header("content-type", "application/json");
    if replayed {
        r = r.header("Idempotent-Replayed", "true");
    }
    Ok(r.body(body.into())?)
}

fn error(status: u16, message: &str) -> Result<Response<Body>, Error> {
    respond(status, json!({ "message": message }).to_string(), false)
}

async fn replay(app: &App, pk: &str, hash: &str) -> Result<Option<Response<Body>>, Error> {
    let out = app
        .db
        .get_item()
        .table_name(&app.idempotency_table)
        .key("pk", Av::S(pk.into()))
        .consistent_read(true)
        .send()
        .await?;
    let Some(item) = out.item else { return Ok(None) };
    let s = |name: &str| item.get(name).and_then(|v| v.as_s().ok()).ok_or("malformed record");
    if s("requestHash")? != hash {
        return error(409, "Idempotency-Key was used with a different request").map(Some);
    }
    respond(201, s("responseBody")?.clone(), true).map(Some)
}

async fn handler(app: &App, req: Request) -> Result<Response<Body>, Error> {
    if req.method() != "POST" || req.uri().path() != "/orders" {
        return error(404, "Not found");
    }
    let Some(actor) = req
        .request_context_ref()
        .and_then(|c| c.authorizer())
        .and_then(|a| a.jwt.as_ref())
        .and_then(|j| j.claims.get("sub"))
    else {
        return error(401, "Unauthorized");
    };
    let Some(key) = req
        .headers()
        .get("Idempotency-Key")
        .and_then(|v| v.to_str().ok())
        .and_then(|v| Uuid::parse_str(v).ok())
    else {
        return error(400, "Idempotency-Key must be a UUID");
    };
    let Ok(order) = serde_json::from_slice::<NewOrder>(req.body()) else {
        return error(400, "Invalid body");
    };

    let pk = format!("{actor}#{key}");
    let hash: String = Sha256::digest(req.body()).iter().map(|b| format!("{b:02x}")).collect();
    if let Some(r) = replay(app, &pk, &hash).await? {
        return Ok(r);
    }

    let order_id = Uuid::new_v4().to_string();
    let body =
        json!({ "orderId": order_id, "productId": order.product_id, "quantity": order.quantity })
            .to_string();
    let expires_at = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 24 * 3600;
    let record = Put::builder()
        .table_name(&app.idempotency_table)
        .item("pk", Av::S(pk.clone()))
        .item("requestHash", Av::S(hash.clone()))
        .item("responseBody", Av::S(body.clone()))
        .item("expiresAt", Av::N(expires_at.to_string()))
        .condition_expression("attribute_not_exists(pk)")
        .build()?;
    let row = Put::builder()
        .table_name(&app.orders_table)
        .item("pk", Av::S(order_id))
        .item("actor", Av::S(actor.clone()))
        .item("productId", Av::S(order.product_id))
        .item("quantity", Av::N(order.quantity.to_string()))
        .build()?;
    let result = app
        .db
        .transact_write_items()
        .transact_items(TransactWriteItem::builder().put(record).build())
        .transact_items(TransactWriteItem::builder().put(row).build())
        .send()
        .await;
    match result.map_err(|e| e.into_service_error()) {
        Ok(_) => respond(201, body, false),
        Err(TransactWriteItemsError::TransactionCanceledException(e))
            if e.cancellation_reasons().first().and_then(|r| r.code())
                == Some("ConditionalCheckFailed") =>
        {
            Ok(replay(app, &pk, &hash).await?.ok_or("record not found")?)
        }
        Err(e) => Err(e.into()),
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    lambda_http::tracing::init_default_subscriber();
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let app = App {
        db: Client::new(&config),
        idempotency_table: std::env::var("IDEMPOTENCY_TABLE")?,
        orders_table: std::env::var("ORDERS_TABLE")?,
    };
    run(service_fn(|req| handler(&app, req))).await
}
