//! `idempost serve` and `idempost inspect`, as processes.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use aws_sdk_dynamodb::Client;
use aws_smithy_async::time::StaticTimeSource;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::{client::legacy, rt::TokioExecutor};
use idempost::{Response, Step, testing::engine};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    steps::{CHARGE, Till},
    support::*,
};

/// Nothing listens here, so a server that took its endpoint or proxy from the environment would fail.
const NOWHERE: &str = "http://127.0.0.1:9";

pub fn idempost(folder: &Path, arguments: &[&str]) -> Command {
    let mut command =
        lambda::command(env!("CARGO_BIN_EXE_idempost"), NOWHERE, "not-used", "not-used");
    command.current_dir(folder).args(arguments);
    command
}

/// The exit code, and all that was printed.
pub fn finish(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

struct Server {
    process: Child,
    output: Option<BufReader<ChildStdout>>,
    url: String,
}

impl Server {
    fn start(folder: &Path, arguments: &[&str]) -> Self {
        let mut command = idempost(folder, arguments);
        command.args(["--port", "0"]).env("HTTP_PROXY", NOWHERE).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = process.stdout.take().map(BufReader::new);
        let mut server = Self { process, output, url: String::new() };
        server.url = server.next_url();
        server
    }

    fn line_with(&mut self, text: &str) -> String {
        self.output
            .as_mut()
            .unwrap()
            .lines()
            .map(Result::unwrap)
            .find(|line| line.contains(text))
            .unwrap()
    }

    fn next_url(&mut self) -> String {
        self.line_with("http://")
            .split(' ')
            .find(|word| word.starts_with("http://"))
            .unwrap()
            .into()
    }

    async fn order(&self, authorization: &str, key: impl ToString, body: &str) -> Response {
        let request = hyper::Request::post(format!("{}/orders", self.url))
            .header("authorization", authorization)
            .header("idempotency-key", key.to_string())
            .body(Full::new(Bytes::from(body.to_owned())));
        let client = legacy::Client::builder(TokioExecutor::new()).build_http();
        let (mut parts, body) = client.request(request.unwrap()).await.unwrap().into_parts();
        parts.headers.remove("date");
        Response::from_parts(parts, body.collect().await.unwrap().to_bytes().to_vec().into())
    }
}

/// SIGKILL.
impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn with_engine(folder: &Path) -> (Server, Client) {
    let mut server = Server::start(folder, &["serve", "--engine-port", "0"]);
    let client = engine::client(&server.next_url(), engine::connector());
    (server, client)
}

async fn count(client: &Client, table: &str) -> i32 {
    client.scan().table_name(table).send().await.unwrap().count
}

#[tokio::test]
async fn orders_and_replays_survive_a_kill() {
    let (folder, key) = (TempDir::new().unwrap(), key());
    let mut server = Server::start(folder.path(), &[]);
    assert!(server.line_with("curl").contains(&server.url));
    let first = server.order("Bearer alice", key, A).await;
    assert_created(&first);
    assert!(server.line_with(&key.to_string()).contains(r#""outcome":"created""#));
    assert_problem(&server.order("Basic alice", key, A).await, 401, "unauthenticated");
    assert_problem(
        &server.order("Bearer alice", key, &" ".repeat(1 << 21)).await,
        413,
        "request_too_large",
    );
    drop(server);

    let (server, client) = with_engine(folder.path());
    assert_replay(&server.order("bearer  alice", key, A).await, &first);
    assert_eq!(count(&client, "OrdersTable").await, 1);
}

#[tokio::test]
async fn two_servers_on_one_file_make_one_order_for_a_key() {
    let folder = TempDir::new().unwrap();
    let (one, client) = with_engine(folder.path());
    let servers = [one, Server::start(folder.path(), &[])];
    for _ in 0..10 {
        let key = key();
        let answers =
            join_all(servers.iter().map(|server| server.order("Bearer alice", key, A))).await;
        assert_eq!(answer(&answers[0]), answer(&answers[1]));
    }
    assert_eq!(count(&client, "OrdersTable").await, 10);
}

#[tokio::test]
async fn expired_records_are_swept_and_their_orders_kept() {
    let folder = TempDir::new().unwrap();
    let (server, client) = with_engine(folder.path());
    server.order("Bearer alice", key(), A).await;
    let an_hour_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - 3600;
    let expired = client.put_item().table_name("IdempotencyTable").item("pk", s("old"));
    expired.item("expiresAt", n(an_hour_ago)).send().await.unwrap();
    drop(server);

    let (_server, client) = with_engine(folder.path());
    let swept = async { while count(&client, "IdempotencyTable").await != 1 {} };
    tokio::time::timeout(std::time::Duration::from_secs(20), swept).await.unwrap();
    assert_eq!(count(&client, "OrdersTable").await, 1);
}

#[tokio::test]
async fn a_data_file_of_the_first_release_still_replays() {
    let folder = TempDir::new().unwrap();
    std::fs::copy("tests/data/format-1.db", folder.path().join("idempost.db")).unwrap();
    let (server, client) = with_engine(folder.path());
    let replay = server.order("Bearer alice", "6f1c2a9e-3b7d-4e58-9a41-0c5d8e7f2b13", B).await;
    assert!(is_replay(&replay));
    let order = client
        .get_item()
        .table_name("OrdersTable")
        .key("pk", s(json(&replay)["orderId"].as_str().unwrap()));
    assert_eq!(order.send().await.unwrap().item.unwrap()["quantity"], n(2));
}

#[tokio::test]
async fn an_event_is_taken_only_from_this_machine() {
    let folder = TempDir::new().unwrap();
    let server = Server::start(folder.path(), &[]);
    let order = idempost::testing::events::post("/orders", "alice", key(), A).to_string();
    for (header, value, event, status) in [
        ("accept", "*/*", &*order, 200),
        ("origin", "https://elsewhere.example", &order, 403),
        ("host", "elsewhere.example", &order, 403),
        ("accept", "*/*", "{not json", 400),
        ("accept", "*/*", r#"{"hello":1}"#, 502),
    ] {
        let request = hyper::Request::post(format!("{}/_event", server.url)).header(header, value);
        let request = request.body(Full::new(Bytes::from(event.to_owned()))).unwrap();
        let client = legacy::Client::builder(TokioExecutor::new()).build_http();
        let response = client.request(request).await.unwrap();
        assert_eq!(response.status(), status, "{header}: {value}");
        let body = response.collect().await.unwrap().to_bytes();
        assert_eq!(
            serde_json::from_slice::<Value>(&body).unwrap()["statusCode"] == 201,
            status == 200
        );
    }
}

#[tokio::test]
async fn clients_that_stall_are_hung_up_on() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let folder = TempDir::new().unwrap();
    let server = Server::start(folder.path(), &[]);
    let starts = ["", "POST /orders HT", "POST /orders HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"];
    let stall = async |start: &str| {
        let address = server.url.trim_start_matches("http://");
        let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
        stream.write_all(start.as_bytes()).await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    };
    let stalled = join_all(starts.map(stall));
    tokio::time::timeout(std::time::Duration::from_secs(40), stalled).await.unwrap();
    assert_created(&server.order("Bearer alice", key(), A).await);
}

#[test]
fn a_server_that_cannot_start_names_the_cause() {
    let folder = TempDir::new().unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().port().to_string();
    let notes = "These are notes, and not a database.\n".repeat(40);
    std::fs::write(folder.path().join("notes.txt"), &notes).unwrap();
    for (arguments, cause) in [
        (&["--port", &taken][..], "in use"),
        (&["--port", "0", "--engine-port", &taken], "in use"),
        (&["--port", "0", "--data", "notes.txt"], "not a valid SQLite database"),
        (&["--port", "0", "--data", "missing/x.db"], "No such file"),
        (&["--port", "0", "--data", "."], "directory"),
    ] {
        let (code, message) = finish(&mut idempost(folder.path(), arguments));
        assert!(code == 2 && message.contains(cause), "{message}");
    }
    let (code, message) =
        finish(idempost(folder.path(), &["--port", "0"]).env("RETENTION_HOURS", "1"));
    assert!(code == 2 && message.contains("RETENTION_HOURS"), "{message}");
    assert_eq!(std::fs::read_to_string(folder.path().join("notes.txt")).unwrap(), notes);
}

#[tokio::test]
async fn inspect_tells_found_absent_and_failed_apart_and_changes_nothing() {
    let (folder, key) = (TempDir::new().unwrap(), key());
    let inspect = |actor: &str, more: &[&str]| {
        finish(
            idempost(folder.path(), &["inspect", "--actor", actor, "--key", &key.to_string()])
                .args(more),
        )
    };
    assert_eq!(inspect("jwt:local#alice", &[]).0, 2);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    let mut server = Server::start(folder.path(), &[]);
    let created = server.order("Bearer alice", key, A).await;
    let line: Value = serde_json::from_str(&server.line_with("outcome")).unwrap();
    let actor = line["actor"].as_str().unwrap();
    let (code, text) = inspect(actor, &[]);
    assert!(
        code == 0
            && text.contains("stored")
            && text.contains(str::from_utf8(created.body()).unwrap()),
        "{text}"
    );
    drop(server);

    let files = || {
        ["idempost.db", "idempost.db-wal"]
            .map(|name| std::fs::read(folder.path().join(name)).unwrap())
    };
    let before = files();
    let report: Value = serde_json::from_str(&inspect(actor, &["--json"]).1).unwrap();
    assert_eq!(
        (&report["requestId"], &report["createdAt"]),
        (&line["requestId"], &json(&created)["createdAt"])
    );
    assert_eq!(inspect("jwt:local#bob", &[]).0, 1);
    let (code, text) = inspect(actor, &["--operation", "other"]);
    assert!(code == 1 && text.contains(r#"Only the operation "other""#), "{text}");
    let (code, text) = finish(&mut idempost(folder.path(), &["steps"]));
    assert_eq!(
        (code, &*text),
        (2, "idempost: this data file has no table StepsTable, so it holds no steps.\n")
    );
    assert_eq!(inspect("alice", &[]).0, 2);
    assert!(files() == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_reads_a_table_with_one_get() {
    let (shop, key) = (Shop::open().await, key());
    shop.instance_at(at(1_700_000_000))
        .handle(idempost::testing::post("/orders", "alice", key, A))
        .await;
    let url = proxy::listen(shop.db.wire().clone(), shop.db.url()).await;
    let inspect = |table: &str| {
        let arguments =
            ["inspect", "--actor", "jwt:local#alice", "--key", &key.to_string(), "--table", table];
        finish(idempost(Path::new("."), &arguments).env("AWS_ENDPOINT_URL_DYNAMODB", &url))
    };
    shop.calls();
    let (code, text) = inspect(&shop.records_table);
    assert!(
        code == 0 && text.contains("expired") && text.contains("2023-11-21T22:13:20Z"),
        "{text}"
    );
    assert_eq!(shop.calls(), (1, 0));
    let (code, text) = inspect("idempost-test-missing");
    assert!(code == 2 && text.contains("ResourceNotFound"), "{text}");
}

fn stop(mut server: Server, signal: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill {signal} {}", server.process.id())])
            .status()
            .unwrap()
            .success()
    );
    assert!(server.process.wait().unwrap().success());
}

#[tokio::test]
async fn after_a_signal_the_file_alone_holds_everything() {
    for signal in ["-INT", "-TERM"] {
        let (folder, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let server = Server::start(folder.path(), &[]);
        join_all((0..20).map(|_| server.order("Bearer alice", key(), A))).await;
        stop(server, signal);
        std::fs::copy(folder.path().join("idempost.db"), copy.path().join("idempost.db")).unwrap();
        let (_server, client) = with_engine(copy.path());
        assert_eq!(count(&client, "OrdersTable").await, 20);
    }
}

#[tokio::test]
async fn a_server_whose_output_is_unread_or_closed_keeps_serving() {
    let folder = TempDir::new().unwrap();
    // Each line is over a kilobyte, so these are more than a pipe holds.
    let (server, user) =
        (Server::start(folder.path(), &[]), format!("Bearer {}", "a ".repeat(700)));
    for _ in 0..100 {
        assert_created(&server.order(&user, key(), A).await);
    }
    stop(server, "-TERM");

    // Bound but not listening, which keeps other tests off the port and lets the server have it.
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = reserved.local_addr().unwrap().port();
    // Elsewhere, the server could not share it.
    #[cfg(not(target_os = "linux"))]
    drop(reserved);
    let mut process = idempost(folder.path(), &["--port", &port.to_string()])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    drop(process.stdout.take());
    let mut server = Server { process, output: None, url: format!("http://127.0.0.1:{port}") };
    while tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_err() {
        assert!(server.process.try_wait().unwrap().is_none());
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    for _ in 0..3 {
        assert_created(&server.order("Bearer alice", key(), A).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_answers_while_the_server_is_writing() {
    let (folder, key) = (TempDir::new().unwrap(), key());
    let (server, client) = with_engine(folder.path());
    server.order("Bearer alice", key, A).await;
    let put = move |id: usize, bytes| {
        client
            .put_item()
            .table_name("OrdersTable")
            .item("pk", s(id))
            .item("x", s("x".repeat(bytes)))
            .send()
    };
    for id in 0..10 {
        put(id, 300_000).await.unwrap();
    }
    let writer = tokio::spawn(async move {
        for id in 10..100_000 {
            put(id, 10).await.unwrap();
        }
    });
    for _ in 0..8 {
        let (code, text) = finish(&mut idempost(
            folder.path(),
            &["inspect", "--actor", "jwt:local#alice", "--key", &key.to_string()],
        ));
        assert_eq!(code, 0, "{text}");
    }
    assert!(!writer.is_finished());
    writer.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_finds_and_resumes_parked_steps_in_a_table() {
    let (till, key) = (Till::open(5).await, "-a key\u{1b}[2J");
    till.provider.books().is_down = true;
    let config = till
        .shop
        .db
        .client()
        .config()
        .to_builder()
        .time_source(StaticTimeSource::new(at(1_700_000_000)));
    let long_ago = till.with_steps(till.shop.idempotency_on(Client::from_conf(config.build())));
    let work = |(), _| async { Ok(idempost::Commit::next(&CHARGE, &987_654_321)) };
    let (operation, second) =
        (long_ago.operation("buy").text_keys(), std::time::Duration::from_secs(1));
    join_all(
        [key, "other"]
            .map(|key| operation.run(call("").with_key(key).within(second), Ok(()), work)),
    )
    .await;

    let run = |arguments: &[&str], table: &str| {
        finish(
            idempost(Path::new("."), arguments)
                .args(["--table", table])
                .env("AWS_ENDPOINT_URL_DYNAMODB", till.shop.db.url()),
        )
    };
    let parked = || {
        serde_json::from_str::<Vec<Value>>(
            &run(&["steps", "--parked", "--json"], &till.steps_table).1,
        )
        .unwrap()
    };
    let inspect = [
        "inspect",
        "--actor",
        "jwt:local#alice",
        "--operation",
        "buy",
        "--key",
        key,
        "--steps-table",
        &till.steps_table,
    ];
    let its_step = parked().into_iter().find(|step| step["key"] == key).unwrap();
    let show = ["show", its_step["token"].as_str().unwrap()];
    for (code, text) in [run(&inspect, &till.shop.records_table), run(&show, &till.steps_table)] {
        assert!(
            code == 0
                && text.contains("charge")
                && text.contains("parked")
                && text.contains(&format!("{key:?}")),
            "{text}"
        );
        assert!(!text.contains('\u{1b}'));
    }
    for listing in [&["steps"][..], &["steps", "--list"], &["steps", "--json"]] {
        assert!(!run(listing, &till.steps_table).1.contains("987654321"));
    }
    let token = parked()[0]["token"].as_str().unwrap().to_owned();
    assert_eq!([(); 2].map(|()| run(&["resume", &token], &till.steps_table).0), [0, 1]);
    assert_eq!(parked().len(), 1);
    assert_eq!((run(&["resume", "--all"], &till.steps_table).0, parked().len()), (0, 0));
    assert_eq!(run(&["steps"], "idempost-test-missing").0, 2);

    till.provider.books().is_down = false;
    assert_eq!(till.idempotency().finish_steps(soon()).await.unwrap().finished_steps, 2);
}

/// The file is from the checkout example, killed just after a charge, with a receipt still to send.
#[tokio::test]
async fn a_data_file_with_unfinished_steps_is_listed_resumed_and_finished() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("idempost.db");
    std::fs::copy("tests/data/format-2.db", &file).unwrap();
    let run = |arguments: &[&str]| finish(&mut idempost(folder.path(), arguments));
    let mut steps: Vec<Value> = serde_json::from_str(&run(&["steps", "--json"]).1).unwrap();
    steps.sort_by_key(|step| step["leftAt"].to_string());
    assert_eq!(
        Vec::from_iter(
            steps.iter().map(|step| (step["step"].as_str().unwrap(), step["owesAnswer"] == true))
        ),
        [("receipt", false), ("charge", true)]
    );
    let inspect = [
        "inspect",
        "--actor",
        "jwt:local#alice",
        "--operation",
        "checkout",
        "--key",
        steps[1]["key"].as_str().unwrap(),
    ];
    assert!(run(&inspect).1.contains("unfinished"));
    assert_eq!(run(&["resume", "--all"]).0, 0);

    const CHARGE: Step<(Value, String)> = Step::new("charge");
    const RECEIPT: Step<uuid::Uuid, ()> = Step::new("receipt");
    let url =
        engine::serve(idempost::local::open_existing(&file).unwrap(), ([127, 0, 0, 1], 0).into())
            .unwrap();
    // A minute after the file was made, so that its charge is due whether or not it had parked.
    let config = engine::client(&url, engine::connector()).config().to_builder();
    let client =
        Client::from_conf(config.time_source(StaticTimeSource::new(at(1_798_909_242))).build());
    let idempotency = idempost::Idempotency::new(client, "IdempotencyTable")
        .steps_table("StepsTable")
        .step(&CHARGE, async |(order, card), _| {
            Ok(response(201, format!("{} on {card}", order["cents"])).into())
        })
        .step(&RECEIPT, async |_, _| Ok(().into()))
        .log_to(|_| {});
    assert_eq!(idempotency.finish_steps(soon()).await.unwrap().finished_steps, 2);
    assert!(run(&inspect).1.contains("2500 on slow"));
}
