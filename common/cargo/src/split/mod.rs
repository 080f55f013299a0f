//! Finds where each message of a file begins.
//!
//! A wrong cut, or a missed one, would send text to a company that it is not meant for. So wherever the file could
//! be read in two ways, splitting fails.

mod lines;

use std::borrow::Cow;

use crate::{
    LARGEST, Problem, encoding,
    envelope::{self, MARKS},
    xml,
};
use lines::{Line, Lines, Start, UTF_8_MARK};
use towpath_wire::cause;

const MOST_MESSAGES: usize = 10_000;

/// The messages of a file, each with its own envelope and framing. Together they hold every byte of the file.
///
/// A file with one message, or one that does not start with a message, comes back whole.
pub fn split(bytes: &[u8]) -> Result<Vec<Cow<'_, [u8]>>, Problem> {
    if bytes.len() > LARGEST {
        return Ok(vec![bytes.into()]);
    }
    let Some(order) = encoding::utf_16(bytes) else {
        return Ok(cut(bytes)?.into_iter().map(Cow::from).collect());
    };
    let text = encoding::decode(bytes).text;
    let messages = cut(text.as_bytes())?;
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
fn cut(bytes: &[u8]) -> Result<Vec<&[u8]>, Problem> {
    let mut lines = Lines::of(bytes);
    // A framed message starts with a line end of its own. If the first one has that, so have the others.
    let unmarked = bytes.strip_prefix(UTF_8_MARK).unwrap_or(bytes);
    let lead = &unmarked[..unmarked
        .iter()
        .take_while(|byte| b"\r\n".contains(byte))
        .count()];
    let mut messages = Vec::new();
    let mut start = 0;
    while let Some(first) = lines.clone().next() {
        let Some(head) = Head::read(&mut lines)? else {
            if messages.is_empty() {
                break;
            }
            return Err(first.problem(cause!(
                "split-stray-line",
                "follows the end of a message, and starts no other"
            )));
        };
        let is_sound = head.read_text(&mut lines)?;
        let next = lines.clone().next();
        if !is_sound && (next.is_some() || !messages.is_empty()) {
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
        if messages.len() == MOST_MESSAGES {
            return Err(Problem::new(
                0,
                cause!(
                    "split-too-many",
                    "it holds more than {limit} messages",
                    limit = MOST_MESSAGES
                ),
            ));
        }
    }
    messages.push(&bytes[start..]);
    Ok(messages)
}

#[derive(Clone, Copy, PartialEq)]
enum Frame {
    None,
    /// From `ZCZC`, up to an `NNNN` that may be left out.
    Heading,
    /// From SOH to ETX.
    Control,
}

/// What the first lines of a message tell of where it can end.
struct Head {
    frame: Frame,
    has_envelope: bool,
    /// `None` for free text, which may quote other messages.
    kind: Option<&'static str>,
    is_broken_xml: bool,
}

impl Head {
    /// Takes the envelope and the type line, or the whole of an XML document. `None` if no message starts here.
    fn read(lines: &mut Lines) -> Result<Option<Self>, Problem> {
        let mut head = Self {
            frame: Frame::None,
            has_envelope: false,
            kind: None,
            is_broken_xml: false,
        };
        let Some(first) = lines.clone().next() else {
            return Ok(None);
        };
        let most = if first.text.starts_with('=') { 101 } else { 12 };
        let mut ahead = Vec::<Line>::new();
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
                head.frame = Frame::Control;
            } else if first.is_heading() {
                head.frame = Frame::Heading;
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
                head.kind = Line {
                    text: text.clone(),
                    ..*line
                }
                .first_kind();
                lines.next();
                return Ok(Some(head));
            }
        } else if first.has_soh {
            head.frame = Frame::Control;
        }
        let mut text = lines
            .clone()
            .take(10)
            .skip_while(|line| MARKS.contains(&line.text.as_ref()));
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
    fn read_text(&self, lines: &mut Lines) -> Result<bool, Problem> {
        let mut text = Text {
            head: self,
            addresses: None,
            mark: None,
            doubt: None,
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
                let is_bare_end =
                    |line: &Line| line.is_end() && ["", "NNNN"].contains(&line.text.as_ref());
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
        match text.doubt {
            Some(doubt) if !is_closed || self.frame == Frame::None => Err(doubt),
            _ => Ok(!self.is_broken_xml && (is_closed || self.frame != Frame::Control)),
        }
    }
}

/// Lines of addresses that have just been passed, which an origin line would show to be an envelope.
struct Addresses {
    start: Start,
    /// Whether they surely start there. Without a priority, an earlier line may be a word of the text.
    is_clear: bool,
    has_priority: bool,
}

/// The text of one message, as it is searched for the start of the next.
struct Text<'a> {
    head: &'a Head,
    addresses: Option<Addresses>,
    /// Where `PDM` or `COR` stood, if on the line before.
    mark: Option<Start>,
    /// What is safe only within a frame that is closed, since all in that is meant for its envelope's recipients.
    doubt: Option<Problem>,
    /// Whether a manifest's `LAST` or `CONT` has come. Until then, three letters alone are an airport.
    has_last_line: bool,
}

impl Text<'_> {
    /// Returns where the next message starts, if this line shows that.
    fn take(&mut self, line: &Line, lines: &Lines) -> Result<Option<Start>, Problem> {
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
            (Some(false), Some(earlier)) => Some(Addresses {
                is_clear: earlier.has_priority,
                ..earlier
            }),
            (Some(has_priority), _) => Some(Addresses {
                start: line.start(),
                is_clear: true,
                has_priority,
            }),
        };
        self.mark = MARKS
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
                let doubt = line.problem(cause!(
                    "split-other-envelope",
                    "starts a message that may not be meant for the envelope before it"
                ));
                // Fixed rules go by the type, so one envelope must not hold two.
                if kind != own_kind || kind == "XML" {
                    return Err(doubt);
                }
                self.has_last_line = false;
                self.doubt.get_or_insert(doubt);
                Ok(None)
            }
        }
    }

    fn take_envelope(
        &mut self,
        origin: &Line,
        addresses: Option<Addresses>,
    ) -> Result<Option<Start>, Problem> {
        if self.head.kind.is_none() {
            self.doubt.get_or_insert(origin.problem(cause!(
                "split-quoted-envelope",
                "is in an envelope that may be quoted, or may start a message"
            )));
            return Ok(None);
        }
        match addresses.filter(|addresses| addresses.is_clear) {
            Some(addresses) if self.head.frame == Frame::None => Ok(Some(addresses.start)),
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
fn follows_type_line(line: &Line) -> bool {
    fields!(
        &line.text,
        "(?:MBI/)?[0-9]{3}-?[0-9]{8}.*|[0-9]{1,2}/[A-Z0-9]{3,7}/.*"
    ) == Some([])
}
