use std::{process::ExitCode, sync::Arc};

use aws_sdk_dynamodb::types::{AttributeValue::S, Put};
use idempost::{Attempt, BoxError, Call, Commit, Env, Function, Operation, Request, Response};
use idempost::{StatusCode, json_body, json_response};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct NewTicket {
    title: String,
}

struct Tickets {
    open: Operation,
    table: String,
}

async fn open_ticket(tickets: Arc<Tickets>, request: Request) -> Response {
    let table = &tickets.table;
    let work = |ticket: NewTicket, attempt: Attempt| async move {
        let id = uuid::Uuid::new_v4().to_string();
        let created = json_response(StatusCode::CREATED, &serde_json::json!({"ticketId": id}))?;
        let item = Put::builder()
            .table_name(table)
            .item("pk", S(id))
            .item("title", S(ticket.title))
            .item("openedBy", S(attempt.actor().as_str().into()));
        Ok(Commit::new(created).write(item.build()?))
    };
    tickets.open.run(Call::from_lambda(&request), json_body(request.body()), work).await
}

async fn function(env: Env) -> Result<Function, BoxError> {
    let idempotency = env.idempotency()?;
    let open = idempotency.operation("open-ticket");
    let tickets = Arc::new(Tickets { open, table: env.table("TICKETS_TABLE")? });
    Ok(Function::new(&idempotency).http(move |request| open_ticket(tickets.clone(), request)))
}

#[cfg(not(feature = "local"))]
fn main() -> ExitCode {
    idempost::lambda::run(function)
}

#[cfg(feature = "local")]
fn main() -> ExitCode {
    let server = idempost::local::Server::new().table("TICKETS_TABLE", "TicketsTable", &["pk"]);
    server.example("/tickets", r#"{"title":"No coffee"}"#).run(function)
}
