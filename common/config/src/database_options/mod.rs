//! The options after the `?` of a database server's URL, above all those of TLS.
//!
//! Each client library spells TLS in its own way. sqlx knows few of the spellings and ignores the others, and then
//! connects with less protection than was asked for. So each option is translated here, or it is a mistake.

use std::path::{Path, PathBuf};

use url::Url;

use TlsMode::*;
use towpath_wire::{Cause, cause};

/// Options that URLs for other clients often have, folded. Towpath sees to these things itself.
const WITHOUT_EFFECT: [&str; 11] = [
    "autoreconnect",
    "characterencoding",
    "clientencoding",
    "connecttimeout",
    "keepalives",
    "keepalivescount",
    "keepalivesidle",
    "keepalivesinterval",
    "parsetime",
    "servertimezone",
    "useunicode",
];

/// What a URL is read against.
pub(crate) struct UrlContext<'a> {
    /// Relative paths start here.
    pub(crate) folder: &'a Path,
    pub(crate) ca_file: Option<&'a Path>,
    /// Reads an environment variable.
    pub(crate) variable: &'a dyn Fn(&str) -> Option<String>,
}

/// Replaces the options of `url` by those that mean the same to sqlx. No error repeats a value, which may be a secret.
pub(crate) fn translate(url: &mut Url, context: &UrlContext) -> Result<(), Cause> {
    let dialect = UrlDialect::of(url);
    let mut tls = TlsOptions::default();
    let mut options = Vec::new();
    let mut follows_password = false;
    for (key, value) in url.query_pairs() {
        if let Some(known) = dialect.plain_key(&key) {
            follows_password |= known == "password";
            options.push((known, value.into_owned()));
            continue;
        }
        if WITHOUT_EFFECT.contains(&normalize_key(&key).as_str()) {
            continue;
        }
        match tls.read(dialect, &normalize_key(&key), value.trim(), context.folder) {
            Ok(()) => {}
            // The "key" may be the rest of a password that has an &.
            Err(UrlOptionError::UnknownKey) if follows_password => {
                return Err(cause!(
                    "config-option-after-password",
                    "an option after `password` is unknown; in a password, write & as %26"
                ));
            }
            Err(UrlOptionError::UnknownKey) => return Err(dialect.unknown(&key)),
            Err(UrlOptionError::Value(why)) => {
                return Err(cause!(
                    "config-url-option",
                    "the URL's option `{key}`: {why}",
                    key,
                    why
                ));
            }
        }
    }
    options.extend(tls.into_options(dialect, context)?);
    url.query_pairs_mut().clear().extend_pairs(options);
    Ok(())
}

/// Makes `sslMode`, `ssl-mode` and `SSL_MODE` the same.
fn normalize_key(word: &str) -> String {
    word.to_lowercase().replace(['-', '_'], "")
}

#[derive(Clone, Copy, PartialEq)]
enum UrlDialect {
    Postgres,
    MySql,
    MariaDb,
}

impl UrlDialect {
    fn of(url: &Url) -> Self {
        match url.scheme() {
            "mysql" => Self::MySql,
            "mariadb" => Self::MariaDb,
            _ => Self::Postgres,
        }
    }

    /// The keys that sqlx knows, and whose values go to it as they are.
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

    /// How sqlx spells `key`, if that is a plain one.
    fn plain_key(self, key: &str) -> Option<String> {
        if self == Self::Postgres && key.starts_with("options[") && key.ends_with(']') {
            return Some(key.to_owned());
        }
        self.plain_keys()
            .iter()
            .find(|known| normalize_key(known) == normalize_key(key))
            .map(|known| known.to_string())
    }

    /// The keys of the mode, the authorities, the client's certificate and its private key.
    fn tls_keys(self) -> [&'static str; 4] {
        match self {
            Self::Postgres => ["sslmode", "sslrootcert", "sslcert", "sslkey"],
            Self::MySql | Self::MariaDb => ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"],
        }
    }

    /// In the order of [`Mode`].
    fn modes(self) -> [&'static str; 5] {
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

    fn unknown(self, key: &str) -> Cause {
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

/// From the least protection to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl TlsMode {
    fn from_name(word: &str) -> Option<Self> {
        Some(match normalize_key(word).as_str() {
            "disable" | "disabled" | "none" => Disable,
            // sqlx never uses TLS under `allow`, so a server that demands TLS could not be reached.
            "allow" | "prefer" | "preferred" => Prefer,
            "require" | "required" | "trust" | "skipverify" | "noverify" => Require,
            "verifyca" => VerifyCa,
            "verifyfull" | "verifyidentity" => VerifyFull,
            _ => return None,
        })
    }
}

enum UrlOptionError {
    UnknownKey,
    Value(Cause),
}

impl<T: Into<Cause>> From<T> for UrlOptionError {
    fn from(why: T) -> Self {
        Self::Value(why.into())
    }
}

/// What the options say about TLS. Several may bear on the mode, so each sets a bound or a default for it.
#[derive(Default)]
struct TlsOptions {
    at_least: Option<TlsMode>,
    at_most: Option<TlsMode>,
    /// The mode, as far as the bounds allow it.
    default: Option<TlsMode>,
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    private_key: Option<PathBuf>,
}

impl TlsOptions {
    /// `key` is folded.
    fn read(
        &mut self,
        dialect: UrlDialect,
        key: &str,
        value: &str,
        folder: &Path,
    ) -> Result<(), UrlOptionError> {
        let is_on =
            || parse_flag(value).ok_or_else(|| cause!("config-option-flag", "write true or false"));
        match key {
            "sslmode" | "ssl" | "tls" => match (TlsMode::from_name(value), parse_flag(value)) {
                (Some(mode), _) => {
                    self.raise(mode);
                    self.limit(mode);
                }
                (None, Some(is_on)) => self.switch(is_on, VerifyFull),
                (None, None) => {
                    return Err(cause!(
                        "config-choose",
                        "choose one of {choices}",
                        choices = dialect.modes().join(", ")
                    )
                    .into());
                }
            },
            // MariaDB's JDBC driver verifies the server under this key, and MySQL's does not.
            "usessl" => self.switch(
                is_on()?,
                if dialect == UrlDialect::MySql {
                    Require
                } else {
                    VerifyFull
                },
            ),
            "requiressl" => self.raise(if is_on()? { Require } else { Disable }),
            "ssldisabled" | "skipssl" | "disablessl" => {
                self.limit(if is_on()? { Disable } else { VerifyFull })
            }
            "verifyservercertificate" | "sslverifycert" if is_on()? => self.raise(VerifyCa),
            "sslverifyservercert" | "sslverifyidentity" if is_on()? => self.raise(VerifyFull),
            "verifyservercertificate" | "sslverifycert" | "sslverifyservercert" => {
                self.limit(Require)
            }
            "sslverifyidentity" => self.limit(VerifyCa),
            "trustservercertificate" => self.limit(if is_on()? { Require } else { VerifyFull }),
            "disablesslhostnameverification" => {
                self.limit(if is_on()? { VerifyCa } else { VerifyFull })
            }
            "sslfactory" => match value.to_lowercase().strip_prefix("org.postgresql.ssl.") {
                Some("nonvalidatingfactory") => self.limit(Require),
                Some("defaultjavasslfactory" | "libpqfactory") => {}
                _ => {
                    return Err(cause!(
                        "config-java-class",
                        "no Java class can be used here; remove it"
                    )
                    .into());
                }
            },
            // Anybody can get a certificate from a public authority, so only the host's name proves something.
            "sslrootcert" | "sslca" | "serversslcert" if value.eq_ignore_ascii_case("system") => {
                self.raise(VerifyFull);
            }
            "sslrootcert" | "sslca" | "serversslcert" => {
                self.authorities = Some(resolve_pem_file(value, folder)?)
            }
            "sslcert" => self.certificate = Some(resolve_pem_file(value, folder)?),
            "sslkey" => self.private_key = Some(resolve_pem_file(value, folder)?),
            // These are accepted where they ask for what is done anyway.
            "channelbinding" | "gssencmode"
                if matches!(TlsMode::from_name(value), Some(Disable | Prefer)) => {}
            "allowpublickeyretrieval" | "sslsni" if is_on()? => {}
            "channelbinding" | "gssencmode" | "allowpublickeyretrieval" | "sslsni" => {
                let [mode_key, ..] = dialect.tls_keys();
                let [.., strictest] = dialect.modes();
                return Err(cause!(
                    "config-option-unsupported",
                    "this value is not supported; write {key}={value} instead",
                    key = mode_key,
                    value = strictest
                )
                .into());
            }
            _ => return Err(UrlOptionError::UnknownKey),
        }
        Ok(())
    }

    fn raise(&mut self, mode: TlsMode) {
        self.at_least = self.at_least.max(Some(mode));
    }

    fn limit(&mut self, mode: TlsMode) {
        self.at_most = Some(self.at_most.map_or(mode, |other| other.min(mode)));
    }

    /// For a key that turns TLS on or off. Other keys may then choose another mode than `default`.
    fn switch(&mut self, is_on: bool, default: TlsMode) {
        if is_on {
            self.raise(Prefer);
            self.default = self.default.max(Some(default));
        } else {
            self.limit(Disable);
        }
    }

    fn mode(&self, dialect: UrlDialect, context: &UrlContext) -> Result<TlsMode, Cause> {
        let at_least = self.at_least.unwrap_or(Disable);
        let at_most = self.at_most.unwrap_or(VerifyFull);
        if at_least > at_most {
            let [lower, higher] = [at_most, at_least].map(|mode| dialect.modes()[mode as usize]);
            return Err(cause!(
                "config-tls-contradiction",
                "the URL's TLS options contradict each other: one allows no more than {lower}, and one needs {higher}",
                lower,
                higher
            ));
        }
        let is_postgres = dialect == UrlDialect::Postgres;
        let inherited = (context.variable)("PGSSLMODE").filter(|_| is_postgres);
        let inherited = inherited.as_deref().and_then(TlsMode::from_name);
        let implied = self.authorities.is_some().then_some(VerifyCa);
        let mode = self
            .default
            .max(inherited)
            .max(implied)
            .unwrap_or(Prefer)
            .clamp(at_least, at_most);
        // libpq verifies the server under `require` too, once it is given authorities.
        Ok(
            if is_postgres && mode == Require && self.authorities.is_some() {
                VerifyCa
            } else {
                mode
            },
        )
    }

    fn into_options(
        self,
        dialect: UrlDialect,
        context: &UrlContext,
    ) -> Result<Vec<(String, String)>, Cause> {
        let mode = self.mode(dialect, context)?;
        let [mode_key, authorities_key, certificate_key, private_key_key] = dialect.tls_keys();
        let mut options = vec![(
            mode_key.to_owned(),
            dialect.modes()[mode as usize].to_owned(),
        )];
        if mode == Disable {
            return Ok(options);
        }
        let files = [
            (authorities_key, &self.authorities),
            (certificate_key, &self.certificate),
            (private_key_key, &self.private_key),
        ];
        for (key, file) in files
            .into_iter()
            .filter_map(|(key, file)| Some((key, file.as_ref()?)))
        {
            // The driver's own error would not say which file is missing.
            if file.try_exists().is_ok_and(|exists| !exists) {
                return Err(cause!(
                    "config-url-file-missing",
                    "the file that the URL names as `{key}` does not exist",
                    key
                ));
            }
            options.push((key.to_owned(), file.to_string_lossy().into_owned()));
        }
        // sqlx takes one file of authorities besides the system's. One that is named for databases comes first.
        let is_inherited =
            dialect == UrlDialect::Postgres && (context.variable)("PGSSLROOTCERT").is_some();
        if let Some(ca_file) = context.ca_file
            && mode >= VerifyCa
            && self.authorities.is_none()
            && !is_inherited
        {
            options.push((
                authorities_key.to_owned(),
                ca_file.to_string_lossy().into_owned(),
            ));
        }
        Ok(options)
    }
}

/// A key without a value is on, as on a command line.
fn parse_flag(value: &str) -> Option<bool> {
    match value.to_lowercase().as_str() {
        "" | "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn resolve_pem_file(value: &str, folder: &Path) -> Result<PathBuf, Cause> {
    // MySQL's and MariaDB's shells put a path in parentheses.
    let path = value
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'))
        .unwrap_or(value);
    if path.is_empty() {
        return Err(cause!("config-pem-file", "name a PEM file"));
    }
    crate::path::check(path)?;
    Ok(folder.join(path).components().collect())
}

#[cfg(test)]
mod tests;
