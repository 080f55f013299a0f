//! A node's two key pairs: one for signing, and one for opening what is sealed for the node.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as HPKE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePrivateKey, HpkePublicKey};
use serde::{Deserialize, Serialize};

use super::RandomSecret;
use super::secret::decode_base64;
use crate::value::as_text::serde_as_text;
use crate::{Hash, InvalidValue, cause};

/// The public halves of a node's keys: Ed25519 for signing, and X25519 for sealing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublicKeys {
    signing: [u8; 32],
    sealing: [u8; 32],
}

/// A node's own keys, including the private halves.
#[derive(Debug, Deserialize)]
#[serde(try_from = "StoredKeys")]
pub struct NodeKeys {
    stored: StoredKeys,
    signing: Ed25519KeyPair,
}

/// The keys as the node's identity file has them.
#[derive(Debug, Serialize, Deserialize)]
struct StoredKeys {
    public: PublicKeys,
    signing: RandomSecret,
    sealing: RandomSecret,
}

/// HPKE's `info`, which ties a wrapped key to this purpose.
const KEY_WRAP_INFO: &[u8] = b"towpath 1 key";

impl NodeKeys {
    pub fn generate() -> Self {
        let seed = RandomSecret::random();
        let (public, private) = HPKE
            .generate_key_pair()
            .expect("the system gives random numbers");
        let signing =
            Ed25519KeyPair::from_seed_unchecked(&seed.0).expect("any 32 bytes are a seed");
        let key = |bytes: &[u8]| bytes.try_into().expect("these keys have 32 bytes");
        let public = PublicKeys {
            signing: key(signing.public_key().as_ref()),
            sealing: key(&public.0),
        };
        Self {
            stored: StoredKeys {
                public,
                signing: seed,
                sealing: RandomSecret(key(private.secret_bytes())),
            },
            signing,
        }
    }

    pub fn public(&self) -> PublicKeys {
        self.stored.public
    }

    /// Signs `parts` for one purpose, such as `message`. Returns the signature in base64.
    pub fn sign(&self, purpose: &str, parts: &[&[u8]]) -> String {
        BASE64.encode(self.signing.sign(&signed_bytes(purpose, parts)))
    }

    /// Reverses [`PublicKeys::wrap_key`]. Returns `None` if the key was wrapped for other keys or
    /// another context.
    pub(crate) fn unwrap_key(&self, wrapped: &str, context: &[u8]) -> Option<RandomSecret> {
        let wrapped = BASE64.decode(wrapped).ok()?;
        let (encapsulated, sealed) = wrapped.split_at_checked(32)?;
        let private = HpkePrivateKey::from(self.stored.sealing.0.to_vec());
        let key = HPKE.open(
            &EncapsulatedSecret(encapsulated.into()),
            KEY_WRAP_INFO,
            context,
            sealed,
            &private,
        );
        key.ok()?.try_into().ok().map(RandomSecret)
    }
}

impl PublicKeys {
    /// Whether `signature` was made by these keys' owner, for this purpose and these parts.
    pub fn verify(&self, purpose: &str, parts: &[&[u8]], signature: &str) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.signing);
        decode_base64::<64>(signature).is_some_and(|signature| {
            key.verify(&signed_bytes(purpose, parts), &signature)
                .is_ok()
        })
    }

    /// Whether anything can be sealed for these keys.
    pub fn are_valid(&self) -> bool {
        self.wrap_key(&RandomSecret([0; 32]), b"").is_ok()
    }

    /// Encrypts `key` for the owner of these keys. Returns it in base64.
    pub(crate) fn wrap_key(
        &self,
        key: &RandomSecret,
        context: &[u8],
    ) -> Result<String, InvalidValue> {
        let sealed = HPKE.seal(
            KEY_WRAP_INFO,
            context,
            &key.0,
            &HpkePublicKey(self.sealing.into()),
        );
        let (encapsulated, sealed) = sealed.map_err(|_| {
            InvalidValue(cause!(
                "public-key-unsound",
                "a recipient's public key is not sound"
            ))
        })?;
        Ok(BASE64.encode([encapsulated.0, sealed].concat()))
    }
}

impl Serialize for NodeKeys {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.stored.serialize(serializer)
    }
}

impl TryFrom<StoredKeys> for NodeKeys {
    type Error = InvalidValue;

    fn try_from(stored: StoredKeys) -> Result<Self, InvalidValue> {
        let signing =
            Ed25519KeyPair::from_seed_and_public_key(&stored.signing.0, &stored.public.signing)
                .map_err(|_| InvalidValue(cause!("keys-no-pair", "the keys are no pair")))?;
        Ok(Self { stored, signing })
    }
}

impl fmt::Display for PublicKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode([self.signing, self.sealing].concat()))
    }
}

impl FromStr for PublicKeys {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let both: [u8; 64] = decode_base64(text).ok_or_else(|| {
            InvalidValue(cause!(
                "not-public-keys",
                "public keys are 64 bytes in base64"
            ))
        })?;
        let (halves, _) = both.as_chunks();
        Ok(Self {
            signing: halves[0],
            sealing: halves[1],
        })
    }
}

serde_as_text!(PublicKeys);

/// Returns what is really signed: the purpose, and the hash of each part. So a signature is valid
/// neither for another purpose, nor for the same bytes split differently.
fn signed_bytes(purpose: &str, parts: &[&[u8]]) -> Vec<u8> {
    let hashes = parts.iter().flat_map(|part| Hash::of(part).0);
    format!("towpath 1 {purpose}\0")
        .bytes()
        .chain(hashes)
        .collect()
}
