//! Stores users, sessions and tokens, and checks passwords.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use sqlx::Row;
use tokio::sync::Notify;
use towpath_http::api::{ApiError, ApiResult};
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_store::{Store, StoreQuery, now};
use towpath_words::Locale;

use super::account::Account;
use super::actor::Actor;
use super::passwords::{FIRST_PASSWORD_FILE, PasswordHashing, write_first_password};
use super::permissions::{check_an_admin_remains, check_manages, check_new, find_by_name, manages};
use super::secrets::{fingerprint, random_hex};
use super::throttle::LoginThrottle;
use crate::edit_checks::version_conflict;

/// How long a session lasts after the login.
pub const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
/// The user that is created at the first start.
pub(super) const FIRST_USER: &str = "admin";
/// How many random bytes a generated password has.
const PASSWORD_BYTES: usize = 10;

/// The accounts of the console. The methods that manage accounts take an [`Actor`], and treat an
/// account that the actor does not manage as if it did not exist.
pub struct AccountService {
    store: Store,
    first_password_file: PathBuf,
    throttle: Mutex<LoginThrottle>,
    hashing: PasswordHashing,
    /// Held from the checks of a change until the change is stored.
    edit_lock: tokio::sync::Mutex<()>,
    /// Notified when a login has been created, changed or removed.
    changed: Notify,
}

impl AccountService {
    /// Opens the accounts. If there is no user yet, this creates the first admin.
    pub async fn open(store: &Store, state_dir: &Path) -> Result<Self> {
        let accounts = Self {
            store: store.clone(),
            first_password_file: state_dir.join(FIRST_PASSWORD_FILE),
            throttle: Mutex::default(),
            hashing: PasswordHashing::new(),
            edit_lock: Default::default(),
            changed: Notify::new(),
        };
        let users = accounts.all_users().await?;
        if users.is_empty() {
            accounts.create_first_user().await?;
        } else if !users.iter().any(Account::is_network_admin) {
            tracing::warn!(
                "every admin has an organisation, so no user administers the whole network; run `towpath admin password NAME --role admin --organisation ''`"
            );
        }
        Ok(accounts)
    }

    /// The password is written to its file before the user is stored, so a crash cannot leave an
    /// admin whose password nobody knows.
    async fn create_first_user(&self) -> Result<()> {
        let password = random_hex(PASSWORD_BYTES)?;
        let file = &self.first_password_file;
        write_first_password(file, &password)
            .with_context(|| format!("cannot write {}", file.display()))?;
        let insert = sqlx::query("INSERT INTO users VALUES (?, 'admin', ?, '')")
            .bind(FIRST_USER)
            .bind(self.hashing.hash(&password).await?);
        self.store.commit([insert]).await?;
        tracing::info!(
            "log in to the console as {FIRST_USER}, with the password in {}",
            file.display()
        );
        Ok(())
    }

    /// Waits until a login has changed since the last call. Only one task may wait.
    pub async fn wait_for_change(&self) {
        self.changed.notified().await;
    }

    /// Checks a password, and returns the user's name as it is stored. The check takes equally long
    /// for a user who does not exist.
    pub async fn check_password(
        &self,
        name: &str,
        password: &str,
        from: IpAddr,
        locale: Locale,
    ) -> ApiResult<String> {
        let throttled_name = format!("{:.60}", name.to_lowercase());
        if let Err(wait) = lock(&self.throttle).admit(&throttled_name, from, Instant::now()) {
            let why = locale.count(
                "Too many wrong passwords. Try again in {n} s.",
                wait.as_secs() + 1,
            );
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        // For an unknown name this selects another user, whose hash is verified to take the same
        // time.
        let sql = "SELECT name, password, name = ?1 AS is_match FROM users
            ORDER BY name = ?1 DESC LIMIT 1";
        let user = sqlx::query(sql)
            .bind(name)
            .fetch_one(self.store.reader())
            .await?;
        let user_exists: bool = user.try_get("is_match")?;
        let is_correct = self
            .hashing
            .verify(password, user.try_get("password")?)
            .await?;
        if !(is_correct && user_exists) {
            tracing::info!("a login from {from} failed");
            return Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                locale.say("The name or the password is wrong."),
            ));
        }
        lock(&self.throttle).record_success(&throttled_name, from);
        Ok(user.try_get("name")?)
    }

    /// Starts a session for a user whose password was checked. Returns the session's secret.
    pub async fn begin_session(&self, user: String) -> Result<String> {
        let secret = random_hex(32)?;
        let delete_expired = sqlx::query("DELETE FROM sessions WHERE ends_at < ?").bind(now());
        let insert = sqlx::query("INSERT INTO sessions VALUES (?, ?, ?)")
            .bind(fingerprint(&secret))
            .bind(user)
            .bind(now() + SESSION_LIFETIME.as_millis() as i64);
        self.store.commit([delete_expired, insert]).await?;
        Ok(secret)
    }

    pub async fn end_session(&self, secret: &str) -> Result<()> {
        let delete = sqlx::query("DELETE FROM sessions WHERE digest = ?").bind(fingerprint(secret));
        self.store.commit([delete]).await?;
        Ok(())
    }

    /// Finds the user of a session that has not expired.
    pub async fn find_by_session(&self, secret: &str) -> Result<Option<Account>> {
        let sql = "SELECT name, role, organisation FROM sessions JOIN users ON name = user
            WHERE digest = ? AND ends_at > ?";
        let query = sqlx::query(sql).bind(fingerprint(secret)).bind(now());
        Ok(self.fetch_accounts(query).await?.pop())
    }

    /// Finds the token that has this secret.
    pub async fn find_by_token(&self, secret: &str) -> Result<Option<Account>> {
        let sql = "SELECT name, role, organisation FROM tokens WHERE digest = ?";
        let query = sqlx::query(sql).bind(fingerprint(secret));
        Ok(self.fetch_accounts(query).await?.pop())
    }

    /// Sets a password, and ends all of the user's sessions except `kept_session`. `user` must be
    /// the name as it is stored.
    pub async fn set_password(
        &self,
        user: &str,
        password: &str,
        kept_session: Option<&str>,
    ) -> Result<()> {
        let update = sqlx::query("UPDATE users SET password = ? WHERE name = ?")
            .bind(self.hashing.hash(password).await?)
            .bind(user.to_owned());
        let end_sessions =
            sqlx::query("DELETE FROM sessions WHERE user = ? COLLATE NOCASE AND digest IS NOT ?")
                .bind(user.to_owned())
                .bind(kept_session.map(fingerprint));
        self.commit_login_change([update, end_sessions]).await?;
        if user.eq_ignore_ascii_case(FIRST_USER) {
            let _ = fs::remove_file(&self.first_password_file);
        }
        Ok(())
    }

    /// Lists the users that the actor manages.
    pub async fn users(&self, actor: &Actor) -> Result<Vec<Account>> {
        let mut users = self.all_users().await?;
        users.retain(|user| manages(actor, user));
        Ok(users)
    }

    /// Lists the tokens that the actor manages.
    pub async fn tokens(&self, actor: &Actor) -> Result<Vec<Account>> {
        let mut tokens = self.all_tokens().await?;
        tokens.retain(|token| manages(actor, token));
        Ok(tokens)
    }

    /// Finds a user that the admin manages, by its name in any letter case.
    pub async fn user(&self, admin: &Actor, name: &str) -> ApiResult<Account> {
        let not_found = || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                admin.locale.count("there is no user {n}", name),
            )
        };
        find_by_name(&self.users(admin).await?, name)
            .cloned()
            .ok_or_else(not_found)
    }

    async fn token(&self, admin: &Actor, name: &str) -> ApiResult<Account> {
        let not_found = || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                admin.locale.count("there is no token {n}", name),
            )
        };
        find_by_name(&self.tokens(admin).await?, name)
            .cloned()
            .ok_or_else(not_found)
    }

    /// Creates a user with a generated password, and returns that password.
    pub async fn add_user(&self, admin: &Actor, new: &Account) -> ApiResult<String> {
        let _edit_guard = self.edit_lock.lock().await;
        check_new(admin, new, &self.all_users().await?)?;
        let password = random_hex(PASSWORD_BYTES)?;
        let insert = sqlx::query("INSERT INTO users VALUES (?, ?, ?, ?)")
            .bind(new.name.clone())
            .bind(new.role.name())
            .bind(self.hashing.hash(&password).await?)
            .bind(new.organisation.clone());
        self.commit_login_change([insert]).await?;
        Ok(password)
    }

    /// Gives a user a generated password, and ends all of the user's sessions except
    /// `kept_session`. Returns the user and the password.
    pub async fn reset_password(
        &self,
        admin: &Actor,
        name: &str,
        kept_session: Option<&str>,
    ) -> ApiResult<(Account, String)> {
        let _edit_guard = self.edit_lock.lock().await;
        let user = self.user(admin, name).await?;
        let password = random_hex(PASSWORD_BYTES)?;
        self.set_password(&user.name, &password, kept_session)
            .await?;
        Ok((user, password))
    }

    /// Gives a user the role and the organisation of `changed`. If `seen` is given, the user must
    /// still have that version.
    pub async fn change_user(
        &self,
        admin: &Actor,
        changed: &Account,
        seen: Option<&str>,
    ) -> ApiResult<()> {
        let _edit_guard = self.edit_lock.lock().await;
        let user = self.user(admin, &changed.name).await?;
        if seen.is_some_and(|seen| seen != user.version()) {
            return Err(version_conflict(admin.locale));
        }
        check_manages(admin, changed)?;
        check_an_admin_remains(admin, &self.all_users().await?, &user, Some(changed))?;
        let update = sqlx::query("UPDATE users SET role = ?, organisation = ? WHERE name = ?")
            .bind(changed.role.name())
            .bind(changed.organisation.clone())
            .bind(user.name);
        Ok(self.commit_login_change([update]).await?)
    }

    /// Removes a user, and returns the account that it had.
    pub async fn remove_user(&self, admin: &Actor, name: &str) -> ApiResult<Account> {
        let _edit_guard = self.edit_lock.lock().await;
        let user = self.user(admin, name).await?;
        check_an_admin_remains(admin, &self.all_users().await?, &user, None)?;
        let delete = sqlx::query("DELETE FROM users WHERE name = ?").bind(user.name.clone());
        self.commit_login_change([delete]).await?;
        Ok(user)
    }

    /// Creates a token, and returns its secret.
    pub async fn add_token(&self, admin: &Actor, new: &Account) -> ApiResult<String> {
        let _edit_guard = self.edit_lock.lock().await;
        check_new(admin, new, &self.all_tokens().await?)?;
        Ok(self.store_token(new).await?)
    }

    /// Creates a token for the local shell, and returns its secret. An existing token of the same
    /// name stops working.
    pub async fn replace_token(&self, new: &Account) -> ApiResult<String> {
        let _edit_guard = self.edit_lock.lock().await;
        check_new(&Actor::shell(), new, &[])?;
        Ok(self.store_token(new).await?)
    }

    async fn store_token(&self, token: &Account) -> Result<String> {
        let secret = format!("towpath_{}", random_hex(24)?);
        let replace = sqlx::query("REPLACE INTO tokens VALUES (?, ?, ?, ?, ?)")
            .bind(token.name.clone())
            .bind(token.role.name())
            .bind(fingerprint(&secret))
            .bind(now())
            .bind(token.organisation.clone());
        self.commit_login_change([replace]).await?;
        Ok(secret)
    }

    /// Removes a token, and returns the account that it had.
    pub async fn remove_token(&self, admin: &Actor, name: &str) -> ApiResult<Account> {
        let _edit_guard = self.edit_lock.lock().await;
        let token = self.token(admin, name).await?;
        let delete = sqlx::query("DELETE FROM tokens WHERE name = ?").bind(token.name.clone());
        self.commit_login_change([delete]).await?;
        Ok(token)
    }

    async fn all_users(&self) -> Result<Vec<Account>> {
        let sql = "SELECT name, role, organisation FROM users ORDER BY name";
        self.fetch_accounts(sqlx::query(sql)).await
    }

    async fn all_tokens(&self) -> Result<Vec<Account>> {
        let sql = "SELECT name, role, organisation FROM tokens ORDER BY name";
        self.fetch_accounts(sqlx::query(sql)).await
    }

    /// Runs a query that selects accounts. An account with an unknown role is left out.
    async fn fetch_accounts(&self, query: StoreQuery) -> Result<Vec<Account>> {
        let mut accounts = Vec::new();
        for row in query.fetch_all(self.store.reader()).await? {
            if let Ok(role) = row.try_get::<&str, _>("role")?.parse() {
                accounts.push(Account {
                    name: row.try_get("name")?,
                    role,
                    organisation: row.try_get("organisation")?,
                });
            }
        }
        Ok(accounts)
    }

    /// Commits the statements, and wakes the task in [`Self::wait_for_change`].
    async fn commit_login_change<const N: usize>(&self, queries: [StoreQuery; N]) -> Result<()> {
        self.store.commit(queries).await?;
        self.changed.notify_one();
        Ok(())
    }
}
