//! Splits a file into the messages that it holds.
//!
//! A wrong cut, or a missed one, would send text to a company that it is not meant for. So
//! splitting fails wherever the file could be read in two ways.
//!
//! For each message, `head` reads the envelope and the type, and `body` then searches for the end.
//! Both work on the lines that `lines` classifies.

mod body;
mod head;
mod lines;

use std::borrow::Cow;

use head::MessageHead;
use lines::{LineCursor, UTF_8_BOM};
use towpath_wire::cause;

use crate::encoding;
use crate::limits::MAX_CARGO_BYTES;
use crate::problem::CargoProblem;

const MAX_MESSAGES: usize = 10_000;

/// Returns the messages of a file, each with its own envelope and framing. Together they hold every
/// byte of the file.
///
/// A file is returned whole if it holds one message, does not start with a message, or is too large
/// to be parsed.
pub fn split(bytes: &[u8]) -> Result<Vec<Cow<'_, [u8]>>, CargoProblem> {
    if bytes.len() > MAX_CARGO_BYTES {
        return Ok(vec![bytes.into()]);
    }
    let Some(order) = encoding::utf_16(bytes) else {
        return Ok(split_ascii_compatible(bytes)?
            .into_iter()
            .map(Cow::from)
            .collect());
    };
    let text = encoding::decode(bytes).text;
    let messages = split_ascii_compatible(text.as_bytes())?;
    if messages.len() == 1 {
        return Ok(vec![bytes.into()]);
    }
    // Each message needs a byte order mark of its own.
    let mark: &[u8] = if order == encoding_rs::UTF_16LE {
        &[0xff, 0xfe]
    } else {
        &[0xfe, 0xff]
    };
    let mut rest = bytes.strip_prefix(mark).unwrap_or(bytes);
    let original_of = |message: &[u8]| {
        let size = 2 * String::from_utf8_lossy(message).encode_utf16().count();
        let own = rest.split_off(..size.min(rest.len())).unwrap_or_default();
        Cow::from([mark, own.strip_prefix(mark).unwrap_or(own)].concat())
    };
    Ok(messages.into_iter().map(original_of).collect())
}

/// Splits bytes in an encoding, such as UTF-8 or GBK, in which ASCII characters keep their values.
fn split_ascii_compatible(bytes: &[u8]) -> Result<Vec<&[u8]>, CargoProblem> {
    let mut lines = LineCursor::of(bytes);
    // A framed message may start with line ends of its own. If the first message does, then the
    // same line ends before a later frame belong to that frame.
    let unmarked = bytes.strip_prefix(UTF_8_BOM).unwrap_or(bytes);
    let lead_length = unmarked
        .iter()
        .take_while(|byte| b"\r\n".contains(byte))
        .count();
    let lead = &unmarked[..lead_length];
    let mut messages = Vec::new();
    let mut start = 0;
    while let Some(first) = lines.clone().next() {
        let Some(head) = MessageHead::read(&mut lines)? else {
            if messages.is_empty() {
                break;
            }
            return Err(first.problem(cause!(
                "split-stray-line",
                "follows the end of a message, and starts no other"
            )));
        };
        let ends_properly = body::skip(&head, &mut lines)?;
        let next = lines.clone().next();
        if !ends_properly && (next.is_some() || !messages.is_empty()) {
            return Err(first.problem(cause!(
                "split-no-end",
                "starts a message that has no proper end"
            )));
        }
        let Some(next) = next else { break };
        let message = &bytes[start..next.offset];
        let message = message
            .strip_suffix(lead)
            .filter(|_| next.has_soh)
            .unwrap_or(message);
        start += message.len();
        messages.push(message);
        if messages.len() == MAX_MESSAGES {
            return Err(CargoProblem::of_file(cause!(
                "split-too-many",
                "it holds more than {limit} messages",
                limit = MAX_MESSAGES
            )));
        }
    }
    messages.push(&bytes[start..]);
    Ok(messages)
}
