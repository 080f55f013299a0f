//! Makes random secrets, and the fingerprints under which they are stored.

use anyhow::{Result, anyhow};
use aws_lc_rs::digest::{SHA256, digest};

/// Returns so many random bytes, in hexadecimal.
pub(super) fn random_hex(bytes: usize) -> Result<String> {
    let mut secret = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut secret)
        .map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(hex::encode(secret))
}

/// The SHA-256 of a secret, in hexadecimal. Sessions and tokens are stored only in this form.
pub fn fingerprint(secret: &str) -> String {
    hex::encode(digest(&SHA256, secret.as_bytes()))
}
