//! Sealing and signing a frame. It is sealed first, so a signature can be checked without being able to read it.

use std::{fmt, str::FromStr};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Keys, PublicKeys, Secret};
use crate::{
    Exchange, Frame, Invalid, MAX_MESSAGE, Name, cause, codec::check_message_size, compress,
    route::SEALED_WORD, serde_as_text,
};

const SIGNATURE_HEADER: &str = "signature";
const SERIAL_HEADER: &str = "serial";
/// It says `zstd` if what is sealed is compressed.
const SEALED_HEADER: &str = "sealed";
const KEY_ID_HEADER: &str = "key_id";
/// The start of a header for each reader, which holds the message's own key.
const READER_KEY_HEADER_PREFIX: &str = "key-for-";

/// Names one of the keys that a share has had.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct KeyId {
    pub share: Name,
    number: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareKey {
    pub key_id: KeyId,
    key: Secret,
}

impl ShareKey {
    pub fn random(share: Name) -> Self {
        Self {
            key_id: KeyId {
                share,
                number: uuid::Uuid::new_v4().as_u64_pair().1,
            },
            key: Secret::random(),
        }
    }
}

/// Who is to read a frame.
pub enum Lock<'a> {
    /// Those who are given this key.
    Share(&'a ShareKey),
    Nodes(&'a [(&'a Name, PublicKeys)]),
}

/// Tells one signed frame from all others of its sender.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Serial {
    /// It is higher each time that the sender starts.
    pub run: i64,
    pub number: i64,
    /// The version of the sender's directory. A reader with an older one should wait for this.
    pub directory: i64,
}

impl Frame {
    /// What a sealed body is bound to, so that no other sender can pass it off as its own.
    fn context(&self) -> Vec<u8> {
        format!("{} {}", self.exchange.name(), self.key).into()
    }

    pub fn seal(&mut self, lock: Lock) -> Result<(), Invalid> {
        let key = match lock {
            Lock::Share(ShareKey { key_id, key }) => {
                if self.exchange == Exchange::Data {
                    self.key =
                        Vec::from_iter(self.key.split('.').take(2).chain([SEALED_WORD])).join(".");
                }
                self.headers
                    .insert(KEY_ID_HEADER.into(), key_id.to_string());
                key.clone()
            }
            Lock::Nodes(readers) => {
                let key = Secret::random();
                for (name, keys) in readers {
                    self.headers.insert(
                        format!("{READER_KEY_HEADER_PREFIX}{name}"),
                        keys.wrap(&key, &self.context())?,
                    );
                }
                key
            }
        };
        // A packet's payload is compressed already.
        let packed = (!self.has_payload())
            .then(|| compress(&self.body))
            .filter(|packed| packed.len() < self.body.len());
        self.headers.insert(
            SEALED_HEADER.into(),
            if packed.is_some() { "zstd" } else { "raw" }.into(),
        );
        let body = encrypt(&key, &self.context(), packed.as_ref().unwrap_or(&self.body));
        check_message_size(&body)?;
        self.body = body.into();
        Ok(())
    }

    pub fn is_sealed(&self) -> bool {
        self.headers.contains_key(SEALED_HEADER)
    }

    /// Of the share key that it is sealed under.
    pub fn key_id(&self) -> Option<KeyId> {
        self.headers.get(KEY_ID_HEADER)?.parse().ok()
    }

    pub fn unsealed_with(&self, key: &ShareKey) -> Option<Self> {
        self.unsealed(&key.key)
    }

    pub fn unsealed_for(&self, node: &Name, keys: &Keys) -> Option<Self> {
        self.unsealed(
            &keys.unwrap(
                self.headers
                    .get(&format!("{READER_KEY_HEADER_PREFIX}{node}"))?,
                &self.context(),
            )?,
        )
    }

    fn unsealed(&self, key: &Secret) -> Option<Self> {
        check_message_size(&self.body).ok()?;
        let mut body = decrypt(key, &self.context(), &self.body)?;
        let mut headers = self.headers.clone();
        if headers.remove(SEALED_HEADER)? == "zstd" {
            // What stays compressed is refused by `decode`, with its cause.
            body = zstd::bulk::decompress(&body, MAX_MESSAGE).unwrap_or(body);
        }
        Some(Self {
            exchange: self.exchange,
            key: self.key.clone(),
            headers,
            body: body.into(),
            expires: None,
        })
    }

    pub fn sign(
        &mut self,
        keys: &Keys,
        Serial {
            run,
            number,
            directory,
        }: Serial,
    ) {
        self.headers
            .insert(SERIAL_HEADER.into(), format!("{run} {number} {directory}"));
        let signature = self.with_signed_parts(|parts| keys.sign("message", parts));
        self.headers.insert(SIGNATURE_HEADER.into(), signature);
    }

    pub fn is_signed_by(&self, keys: &PublicKeys) -> bool {
        let signature = self.headers.get(SIGNATURE_HEADER);
        signature.is_some_and(|signature| {
            self.with_signed_parts(|parts| keys.signed("message", parts, signature))
        })
    }

    /// Only a signature makes it worth believing.
    pub fn serial(&self) -> Option<Serial> {
        let mut numbers = self
            .headers
            .get(SERIAL_HEADER)?
            .split(' ')
            .map(|word| word.parse().ok());
        Some(Serial {
            run: numbers.next()??,
            number: numbers.next()??,
            directory: numbers.next()??,
        })
    }

    /// Brokers and shovels add headers of their own, which start with `x-`.
    fn with_signed_parts<T>(&self, work: impl FnOnce(&[&[u8]]) -> T) -> T {
        let own = self
            .headers
            .iter()
            .filter(|(name, _)| *name != SIGNATURE_HEADER && !name.starts_with("x-"));
        let headers = own.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        work(&Vec::from_iter(
            [
                self.exchange.name().as_bytes(),
                self.key.as_bytes(),
                &self.body,
            ]
            .into_iter()
            .chain(headers),
        ))
    }
}

/// What a text starts with that [`Secret::seal`] has made.
const SEALED_TEXT_PREFIX: &str = "sealed.";

impl Secret {
    /// A text that others can keep and hand back, and that only this secret opens.
    pub fn seal(&self, text: &str) -> String {
        format!(
            "{SEALED_TEXT_PREFIX}{}",
            BASE64.encode(encrypt(self, &[], text.as_bytes()))
        )
    }

    pub fn has_sealed(text: &str) -> bool {
        text.starts_with(SEALED_TEXT_PREFIX)
    }

    pub fn unseal(&self, sealed: &str) -> Option<String> {
        let sealed = BASE64
            .decode(sealed.strip_prefix(SEALED_TEXT_PREFIX)?)
            .ok()?;
        String::from_utf8(decrypt(self, &[], &sealed)?).ok()
    }
}

/// The ciphertext, its tag and its nonce.
fn encrypt(key: &Secret, context: &[u8], plain: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::with_capacity(plain.len() + AES_256_GCM.tag_len() + NONCE_LEN);
    sealed.extend_from_slice(plain);
    let nonce = cipher(key).seal_in_place_append_tag(Aad::from(context), &mut sealed);
    sealed.extend_from_slice(
        nonce
            .expect("a message is far within the cipher's limit")
            .as_ref(),
    );
    sealed
}

fn decrypt(key: &Secret, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (sealed, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
    let mut plain = sealed.to_vec();
    let length = cipher(key)
        .open_in_place(Nonce::from(nonce), Aad::from(context), &mut plain)
        .ok()?
        .len();
    plain.truncate(length);
    Some(plain)
}

fn cipher(key: &Secret) -> RandomizedNonceKey {
    RandomizedNonceKey::new(&AES_256_GCM, &key.0).expect("a secret has the size of a key")
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:016x}", self.share, self.number)
    }
}

impl FromStr for KeyId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = text
            .split_once('.')
            .and_then(|(share, number)| Some((share, u64::from_str_radix(number, 16).ok()?)));
        let (share, number) = parts
            .ok_or_else(|| Invalid(cause!("not-a-key-id", "a key's id is <share>.<hex digits>")))?;
        Ok(Self {
            share: share.parse()?,
            number,
        })
    }
}

serde_as_text!(KeyId);

#[cfg(test)]
mod tests {
    use super::*;

    fn frame() -> Frame {
        let (key, body) = ("jx.grid.secret-folder".into(), "secret ".repeat(100).into());
        Frame {
            exchange: Exchange::Data,
            key,
            headers: Default::default(),
            body,
            expires: None,
        }
    }

    #[test]
    fn only_its_readers_can_unseal_a_frame_and_only_in_its_own_place() {
        let ([a, b, c], keys) = (
            ["a", "b", "c"].map(|name| name.parse().unwrap()),
            [(); 3].map(|()| Keys::generate()),
        );
        let mut sealed = frame();
        sealed
            .seal(Lock::Nodes(&[
                (&a, keys[0].public()),
                (&b, keys[1].public()),
            ]))
            .unwrap();
        assert!(sealed.body.len() < 100);
        assert_eq!(
            sealed.unsealed_for(&b, &keys[1]).unwrap().body,
            frame().body
        );
        assert_eq!(
            (
                sealed.unsealed_for(&c, &keys[2]),
                sealed.unsealed_for(&a, &keys[2])
            ),
            (None, None)
        );
        assert_eq!(
            Frame {
                key: "c.grid".into(),
                ..sealed
            }
            .unsealed_for(&a, &keys[0]),
            None
        );

        let (key, mut sealed) = (ShareKey::random(a.clone()), frame());
        sealed.seal(Lock::Share(&key)).unwrap();
        assert_eq!(
            (sealed.key.as_str(), sealed.key_id()),
            ("jx.grid.%sealed", Some(key.key_id.clone()))
        );
        assert_eq!(sealed.unsealed_with(&key).unwrap().body, frame().body);
        assert_eq!(sealed.unsealed_with(&ShareKey::random(a)), None);
        assert!((0..30).all(|length| {
            Frame {
                body: sealed.body.slice(..length),
                ..sealed.clone()
            }
            .unsealed_with(&key)
            .is_none()
        }));
    }

    #[test]
    fn any_change_breaks_a_signature_but_a_broker_s_own_header() {
        let (keys, mut signed, serial) = (
            Keys::generate(),
            frame(),
            Serial {
                run: 1,
                number: 2,
                directory: 3,
            },
        );
        let keys: Keys = serde_json::from_str(&serde_json::to_string(&keys).unwrap()).unwrap();
        signed.sign(&keys, serial);
        let with = |name: &str| {
            let mut frame = signed.clone();
            frame.headers.insert(name.into(), "1 9 3".into());
            frame
        };
        assert!(
            with("x-shovelled").is_signed_by(&keys.public()) && signed.serial() == Some(serial)
        );
        assert!(
            !signed.is_signed_by(&Keys::generate().public())
                && !frame().is_signed_by(&keys.public())
        );
        for changed in [
            with(SERIAL_HEADER),
            with("payload-at"),
            Frame {
                key: "jx.grid".into(),
                ..signed.clone()
            },
            Frame {
                exchange: Exchange::Mail,
                ..signed.clone()
            },
            Frame {
                body: signed.body.slice(1..),
                ..signed.clone()
            },
        ] {
            assert!(!changed.is_signed_by(&keys.public()));
        }
        assert!(
            keys.public().are_sound() && !"A".repeat(86).parse::<PublicKeys>().unwrap().are_sound()
        );
    }
}
