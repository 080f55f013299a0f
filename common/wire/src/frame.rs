//! A message as the bus carries it, and how that is sealed (encrypted) and signed.
//!
//! A frame is sealed first and signed second. So a node can check the signature of a frame that it
//! cannot read.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::routing::queue::SEALED_WORD;
use crate::size_limit::check_message_size;
use crate::trust::{KeyId, NodeKeys, PublicKeys, RandomSecret, ShareKey};
use crate::{Exchange, InvalidValue, MAX_MESSAGE_BYTES, Name, compress};

/// In a body that has raw bytes after its JSON, the offset at which they start.
pub(crate) const PAYLOAD_AT_HEADER: &str = "payload-at";
/// Marks a sealed frame. Its value is `zstd` if the body was compressed first, and otherwise `raw`.
const SEALED_HEADER: &str = "sealed";
/// The id of the share key under which the body is sealed.
const KEY_ID_HEADER: &str = "key_id";
/// Followed by a reader's name. The value is the frame's own key, wrapped for that reader.
const READER_KEY_HEADER_PREFIX: &str = "key-for-";
const SERIAL_HEADER: &str = "serial";
const SIGNATURE_HEADER: &str = "signature";

/// An encoded message, with its route and headers.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub exchange: Exchange,
    /// The routing key. Its first word is the sender's name.
    pub routing_key: String,
    pub headers: BTreeMap<String, String>,
    pub body: Bytes,
    /// The bus may drop the message when it has waited this long.
    pub expires_after: Option<Duration>,
}

impl Frame {
    /// The media type of the body.
    pub fn content_type(&self) -> &'static str {
        if self.has_payload() || self.is_sealed() {
            "application/octet-stream"
        } else {
            "application/json"
        }
    }

    /// The sender that the routing key names. Only a signature proves that this is true.
    pub fn sender(&self) -> Option<Name> {
        self.routing_key.split('.').next()?.parse().ok()
    }

    /// Whether raw bytes follow the JSON in the body.
    pub(crate) fn has_payload(&self) -> bool {
        self.headers.contains_key(PAYLOAD_AT_HEADER)
    }

    /// Compresses and encrypts the body, so that only `readers` can read it. Call this before
    /// [`Self::sign`].
    pub fn seal(&mut self, readers: SealFor) -> Result<(), InvalidValue> {
        let key = match readers {
            SealFor::Share(share_key) => {
                self.hide_folders();
                self.headers
                    .insert(KEY_ID_HEADER.into(), share_key.key_id.to_string());
                share_key.key.clone()
            }
            SealFor::Nodes(nodes) => {
                let key = RandomSecret::random();
                for (name, keys) in nodes {
                    let wrapped = keys.wrap_key(&key, &self.context())?;
                    self.headers
                        .insert(format!("{READER_KEY_HEADER_PREFIX}{name}"), wrapped);
                }
                key
            }
        };
        let compressed = self.compressed_body();
        let encoding = if compressed.is_some() { "zstd" } else { "raw" };
        self.headers.insert(SEALED_HEADER.into(), encoding.into());
        let body = key.encrypt(&self.context(), compressed.as_ref().unwrap_or(&self.body));
        check_message_size(&body)?;
        self.body = body.into();
        Ok(())
    }

    /// Cuts a notice's routing key down to its source and share, since folder names are data too.
    fn hide_folders(&mut self) {
        if self.exchange == Exchange::Data {
            let words = self.routing_key.split('.').take(2).chain([SEALED_WORD]);
            self.routing_key = Vec::from_iter(words).join(".");
        }
    }

    /// Returns the compressed body, if that is smaller.
    fn compressed_body(&self) -> Option<Bytes> {
        // A packet's payload is compressed already.
        if self.has_payload() {
            return None;
        }
        Some(compress(&self.body)).filter(|compressed| compressed.len() < self.body.len())
    }

    pub fn is_sealed(&self) -> bool {
        self.headers.contains_key(SEALED_HEADER)
    }

    /// The id of the share key under which the frame is sealed, if there is one.
    pub fn key_id(&self) -> Option<KeyId> {
        self.headers.get(KEY_ID_HEADER)?.parse().ok()
    }

    /// Decrypts a frame that is sealed under a share key. Returns `None` if that fails.
    pub fn unsealed_with(&self, key: &ShareKey) -> Option<Self> {
        self.unsealed(&key.key)
    }

    /// Decrypts a frame that is sealed for `node`, whose keys these are. Returns `None` if that
    /// fails.
    pub fn unsealed_for(&self, node: &Name, keys: &NodeKeys) -> Option<Self> {
        let wrapped = self
            .headers
            .get(&format!("{READER_KEY_HEADER_PREFIX}{node}"))?;
        let key = keys.unwrap_key(wrapped, &self.context())?;
        self.unsealed(&key)
    }

    fn unsealed(&self, key: &RandomSecret) -> Option<Self> {
        check_message_size(&self.body).ok()?;
        let mut body = key.decrypt(&self.context(), &self.body)?;
        let mut headers = self.headers.clone();
        if headers.remove(SEALED_HEADER)? == "zstd" {
            // A body that is damaged or too large stays compressed. `decode` then says what is
            // wrong.
            body = zstd::bulk::decompress(&body, MAX_MESSAGE_BYTES).unwrap_or(body);
        }
        Some(Self {
            exchange: self.exchange,
            routing_key: self.routing_key.clone(),
            headers,
            body: body.into(),
            expires_after: None,
        })
    }

    /// The data that encryption authenticates besides the body. It names the sender, so no other
    /// node can pass a sealed body off as its own.
    fn context(&self) -> Vec<u8> {
        format!("{} {}", self.exchange.name(), self.routing_key).into()
    }

    /// Adds the serial, and signs the route, the body and the headers.
    pub fn sign(&mut self, keys: &NodeKeys, serial: FrameSerial) {
        let serial = format!(
            "{} {} {}",
            serial.run, serial.number, serial.directory_version
        );
        self.headers.insert(SERIAL_HEADER.into(), serial);
        let signature = keys.sign("message", &self.signed_parts());
        self.headers.insert(SIGNATURE_HEADER.into(), signature);
    }

    pub fn is_signed_by(&self, keys: &PublicKeys) -> bool {
        let signature = self.headers.get(SIGNATURE_HEADER);
        signature.is_some_and(|signature| keys.verify("message", &self.signed_parts(), signature))
    }

    /// The serial that the frame claims. Trust it only after checking the signature.
    pub fn serial(&self) -> Option<FrameSerial> {
        let mut numbers = self
            .headers
            .get(SERIAL_HEADER)?
            .split(' ')
            .map(|word| word.parse().ok());
        Some(FrameSerial {
            run: numbers.next()??,
            number: numbers.next()??,
            directory_version: numbers.next()??,
        })
    }

    /// The parts that a signature covers. Headers that start with `x-` are left out, because
    /// brokers and shovels add those on the way.
    fn signed_parts(&self) -> Vec<&[u8]> {
        let mut parts = vec![
            self.exchange.name().as_bytes(),
            self.routing_key.as_bytes(),
            &self.body,
        ];
        for (name, value) in &self.headers {
            if name != SIGNATURE_HEADER && !name.starts_with("x-") {
                parts.extend([name.as_bytes(), value.as_bytes()]);
            }
        }
        parts
    }
}

/// Who may read a sealed frame.
pub enum SealFor<'a> {
    /// Every node that has been given this key.
    Share(&'a ShareKey),
    /// Exactly these nodes.
    Nodes(&'a [(&'a Name, PublicKeys)]),
}

/// Identifies one signed frame among all of its sender's, so that a replay can be detected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameSerial {
    /// Numbers the sender's session. It is higher each time that the sender starts.
    pub run: i64,
    /// Counts the frames within a run.
    pub number: i64,
    /// The version of the sender's directory. A reader that has an older one should wait for this
    /// version.
    pub directory_version: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame() -> Frame {
        Frame {
            exchange: Exchange::Data,
            routing_key: "jx.grid.secret-folder".into(),
            headers: Default::default(),
            body: "secret ".repeat(100).into(),
            expires_after: None,
        }
    }

    #[test]
    fn only_its_readers_can_unseal_a_frame_and_only_in_its_own_place() {
        let [a, b, c] = ["a", "b", "c"].map(|name| name.parse().unwrap());
        let keys = [(); 3].map(|()| NodeKeys::generate());
        let mut sealed = frame();
        sealed
            .seal(SealFor::Nodes(&[
                (&a, keys[0].public()),
                (&b, keys[1].public()),
            ]))
            .unwrap();
        assert!(sealed.body.len() < 100);
        assert_eq!(
            sealed.unsealed_for(&b, &keys[1]).unwrap().body,
            frame().body
        );
        assert_eq!(sealed.unsealed_for(&c, &keys[2]), None);
        assert_eq!(sealed.unsealed_for(&a, &keys[2]), None);
        let rerouted = Frame {
            routing_key: "c.grid".into(),
            ..sealed
        };
        assert_eq!(rerouted.unsealed_for(&a, &keys[0]), None);

        let key = ShareKey::random(a.clone());
        let mut sealed = frame();
        sealed.seal(SealFor::Share(&key)).unwrap();
        assert_eq!(sealed.routing_key, "jx.grid.%sealed");
        assert_eq!(sealed.key_id(), Some(key.key_id.clone()));
        assert_eq!(sealed.unsealed_with(&key).unwrap().body, frame().body);
        assert_eq!(sealed.unsealed_with(&ShareKey::random(a)), None);
        for length in 0..30 {
            let truncated = Frame {
                body: sealed.body.slice(..length),
                ..sealed.clone()
            };
            assert_eq!(truncated.unsealed_with(&key), None);
        }
    }

    #[test]
    fn any_change_breaks_a_signature_but_a_broker_s_own_header() {
        let stored_keys = serde_json::to_string(&NodeKeys::generate()).unwrap();
        let keys: NodeKeys = serde_json::from_str(&stored_keys).unwrap();
        let serial = FrameSerial {
            run: 1,
            number: 2,
            directory_version: 3,
        };
        let mut signed = frame();
        signed.sign(&keys, serial);
        let with = |name: &str| {
            let mut frame = signed.clone();
            frame.headers.insert(name.into(), "1 9 3".into());
            frame
        };
        assert!(with("x-shovelled").is_signed_by(&keys.public()));
        assert_eq!(signed.serial(), Some(serial));
        assert!(!signed.is_signed_by(&NodeKeys::generate().public()));
        assert!(!frame().is_signed_by(&keys.public()));
        for changed in [
            with(SERIAL_HEADER),
            with("payload-at"),
            Frame {
                routing_key: "jx.grid".into(),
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
        assert!(keys.public().are_valid());
        assert!(!"A".repeat(86).parse::<PublicKeys>().unwrap().are_valid());
    }
}
