//! Who may use the console: users with passwords and sessions, and tokens for programs.

mod logins;
mod manage;
mod throttle;

use std::{
    fs::{self, File},
    io::Write,
    net::IpAddr,
    ops::RangeInclusive,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use aws_lc_rs::digest::{SHA256, digest};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore};
use towpath_node::api::{Answer, Refusal};
use towpath_node::{blocking, lock};
use towpath_store::{Query, Store, now};
use towpath_words::Voice;
use utoipa::ToSchema;

use crate::directory::version_of;
pub(crate) use logins::logins;
use throttle::LoginThrottle;

pub(crate) const SESSION: Duration = Duration::from_secs(7 * 86_400);
/// In characters.
pub(crate) const PASSWORD_LENGTHS: RangeInclusive<usize> = 10..=200;
const FIRST_USER: &str = "admin";
const FIRST_PASSWORD_FILE: &str = "admin-password";

/// Each may do all that the ones before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub(crate) const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Admin];

    pub(crate) fn name(self) -> &'static str {
        ["viewer", "operator", "admin"][self as usize]
    }
}

impl FromStr for Role {
    type Err = Refusal;

    fn from_str(text: &str) -> Answer<Self> {
        let found = Self::ALL
            .into_iter()
            .find(|role| role.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| Refusal::mistaken("a role is viewer, operator or admin"))
    }
}

/// A user or a token.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// It is empty for one that belongs to none.
    pub(crate) organisation: String,
}

impl Account {
    pub(crate) fn is_network_admin(&self) -> bool {
        self.role == Role::Admin && self.organisation.is_empty()
    }

    /// It changes with all that an admin can edit.
    pub(crate) fn version(&self) -> String {
        version_of(Some((self.role, &self.organisation)))
    }

    /// For the audit log.
    pub(crate) fn describe(&self) -> String {
        let organisation = match self.organisation.as_str() {
            "" => "no organisation".to_owned(),
            name => format!("organisation: {name}"),
        };
        format!("{}; role: {}; {organisation}", self.name, self.role.name())
    }
}

pub(crate) struct AccountService {
    store: Store,
    first_password: PathBuf,
    throttle: Mutex<LoginThrottle>,
    /// Each hash takes 19 MiB.
    hashing: Semaphore,
    /// Held from the checks of a change until it is stored.
    editing: tokio::sync::Mutex<()>,
    /// A login has been made, changed or removed.
    pub(crate) changed: Notify,
}

/// The password that `admin` was given at the first start, until it is changed.
pub fn first_password(state_dir: &Path) -> Option<String> {
    fs::read_to_string(state_dir.join(FIRST_PASSWORD_FILE))
        .ok()
        .map(|text| text.trim().to_owned())
}

fn random(bytes: usize) -> Result<String> {
    let mut secret = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut secret)
        .map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(hex::encode(secret))
}

pub(crate) fn fingerprint(secret: &str) -> String {
    hex::encode(digest(&SHA256, secret.as_bytes()))
}

impl AccountService {
    pub(crate) async fn open(store: &Store, state_dir: &Path) -> Result<Self> {
        let first_password = state_dir.join(FIRST_PASSWORD_FILE);
        let accounts = Self {
            store: store.clone(),
            first_password,
            throttle: Mutex::default(),
            hashing: Semaphore::new(1),
            editing: Default::default(),
            changed: Notify::new(),
        };
        let users = accounts.all_users().await?;
        if users.is_empty() {
            let (password, file) = (random(10)?, &accounts.first_password);
            let opened = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(file);
            let written = opened
                .and_then(|mut new| writeln!(new, "{password}").and_then(|()| new.sync_all()));
            written.with_context(|| format!("cannot write {}", file.display()))?;
            let insert =
                sqlx::query("INSERT INTO users VALUES (?, 'admin', ?, '')").bind(FIRST_USER);
            store
                .commit([insert.bind(accounts.hash(&password).await?)])
                .await?;
            tracing::info!(
                "log in to the console as {FIRST_USER}, with the password in {}",
                file.display()
            );
        } else if !users.iter().any(Account::is_network_admin) {
            tracing::warn!(
                "every admin has an organisation, so no user administers the whole network; run `towpath admin password NAME --role admin --organisation ''`"
            );
        }
        Ok(accounts)
    }

    async fn change<const N: usize>(&self, queries: [Query; N]) -> Result<()> {
        self.store.commit(queries).await?;
        self.changed.notify_one();
        Ok(())
    }

    async fn hash(&self, password: &str) -> Result<String> {
        let (_turn, password) = (self.hashing.acquire().await?, password.to_owned());
        let hashed = blocking(move || {
            Argon2::default()
                .hash_password(password.as_bytes())
                .map(|hash| hash.to_string())
        });
        hashed
            .await
            .map_err(|error| anyhow!("cannot hash the password: {error}"))
    }

    /// Returns the user's name as it is stored. It takes as long for one who does not exist.
    pub(crate) async fn check_password(
        &self,
        name: &str,
        password: &str,
        from: IpAddr,
        voice: Voice,
    ) -> Answer<String> {
        let guesser = format!("{:.60}", name.to_lowercase());
        if let Err(wait) = lock(&self.throttle).admit(&guesser, from, Instant::now()) {
            let why = voice.count(
                "Too many wrong passwords. Try again in {n} s.",
                wait.as_secs() + 1,
            );
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        let sql = "SELECT name, password, name = ?1 FROM users ORDER BY name = ?1 DESC LIMIT 1";
        let (name, hash, exists): (String, String, bool) = sqlx::query_as(sql)
            .bind(name)
            .fetch_one(self.store.reader())
            .await?;
        let (_turn, password) = (self.hashing.acquire().await?, password.to_owned());
        let verify = move || {
            PasswordHash::new(&hash).is_ok_and(|hash| {
                Argon2::default()
                    .verify_password(password.as_bytes(), &hash)
                    .is_ok()
            })
        };
        if !(blocking(verify).await && exists) {
            tracing::info!("a login from {from} failed");
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                voice.say("The name or the password is wrong."),
            ));
        }
        lock(&self.throttle).forgive(&guesser, from);
        Ok(name)
    }

    /// Returns the session's secret.
    pub(crate) async fn begin_session(&self, user: String) -> Result<String> {
        let (secret, old) = (
            random(32)?,
            sqlx::query("DELETE FROM sessions WHERE ends_at < ?").bind(now()),
        );
        let new = sqlx::query("INSERT INTO sessions VALUES (?, ?, ?)")
            .bind(fingerprint(&secret))
            .bind(user);
        self.store
            .commit([old, new.bind(now() + SESSION.as_millis() as i64)])
            .await?;
        Ok(secret)
    }

    pub(crate) async fn end_session(&self, secret: &str) -> Result<()> {
        self.store
            .commit(
                [sqlx::query("DELETE FROM sessions WHERE digest = ?").bind(fingerprint(secret))],
            )
            .await
            .map(drop)
    }

    pub(crate) async fn by_session(&self, secret: &str) -> Result<Option<Account>> {
        let sql = "SELECT name, role, organisation FROM sessions JOIN users ON name = user WHERE digest = ? AND ends_at > ?";
        Ok(self
            .find(sqlx::query_as(sql).bind(fingerprint(secret)).bind(now()))
            .await?
            .pop())
    }

    pub(crate) async fn by_token(&self, secret: &str) -> Result<Option<Account>> {
        Ok(self
            .find(
                sqlx::query_as("SELECT name, role, organisation FROM tokens WHERE digest = ?")
                    .bind(fingerprint(secret)),
            )
            .await?
            .pop())
    }

    async fn find(
        &self,
        query: sqlx::query::QueryAs<
            'static,
            sqlx::Sqlite,
            (String, String, String),
            sqlx::sqlite::SqliteArguments,
        >,
    ) -> Result<Vec<Account>> {
        let rows = query.fetch_all(self.store.reader()).await?;
        Ok(rows
            .into_iter()
            .filter_map(|(name, role, organisation)| {
                Some(Account {
                    name,
                    role: role.parse().ok()?,
                    organisation,
                })
            })
            .collect())
    }

    /// It ends all the user's sessions but one. `user` is the name as it is stored.
    pub(crate) async fn set_password(
        &self,
        user: &str,
        password: &str,
        session: Option<&str>,
    ) -> Result<()> {
        let set = sqlx::query("UPDATE users SET password = ? WHERE name = ?")
            .bind(self.hash(password).await?)
            .bind(user.to_owned());
        let end =
            sqlx::query("DELETE FROM sessions WHERE user = ? COLLATE NOCASE AND digest IS NOT ?")
                .bind(user.to_owned())
                .bind(session.map(fingerprint));
        self.change([set, end]).await?;
        if user.eq_ignore_ascii_case(FIRST_USER) {
            let _ = fs::remove_file(&self.first_password);
        }
        Ok(())
    }
}
