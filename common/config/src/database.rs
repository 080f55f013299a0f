//! Where a database is.

use std::{fmt, path::Path};

use toml::de::DeValue;
use url::Url;

use crate::{
    real_path,
    section::Source,
    setting::{Fault, Setting, text},
};

/// It prints without its password.
#[derive(Clone, PartialEq)]
pub struct DatabaseUrl {
    whole: String,
    masked: String,
    place: String,
}

impl DatabaseUrl {
    pub fn with_password(&self) -> &str {
        &self.whole
    }

    /// The same for every login to it.
    pub fn place(&self) -> &str {
        &self.place
    }

    /// For SQLite.
    pub fn file(&self) -> Option<&Path> {
        self.masked.strip_prefix("sqlite://").map(Path::new)
    }

    pub(crate) fn of_file(file: &Path) -> Self {
        let masked = format!("sqlite://{}", file.display());
        let place = format!("sqlite://{}", real_path(file).display());
        Self { whole: masked.replace('%', "%25").replace('?', "%3F"), masked, place }
    }

    /// Only the keys that are known to hold no secret are ever shown.
    fn of_odbc(settings: &str) -> Option<Self> {
        let (mut rest, mut shown) = (settings.trim(), Vec::new());
        while !rest.is_empty() {
            let (key, after) = rest.split_once('=')?;
            // In braces, a value may hold a semicolon, and a closing brace that is doubled.
            let braced = if after.starts_with('{') { after.replace("}}", "..").find('}')? } else { 0 };
            let end = after[braced..].find(';').map_or(after.len(), |at| braced + at);
            shown.push((key.trim().to_uppercase(), &after[..end]));
            rest = after[end..].trim_start_matches([';', ' ']);
        }
        let spelt = |keys: &[&str]| {
            let pairs = keys.iter().filter_map(|key| shown.iter().find(|(known, _)| known == key));
            format!("odbc:{}", Vec::from_iter(pairs.map(|(key, value)| format!("{key}={value}"))).join(";"))
        };
        let place = ["DSN", "SERVER", "SERVERNAME", "PORT", "DBQ", "DATABASE"];
        shown.iter().any(|(key, _)| key == "DSN" || key == "DRIVER").then(|| Self {
            whole: format!("odbc:{}", settings.trim()),
            masked: spelt(&[&place[..], &["UID"]].concat()),
            place: spelt(&place),
        })
    }

    fn of_server(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let scheme = match url.scheme() {
            "postgres" | "postgresql" => "postgres",
            "mysql" | "mariadb" => "mysql",
            _ => return None,
        };
        let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
        let user = if url.username().is_empty() { String::new() } else { format!("{}@", url.username()) };
        // An @ after the host means that a sign in the password ended the login early.
        (!url[url::Position::BeforePath..].contains('@')).then(|| Self {
            whole: url.to_string(),
            masked: format!("{scheme}://{user}{place}"),
            place: format!("{scheme}://{place}"),
        })
    }
}

impl Setting for DatabaseUrl {
    fn read(value: &DeValue, source: &Source) -> Result<Self, Fault> {
        const FORM: &str = "write postgres://user:password@host/name, the same with mysql://, sqlite://path, or odbc:DSN=name; \
            in a password, write / ? # as %2F %3F %23, or give it as ${NAME}";
        text(value, |text| {
            match text.trim().split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("sqlite") => {
                match path.strip_prefix("//").unwrap_or(path) {
                    "" | ":memory:" => Err("name the database's file, as in sqlite://readings.db"),
                    path if path.contains('?') => {
                        Err("an SQLite URL is the file's path alone; remove the ? and what follows")
                    }
                    path => {
                        // SQLAlchemy's URLs have a fourth slash before an absolute path.
                        let path = path.strip_prefix('/').filter(|rest| rest.starts_with('/')).unwrap_or(path);
                        crate::path::check(path).map(|()| Self::of_file(&source.resolve(path)))
                    }
                }
            }
            Some((scheme, settings)) if scheme.eq_ignore_ascii_case("odbc") => Self::of_odbc(settings)
                .ok_or("write odbc: and a connection string with a DSN or a Driver, as in odbc:DSN=branch;UID=towpath;PWD={${PW}}"),
            _ => Self::of_server(text.trim()).ok_or(FORM),
        }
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
