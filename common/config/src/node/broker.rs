//! `broker` and its related keys: the bus that a node is on.

use std::fmt;
use std::path::PathBuf;

use toml::de::DeValue;
use towpath_wire::{Cause, Name, cause};
use url::Url;

use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, choices, parse_text};

/// The embedded bus, or a RabbitMQ broker.
#[derive(Clone, PartialEq)]
pub enum BrokerConfig {
    Embedded,
    Rabbit {
        urls: Vec<Url>,
        /// Whether queues are quorum queues, and not classic ones.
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

impl BrokerConfig {
    /// Whether there is a client certificate, and no password to log in with instead.
    pub fn logs_in_by_certificate(&self) -> bool {
        let Self::Rabbit {
            urls, certificate, ..
        } = self
        else {
            return false;
        };
        certificate.is_some() && urls.iter().all(|url| url.password().is_none())
    }

    /// Returns the password of the URL whose user is `login`, if there is one.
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

    /// Returns the name under which `node` logs in. A certificate is assumed to be in the node's
    /// name, unless the URL names a user.
    pub(crate) fn login(&self, node: &Name) -> String {
        let Self::Rabbit { urls, .. } = self else {
            return String::new();
        };
        let default_login = if self.logs_in_by_certificate() {
            node.as_str()
        } else {
            "guest"
        };
        let login = urls
            .first()
            .map(Url::username)
            .filter(|login| !login.is_empty())
            .unwrap_or(default_login);
        percent_encoding::percent_decode_str(login)
            .decode_utf8_lossy()
            .into()
    }

    pub(crate) fn read(root: &mut TomlSection) -> Self {
        let quorum = root
            .get("queue_type")
            .is_some_and(|IsQuorum(quorum)| quorum);
        Self::read_addresses(root, quorum)
    }

    /// Reads `broker`, `broker_cert` and `broker_key`, which a Sarracenia section can have too.
    pub(crate) fn read_addresses(root: &mut TomlSection, quorum: bool) -> Self {
        let addresses: Option<Vec<BrokerAddress>> = root.get("broker");
        let certificate = BrokerCertificate::read(root);
        let is_secure = |BrokerAddress(url): &BrokerAddress| {
            url.as_ref().is_some_and(|url| url.scheme() == "amqps")
        };
        if certificate.is_some() && !addresses.iter().flatten().all(is_secure) {
            root.reject(
                "broker_cert",
                cause!(
                    "config-certificate-needs-tls",
                    "a certificate needs TLS; start each URL in `broker` with amqps://"
                ),
            );
        }
        match addresses.as_deref() {
            None | Some([BrokerAddress(None)]) => Self::Embedded,
            Some(addresses) => {
                let urls: Vec<Url> = addresses
                    .iter()
                    .filter_map(|BrokerAddress(url)| url.clone())
                    .collect();
                let lists_embedded = urls.len() < addresses.len();
                if urls.is_empty() || lists_embedded {
                    root.reject(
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
    fn read(section: &mut TomlSection) -> Option<Self> {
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

/// Leaves out the URLs, which hold passwords.
impl fmt::Debug for BrokerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Embedded {
            "Embedded"
        } else {
            "Rabbit"
        })
    }
}

/// One value of `broker`. `None` stands for the embedded bus.
struct BrokerAddress(Option<Url>);

impl FromToml for BrokerAddress {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        fn expected_format() -> Cause {
            cause!(
                "config-broker-url",
                "write amqp://user:password@host:5672/%2f, the same with amqps://, or embedded; \
            in a password, write / ? # as %2F %3F %23, or give it as {example}",
                example = "${NAME}"
            )
        }

        parse_text(value, |text| {
            if text.trim().eq_ignore_ascii_case("embedded") {
                return Ok(Self(None));
            }
            let url = Url::parse(text).map_err(|_| expected_format())?;
            // An @ after the host means that a character in the password ended the login early.
            let cut_short = url[url::Position::BeforePath..].contains('@');
            let valid = matches!(url.scheme(), "amqp" | "amqps") && url.has_host() && !cut_short;
            if valid {
                Ok(Self(Some(url)))
            } else {
                Err(expected_format())
            }
        })
    }
}

/// The value of `queue_type`.
#[derive(Clone, Copy)]
struct IsQuorum(bool);

choices!(IsQuorum: "classic" => Self(false), "quorum" => Self(true));
