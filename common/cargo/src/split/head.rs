//! Reads the start of a message in a file: its framing, its envelope and its type line.

use towpath_wire::cause;

use super::lines::{AddressLineKind, LineCursor, ScannedLine};
use crate::envelope::{self, RESEND_MARKS};
use crate::problem::CargoProblem;
use crate::xml;

/// What the first lines of a message say about where it can end.
pub(super) struct MessageHead {
    pub(super) frame: Framing,
    pub(super) has_envelope: bool,
    /// The type, or `None` for free text, which may quote other messages.
    pub(super) kind: Option<&'static str>,
    pub(super) is_broken_xml: bool,
}

/// The marks that enclose a message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    None,
    /// From `ZCZC`, up to an `NNNN` that may be left out.
    Heading,
    /// From SOH to ETX.
    Control,
}

impl MessageHead {
    /// Moves `lines` past the envelope and the type line, or past a whole XML document. Returns
    /// `None` if no message starts here.
    pub(super) fn read(lines: &mut LineCursor) -> Result<Option<Self>, CargoProblem> {
        let mut head = Self {
            frame: Framing::None,
            has_envelope: false,
            kind: None,
            is_broken_xml: false,
        };
        let Some(first) = lines.clone().next() else {
            return Ok(None);
        };
        let ahead = possible_envelope_lines(&first, lines);
        let mut texts = Vec::from_iter(ahead.iter().map(|line| (line.number, line.text.clone())));
        if let Some((_, used)) = envelope::find(&mut texts).filter(|(_, used)| *used > 0) {
            let envelope = &ahead[..used];
            refuse_nested_envelope(envelope)?;
            if first.has_soh || envelope.iter().any(|line| line.has_soh) {
                head.frame = Framing::Control;
            } else if first.is_heading() {
                head.frame = Framing::Heading;
            }
            head.has_envelope = true;
            // If the message ends with the envelope's last line, that line is read again as text,
            // so that the end is seen.
            let last = &envelope[used - 1];
            lines.go_to(last.start());
            if !last.has_etx {
                lines.next();
            }
            // A `=HEADER` file may have its type under `=SMI`. `envelope::find` has then rewritten
            // a line into the type line.
            if let Some(((_, text), line)) = texts.get(used).zip(ahead.get(used))
                && *text != line.text
            {
                let type_line = ScannedLine {
                    text: text.clone(),
                    ..*line
                };
                head.kind = type_line.first_kind();
                lines.next();
                return Ok(Some(head));
            }
        } else if first.has_soh {
            head.frame = Framing::Control;
        }
        head.read_type(lines);
        Ok((head.has_envelope || head.kind.is_some()).then_some(head))
    }

    /// Notes the type, and moves `lines` past the type line or the XML document. For free text,
    /// `lines` stays where it is.
    fn read_type(&mut self, lines: &mut LineCursor) {
        let first_line = lines
            .clone()
            .take(10)
            .find(|line| !RESEND_MARKS.contains(&line.text.as_ref()));
        let Some(line) = first_line else { return };
        if self.has_envelope && line.is_opening() {
            return;
        }
        if line.starts_xml(lines) {
            lines.go_to(line.start());
            self.kind = Some("XML");
            match xml::length(&lines.bytes[line.offset..]) {
                Some(length) => lines.advance(length),
                None => {
                    self.is_broken_xml = true;
                    lines.next();
                }
            }
        } else if let Some(kind) = line.first_kind() {
            self.kind = Some(kind);
            lines.go_to(line.start());
            lines.next();
        }
    }
}

/// Looks ahead as far as an envelope can reach, but not past the end of a frame.
fn possible_envelope_lines<'a>(
    first: &ScannedLine,
    lines: &LineCursor<'a>,
) -> Vec<ScannedLine<'a>> {
    let max_lines = if first.text.starts_with('=') { 101 } else { 12 };
    let mut ahead = Vec::<ScannedLine>::new();
    for line in lines.clone().take(max_lines) {
        if ahead.last().is_some_and(|last| last.has_etx) {
            break;
        }
        ahead.push(line);
    }
    ahead.retain(|line| !line.text.is_empty());
    ahead
}

/// Fails if a priority or a new frame follows the envelope's first line of addresses.
fn refuse_nested_envelope(envelope: &[ScannedLine]) -> Result<(), CargoProblem> {
    let second = envelope
        .iter()
        .skip_while(|line| line.addresses().is_none())
        .skip(1)
        .find(|line| line.addresses() == Some(AddressLineKind::WithPriority) || line.has_soh);
    match second {
        Some(line) => Err(line.problem(cause!(
            "split-nested-envelope",
            "starts an envelope within an envelope"
        ))),
        None => Ok(()),
    }
}
