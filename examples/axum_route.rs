//! An axum route with a path parameter and its own authentication.
//!
//!     cargo run --example axum_route

use aws_sdk_dynamodb::types::{
    AttributeValue::{N, S},
    Put,
};
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Path, Request, State},
    http::StatusCode,
    routing::post,
};
use idempost::{
    Actor, Attempt, BoxError, Call, Commit, Operation, Response,
    axum::{Fields, outlive_clients},
    json_response,
    testing::TestDb,
};
use lambda_http::tower::ServiceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

#[derive(Clone)]
struct App {
    pay: Operation,
    payments: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    cents: u64,
}

async fn pay(
    State(app): State<App>,
    Path(invoice): Path<String>,
    call: Call,
    Fields(payment): Fields<Payment>,
) -> Response {
    let table = &app.payments;
    let work = |(invoice, payment): (String, Payment), attempt: Attempt| async move {
        let id = Uuid::new_v4();
        let put = Put::builder()
            .table_name(table)
            .item("pk", S(id.to_string()))
            .item("payer", S(attempt.actor().as_str().into()))
            .item("invoice", S(invoice))
            .item("cents", N(payment.cents.to_string()));
        Ok(Commit::new(json_response(StatusCode::CREATED, &json!({"paymentId": id}))?)
            .write(put.build()?))
    };
    // The invoice is a request field too: the same key on another invoice is another request.
    app.pay.run(call, payment.map(|payment| (invoice, payment)), work).await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let db = TestDb::start();
    let payments = db.table(&["pk"]).await;
    let app =
        App { pay: db.idempotency().await.operation("pay-invoice"), payments: payments.clone() };
    let router = outlive_clients(
        Router::new().route("/invoices/{invoice}/payments", post(pay)).with_state(app),
    );

    let key = Uuid::new_v4().to_string();
    let mut answers = Vec::new();
    for invoice in [7, 7, 8] {
        let request = Request::post(format!("/invoices/{invoice}/payments"))
            // As your authentication middleware would.
            .extension(Actor::authenticated("alice")?)
            .header("idempotency-key", &key)
            .body(Body::from(r#"{"cents":1250}"#))?;
        let response = router.clone().oneshot(request).await?;
        answers.push((response.status(), to_bytes(response.into_body(), 1024).await?));
    }
    println!("{answers:#?}");
    assert_eq!((answers[0].0, answers[2].0), (StatusCode::CREATED, StatusCode::CONFLICT));
    assert_eq!(answers[0], answers[1]);
    assert_eq!(db.items(&payments).await.len(), 1);
    Ok(())
}

#[test]
fn an_invoice_is_paid_once() -> Result<(), BoxError> {
    main()
}
