//! Where a node's file server or console listens, and how others reach it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use toml::de::DeValue;
use towpath_wire::cause;
use url::Url;

use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, parse_text};

/// The settings of one HTTP listener.
#[derive(Debug, Clone, PartialEq)]
pub struct ListenerConfig {
    pub address: SocketAddr,
    /// The address is the default, so another port may be used if this one is taken.
    pub may_change_port: bool,
    /// The start of the URLs under which others reach the listener.
    pub advertise: Option<Url>,
    pub tls: TlsConfig,
}

/// Whether a listener uses TLS, and with which certificate.
#[derive(Debug, Clone, PartialEq)]
pub enum TlsConfig {
    Off,
    /// The node makes a certificate for itself, and its notices carry that certificate's hash.
    OwnCertificate,
    Files {
        certificate: PathBuf,
        key: PathBuf,
    },
}

impl ListenerConfig {
    /// Reads the listener's keys. `port` is the default. TLS is on by default, unless the address
    /// is a loopback one without `tls_cert`.
    pub(crate) fn read(root: &mut TomlSection, port: u16) -> Self {
        let address = root
            .get("listen")
            .unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let advertise = root.get("advertise").map(|AdvertisedUrl(url)| url);
        let uses_tls = root
            .get("tls")
            .unwrap_or(!address.ip().is_loopback() || root.has("tls_cert"));
        let files = root.get("tls_cert").zip(root.get("tls_key"));
        root.needs("tls_cert", "tls_key");
        root.needs("tls_key", "tls_cert");
        if !uses_tls && files.is_some() {
            root.reject(
                "tls",
                cause!(
                    "config-tls-off-with-certificate",
                    "is false though `tls_cert` is set; remove one of them"
                ),
            );
        }
        if uses_tls && advertise.as_ref().is_some_and(|url| url.scheme() == "http") {
            root.reject(
                "advertise",
                cause!(
                    "config-advertise-without-tls",
                    "starts with http:// but the listener uses TLS; write https://, or tls = false"
                ),
            );
        }
        let tls = match files {
            Some((certificate, key)) if uses_tls => TlsConfig::Files { certificate, key },
            None if uses_tls => TlsConfig::OwnCertificate,
            _ => TlsConfig::Off,
        };
        Self {
            address,
            may_change_port: !root.has("listen"),
            advertise,
            tls,
        }
    }
}

impl FromToml for SocketAddr {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let address = parse_text(value, |text| {
            text.trim()
                .replace("localhost", "127.0.0.1")
                .parse::<Self>()
        });
        let why = cause!(
            "config-socket-address",
            "write an IP address and a port, such as '127.0.0.1:7460' or '0.0.0.0:7460'"
        );
        address.map_err(|error| {
            if error.is_unset_variable {
                error
            } else {
                why.into()
            }
        })
    }
}

struct AdvertisedUrl(Url);

impl FromToml for AdvertisedUrl {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            let is_valid = |url: &Url| {
                let has_login = !url.username().is_empty() || url.password().is_some();
                let ends_with_path = url[url::Position::AfterPath..].is_empty();
                matches!(url.scheme(), "http" | "https")
                    && !has_login
                    && ends_with_path
                    && url.as_str().len() <= 500
            };
            Url::parse(text).ok().filter(is_valid).map(Self).ok_or_else(|| {
                cause!(
                    "config-advertised-url",
                    "write a URL without login or query, such as 'https://files.example.org:7460'"
                )
            })
        })
    }
}
