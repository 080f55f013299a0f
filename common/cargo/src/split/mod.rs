//! Finds where each message of a file begins.
//!
//! A wrong cut, or a missed one, would send text to a company that it is not meant for. So wherever the file could
//! be read in two ways, splitting fails.

mod lines;

use std::borrow::Cow;

use crate::{
    LARGEST, Problem, encoding,
    envelope::{self, RESEND_MARKS},
    xml,
};
use lines::{LineCursor, LineStart, ScannedLine, UTF_8_BOM};
use towpath_wire::cause;

const MAX_MESSAGES: usize = 10_000;

/// The messages of a file, each with its own envelope and framing. Together they hold every byte of the file.
///
/// A file with one message, or one that does not start with a message, comes back whole.
pub fn split(bytes: &[u8]) -> Result<Vec<Cow<'_, [u8]>>, Problem> {
    if bytes.len() > LARGEST {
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

/// `bytes` are in an encoding that has ASCII in it.
fn split_ascii_compatible(bytes: &[u8]) -> Result<Vec<&[u8]>, Problem> {
    let mut lines = LineCursor::of(bytes);
    // A framed message starts with a line end of its own. If the first one has that, so have the others.
    let unmarked = bytes.strip_prefix(UTF_8_BOM).unwrap_or(bytes);
    let lead = &unmarked[..unmarked
        .iter()
        .take_while(|byte| b"\r\n".contains(byte))
        .count()];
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
        let ends_properly = head.read_body(&mut lines)?;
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
            return Err(Problem::new(
                0,
                cause!(
                    "split-too-many",
                    "it holds more than {limit} messages",
                    limit = MAX_MESSAGES
                ),
            ));
        }
    }
    messages.push(&bytes[start..]);
    Ok(messages)
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    None,
    /// From `ZCZC`, up to an `NNNN` that may be left out.
    Heading,
    /// From SOH to ETX.
    Control,
}

/// What the first lines of a message tell of where it can end.
struct MessageHead {
    frame: Framing,
    has_envelope: bool,
    /// `None` for free text, which may quote other messages.
    kind: Option<&'static str>,
    is_broken_xml: bool,
}

impl MessageHead {
    /// Takes the envelope and the type line, or the whole of an XML document. `None` if no message starts here.
    fn read(lines: &mut LineCursor) -> Result<Option<Self>, Problem> {
        let mut head = Self {
            frame: Framing::None,
            has_envelope: false,
            kind: None,
            is_broken_xml: false,
        };
        let Some(first) = lines.clone().next() else {
            return Ok(None);
        };
        let most = if first.text.starts_with('=') { 101 } else { 12 };
        let mut ahead = Vec::<ScannedLine>::new();
        for line in lines.clone().take(most) {
            if ahead.last().is_some_and(|last| last.has_etx) {
                break;
            }
            ahead.push(line);
        }
        ahead.retain(|line| !line.text.is_empty());
        let mut texts = Vec::from_iter(ahead.iter().map(|line| (line.number, line.text.clone())));
        if let Some((_, used)) = envelope::find(&mut texts).filter(|(_, used)| *used > 0) {
            let envelope = &ahead[..used];
            let mut later = envelope
                .iter()
                .skip_while(|line| line.addresses().is_none())
                .skip(1);
            if let Some(second) = later.find(|line| line.addresses() == Some(true) || line.has_soh)
            {
                return Err(second.problem(cause!(
                    "split-nested-envelope",
                    "starts an envelope within an envelope"
                )));
            }
            if first.has_soh || envelope.iter().any(|line| line.has_soh) {
                head.frame = Framing::Control;
            } else if first.is_heading() {
                head.frame = Framing::Heading;
            }
            head.has_envelope = true;
            // The last line of the envelope is read again as text if the message ends with it.
            let last = &envelope[used - 1];
            lines.go_to(last.start());
            if !last.has_etx {
                lines.next();
            }
            // A `=HEADER` file may have its type under `=SMI`. `find` has then made a type line of it.
            if let Some(((_, text), line)) = texts.get(used).zip(ahead.get(used))
                && *text != line.text
            {
                head.kind = ScannedLine {
                    text: text.clone(),
                    ..*line
                }
                .first_kind();
                lines.next();
                return Ok(Some(head));
            }
        } else if first.has_soh {
            head.frame = Framing::Control;
        }
        let mut text = lines
            .clone()
            .take(10)
            .skip_while(|line| RESEND_MARKS.contains(&line.text.as_ref()));
        let Some(line) = text
            .next()
            .filter(|line| !head.has_envelope || !line.is_opening())
        else {
            return Ok(head.has_envelope.then_some(head));
        };
        if line.starts_xml(lines) {
            lines.go_to(line.start());
            head.kind = Some("XML");
            match xml::length(&lines.bytes[line.offset..]) {
                Some(length) => lines.advance(length),
                None => {
                    head.is_broken_xml = true;
                    lines.next();
                }
            }
        } else if let Some(kind) = line.first_kind() {
            head.kind = Some(kind);
            lines.go_to(line.start());
            lines.next();
        }
        Ok((head.has_envelope || head.kind.is_some()).then_some(head))
    }

    /// Takes the rest of the message. Returns whether it ends as its start promises.
    fn read_body(&self, lines: &mut LineCursor) -> Result<bool, Problem> {
        let mut text = BodyScanner {
            head: self,
            addresses: None,
            mark: None,
            ambiguity: None,
            has_last_line: false,
        };
        let mut is_closed = false;
        while let Some(line) = lines.next() {
            let next_message = if line.is_opening() {
                Some(line.start())
            } else {
                text.take(&line, lines)?
            };
            if let Some(start) = next_message {
                lines.go_to(start);
                break;
            }
            if line.is_end() {
                is_closed = true;
                // A message may end in both ways.
                let is_bare_end = |line: &ScannedLine| {
                    line.is_end() && ["", "NNNN"].contains(&line.text.as_ref())
                };
                while lines
                    .clone()
                    .next()
                    .is_some_and(|line| is_bare_end(&line) && !line.has_soh)
                {
                    lines.next();
                }
                break;
            }
        }
        match text.ambiguity {
            Some(ambiguity) if !is_closed || self.frame == Framing::None => Err(ambiguity),
            _ => Ok(!self.is_broken_xml && (is_closed || self.frame != Framing::Control)),
        }
    }
}

/// Lines of addresses that have just been passed, which an origin line would show to be an envelope.
struct AddressLines {
    start: LineStart,
    /// Whether they surely start there. Without a priority, an earlier line may be a word of the text.
    is_clear: bool,
    has_priority: bool,
}

/// The text of one message, as it is searched for the start of the next.
struct BodyScanner<'a> {
    head: &'a MessageHead,
    addresses: Option<AddressLines>,
    /// Where `PDM` or `COR` stood, if on the line before.
    mark: Option<LineStart>,
    /// What is safe only within a frame that is closed, since all in that is meant for its envelope's recipients.
    ambiguity: Option<Problem>,
    /// Whether a manifest's `LAST` or `CONT` has come. Until then, three letters alone are an airport.
    has_last_line: bool,
}

impl BodyScanner<'_> {
    /// Returns where the next message starts, if this line shows that.
    fn take(
        &mut self,
        line: &ScannedLine,
        lines: &LineCursor,
    ) -> Result<Option<LineStart>, Problem> {
        let addresses = self.addresses.take();
        let mark = self.mark.take();
        if let Some(is_sure) = line.origin()
            && (is_sure
                || addresses
                    .as_ref()
                    .is_some_and(|addresses| addresses.has_priority || line.text.starts_with('.')))
        {
            return self.take_envelope(line, addresses);
        }
        self.addresses = match (line.addresses(), addresses) {
            (None, _) => None,
            (Some(false), Some(earlier)) => Some(AddressLines {
                is_clear: earlier.has_priority,
                ..earlier
            }),
            (Some(has_priority), _) => Some(AddressLines {
                start: line.start(),
                is_clear: true,
                has_priority,
            }),
        };
        self.mark = RESEND_MARKS
            .contains(&line.text.as_ref())
            .then(|| mark.unwrap_or(line.start()));
        self.has_last_line |= ["LAST", "CONT"]
            .iter()
            .any(|word| line.text.eq_ignore_ascii_case(word));

        let Some(own_kind) = self.head.kind else {
            return Ok(None);
        };
        if line
            .text
            .as_bytes()
            .windows(4)
            .any(|four| matches!(four, [1..=255, 0, 1..=255, 0]))
        {
            return Err(line.problem(cause!(
                "split-utf16",
                "is in UTF-16, unlike the lines before it, and may start another message"
            )));
        }
        let may_be_airport = own_kind == "FFM" && !self.has_last_line && line.text.len() == 3;
        let is_own_root = self.head.is_broken_xml && !line.text.starts_with("<?xml");
        let kind = line.kind().filter(|_| !may_be_airport);
        let kind = kind.or_else(|| (!is_own_root && line.starts_xml(lines)).then_some("XML"));
        match kind {
            None if (line.ends_with_type()
                || (!may_be_airport && ["FWB", "FHL", "FFM"].contains(&line.text.as_ref())))
                && lines
                    .clone()
                    .next()
                    .is_some_and(|next| follows_type_line(&next)) =>
            {
                Err(line.problem(cause!(
                    "split-run-on",
                    "runs into the next message without a line end or a version"
                )))
            }
            None => Ok(None),
            Some(_) if !self.head.has_envelope => Ok(Some(mark.unwrap_or(line.start()))),
            Some(kind) => {
                let ambiguity = line.problem(cause!(
                    "split-other-envelope",
                    "starts a message that may not be meant for the envelope before it"
                ));
                // Fixed rules go by the type, so one envelope must not hold two.
                if kind != own_kind || kind == "XML" {
                    return Err(ambiguity);
                }
                self.has_last_line = false;
                self.ambiguity.get_or_insert(ambiguity);
                Ok(None)
            }
        }
    }

    fn take_envelope(
        &mut self,
        origin: &ScannedLine,
        addresses: Option<AddressLines>,
    ) -> Result<Option<LineStart>, Problem> {
        if self.head.kind.is_none() {
            self.ambiguity.get_or_insert(origin.problem(cause!(
                "split-quoted-envelope",
                "is in an envelope that may be quoted, or may start a message"
            )));
            return Ok(None);
        }
        match addresses.filter(|addresses| addresses.is_clear) {
            Some(addresses) if self.head.frame == Framing::None => Ok(Some(addresses.start)),
            Some(_) => Err(origin.problem(cause!(
                "split-second-envelope",
                "is in a second envelope within one frame"
            ))),
            None => Err(origin.problem(cause!(
                "split-envelope-start",
                "is an origin line, but where its envelope starts cannot be told"
            ))),
        }
    }
}

/// Whether it is shaped like the second line of a type that is looked into.
fn follows_type_line(line: &ScannedLine) -> bool {
    fields!(
        &line.text,
        "(?:MBI/)?[0-9]{3}-?[0-9]{8}.*|[0-9]{1,2}/[A-Z0-9]{3,7}/.*"
    ) == Some([])
}
