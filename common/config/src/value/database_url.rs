//! A database's URL, in the forms that users write and without leaking its password.

use std::fmt;
use std::path::Path;

use toml::de::DeValue;
use towpath_wire::{Cause, cause};
use url::Url;

use super::database_options::{UrlContext, translate_options};
use super::path::check_path;
use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};
use crate::real_path;

/// The checked URL of a database. `Display` and `Debug` leave out the password.
#[derive(Clone, PartialEq)]
pub struct DatabaseUrl {
    with_password: String,
    masked: String,
    place: String,
}

impl DatabaseUrl {
    /// The URL as the driver takes it. A server's options are in sqlx's spelling, and include the
    /// config's `ca_file`.
    pub fn with_password(&self) -> &str {
        &self.with_password
    }

    /// Identifies the database, and is the same for every login to it.
    pub fn location(&self) -> &str {
        &self.place
    }

    /// The database's file, if it is SQLite.
    pub fn file(&self) -> Option<&Path> {
        self.masked.strip_prefix("sqlite://").map(Path::new)
    }

    pub(crate) fn of_file(file: &Path) -> Self {
        let masked = format!("sqlite://{}", file.display());
        let place = format!("sqlite://{}", real_path(file).display());
        Self {
            with_password: masked.replace('%', "%25").replace('?', "%3F"),
            masked,
            place,
        }
    }

    /// Reads an ODBC connection string. Only keys that are known to hold no secret are ever shown.
    fn of_odbc(connection_string: &str) -> Option<Self> {
        const LOCATION_KEYS: [&str; 6] = ["DSN", "SERVER", "SERVERNAME", "PORT", "DBQ", "DATABASE"];
        let connection_string = connection_string.trim();
        let pairs = parse_odbc_pairs(connection_string)?;
        if !pairs.iter().any(|(key, _)| key == "DSN" || key == "DRIVER") {
            return None;
        }
        let with_only = |keys: &[&str]| {
            let kept = keys
                .iter()
                .filter_map(|key| pairs.iter().find(|(known, _)| known == key));
            let kept = Vec::from_iter(kept.map(|(key, value)| format!("{key}={value}")));
            format!("odbc:{}", kept.join(";"))
        };
        Some(Self {
            with_password: format!("odbc:{connection_string}"),
            masked: with_only(&[&LOCATION_KEYS[..], &["UID"]].concat()),
            place: with_only(&LOCATION_KEYS),
        })
    }

    /// Reads a server's URL from the command line, where relative paths start at the working
    /// directory. Returns `None` if the text does not start like such a URL.
    pub fn of_argument(text: &str) -> Option<Result<Self, Cause>> {
        let (scheme, _) = text.trim().split_once(':')?;
        engine_of(&scheme.to_lowercase()).map(|_| Self::of_server(text.trim(), Path::new(""), None))
    }

    fn of_server(text: &str, folder: &Path, ca_file: Option<&Path>) -> Result<Self, Cause> {
        let mut url = Url::parse(text).map_err(|_| server_url_format())?;
        let scheme = engine_of(url.scheme()).ok_or_else(server_url_format)?;
        // An @ after the host means that a character in the password ended the login early.
        if url[url::Position::BeforePath..].contains('@') {
            return Err(server_url_format());
        }
        let variable = |name: &str| std::env::var(name).ok();
        let context = UrlContext {
            folder,
            ca_file,
            variable: &variable,
        };
        translate_options(&mut url, &context)?;
        let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
        let user = if url.username().is_empty() {
            String::new()
        } else {
            format!("{}@", url.username())
        };
        Ok(Self {
            with_password: url.to_string(),
            masked: format!("{scheme}://{user}{place}"),
            place: format!("{scheme}://{place}"),
        })
    }

    fn of_sqlite(path: &str, source: &ConfigSource) -> Result<Self, Cause> {
        match path.strip_prefix("//").unwrap_or(path) {
            "" | ":memory:" => Err(cause!(
                "config-sqlite-file",
                "name the database's file, as in sqlite://readings.db"
            )),
            path if path.contains('?') => Err(cause!(
                "config-sqlite-options",
                "an SQLite URL is the file's path alone; remove the ? and what follows"
            )),
            path => {
                // SQLAlchemy's URLs have a fourth slash before an absolute path.
                let path = path
                    .strip_prefix('/')
                    .filter(|rest| rest.starts_with('/'))
                    .unwrap_or(path);
                check_path(path).map(|()| Self::of_file(&source.resolve(path)))
            }
        }
    }
}

/// Splits an ODBC connection string into its keys, in upper case, and their values.
fn parse_odbc_pairs(connection_string: &str) -> Option<Vec<(String, &str)>> {
    let mut pairs = Vec::new();
    let mut rest = connection_string;
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=')?;
        // A value in braces may hold a semicolon, and a closing brace that is doubled.
        let braces_end = if after.starts_with('{') {
            after.replace("}}", "..").find('}')?
        } else {
            0
        };
        let end = after[braces_end..]
            .find(';')
            .map_or(after.len(), |at| braces_end + at);
        pairs.push((key.trim().to_uppercase(), &after[..end]));
        rest = after[end..].trim_start_matches([';', ' ']);
    }
    Some(pairs)
}

/// Returns the one scheme that stands for all schemes of the same kind of server.
fn engine_of(scheme: &str) -> Option<&'static str> {
    match scheme {
        "postgres" | "postgresql" => Some("postgres"),
        "mysql" | "mariadb" => Some("mysql"),
        _ => None,
    }
}

impl FromToml for DatabaseUrl {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| match text.trim().split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("sqlite") => {
                Self::of_sqlite(path, source)
            }
            Some((scheme, settings)) if scheme.eq_ignore_ascii_case("odbc") => {
                Self::of_odbc(settings).ok_or_else(odbc_url_format)
            }
            _ => Self::of_server(
                text.trim(),
                source.folder(),
                source.ca_file.get().map(AsRef::as_ref),
            ),
        })
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.masked)
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.masked.fmt(f)
    }
}

/// Says how to write a database's URL.
fn server_url_format() -> Cause {
    cause!(
        "config-database-url",
        "write postgres://user:password@host/name, the same with mysql://, sqlite://path, or odbc:DSN=name; \
    in a password, write / ? # as %2F %3F %23, or give it as {example}",
        example = "${NAME}"
    )
}

/// Says how to write an ODBC connection string.
fn odbc_url_format() -> Cause {
    cause!(
        "config-odbc-url",
        "write odbc: and a connection string with a DSN or a Driver, as in odbc:DSN=branch;UID=towpath;PWD={example}",
        example = "{${PW}}"
    )
}
