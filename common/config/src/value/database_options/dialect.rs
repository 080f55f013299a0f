//! The URL options that sqlx accepts for each kind of server.

use towpath_wire::{Cause, cause};
use url::Url;

/// The kind of server that a URL's scheme names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UrlDialect {
    Postgres,
    MySql,
    MariaDb,
}

impl UrlDialect {
    pub(super) fn of(url: &Url) -> Self {
        match url.scheme() {
            "mysql" => Self::MySql,
            "mariadb" => Self::MariaDb,
            _ => Self::Postgres,
        }
    }

    /// The keys that sqlx knows, and whose values are passed on unchanged.
    fn plain_keys(self) -> &'static [&'static str] {
        match self {
            Self::Postgres => &[
                "host",
                "hostaddr",
                "port",
                "dbname",
                "user",
                "password",
                "application_name",
                "options",
                "statement-cache-capacity",
            ],
            Self::MySql | Self::MariaDb => &[
                "socket",
                "charset",
                "collation",
                "timezone",
                "tls-sni-servername",
                "statement-cache-capacity",
            ],
        }
    }

    /// Returns sqlx's spelling of `key`, if that is one of the plain keys.
    pub(super) fn plain_key(self, key: &str) -> Option<String> {
        if self == Self::Postgres && key.starts_with("options[") && key.ends_with(']') {
            return Some(key.to_owned());
        }
        self.plain_keys()
            .iter()
            .find(|known| normalize_key(known) == normalize_key(key))
            .map(|known| known.to_string())
    }

    /// The keys of the mode, the authorities, the client's certificate and its private key.
    pub(super) fn tls_keys(self) -> [&'static str; 4] {
        match self {
            Self::Postgres => ["sslmode", "sslrootcert", "sslcert", "sslkey"],
            Self::MySql | Self::MariaDb => ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"],
        }
    }

    /// The names of the TLS modes, from the least protection to the most, as `TlsMode` orders them.
    pub(super) fn modes(self) -> [&'static str; 5] {
        match self {
            Self::Postgres => ["disable", "prefer", "require", "verify-ca", "verify-full"],
            Self::MySql | Self::MariaDb => [
                "DISABLED",
                "PREFERRED",
                "REQUIRED",
                "VERIFY_CA",
                "VERIFY_IDENTITY",
            ],
        }
    }

    /// Returns the mistake for an unknown key, with a suggestion.
    pub(super) fn unknown(self, key: &str) -> Cause {
        let keys = [&self.tls_keys(), self.plain_keys()].concat();
        let is_near = |known: &&&str| {
            strsim::damerau_levenshtein(&normalize_key(known), &normalize_key(key)) <= 2
        };
        let advice = match keys.iter().find(is_near) {
            Some(near) => cause!("config-did-you-mean", "did you mean `{key}`?", key = near),
            None => cause!(
                "config-remove-or-use",
                "remove it, or use one of {keys}",
                keys = keys.join(", ")
            ),
        };
        cause!(
            "config-unknown-url-option",
            "the URL's option `{key}` is unknown; {advice}",
            key = key.escape_debug(),
            advice
        )
    }
}

/// Makes `sslMode`, `ssl-mode` and `SSL_MODE` the same.
pub(super) fn normalize_key(word: &str) -> String {
    word.to_lowercase().replace(['-', '_'], "")
}
