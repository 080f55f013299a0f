//! The logins that work, as the directory lists them. By that list, a restored monitor finds those that have ended
//! since its backup.

use std::collections::BTreeMap;

use anyhow::Result;
use towpath_store::{Batch, Store};

use super::fingerprint;

/// A password or a token, by the name that it has.
pub(crate) enum Login {
    User(String),
    Token(String),
}

/// Each has an id that tells nothing of it, and that changes with its secret, role or organisation.
pub(crate) async fn logins(store: &Store) -> Result<BTreeMap<String, Login>> {
    let sql =
        "SELECT true, name, password || ' ' || role || ' ' || organisation FROM users WHERE password <> ''
        UNION ALL SELECT false, name, digest || ' ' || role || ' ' || organisation FROM tokens";
    let rows: Vec<(bool, String, String)> = sqlx::query_as(sql).fetch_all(store.reader()).await?;
    let with_id = |(is_user, name, terms): (bool, String, String)| {
        (fingerprint(&terms)[..16].to_owned(), if is_user { Login::User(name) } else { Login::Token(name) })
    };
    Ok(rows.into_iter().map(with_id).collect())
}

impl Login {
    /// A user stays, without a password, since only the password or the role may have changed.
    /// Returns what has happened, in words.
    pub(crate) fn end(&self, batch: &mut Batch) -> String {
        match self {
            Self::User(name) => {
                batch.push(sqlx::query("UPDATE users SET password = '' WHERE name = ?").bind(name.clone()));
                batch.push(sqlx::query("DELETE FROM sessions WHERE user = ?").bind(name.clone()));
                format!("the password of {name}; remove that user, or run `towpath admin password {name}`")
            }
            Self::Token(name) => {
                batch.push(sqlx::query("DELETE FROM tokens WHERE name = ?").bind(name.clone()));
                format!("the token {name}")
            }
        }
    }
}
