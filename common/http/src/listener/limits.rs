//! Applies the connection limit to HTTP, and ends the connections of peers that are too slow.

use std::future::{Ready, ready};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{AddExtension, Next};
use axum::response::{IntoResponse, Response};
use axum_server::accept::Accept;
use futures_util::{StreamExt, stream};
use tokio::net::TcpStream;
use tower_layer::Layer;
use towpath_platform::process::set_send_timeout;
use towpath_runtime::lock;
use towpath_runtime::time::{self, Instant, timeout};

use super::linger::{LINGER_TIMEOUT, LingeringStream};
use crate::api::ApiError;
use crate::connection_limiter::{ConnectionLimiter, ConnectionPermit, REQUEST_TIMEOUT};

/// The body of a request must bring this many bytes in each [`REQUEST_TIMEOUT`].
const MIN_BODY_PROGRESS: usize = 1 << 10;
/// How long a peer may take no byte of a response. A subscriber with a low `bandwidth` pauses for long.
const SEND_TIMEOUT: Duration = Duration::from_secs(600);

/// The service lives as long as its connection, so the service carries the permit.
impl<S> Accept<TcpStream, S> for ConnectionLimiter {
    type Stream = LingeringStream;
    type Service = AddExtension<S, ConnectionPermit>;
    type Future = Ready<io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let permit = self.admit().ok_or(io::ErrorKind::ConnectionRefused.into());
        ready(permit.and_then(|permit| {
            stream.set_nodelay(true)?;
            set_send_timeout(&stream, time::real(SEND_TIMEOUT))?;
            Ok((stream.into(), Extension(permit).layer(service)))
        }))
    }
}

/// The middleware before every route. It refuses a connection that is over the limit, and fails a
/// body that comes too slowly.
pub(super) async fn enforce(
    Extension(permit): Extension<ConnectionPermit>,
    request: Request,
    next: Next,
) -> Response {
    if request.body().is_end_stream() {
        return respond(permit, request, next).await;
    }
    let (head, body) = request.into_parts();
    let awaits_continue = head.headers.contains_key(header::EXPECT);
    let pieces = stream::try_unfold(PacedBody::new(body), PacedBody::next);
    let pieces = Arc::new(Mutex::new(pieces.boxed().fuse()));
    let remaining_body = || {
        let pieces = pieces.clone();
        stream::poll_fn(move |context| lock(&pieces).poll_next_unpin(context))
    };
    let request = Request::from_parts(head, Body::from_stream(remaining_body()));
    let response = respond(permit, request, next).await;
    // Many clients read no response until they have sent the whole body. So what the handler has
    // left unread is drained, which also lets the client use the connection again.
    if !awaits_continue {
        tokio::spawn(timeout(LINGER_TIMEOUT, remaining_body().count()));
    }
    response
}

async fn respond(permit: ConnectionPermit, request: Request, next: Next) -> Response {
    let Some(why) = permit.refusal else {
        return next.run(request).await;
    };
    let headers = [(header::CONNECTION, "close"), (header::RETRY_AFTER, "5")];
    (headers, ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why)).into_response()
}

/// A body that fails if it comes too slowly. Only the time in which the node waits for it counts.
struct PacedBody {
    pieces: BodyDataStream,
    time_left: Duration,
    /// The bytes that have come since `time_left` was last reset.
    received: usize,
}

impl PacedBody {
    fn new(body: Body) -> Self {
        Self {
            pieces: body.into_data_stream(),
            time_left: REQUEST_TIMEOUT,
            received: 0,
        }
    }

    async fn next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let began = Instant::now();
        let Ok(piece) = timeout(self.time_left, self.pieces.next()).await else {
            let why = format!("less than {MIN_BODY_PROGRESS} bytes came in {REQUEST_TIMEOUT:?}");
            return Err(io::Error::other(why));
        };
        let Some(piece) = piece.transpose().map_err(io::Error::other)? else {
            return Ok(None);
        };
        self.received += piece.len();
        self.time_left = self.time_left.saturating_sub(began.elapsed());
        if self.received >= MIN_BODY_PROGRESS {
            self.received = 0;
            self.time_left = REQUEST_TIMEOUT;
        }
        Ok(Some((piece, self)))
    }
}
