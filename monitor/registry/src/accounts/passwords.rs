//! Hashes and verifies passwords, and keeps the file with the first admin's password.

use std::fs;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Result, anyhow};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;
use towpath_platform::private;
use towpath_runtime::blocking;

/// The allowed lengths of a password, in characters.
pub const PASSWORD_LENGTHS: RangeInclusive<usize> = 10..=200;
/// The file in the state folder that holds the first admin's password, until that is changed.
pub(super) const FIRST_PASSWORD_FILE: &str = "admin-password";

/// Computes Argon2 hashes one at a time, because each takes 19 MiB of memory.
pub(super) struct PasswordHashing {
    permits: Semaphore,
}

impl PasswordHashing {
    pub(super) fn new() -> Self {
        Self {
            permits: Semaphore::new(1),
        }
    }

    pub(super) async fn hash(&self, password: &str) -> Result<String> {
        let _permit = self.permits.acquire().await?;
        let password = password.to_owned();
        let hashed = blocking(move || {
            Argon2::default()
                .hash_password(password.as_bytes())
                .map(|hash| hash.to_string())
        });
        hashed
            .await
            .map_err(|error| anyhow!("cannot hash the password: {error}"))
    }

    /// Whether the password has this hash. No password matches an empty or malformed hash.
    pub(super) async fn verify(&self, password: &str, hash: String) -> Result<bool> {
        let _permit = self.permits.acquire().await?;
        let password = password.to_owned();
        let verify = move || {
            PasswordHash::new(&hash).is_ok_and(|hash| {
                Argon2::default()
                    .verify_password(password.as_bytes(), &hash)
                    .is_ok()
            })
        };
        Ok(blocking(verify).await)
    }
}

/// The password that the user `admin` was given at the first start. Returns `None` once it has been
/// changed.
pub fn first_password(state_dir: &Path) -> Option<String> {
    fs::read_to_string(state_dir.join(FIRST_PASSWORD_FILE))
        .ok()
        .map(|text| text.trim().to_owned())
}

/// Writes the first password into a file that only its owner can read, and flushes it.
pub(super) fn write_first_password(path: &Path, password: &str) -> io::Result<()> {
    let mut file = private::create_file(path)?;
    writeln!(file, "{password}")?;
    file.sync_all()
}
