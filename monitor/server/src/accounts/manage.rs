//! How admins make, change and remove users and tokens. An admin with an organisation reaches only its accounts.

use anyhow::Result;
use axum::http::StatusCode;
use towpath_node::api::{Answer, Refusal};
use towpath_store::now;

use super::{Account, AccountService, Role, fingerprint, random};
use crate::directory::{Actor, changed_meanwhile, is_only_dots};

const USERS: &str = "SELECT name, role, organisation FROM users ORDER BY name";
const TOKENS: &str = "SELECT name, role, organisation FROM tokens ORDER BY name";

fn manages(admin: &Actor, account: &Account) -> bool {
    admin.is_network_admin() || (admin.is_admin() && admin.organisation == account.organisation)
}

/// SQLite ignores the case of ASCII letters only.
fn named<'a>(accounts: &'a [Account], name: &str) -> Option<&'a Account> {
    let exact = accounts.iter().find(|account| account.name == name);
    exact.or_else(|| {
        accounts
            .iter()
            .find(|account| account.name.to_lowercase() == name.to_lowercase())
    })
}

/// Checks that the admin may have an account be like this one.
fn check_reach(admin: &Actor, account: &Account) -> Answer<()> {
    if manages(admin, account) {
        return Ok(());
    }
    let why = admin.voice.count(
        "your accounts can only be of your own organisation, {n}",
        &admin.organisation,
    );
    Err(Refusal::new(StatusCode::FORBIDDEN, why).of_field("organisation"))
}

fn check_new(admin: &Actor, new: &Account, existing: &[Account]) -> Answer<()> {
    let voice = admin.voice;
    check_reach(admin, new)?;
    let is_fit = (1..=60).contains(&new.name.chars().count())
        && new
            .name
            .chars()
            .all(|character| character.is_alphanumeric() || "._-@".contains(character));
    let refusal = if !is_fit {
        Refusal::mistaken(voice.say("a name has 1 to 60 letters, digits and . _ - @"))
    } else if is_only_dots(&new.name) {
        Refusal::mistaken(voice.say("a name needs more than dots"))
    } else if named(existing, &new.name).is_some() {
        Refusal::new(
            StatusCode::CONFLICT,
            voice.say("that name is taken; choose another"),
        )
    } else {
        return Ok(());
    };
    Err(refusal.of_field("name"))
}

/// Refuses to leave the network without an admin. `after` is `None` for a user who is removed.
fn check_an_admin_stays(
    admin: &Actor,
    users: &[Account],
    user: &Account,
    after: Option<&Account>,
) -> Answer<()> {
    let remaining = || {
        users
            .iter()
            .filter(|other| other.name != user.name)
            .chain(after)
    };
    let is_lost = |is_such: fn(&Account) -> bool| is_such(user) && !remaining().any(is_such);
    if is_lost(Account::is_network_admin) || is_lost(|account| account.role == Role::Admin) {
        let why = admin.voice.count(
            "{n} is the last admin of the whole network; make another first",
            &user.name,
        );
        return Err(Refusal::mistaken(why));
    }
    Ok(())
}

impl AccountService {
    pub(super) async fn all_users(&self) -> Result<Vec<Account>> {
        self.find(sqlx::query_as(USERS)).await
    }

    /// Those that the reader manages.
    pub(crate) async fn users(&self, reader: &Actor) -> Result<Vec<Account>> {
        Ok(self
            .all_users()
            .await?
            .into_iter()
            .filter(|user| manages(reader, user))
            .collect())
    }

    /// Those that the reader manages.
    pub(crate) async fn tokens(&self, reader: &Actor) -> Result<Vec<Account>> {
        let all = self.find(sqlx::query_as(TOKENS)).await?;
        Ok(all
            .into_iter()
            .filter(|token| manages(reader, token))
            .collect())
    }

    pub(crate) async fn user(&self, admin: &Actor, name: &str) -> Answer<Account> {
        let unknown = || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                admin.voice.count("there is no user {n}", name),
            )
        };
        named(&self.users(admin).await?, name)
            .cloned()
            .ok_or_else(unknown)
    }

    async fn token(&self, admin: &Actor, name: &str) -> Answer<Account> {
        let unknown = || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                admin.voice.count("there is no token {n}", name),
            )
        };
        named(&self.tokens(admin).await?, name)
            .cloned()
            .ok_or_else(unknown)
    }

    /// Returns the new user's password.
    pub(crate) async fn add_user(&self, admin: &Actor, new: &Account) -> Answer<String> {
        let _alone = self.editing.lock().await;
        check_new(admin, new, &self.all_users().await?)?;
        let password = random(10)?;
        let insert = sqlx::query("INSERT INTO users VALUES (?, ?, ?, ?)")
            .bind(new.name.clone())
            .bind(new.role.name())
            .bind(self.hash(&password).await?)
            .bind(new.organisation.clone());
        self.change([insert]).await?;
        Ok(password)
    }

    /// Makes up a new password, and ends all the user's sessions but `session`.
    pub(crate) async fn reset_password(
        &self,
        admin: &Actor,
        name: &str,
        session: Option<&str>,
    ) -> Answer<(Account, String)> {
        let _alone = self.editing.lock().await;
        let user = self.user(admin, name).await?;
        let password = random(10)?;
        self.set_password(&user.name, &password, session).await?;
        Ok((user, password))
    }

    /// Gives the user the role and the organisation of `changed`, unless the user no longer has the version `seen`.
    pub(crate) async fn change_user(
        &self,
        admin: &Actor,
        changed: &Account,
        seen: Option<&str>,
    ) -> Answer<()> {
        let _alone = self.editing.lock().await;
        let user = self.user(admin, &changed.name).await?;
        if seen.is_some_and(|seen| seen != user.version()) {
            return Err(changed_meanwhile(admin.voice));
        }
        check_reach(admin, changed)?;
        check_an_admin_stays(admin, &self.all_users().await?, &user, Some(changed))?;
        let update = sqlx::query("UPDATE users SET role = ?, organisation = ? WHERE name = ?")
            .bind(changed.role.name())
            .bind(changed.organisation.clone())
            .bind(user.name);
        Ok(self.change([update]).await?)
    }

    pub(crate) async fn remove_user(&self, admin: &Actor, name: &str) -> Answer<Account> {
        let _alone = self.editing.lock().await;
        let user = self.user(admin, name).await?;
        check_an_admin_stays(admin, &self.all_users().await?, &user, None)?;
        self.change([sqlx::query("DELETE FROM users WHERE name = ?").bind(user.name.clone())])
            .await?;
        Ok(user)
    }

    /// Returns the new token's secret.
    pub(crate) async fn add_token(&self, admin: &Actor, new: &Account) -> Answer<String> {
        let _alone = self.editing.lock().await;
        check_new(admin, new, &self.find(sqlx::query_as(TOKENS)).await?)?;
        Ok(self.store_token(new).await?)
    }

    /// For the shell, where a token with the same name stops working.
    pub(crate) async fn replace_token(&self, new: &Account) -> Answer<String> {
        let _alone = self.editing.lock().await;
        check_new(&Actor::shell(), new, &[])?;
        Ok(self.store_token(new).await?)
    }

    async fn store_token(&self, token: &Account) -> Result<String> {
        let secret = format!("towpath_{}", random(24)?);
        let replace = sqlx::query("REPLACE INTO tokens VALUES (?, ?, ?, ?, ?)")
            .bind(token.name.clone())
            .bind(token.role.name())
            .bind(fingerprint(&secret))
            .bind(now())
            .bind(token.organisation.clone());
        self.change([replace]).await?;
        Ok(secret)
    }

    pub(crate) async fn remove_token(&self, admin: &Actor, name: &str) -> Answer<Account> {
        let _alone = self.editing.lock().await;
        let token = self.token(admin, name).await?;
        self.change([sqlx::query("DELETE FROM tokens WHERE name = ?").bind(token.name.clone())])
            .await?;
        Ok(token)
    }
}
