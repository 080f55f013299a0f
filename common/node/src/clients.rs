//! HTTP clients, one for each way of trusting a server.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use reqwest::{Certificate, Client, ClientBuilder, redirect::Policy};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::{door, lock};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A download may take any time, but not stand still for longer than this.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub struct HttpClients {
    pub(crate) authorities: Option<String>,
    /// The node's own.
    pub broker: towpath_config::BrokerConfig,
    by_pin: Mutex<HashMap<Option<String>, Client>>,
}

impl HttpClients {
    pub fn new(config: &towpath_config::Config) -> Result<Self> {
        Ok(Self {
            authorities: crate::authorities(config)?,
            broker: config.broker.clone(),
            by_pin: Mutex::default(),
        })
    }

    /// With a pin, the client trusts that one certificate; without, the system's authorities and
    /// those of `ca_file`. It follows no redirect and uses no proxy.
    pub fn for_url(&self, url: &str, pin: Option<&str>) -> Result<Client> {
        let pin = Self::pin_for(url, pin);
        let mut clients = lock(&self.by_pin);
        if let Some(client) = clients.get(&pin) {
            return Ok(client.clone());
        }
        if clients.len() > 1024 {
            clients.clear();
        }
        let client = self.builder(pin.clone())?.build()?;
        Ok(clients.entry(pin).or_insert(client).clone())
    }

    /// Plain HTTP gets an empty pin: it needs no authorities, and some machines have none to load.
    pub fn pin_for(url: &str, pin: Option<&str>) -> Option<String> {
        if url.starts_with("http://") {
            Some("")
        } else {
            pin
        }
        .map(str::to_owned)
    }

    /// For a client like those of [`Self::for_url`], with more settings.
    pub fn builder(&self, pin: Option<String>) -> Result<ClientBuilder> {
        let builder = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            // No request must go into a connection that a node is just closing as idle.
            .pool_idle_timeout(door::PATIENCE / 2)
            .user_agent(concat!("towpath/", env!("CARGO_PKG_VERSION")));
        Ok(match pin {
            Some(pin) => {
                let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
                let pinned = Arc::new(Pinned {
                    pin,
                    algorithms: provider.signature_verification_algorithms,
                });
                let settings = ClientConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()?;
                let settings = settings
                    .dangerous()
                    .with_custom_certificate_verifier(pinned);
                builder.tls_backend_preconfigured(settings.with_no_client_auth())
            }
            None => builder.tls_certs_merge(Certificate::from_pem_bundle(
                self.authorities.as_deref().unwrap_or("").as_bytes(),
            )?),
        })
    }
}

pub(crate) fn pin_of(certificate: &CertificateDer) -> String {
    hex::encode(digest(&SHA256, certificate))
}

#[derive(Debug)]
struct Pinned {
    pin: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match pin_of(certificate).eq_ignore_ascii_case(&self.pin) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(Error::General(
                "the server's certificate is not the one that the notice pins".into(),
            )),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
