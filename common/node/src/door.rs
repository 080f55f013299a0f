//! How many connections a listener has at once, and how slow each may be.

use std::{
    future::{Ready, ready},
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Extension,
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::{StatusCode, header},
    middleware::{AddExtension, Next},
    response::{IntoResponse, Response},
};
use axum_server::accept::Accept;
use futures_util::{Stream, StreamExt, stream};
use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::{
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tower_layer::Layer;

use crate::{
    api::ApiError,
    linger::{LINGER, Lingering},
    lock,
};

const MOST_CONNECTIONS: u64 = 2048;
/// So many more are let in to be told why they are refused. The rest are closed at once.
const MOST_REFUSED: usize = 32;
/// For a TLS handshake, for a request's head or a command, and for each [`STRIDE`] of a body.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
const STRIDE: usize = 1 << 10;
/// For the peer to take any more of an answer. A subscriber with a low `bandwidth` pauses for long.
const LONGEST_STALL: Duration = Duration::from_secs(600);
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Door {
    /// What is served behind it.
    what: Arc<str>,
    most: usize,
    served: Arc<Semaphore>,
    refused: Arc<Semaphore>,
    warned_at: Arc<Mutex<Option<Instant>>>,
}

/// A connection counts for as long as it holds this.
#[derive(Clone)]
pub(crate) struct Pass {
    /// Why the connection is not to be served.
    pub(crate) refusal: Option<String>,
    _place: Arc<OwnedSemaphorePermit>,
}

impl Door {
    pub(crate) fn new(what: &str) -> Self {
        // A download holds a file too, and the node's own work must not run out of descriptors.
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = MOST_CONNECTIONS.min(files / 8) as usize;
        let [served, refused] = [most, MOST_REFUSED].map(|places| Arc::new(Semaphore::new(places)));
        Self {
            what: what.into(),
            most,
            served,
            refused,
            warned_at: Arc::default(),
        }
    }

    /// `None` for a connection that is to be closed at once.
    pub(crate) fn admit(&self) -> Option<Pass> {
        if let Ok(place) = self.served.clone().try_acquire_owned() {
            return Some(Pass {
                refusal: None,
                _place: place.into(),
            });
        }
        let why = format!(
            "the node has {} connections, which is the limit; try again later",
            self.most
        );
        let mut warned_at = lock(&self.warned_at);
        if warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            *warned_at = Some(Instant::now());
            tracing::warn!(
                "serving {}: more than {} connections at once are refused",
                self.what,
                self.most
            );
        }
        Some(Pass {
            refusal: Some(why),
            _place: self.refused.clone().try_acquire_owned().ok()?.into(),
        })
    }
}

impl Pass {
    async fn answer(self, request: Request, next: Next) -> Response {
        let Some(why) = self.refusal else {
            return next.run(request).await;
        };
        let headers = [(header::CONNECTION, "close"), (header::RETRY_AFTER, "5")];
        (headers, ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why)).into_response()
    }
}

/// The service lives as long as its connection, so it carries the pass.
impl<S> Accept<TcpStream, S> for Door {
    type Stream = Lingering;
    type Service = AddExtension<S, Pass>;
    type Future = Ready<io::Result<(Lingering, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        ready(
            self.admit()
                .ok_or(io::ErrorKind::ConnectionRefused.into())
                .and_then(|pass| {
                    stream.set_nodelay(true)?;
                    SockRef::from(&stream).set_tcp_user_timeout(Some(LONGEST_STALL))?;
                    Ok((stream.into(), Extension(pass).layer(service)))
                }),
        )
    }
}

/// Comes before every route.
pub(crate) async fn attend(
    Extension(pass): Extension<Pass>,
    request: Request,
    next: Next,
) -> Response {
    if request.body().is_end_stream() {
        return pass.answer(request, next).await;
    }
    let (head, body) = request.into_parts();
    let (pieces, is_listening) = (
        Arc::new(Mutex::new(paced(body).boxed().fuse())),
        head.headers.contains_key(header::EXPECT),
    );
    let read = || {
        let pieces = pieces.clone();
        stream::poll_fn(move |context| lock(&pieces).poll_next_unpin(context))
    };
    let response = pass
        .answer(Request::from_parts(head, Body::from_stream(read())), next)
        .await;
    // Many clients read no answer until they have sent all. Once the body is read, they can use the connection again.
    if !is_listening {
        tokio::spawn(timeout(LINGER, read().count()));
    }
    response
}

/// Fails a body that dawdles. Only the time in which the node waits for it counts.
fn paced(body: Body) -> impl Stream<Item = io::Result<Bytes>> {
    let start = (body.into_data_stream(), PATIENCE, 0);
    stream::try_unfold(start, async |(mut pieces, left, come)| {
        let slow = |_| io::Error::other(format!("less than {STRIDE} bytes came in {PATIENCE:?}"));
        let since = Instant::now();
        let Some(piece) = timeout(left, pieces.next()).await.map_err(slow)? else {
            return Ok(None);
        };
        let piece = piece.map_err(io::Error::other)?;
        let (left, come) = match come + piece.len() {
            STRIDE.. => (PATIENCE, 0),
            come => (left.saturating_sub(since.elapsed()), come),
        };
        io::Result::Ok(Some((piece, (pieces, left, come))))
    })
}
