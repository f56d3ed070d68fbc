//! Puts a connector, such as a [`Wire`](super::Wire), on a socket for other processes.

use aws_smithy_runtime_api::client::{http::HttpConnector, orchestrator::HttpRequest};
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};

use crate::error::BoxError;

/// Gives the URL at which calls are passed, through `connector`, to `upstream`.
pub async fn listen(connector: impl HttpConnector + Clone + 'static, upstream: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, upstream) =
        (format!("http://{}", listener.local_addr().unwrap()), upstream.to_owned());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            tokio::spawn(forward(stream, connector.clone(), upstream.clone()));
        }
    });
    url
}

/// Serves one connection. A connector's error closes it without a reply.
pub async fn forward(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connector: impl HttpConnector,
    upstream: String,
) {
    let pass = |request| async {
        pass(request, &connector, &upstream).await.map_err(|error| error.to_string())
    };
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(pass)).await;
}

async fn pass(
    request: Request<Incoming>,
    connector: &impl HttpConnector,
    upstream: &str,
) -> Result<Response<Full<Bytes>>, BoxError> {
    let (mut parts, body) = request.into_parts();
    parts.uri = format!("{}{}", upstream.trim_end_matches('/'), parts.uri).parse()?;
    let body = SdkBody::from(body.collect().await?.to_bytes());
    let response = connector.call(HttpRequest::try_from(Request::from_parts(parts, body))?).await?;
    let (mut parts, body) = response.try_into_http1x()?.into_parts();
    parts.headers.remove("connection");
    Ok(Response::from_parts(parts, Full::new(body.collect().await?.to_bytes())))
}
