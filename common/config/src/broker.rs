//! Which bus a node is on.

use std::{fmt, path::PathBuf};

use toml::de::DeValue;
use towpath_wire::{Cause, Name, cause};
use url::Url;

use crate::{
    section::{Section, Source},
    setting::{Fault, Setting, choices, text},
};

#[derive(Clone, PartialEq)]
pub enum Broker {
    Embedded,
    Rabbit {
        urls: Vec<Url>,
        quorum: bool,
        certificate: Option<BrokerCertificate>,
    },
}

/// The PEM files of a client certificate.
#[derive(Clone, PartialEq)]
pub struct BrokerCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl Broker {
    /// Whether it has a certificate, and no password that it could log in with instead.
    pub fn logs_in_by_certificate(&self) -> bool {
        let Self::Rabbit {
            urls, certificate, ..
        } = self
        else {
            return false;
        };
        certificate.is_some() && urls.iter().all(|url| url.password().is_none())
    }

    /// Its password, if it logs in under this name.
    pub fn password_of(&self, login: &Name) -> Option<String> {
        let Self::Rabbit { urls, .. } = self else {
            return None;
        };
        let password = urls
            .iter()
            .find(|url| url.username() == login.as_str())?
            .password()?;
        Some(
            percent_encoding::percent_decode_str(password)
                .decode_utf8_lossy()
                .into(),
        )
    }

    /// A certificate is taken to be in the node's name, unless the URL names a user.
    pub(crate) fn login(&self, node: &Name) -> String {
        let Self::Rabbit { urls, .. } = self else {
            return String::new();
        };
        let unnamed = if self.logs_in_by_certificate() {
            node.as_str()
        } else {
            "guest"
        };
        let login = urls
            .first()
            .map(Url::username)
            .filter(|login| !login.is_empty())
            .unwrap_or(unnamed);
        percent_encoding::percent_decode_str(login)
            .decode_utf8_lossy()
            .into()
    }

    pub(crate) fn read(top: &mut Section) -> Self {
        let quorum = top.get("queue_type").is_some_and(|Quorum(quorum)| quorum);
        Self::read_addresses(top, quorum)
    }

    pub(crate) fn read_addresses(top: &mut Section, quorum: bool) -> Self {
        let addresses: Option<Vec<Address>> = top.get("broker");
        let certificate = BrokerCertificate::read(top);
        let is_secure =
            |Address(url): &Address| url.as_ref().is_some_and(|url| url.scheme() == "amqps");
        if certificate.is_some() && !addresses.iter().flatten().all(is_secure) {
            top.refuse(
                "broker_cert",
                cause!(
                    "config-certificate-needs-tls",
                    "a certificate needs TLS; start each URL in `broker` with amqps://"
                ),
            );
        }
        match addresses.as_deref() {
            None | Some([Address(None)]) => Self::Embedded,
            Some(addresses) => {
                let urls: Vec<Url> = addresses
                    .iter()
                    .filter_map(|Address(url)| url.clone())
                    .collect();
                if urls.is_empty() || urls.len() < addresses.len() {
                    top.refuse(
                        "broker",
                        cause!(
                            "config-broker-list",
                            "a list holds one or more amqp:// or amqps:// URLs, and nothing else"
                        ),
                    );
                }
                Self::Rabbit {
                    urls,
                    quorum,
                    certificate,
                }
            }
        }
    }
}

impl BrokerCertificate {
    fn read(section: &mut Section) -> Option<Self> {
        let chain = section.get("broker_cert");
        let key = section.get("broker_key");
        section.needs("broker_cert", "broker");
        section.needs("broker_cert", "broker_key");
        section.needs("broker_key", "broker_cert");
        Some(Self {
            chain: chain?,
            key: key?,
        })
    }
}

/// The URLs hold passwords.
impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Embedded {
            "Embedded"
        } else {
            "Rabbit"
        })
    }
}

/// `None` is the embedded bus.
struct Address(Option<Url>);

impl Setting for Address {
    fn read(value: &DeValue, _: &Source) -> Result<Self, Fault> {
        fn form() -> Cause {
            cause!(
                "config-broker-url",
                "write amqp://user:password@host:5672/%2f, the same with amqps://, or embedded; \
            in a password, write / ? # as %2F %3F %23, or give it as {example}",
                example = "${NAME}"
            )
        }

        text(value, |text| {
            if text.trim().eq_ignore_ascii_case("embedded") {
                return Ok(Self(None));
            }
            let url = Url::parse(text).map_err(|_| form())?;
            // An @ after the host means that a sign in the password ended the login early.
            let cut_short = url[url::Position::BeforePath..].contains('@');
            let valid = matches!(url.scheme(), "amqp" | "amqps") && url.has_host() && !cut_short;
            if valid {
                Ok(Self(Some(url)))
            } else {
                Err(form())
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Quorum(bool);

choices!(Quorum: "classic" => Self(false), "quorum" => Self(true));
