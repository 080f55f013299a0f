//! An HTTP listener of the node, and its certificate.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    net::{SocketAddr, TcpListener},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use axum::{Router, http::HeaderMap, middleware::from_fn};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::sync::OnceCell;
use towpath_config::TlsConfig;
use towpath_wire::{Cause, cause};
use utoipa_axum::router::OpenApiRouter;

use crate::{
    Scope,
    api::{Api, Authenticators},
    clients::pin_of,
    door::{self, Door, PATIENCE},
    lock,
};

/// A request's line and headers. The line has room for all the recipients of a letter.
const LARGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 100;

pub struct HttpListener {
    settings: towpath_config::ListenerConfig,
    own_certificate: PathBuf,
    scope: Scope,
    routes: Mutex<Router>,
    api: Mutex<Api>,
    endpoint: OnceCell<Endpoint>,
}

/// How others reach the listener.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    /// Without a slash at its end.
    pub url: String,
    pub pin: Option<String>,
}

impl HttpListener {
    pub fn new(settings: &towpath_config::ListenerConfig, state_dir: &Path, scope: &Scope) -> Self {
        let own_certificate = state_dir.join("certificate.pem");
        Self {
            settings: settings.clone(),
            own_certificate,
            scope: scope.clone(),
            routes: Mutex::default(),
            api: Mutex::default(),
            endpoint: OnceCell::new(),
        }
    }

    /// Tries what can be tried without serving. A running node holds its own port, so `bind` is optional.
    pub async fn check(settings: &towpath_config::ListenerConfig, bind: bool) -> Result<()> {
        let listener = Self::new(settings, Path::new(""), &Scope::default());
        if matches!(listener.settings.tls, TlsConfig::Files { .. }) {
            listener.tls().await?;
        }
        if bind {
            listener.bind().map(drop)
        } else {
            Ok(())
        }
    }

    /// Every role must have done this before any has it serve.
    pub fn mount(&self, more: Router) {
        let mut routes = lock(&self.routes);
        *routes = std::mem::take(&mut *routes).merge(more);
    }

    /// The same for handlers under `/api/v1`. Whom `knows` admits may also read the API's description.
    pub fn mount_api(
        &self,
        handlers: OpenApiRouter<Authenticators>,
        knows: impl Fn(&HeaderMap) -> bool + Send + Sync + 'static,
    ) {
        lock(&self.api).add(handlers, Arc::new(knows));
    }

    /// The first call opens the port. A node that serves nothing has none open.
    pub async fn serve(&self, what: Cause) -> Result<&Endpoint> {
        self.endpoint.get_or_try_init(|| self.start(what)).await
    }

    async fn start(&self, what: Cause) -> Result<Endpoint> {
        let routes = lock(&self.routes)
            .clone()
            .merge(lock(&self.api).clone().routes());
        let (routes, door) = (routes.layer(from_fn(door::attend)), Door::new(&what));
        let (tls, pin) = self.tls().await?;
        let socket = self.bind()?;
        let url = self.url(socket.local_addr()?);
        tracing::info!("serving {what} on {} as {url}", socket.local_addr()?);
        socket.set_nonblocking(true)?;
        self.scope.supervise(
            cause!("task-serving", "serving {what}", what),
            &routes,
            move |routes| {
                let (socket, tls, door) = (socket.try_clone(), tls.clone(), door.clone());
                let routes = routes.into_make_service_with_connect_info::<SocketAddr>();
                async move {
                    let mut server = axum_server::from_tcp(socket?)?.http1_only();
                    // The wait for a head also ends a connection that is idle between requests.
                    server
                        .http_builder()
                        .http1()
                        .header_read_timeout(PATIENCE)
                        .max_buf_size(LARGEST_HEAD)
                        .max_headers(MOST_HEADERS);
                    Ok(match tls {
                        Some(tls) => {
                            let tls = RustlsAcceptor::new(tls).handshake_timeout(PATIENCE);
                            server.acceptor(tls.acceptor(door)).serve(routes).await
                        }
                        None => server.acceptor(door).serve(routes).await,
                    }?)
                }
            },
        );
        Ok(Endpoint { url, pin })
    }

    fn bind(&self) -> Result<TcpListener> {
        let address = self.settings.address;
        let socket = match TcpListener::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && self.settings.may_change_port => {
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

    fn url(&self, bound: SocketAddr) -> String {
        let scheme = if self.settings.tls == TlsConfig::Off {
            "http"
        } else {
            "https"
        };
        match &self.settings.advertise {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None if bound.ip().is_unspecified() => {
                format!(
                    "{scheme}://{}:{}",
                    rustix::system::uname().nodename().to_string_lossy(),
                    bound.port()
                )
            }
            None => format!("{scheme}://{bound}"),
        }
    }

    async fn tls(&self) -> Result<(Option<RustlsConfig>, Option<String>)> {
        let (certificate, key, pin) = match &self.settings.tls {
            TlsConfig::Off => return Ok((None, None)),
            TlsConfig::Files { certificate, key } => (certificate, key, None),
            TlsConfig::OwnCertificate => {
                let file = &self.own_certificate;
                let pin = make_certificate(file).with_context(|| {
                    cause!("cannot-make", "cannot make {path}", path = file.display())
                })?;
                (file, file, Some(pin))
            }
        };
        let tls = RustlsConfig::from_pem_chain_file(certificate, key)
            .await
            .with_context(|| {
                cause!(
                    "cannot-use-certificate",
                    "cannot use the PEM certificate {certificate} with the key {key}",
                    certificate = certificate.display(),
                    key = key.display()
                )
            })?;
        // HTTP/2 would put all downloads into one connection, and one core.
        let mut settings = (*tls.get_inner()).clone();
        settings.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok((Some(RustlsConfig::from_config(settings.into())), pin))
    }
}

/// Keeps the one that is there, so that the pin stays the same. Returns the pin.
fn make_certificate(path: &Path) -> Result<String> {
    if !path.try_exists()? {
        let made = rcgen::generate_simple_self_signed(["towpath".to_owned()])?;
        let draft = path.with_extension("new");
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        write!(
            file,
            "{}{}",
            made.cert.pem(),
            made.signing_key.serialize_pem()
        )?;
        file.sync_all()?;
        std::fs::rename(draft, path)?;
    }
    Ok(pin_of(&CertificateDer::from_pem_file(path)?))
}
