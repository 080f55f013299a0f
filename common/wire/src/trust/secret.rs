//! A random secret, and symmetric encryption with it as the key.

use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Hash, InvalidValue, cause};

/// The start of every text that [`RandomSecret::seal`] makes.
const SEALED_TEXT_PREFIX: &str = "sealed.";

/// 32 random bytes. `Debug` hides them, so they are revealed only by being serialised.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct RandomSecret(pub(super) [u8; 32]);

impl RandomSecret {
    pub fn random() -> Self {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random numbers");
        Self(bytes)
    }

    /// Returns a hash that can be stored and compared instead of the secret.
    pub fn digest(&self) -> Hash {
        Hash::of(&self.0)
    }

    /// Encrypts a text, so that others can keep it and hand it back without being able to read it.
    pub fn seal(&self, text: &str) -> String {
        let sealed = BASE64.encode(self.encrypt(&[], text.as_bytes()));
        format!("{SEALED_TEXT_PREFIX}{sealed}")
    }

    /// Whether `text` looks like a result of [`Self::seal`].
    pub fn is_sealed_text(text: &str) -> bool {
        text.starts_with(SEALED_TEXT_PREFIX)
    }

    /// Reverses [`Self::seal`]. Returns `None` if the text was changed, or sealed with another
    /// secret.
    pub fn unseal(&self, sealed: &str) -> Option<String> {
        let sealed = BASE64
            .decode(sealed.strip_prefix(SEALED_TEXT_PREFIX)?)
            .ok()?;
        String::from_utf8(self.decrypt(&[], &sealed)?).ok()
    }

    /// Encrypts `plain`, and returns the ciphertext, its tag and its nonce, in that order.
    /// `context` is authenticated but not included, so decryption needs the same.
    pub(crate) fn encrypt(&self, context: &[u8], plain: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(plain.len() + AES_256_GCM.tag_len() + NONCE_LEN);
        sealed.extend_from_slice(plain);
        let nonce = self
            .cipher()
            .seal_in_place_append_tag(Aad::from(context), &mut sealed)
            .expect("a message is far within the cipher's limit");
        sealed.extend_from_slice(nonce.as_ref());
        sealed
    }

    /// Reverses [`Self::encrypt`]. Returns `None` for another key or context, or changed bytes.
    pub(crate) fn decrypt(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (sealed, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
        let mut plain = sealed.to_vec();
        let length = self
            .cipher()
            .open_in_place(Nonce::from(nonce), Aad::from(context), &mut plain)
            .ok()?
            .len();
        plain.truncate(length);
        Some(plain)
    }

    fn cipher(&self) -> RandomizedNonceKey {
        RandomizedNonceKey::new(&AES_256_GCM, &self.0).expect("a secret has the size of a key")
    }
}

/// Compares hashes, so that the time taken reveals nothing about the secret.
impl PartialEq for RandomSecret {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl fmt::Debug for RandomSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl From<RandomSecret> for String {
    fn from(secret: RandomSecret) -> Self {
        BASE64.encode(secret.0)
    }
}

impl TryFrom<String> for RandomSecret {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        decode_base64(&text)
            .map(Self)
            .ok_or_else(|| InvalidValue(cause!("not-a-secret", "a secret is 32 bytes in base64")))
    }
}

/// Decodes base64 that holds exactly `N` bytes.
pub(super) fn decode_base64<const N: usize>(text: &str) -> Option<[u8; N]> {
    BASE64.decode(text).ok()?.try_into().ok()
}
