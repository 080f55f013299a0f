//! Letters as they travel. Many small letters share one message, and a large one is split over
//! many.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FileName, LetterId, MailRoute};
use crate::{Cause, Hash, InvalidValue, MAX_PACKET_BYTES, Packet, cause};

/// The most letters that one letter can be ordered after.
pub const MAX_PREDECESSORS: usize = 1000;

/// Some letters, or parts of letters, on one route.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LetterBatch {
    #[serde(flatten)]
    pub route: MailRoute,
    items: Vec<RawLetterPart>,
    /// The concatenated bytes of the items that have no `content`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) packet: Option<Packet>,
}

/// A probe that follows letters through their queue. The recipient answers when it has read this
/// far, so any earlier letter without a receipt was lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryProbe {
    #[serde(flatten)]
    pub route: MailRoute,
    /// Identifies the probe. The answer repeats it.
    #[serde(rename = "mark")]
    pub probe_id: i64,
}

/// Describes a whole letter. Each of its parts carries this.
#[derive(Debug, Clone, PartialEq)]
pub struct LetterHeader {
    pub id: LetterId,
    pub name: FileName,
    pub size: u64,
    pub hash: Hash,
    pub deadline: Option<DateTime<Utc>>,
    /// Letters of the same sender that must be delivered first.
    pub predecessors: Vec<LetterId>,
}

/// A range of a letter's bytes, which may be all of them.
#[derive(Debug, Clone, PartialEq)]
pub struct LetterPart {
    pub header: LetterHeader,
    pub offset: u64,
    pub bytes: Bytes,
}

impl LetterPart {
    /// Whether this part is the whole letter.
    pub fn is_whole(&self) -> bool {
        self.bytes.len() as u64 == self.header.size
    }

    /// An upper bound for the bytes that this part takes in a message.
    pub fn max_encoded_size(&self) -> usize {
        let LetterHeader {
            name,
            predecessors: after,
            ..
        } = &self.header;
        320 + name.as_bytes().len() * 5 + after.len() * 67 + self.bytes.len()
    }
}

/// A letter, or a part of one, as JSON spells it. A program only has to give `id`, `name` and
/// `content`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct RawLetterPart {
    id: LetterId,
    #[serde(flatten)]
    name: FileName,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    size: Option<u64>,
    blake3: Option<Hash>,
    #[serde(default)]
    offset: u64,
    #[serde(default)]
    length: usize,
    #[serde(default, deserialize_with = "crate::time::optional")]
    deadline: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    after: Vec<LetterId>,
}

impl LetterBatch {
    /// Puts the bytes of all parts into one packet, which is compressed if that helps.
    pub fn new(line: MailRoute, parts: Vec<LetterPart>) -> Self {
        let bytes = Vec::from_iter(parts.iter().map(|part| &part.bytes[..])).concat();
        Self {
            route: line,
            items: parts.into_iter().map(RawLetterPart::from).collect(),
            packet: Some(Packet::new(bytes.into(), true)),
        }
    }

    /// Checks and returns the parts. Returns `None` if the packet was damaged on the way. An error
    /// means that the sender made a mistake.
    pub fn into_parts(self) -> Option<Result<Vec<LetterPart>, InvalidValue>> {
        let unpacked = match self.packet {
            Some(packet) => packet.unpack_if_intact(MAX_PACKET_BYTES)?,
            None => Ok(Bytes::new()),
        };
        let parts = unpacked.and_then(|mut payload| {
            let items = self.items.into_iter();
            items.map(|item| item.into_part(&mut payload)).collect()
        });
        Some(parts)
    }
}

/// Describes a part whose bytes travel in the packet.
impl From<LetterPart> for RawLetterPart {
    fn from(part: LetterPart) -> Self {
        let header = part.header;
        Self {
            id: header.id,
            name: header.name,
            content: None,
            size: Some(header.size),
            blake3: Some(header.hash),
            offset: part.offset,
            length: part.bytes.len(),
            deadline: header.deadline,
            after: header.predecessors,
        }
    }
}

impl RawLetterPart {
    /// Checks the part. Unless it has `content`, its bytes are taken from the front of `payload`.
    fn into_part(self, payload: &mut Bytes) -> Result<LetterPart, InvalidValue> {
        let malformed = |why: Cause| {
            InvalidValue(cause!(
                "letter-malformed",
                "the letter {id} {why}",
                id = self.id,
                why
            ))
        };
        if self.after.len() > MAX_PREDECESSORS {
            return Err(malformed(cause!(
                "letter-too-many-predecessors",
                "has more than {limit} ids in `after`",
                limit = MAX_PREDECESSORS
            )));
        }
        let bytes = self.take_bytes(payload).map_err(malformed)?;
        // Only a part with `content` can lack these two.
        let size = self.size.unwrap_or(bytes.len() as u64);
        let hash = self.blake3.unwrap_or_else(|| Hash::of(&bytes));
        let end = self.offset.saturating_add(bytes.len() as u64);
        if end > size.min(i64::MAX as u64) {
            return Err(malformed(cause!(
                "letter-longer-than-size",
                "is longer than its `size`"
            )));
        }
        let is_whole = bytes.len() as u64 == size;
        if is_whole && Hash::of(&bytes) != hash {
            return Err(malformed(cause!(
                "letter-hash-differs",
                "does not match its `blake3`"
            )));
        }
        let header = LetterHeader {
            id: self.id,
            name: self.name,
            size,
            hash,
            deadline: self.deadline,
            predecessors: self.after,
        };
        Ok(LetterPart {
            header,
            offset: self.offset,
            bytes,
        })
    }

    fn take_bytes(&self, payload: &mut Bytes) -> Result<Bytes, Cause> {
        if let Some(base64) = &self.content {
            let decoded = BASE64_STANDARD.decode(base64).map(Bytes::from);
            return decoded
                .map_err(|_| cause!("letter-not-base64", "has `content` that is not base64"));
        }
        if self.size.is_none() || self.blake3.is_none() || self.length > payload.len() {
            return Err(cause!("letter-without-content", "has no `content`"));
        }
        Ok(payload.split_to(self.length))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Body, Frame, Message, decode, encode};

    fn line() -> MailRoute {
        MailRoute {
            from: "pekfmxh".parse().unwrap(),
            address: "CTUFMXH".parse().unwrap(),
            urgent: true,
        }
    }

    fn opened(frame: &Frame) -> Option<Result<Vec<LetterPart>, InvalidValue>> {
        let Body::Letters(letters) = decode(frame).unwrap().body else {
            panic!("no letters")
        };
        letters.into_parts()
    }

    fn whole_letter(bytes: Vec<u8>) -> LetterPart {
        let id = LetterId::of(&[&bytes]);
        let header = LetterHeader {
            predecessors: vec![id.clone()],
            id,
            name: FileName::new(&[0xff; 255]),
            size: bytes.len() as u64,
            hash: Hash::of(&bytes),
            deadline: Some(Utc::now()),
        };
        LetterPart {
            header,
            offset: 0,
            bytes: bytes.into(),
        }
    }

    #[test]
    fn letters_share_a_compressed_packet_and_damage_is_seen() {
        let contents = [b"FWB/17 ".repeat(500), Vec::new(), vec![0xff]];
        let parts = Vec::from(contents.map(whole_letter));
        let body = Body::Letters(LetterBatch::new(line(), parts.clone()));
        let mut frame = encode(&Message::new("pek".parse().unwrap(), None, body)).unwrap();
        assert_eq!(frame.routing_key, "pek.CTUFMXH.urgent");
        assert!(
            frame.body.len()
                < parts
                    .iter()
                    .map(LetterPart::max_encoded_size)
                    .sum::<usize>()
                    - 3000
        );
        assert_eq!(opened(&frame), Some(Ok(parts)));
        frame.body.truncate(frame.body.len() - 1);
        assert_eq!(opened(&frame), None);
    }

    #[test]
    fn a_packet_past_its_limit_is_the_sender_s_mistake_and_no_damage() {
        let open = |size: u32| {
            let packet = Some(Packet::new(vec![7; size as usize].into(), true));
            LetterBatch {
                route: line(),
                items: Vec::new(),
                packet,
            }
            .into_parts()
            .unwrap()
        };
        assert_eq!(open(MAX_PACKET_BYTES), Ok(Vec::new()));
        assert!(
            open(MAX_PACKET_BYTES + 1)
                .unwrap_err()
                .to_string()
                .contains("more than 1044480 bytes")
        );
    }

    #[test]
    fn a_program_need_only_give_id_name_and_content() {
        let open = |overrides: Value| {
            let mut item = json!({"id": "1", "name": "a.txt", "content": "aGk="});
            item.as_object_mut()
                .unwrap()
                .extend(overrides.as_object().unwrap().clone());
            let letters = json!({"from": "PEKFMXH", "address": "ctufmxh", "items": [item]});
            serde_json::from_value::<LetterBatch>(letters)
                .unwrap()
                .into_parts()
                .unwrap()
        };
        assert!(open(json!({})).unwrap()[0].is_whole());
        assert!(open(json!({"after": vec!["0"; MAX_PREDECESSORS]})).is_ok());
        for (overrides, cause) in [
            (
                json!({"after": vec!["0"; MAX_PREDECESSORS + 1]}),
                "more than 1000 ids",
            ),
            (json!({"content": "?"}), "not base64"),
            (json!({"content": null}), "no `content`"),
            (json!({"size": 1}), "longer than"),
            (json!({"offset": u64::MAX, "size": u64::MAX}), "longer than"),
            (json!({"blake3": Hash::default()}), "does not match"),
        ] {
            assert!(open(overrides).unwrap_err().to_string().contains(cause));
        }
    }
}
