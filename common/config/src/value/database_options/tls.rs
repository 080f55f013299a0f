//! Reads the TLS options of many database clients, and reduces them to a mode and three files.

use std::path::{Path, PathBuf};

use TlsMode::*;
use towpath_wire::{Cause, cause};

use super::UrlContext;
use super::dialect::{UrlDialect, normalize_key};
use crate::value::path::check_path;

/// What a URL's options say about TLS. Several options may affect the mode, so each sets a bound or
/// a default for it.
#[derive(Default)]
pub(super) struct TlsOptions {
    at_least: Option<TlsMode>,
    at_most: Option<TlsMode>,
    /// The mode to use, as far as the bounds allow it.
    default: Option<TlsMode>,
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    private_key: Option<PathBuf>,
}

impl TlsOptions {
    /// Applies one option. `key` must be normalised.
    pub(super) fn read(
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
            // Anybody can get a certificate from a public authority, so the host's name must be
            // verified too.
            "sslrootcert" | "sslca" | "serversslcert" if value.eq_ignore_ascii_case("system") => {
                self.raise(VerifyFull);
            }
            "sslrootcert" | "sslca" | "serversslcert" => {
                self.authorities = Some(resolve_pem_file(value, folder)?)
            }
            "sslcert" => self.certificate = Some(resolve_pem_file(value, folder)?),
            "sslkey" => self.private_key = Some(resolve_pem_file(value, folder)?),
            // These options are accepted only with the values that describe what sqlx does anyway.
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

    /// Demands at least `mode`.
    fn raise(&mut self, mode: TlsMode) {
        self.at_least = self.at_least.max(Some(mode));
    }

    /// Allows at most `mode`.
    fn limit(&mut self, mode: TlsMode) {
        self.at_most = Some(self.at_most.map_or(mode, |other| other.min(mode)));
    }

    /// Applies a key that turns TLS on or off. If it is on, other keys may still choose another
    /// mode than `default`.
    fn switch(&mut self, is_on: bool, default: TlsMode) {
        if is_on {
            self.raise(Prefer);
            self.default = self.default.max(Some(default));
        } else {
            self.limit(Disable);
        }
    }

    /// Decides the mode from the options and, for PostgreSQL, from `PGSSLMODE`.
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
        if is_postgres && mode == Require && self.authorities.is_some() {
            return Ok(VerifyCa);
        }
        Ok(mode)
    }

    /// Returns the options in sqlx's spelling.
    pub(super) fn into_options(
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
        for (key, file) in files {
            let Some(file) = file else { continue };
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
        // sqlx takes only one file of authorities besides the system's. A file that the URL or
        // `PGSSLROOTCERT` names is preferred to the node's `ca_file`.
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

/// The modes, from the least protection to the most.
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

/// Why one option cannot be applied.
pub(super) enum UrlOptionError {
    UnknownKey,
    Value(Cause),
}

impl<T: Into<Cause>> From<T> for UrlOptionError {
    fn from(why: T) -> Self {
        Self::Value(why.into())
    }
}

/// Parses true or false. A key without a value is true, as on a command line.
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
    check_path(path)?;
    Ok(folder.join(path).components().collect())
}
