//! The passwords and tokens that currently work, in the form in which the directory lists them.
//!
//! A monitor that was restored from a backup compares its logins with the list in the newest
//! directory. So it finds, and ends, the logins that were removed or changed after the backup.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::Row;
use towpath_store::{Batch, Store};

use super::secrets::fingerprint;

/// A user's password, or a token.
pub(crate) struct Login {
    is_user: bool,
    name: String,
    /// The stored hash of the secret.
    digest: String,
    /// The account's role and organisation.
    rights: String,
}

/// Loads all working logins by their ids. An id reveals nothing about its login, and changes with
/// the login's secret, role or organisation.
pub(crate) async fn load_logins(store: &Store) -> Result<BTreeMap<String, Login>> {
    let sql =
        "SELECT true AS is_user, name, password AS digest, role || ' ' || organisation AS rights
        FROM users WHERE password <> ''
        UNION ALL SELECT false, name, digest, role || ' ' || organisation FROM tokens";
    let mut logins = BTreeMap::new();
    for row in sqlx::query(sql).fetch_all(store.reader()).await? {
        let login = Login {
            is_user: row.try_get("is_user")?,
            name: row.try_get("name")?,
            digest: row.try_get("digest")?,
            rights: row.try_get("rights")?,
        };
        logins.insert(login.id(), login);
    }
    Ok(logins)
}

impl Login {
    fn id(&self) -> String {
        fingerprint(&format!("{} {}", self.digest, self.rights))[..16].to_owned()
    }

    /// Adds the statements that end this login to the batch. Returns a description for the audit
    /// log.
    ///
    /// A user stays, without a password, because perhaps only the password or the role was changed.
    /// If the name has got a new secret since this login was loaded, that secret stays valid.
    pub(crate) fn end(&self, batch: &mut Batch) -> String {
        let name = &self.name;
        let mut push = |sql| {
            batch.push(
                sqlx::query(sql)
                    .bind(name.clone())
                    .bind(self.digest.clone()),
            )
        };
        if self.is_user {
            push(
                "DELETE FROM sessions WHERE user IN (SELECT name FROM users WHERE name = ? AND password = ?)",
            );
            push("UPDATE users SET password = '' WHERE name = ? AND password = ?");
            format!(
                "the password of {name}; remove that user, or run `towpath admin password {name}`"
            )
        } else {
            push("DELETE FROM tokens WHERE name = ? AND digest = ?");
            format!("the token {name}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::service::FIRST_USER;
    use super::super::{Account, AccountRole, AccountService};
    use super::*;
    use crate::migrations::MIGRATIONS;

    async fn end_all(store: &Store, logins: BTreeMap<String, Login>) {
        let mut batch = Batch::default();
        for login in logins.values() {
            login.end(&mut batch);
        }
        store.commit(batch).await.unwrap();
    }

    #[tokio::test]
    async fn ending_a_login_spares_the_one_that_has_just_replaced_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        store.migrate("monitor", MIGRATIONS).await.unwrap();
        let accounts = AccountService::open(&store, folder.path()).await.unwrap();
        let robot = Account {
            name: "robot".into(),
            role: AccountRole::Admin,
            organisation: String::new(),
        };
        accounts.replace_token(&robot).await.unwrap();
        let replaced = load_logins(&store).await.unwrap();
        accounts.replace_token(&robot).await.unwrap();
        accounts
            .set_password(FIRST_USER, "another password", None)
            .await
            .unwrap();

        end_all(&store, replaced).await;
        let current = load_logins(&store).await.unwrap();
        assert_eq!(current.len(), 2);
        end_all(&store, current).await;
        assert!(load_logins(&store).await.unwrap().is_empty());
    }
}
