//! Reads an item straight from the engine, since HTTP would be most of a replay's time.

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
};

use super::engine::Database;

/// Any other call, and any read that fails, goes to the engine's own server.
pub(super) struct Shortcut {
    pub database: Database,
    pub server: SharedHttpConnector,
}

impl Shortcut {
    fn get_item(&self, request: &HttpRequest) -> Option<HttpResponse> {
        request.headers().get("x-amz-target").filter(|target| target.ends_with(".GetItem"))?;
        let read = serde_json::from_slice(request.body().bytes()?).ok()?;
        let reply = serde_json::to_vec(&self.database.get_item(read).ok()?).ok()?;
        Some(HttpResponse::new(200.try_into().ok()?, reply.into()))
    }
}

impl HttpConnector for Shortcut {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        match self.get_item(&request) {
            Some(reply) => HttpConnectorFuture::ready(Ok(reply)),
            None => self.server.call(request),
        }
    }
}

impl std::fmt::Debug for Shortcut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Shortcut")
    }
}
