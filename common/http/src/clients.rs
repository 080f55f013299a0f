//! HTTP clients, one for each way of trusting a server, so that connections are reused.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder};
use towpath_config::Config;
use towpath_runtime::{lock, time};
use towpath_wire::cause;

use crate::connection_limiter::REQUEST_TIMEOUT;
use crate::pinning;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A download may take any time, but may not stand still for longer than this.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Pins come from other nodes' notices, so their number must be bounded.
const MAX_CACHED_CLIENTS: usize = 1024;

/// Makes and caches clients. None of them follows a redirect or uses a proxy.
pub struct HttpClients {
    /// The PEM text of `ca_file`.
    authorities: Option<String>,
    by_pin: Mutex<HashMap<Option<String>, Client>>,
}

impl HttpClients {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            authorities: read_authorities(config)?,
            by_pin: Mutex::default(),
        })
    }

    /// With a pin, the client trusts that one certificate. Without one, it trusts the system's
    /// authorities and those of `ca_file`.
    pub fn for_url(&self, url: &str, pin: Option<&str>) -> Result<Client> {
        let pin = Self::pin_for(url, pin);
        let mut clients = lock(&self.by_pin);
        if let Some(client) = clients.get(&pin) {
            return Ok(client.clone());
        }
        if clients.len() > MAX_CACHED_CLIENTS {
            clients.clear();
        }
        let client = self.builder(pin.clone())?.build()?;
        clients.insert(pin, client.clone());
        Ok(client)
    }

    /// The pin to pass to [`Self::builder`] for a URL. Plain HTTP gets an empty pin, so that no
    /// authorities are loaded for it: some machines have none.
    pub fn pin_for(url: &str, pin: Option<&str>) -> Option<String> {
        if url.starts_with("http://") {
            return Some(String::new());
        }
        pin.map(str::to_owned)
    }

    /// Starts a client like those of [`Self::for_url`], for a caller that needs further settings.
    pub fn builder(&self, pin: Option<String>) -> Result<ClientBuilder> {
        let builder = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .connect_timeout(time::real(CONNECT_TIMEOUT))
            .read_timeout(time::real(READ_TIMEOUT))
            // No request may go into a connection that a node is just closing as idle.
            .pool_idle_timeout(time::real(REQUEST_TIMEOUT / 2))
            .user_agent(concat!("towpath/", env!("CARGO_PKG_VERSION")));
        if let Some(pin) = pin {
            return Ok(builder.tls_backend_preconfigured(pinning::client_config(pin)?));
        }
        let authorities = self.authorities.as_deref().unwrap_or_default();
        Ok(builder.tls_certs_merge(Certificate::from_pem_bundle(authorities.as_bytes())?))
    }
}

/// Reads the config's `ca_file`, if it has one, and checks that it holds a certificate.
pub fn read_authorities(config: &Config) -> Result<Option<String>> {
    let Some(file) = &config.ca_file else {
        return Ok(None);
    };
    let path = file.display();
    let pem = towpath_config::read_limited_text(file)
        .with_context(|| cause!("cannot-read-ca-file", "cannot read ca_file {path}", path))?;
    ensure!(
        Certificate::from_pem_bundle(pem.as_bytes()).is_ok_and(|found| !found.is_empty()),
        cause!(
            "ca-file-not-pem",
            "ca_file {path} holds no PEM certificate",
            path
        )
    );
    Ok(Some(pem))
}
