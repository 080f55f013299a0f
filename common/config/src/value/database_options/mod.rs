//! Translates the options after the `?` of a database server's URL, above all those of TLS.
//!
//! Each client library spells TLS in its own way. sqlx knows few of the spellings and ignores the
//! others, and would then connect with less protection than was asked for. So each option is either
//! translated here or rejected.
//!
//! `dialect` has the spellings that sqlx takes, and `tls` those of other clients.

mod dialect;
#[cfg(test)]
mod tests;
mod tls;

use std::path::Path;

use dialect::{UrlDialect, normalize_key};
use tls::{TlsOptions, UrlOptionError};
use towpath_wire::{Cause, cause};
use url::Url;

/// Options that URLs for other clients often have, as normalised keys. They are dropped, because
/// Towpath handles these things itself.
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

/// What a URL's meaning depends on, besides its text.
pub(crate) struct UrlContext<'a> {
    /// The folder at which relative paths start.
    pub(crate) folder: &'a Path,
    pub(crate) ca_file: Option<&'a Path>,
    /// Reads an environment variable.
    pub(crate) variable: &'a dyn Fn(&str) -> Option<String>,
}

/// Replaces the options of `url` by those that mean the same to sqlx. No error repeats a value,
/// since that may be a secret.
pub(crate) fn translate_options(url: &mut Url, context: &UrlContext) -> Result<(), Cause> {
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
