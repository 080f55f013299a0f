//! The logins that work, as the directory lists them. By that list, a restored monitor finds those that have ended
//! since its backup.

use std::collections::BTreeMap;

use anyhow::Result;
use towpath_store::{Batch, Store};

use super::fingerprint;

/// A password or a token.
pub(crate) struct Login {
    is_user: bool,
    name: String,
    /// The hash of its secret.
    digest: String,
}

/// Each has an id that tells nothing of it, and that changes with its secret, role or organisation.
pub(crate) async fn logins(store: &Store) -> Result<BTreeMap<String, Login>> {
    let sql =
        "SELECT true, name, password, role || ' ' || organisation FROM users WHERE password <> ''
        UNION ALL SELECT false, name, digest, role || ' ' || organisation FROM tokens";
    let rows: Vec<(bool, String, String, String)> =
        sqlx::query_as(sql).fetch_all(store.reader()).await?;
    let with_id = |(is_user, name, digest, rights)| {
        (
            fingerprint(&format!("{digest} {rights}"))[..16].to_owned(),
            Login {
                is_user,
                name,
                digest,
            },
        )
    };
    Ok(rows.into_iter().map(with_id).collect())
}

impl Login {
    /// A user stays, without a password, since only the password or the role may have changed.
    /// A new secret that the name has got since this was read is left alone.
    /// Returns what has happened, in words.
    pub(crate) fn end(&self, batch: &mut Batch) -> String {
        let name = &self.name;
        let mut run = |sql| {
            batch.push(
                sqlx::query(sql)
                    .bind(name.clone())
                    .bind(self.digest.clone()),
            )
        };
        if self.is_user {
            run(
                "DELETE FROM sessions WHERE user IN (SELECT name FROM users WHERE name = ? AND password = ?)",
            );
            run("UPDATE users SET password = '' WHERE name = ? AND password = ?");
            format!(
                "the password of {name}; remove that user, or run `towpath admin password {name}`"
            )
        } else {
            run("DELETE FROM tokens WHERE name = ? AND digest = ?");
            format!("the token {name}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Account, AccountService, FIRST_USER, Role},
        *,
    };

    async fn end_all(store: &Store, logins: BTreeMap<String, Login>) {
        let mut batch = Batch::default();
        logins
            .values()
            .for_each(|login| drop(login.end(&mut batch)));
        store.commit(batch).await.unwrap();
    }

    #[tokio::test]
    async fn ending_a_login_spares_the_one_that_has_just_replaced_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        store.migrate("monitor", crate::MIGRATIONS).await.unwrap();
        let accounts = AccountService::open(&store, folder.path()).await.unwrap();
        let robot = Account {
            name: "robot".into(),
            role: Role::Admin,
            organisation: String::new(),
        };
        accounts.replace_token(&robot).await.unwrap();
        let replaced = logins(&store).await.unwrap();
        accounts.replace_token(&robot).await.unwrap();
        accounts
            .set_password(FIRST_USER, "another password", None)
            .await
            .unwrap();

        end_all(&store, replaced).await;
        let current = logins(&store).await.unwrap();
        assert_eq!(current.len(), 2);
        end_all(&store, current).await;
        assert!(logins(&store).await.unwrap().is_empty());
    }
}
