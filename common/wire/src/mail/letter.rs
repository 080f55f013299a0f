//! Letters as they travel: many small ones in one packet, or a large one in many.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FileName, LetterId, Line};
use crate::{Cause, Hash, Invalid, MAX_PACKET, Packet, cause};

/// How many letters one may have to come after.
pub const MOST_PREDECESSORS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Letters {
    #[serde(flatten)]
    pub line: Line,
    items: Vec<RawLetterPart>,
    /// The bytes of the items that have no `content`, end to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) packet: Option<Packet>,
}

/// Asks the recipient to say when it has read this far. Whatever has no receipt by then was lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Roll {
    #[serde(flatten)]
    pub line: Line,
    #[serde(rename = "mark")]
    pub mark: i64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Heading {
    pub id: LetterId,
    pub name: FileName,
    pub size: u64,
    pub hash: Hash,
    pub deadline: Option<DateTime<Utc>>,
    /// Letters of the same sender that must be delivered first.
    pub after: Vec<LetterId>,
}

/// Some of a letter's bytes, or all.
#[derive(Debug, Clone, PartialEq)]
pub struct Piece {
    pub heading: Heading,
    pub offset: u64,
    pub bytes: Bytes,
}

impl Piece {
    pub fn is_whole(&self) -> bool {
        self.bytes.len() as u64 == self.heading.size
    }

    /// No fewer bytes than this takes in a message.
    pub fn weight(&self) -> usize {
        let Heading { name, after, .. } = &self.heading;
        320 + name.as_bytes().len() * 5 + after.len() * 67 + self.bytes.len()
    }
}

/// A piece as JSON spells it.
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

impl Letters {
    pub fn new(line: Line, pieces: Vec<Piece>) -> Self {
        let bytes = Vec::from_iter(pieces.iter().map(|piece| &piece.bytes[..])).concat();
        let items = pieces.into_iter().map(
            |Piece {
                 heading,
                 offset,
                 bytes,
             }| {
                let Heading {
                    id,
                    name,
                    size,
                    hash,
                    deadline,
                    after,
                } = heading;
                let (size, blake3, length) = (Some(size), Some(hash), bytes.len());
                RawLetterPart {
                    id,
                    name,
                    content: None,
                    size,
                    blake3,
                    offset,
                    length,
                    deadline,
                    after,
                }
            },
        );
        Self {
            line,
            items: items.collect(),
            packet: Some(Packet::new(bytes.into(), true)),
        }
    }

    /// `None` if the packet was damaged on the way. An error is a mistake of the sender's.
    pub fn open(self) -> Option<Result<Vec<Piece>, Invalid>> {
        let bytes = self.packet.map_or(Some(Ok(Bytes::new())), |packet| {
            packet.unpack_if_intact(MAX_PACKET)
        })?;
        Some(bytes.and_then(|mut rest| {
            self.items
                .into_iter()
                .map(|item| item.open(&mut rest))
                .collect()
        }))
    }
}

impl RawLetterPart {
    fn open(self, rest: &mut Bytes) -> Result<Piece, Invalid> {
        let Self {
            id,
            name,
            content,
            size,
            blake3,
            offset,
            length,
            deadline,
            after,
        } = self;
        let refuse =
            |why: Cause| Invalid(cause!("letter-malformed", "the letter {id} {why}", id, why));
        if after.len() > MOST_PREDECESSORS {
            return Err(refuse(cause!(
                "letter-too-many-predecessors",
                "has more than {limit} ids in `after`",
                limit = MOST_PREDECESSORS
            )));
        }
        let (bytes, size, hash) = match (content, size.zip(blake3)) {
            (Some(text), _) => {
                let bytes = BASE64_STANDARD.decode(text).map_err(|_| {
                    refuse(cause!(
                        "letter-not-base64",
                        "has `content` that is not base64"
                    ))
                })?;
                let (size, hash) = (
                    size.unwrap_or(bytes.len() as u64),
                    blake3.unwrap_or(Hash::of(&bytes)),
                );
                (bytes.into(), size, hash)
            }
            (None, Some((size, hash))) if length <= rest.len() => {
                (rest.split_to(length), size, hash)
            }
            (None, _) => return Err(refuse(cause!("letter-without-content", "has no `content`"))),
        };
        if offset.saturating_add(bytes.len() as u64) > size.min(i64::MAX as u64) {
            return Err(refuse(cause!(
                "letter-longer-than-size",
                "is longer than its `size`"
            )));
        }
        let piece = Piece {
            heading: Heading {
                id: id.clone(),
                name,
                size,
                hash,
                deadline,
                after,
            },
            offset,
            bytes,
        };
        if piece.is_whole() && Hash::of(&piece.bytes) != hash {
            return Err(refuse(cause!(
                "letter-hash-differs",
                "does not match its `blake3`"
            )));
        }
        Ok(piece)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Body, Frame, Message, decode, encode};

    fn line() -> Line {
        Line {
            from: "pekfmxh".parse().unwrap(),
            address: "CTUFMXH".parse().unwrap(),
            urgent: true,
        }
    }

    fn opened(frame: &Frame) -> Option<Result<Vec<Piece>, Invalid>> {
        let Body::Letters(letters) = decode(frame).unwrap().body else {
            panic!("no letters")
        };
        letters.open()
    }

    #[test]
    fn letters_share_a_compressed_packet_and_damage_is_seen() {
        let pieces = Vec::from_iter([b"FWB/17 ".repeat(500), Vec::new(), vec![0xff]].map(
            |bytes| {
                let (id, name) = (LetterId::of(&[&bytes]), FileName::new(&[0xff; 255]));
                let (size, hash, deadline) =
                    (bytes.len() as u64, Hash::of(&bytes), Some(Utc::now()));
                let heading = Heading {
                    after: vec![id.clone()],
                    id,
                    name,
                    size,
                    hash,
                    deadline,
                };
                Piece {
                    heading,
                    offset: 0,
                    bytes: bytes.into(),
                }
            },
        ));
        let body = Body::Letters(Letters::new(line(), pieces.clone()));
        let mut frame = encode(&Message::new("pek".parse().unwrap(), None, body)).unwrap();
        assert_eq!(frame.key, "pek.CTUFMXH.urgent");
        assert!(frame.body.len() < pieces.iter().map(Piece::weight).sum::<usize>() - 3000);
        assert_eq!(opened(&frame), Some(Ok(pieces)));
        frame.body.truncate(frame.body.len() - 1);
        assert_eq!(opened(&frame), None);
    }

    #[test]
    fn a_packet_past_its_limit_is_the_sender_s_mistake_and_no_damage() {
        let open = |size: u32| {
            let packet = Some(Packet::new(vec![7; size as usize].into(), true));
            Letters {
                line: line(),
                items: Vec::new(),
                packet,
            }
            .open()
            .unwrap()
        };
        assert_eq!(open(MAX_PACKET), Ok(Vec::new()));
        assert!(
            open(MAX_PACKET + 1)
                .unwrap_err()
                .to_string()
                .contains("more than 1044480 bytes")
        );
    }

    #[test]
    fn a_program_need_only_give_id_name_and_content() {
        let open = |more: Value| {
            let mut item = json!({"id": "1", "name": "a.txt", "content": "aGk="});
            item.as_object_mut()
                .unwrap()
                .extend(more.as_object().unwrap().clone());
            let letters = json!({"from": "PEKFMXH", "address": "ctufmxh", "items": [item]});
            serde_json::from_value::<Letters>(letters)
                .unwrap()
                .open()
                .unwrap()
        };
        assert!(open(json!({})).unwrap()[0].is_whole());
        assert!(open(json!({"after": vec!["0"; MOST_PREDECESSORS]})).is_ok());
        for (more, cause) in [
            (
                json!({"after": vec!["0"; MOST_PREDECESSORS + 1]}),
                "more than 1000 ids",
            ),
            (json!({"content": "?"}), "not base64"),
            (json!({"content": null}), "no `content`"),
            (json!({"size": 1}), "longer than"),
            (json!({"offset": u64::MAX, "size": u64::MAX}), "longer than"),
            (json!({"blake3": Hash::default()}), "does not match"),
        ] {
            assert!(open(more).unwrap_err().to_string().contains(cause));
        }
    }
}
