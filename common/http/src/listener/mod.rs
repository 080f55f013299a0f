//! An HTTP listener that opens its port only when some role has something to serve.
//!
//! `tls` provides its certificate, `limits` bounds what a peer can take, and `linger` closes a
//! connection so that the peer still gets its response.

mod limits;
mod linger;
mod tls;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::HeaderMap;
use axum::middleware::from_fn;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tokio::sync::OnceCell;
use towpath_config::{ListenerConfig, TlsConfig};
use towpath_platform::process::host_name;
use towpath_runtime::{Scope, lock, time};
use towpath_wire::{Cause, cause};
use utoipa_axum::router::OpenApiRouter;

use crate::api::{Authenticators, NodeApi};
use crate::connection_limiter::{ConnectionLimiter, REQUEST_TIMEOUT};

/// The limit on a request's line and headers. The line has room for all recipients of a letter.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

pub struct HttpListener {
    settings: ListenerConfig,
    own_certificate: PathBuf,
    scope: Scope,
    routes: Mutex<Router>,
    api: Mutex<NodeApi>,
    endpoint: OnceCell<Endpoint>,
}

/// How others reach a listener.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    /// The URL has no slash at its end.
    pub url: String,
    /// The hash of the certificate, if the node has made that itself.
    pub pin: Option<String>,
}

impl HttpListener {
    pub fn new(settings: &ListenerConfig, state_dir: &Path, scope: &Scope) -> Self {
        Self {
            settings: settings.clone(),
            own_certificate: state_dir.join("certificate.pem"),
            scope: scope.clone(),
            routes: Mutex::default(),
            api: Mutex::default(),
            endpoint: OnceCell::new(),
        }
    }

    /// Tries the settings without serving. The port is tried only with `try_port`, since a running
    /// node holds it.
    pub async fn check(settings: &ListenerConfig, try_port: bool) -> Result<()> {
        if let TlsConfig::Files { certificate, key } = &settings.tls {
            tls::read_config(certificate, key).await?;
        }
        if try_port {
            bind(settings)?;
        }
        Ok(())
    }

    /// Adds routes. Every role must have added its own before any role calls [`Self::serve`].
    pub fn mount(&self, more: Router) {
        let mut routes = lock(&self.routes);
        *routes = std::mem::take(&mut *routes).merge(more);
    }

    /// Like [`Self::mount`], for handlers under `/api/v1`. A caller that `admits` recognises may also
    /// read the API's description.
    pub fn mount_api(
        &self,
        handlers: OpenApiRouter<Authenticators>,
        admits: impl Fn(&HeaderMap) -> bool + Send + Sync + 'static,
    ) {
        lock(&self.api).add(handlers, Arc::new(admits));
    }

    /// Opens the port, unless an earlier call has. `what` names the service in the log and in `status`.
    pub async fn serve(&self, what: Cause) -> Result<&Endpoint> {
        self.endpoint.get_or_try_init(|| self.start(what)).await
    }

    async fn start(&self, what: Cause) -> Result<Endpoint> {
        let api = lock(&self.api).clone().into_routes();
        let routes = lock(&self.routes).clone().merge(api);
        let tls = tls::load(&self.settings.tls, &self.own_certificate).await?;
        let socket = bind(&self.settings)?;
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        let url = self.url(address);
        tracing::info!("serving {what} on {address} as {url}");

        let server = HttpServer {
            socket: Arc::new(socket),
            routes: routes.layer(from_fn(limits::enforce)),
            tls: tls.as_ref().map(|tls| tls.config.clone()),
            limiter: ConnectionLimiter::new(&what),
        };
        let task = cause!("task-serving", "serving {what}", what);
        self.scope.supervise(task, &server, HttpServer::run);
        Ok(Endpoint {
            url,
            pin: tls.and_then(|tls| tls.pin),
        })
    }

    fn url(&self, bound: SocketAddr) -> String {
        let scheme = if self.settings.tls == TlsConfig::Off {
            "http"
        } else {
            "https"
        };
        match &self.settings.advertise {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None if bound.ip().is_unspecified() => {
                format!("{scheme}://{}:{}", host_name(), bound.port())
            }
            None => format!("{scheme}://{bound}"),
        }
    }
}

/// Binds the configured address. If the user has not chosen the port and it is taken, any free one will do.
fn bind(settings: &ListenerConfig) -> Result<TcpListener> {
    let address = settings.address;
    let socket = match TcpListener::bind(address) {
        Err(error) if error.kind() == ErrorKind::AddrInUse && settings.may_change_port => {
            TcpListener::bind((address.ip(), 0))
        }
        socket => socket,
    };
    socket.with_context(|| {
        cause!(
            "cannot-listen",
            "cannot listen on {address}; free the port, or change `listen`",
            address
        )
    })
}

/// What the serving task needs to start, and to start again after a failure.
#[derive(Clone)]
struct HttpServer {
    socket: Arc<TcpListener>,
    routes: Router,
    tls: Option<RustlsConfig>,
    limiter: ConnectionLimiter,
}

impl HttpServer {
    async fn run(self) -> Result<()> {
        let service = self
            .routes
            .into_make_service_with_connect_info::<SocketAddr>();
        let request_timeout = time::real(REQUEST_TIMEOUT);
        let mut server = axum_server::from_tcp(self.socket.try_clone()?)?.http1_only();
        // The timeout for a head also ends a connection that is idle between requests.
        server
            .http_builder()
            .http1()
            .header_read_timeout(request_timeout)
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS);
        match self.tls {
            Some(tls) => {
                let tls = RustlsAcceptor::new(tls).handshake_timeout(request_timeout);
                server
                    .acceptor(tls.acceptor(self.limiter))
                    .serve(service)
                    .await?;
            }
            None => server.acceptor(self.limiter).serve(service).await?,
        }
        Ok(())
    }
}
