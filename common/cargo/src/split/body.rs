//! Finds where the text of a message ends, and refuses text that could be cut in two ways.

use towpath_wire::cause;

use super::head::{Framing, MessageHead};
use super::lines::{AddressLineKind, LineCursor, LineStart, OriginLineKind, ScannedLine};
use crate::envelope::RESEND_MARKS;
use crate::problem::CargoProblem;

/// Moves `lines` past the rest of the message that `head` began. Returns whether the message ends
/// properly: its XML is whole, and a frame that SOH opened is closed.
pub(super) fn skip(head: &MessageHead, lines: &mut LineCursor) -> Result<bool, CargoProblem> {
    let mut scanner = BodyScanner {
        head,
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
            scanner.scan(&line, lines)?
        };
        if let Some(start) = next_message {
            lines.go_to(start);
            break;
        }
        if line.is_end() {
            is_closed = true;
            skip_further_ends(lines);
            break;
        }
    }
    match scanner.ambiguity {
        Some(ambiguity) if !is_closed || head.frame == Framing::None => Err(ambiguity),
        _ => Ok(!head.is_broken_xml && (is_closed || head.frame != Framing::Control)),
    }
}

/// Skips the end marks that follow the first, since a message may end with both `NNNN` and ETX.
fn skip_further_ends(lines: &mut LineCursor) {
    let is_bare_end = |line: ScannedLine| {
        line.is_end() && !line.has_soh && ["", "NNNN"].contains(&line.text.as_ref())
    };
    while lines.clone().next().is_some_and(is_bare_end) {
        lines.next();
    }
}

/// Lines of addresses that were just passed. If an origin line follows, they are the start of the
/// next message's envelope.
struct AddressLines {
    start: LineStart,
    /// Whether the envelope surely starts at `start`. Without a priority, the first of several
    /// lines may still be a word of the text.
    is_clear: bool,
    has_priority: bool,
}

/// Searches the text of one message for the start of the next.
struct BodyScanner<'a> {
    head: &'a MessageHead,
    addresses: Option<AddressLines>,
    /// Where the `PDM` or `COR` marks began, if the line before was one.
    mark: Option<LineStart>,
    /// A place where another message may start. It is harmless only inside a frame that is closed,
    /// because everything in such a frame is meant for its envelope's recipients.
    ambiguity: Option<CargoProblem>,
    /// Whether a manifest's `LAST` or `CONT` has been seen. Until then, three letters alone are an
    /// airport.
    has_last_line: bool,
}

impl BodyScanner<'_> {
    /// Scans one line. Returns where the next message starts, if this line shows that.
    fn scan(
        &mut self,
        line: &ScannedLine,
        lines: &LineCursor,
    ) -> Result<Option<LineStart>, CargoProblem> {
        let addresses = self.addresses.take();
        let mark = self.mark.take();
        let is_origin = match line.origin() {
            None => false,
            Some(OriginLineKind::Certain) => true,
            Some(OriginLineKind::Possible) => addresses
                .as_ref()
                .is_some_and(|addresses| addresses.has_priority || line.text.starts_with('.')),
        };
        if is_origin {
            return self.scan_origin_line(line, addresses);
        }
        self.addresses = match (line.addresses(), addresses) {
            (None, _) => None,
            (Some(AddressLineKind::Plain), Some(earlier)) => Some(AddressLines {
                is_clear: earlier.has_priority,
                ..earlier
            }),
            (Some(kind), _) => Some(AddressLines {
                start: line.start(),
                is_clear: true,
                has_priority: kind == AddressLineKind::WithPriority,
            }),
        };
        self.mark = RESEND_MARKS
            .contains(&line.text.as_ref())
            .then(|| mark.unwrap_or(line.start()));
        self.has_last_line |= ["LAST", "CONT"]
            .iter()
            .any(|word| line.text.eq_ignore_ascii_case(word));

        match self.head.kind {
            Some(own_kind) => self.scan_for_type_line(own_kind, line, mark, lines),
            // Free text may quote any type line.
            None => Ok(None),
        }
    }

    /// Checks whether a line inside a message of the type `own_kind` starts another message. `mark`
    /// is where resend marks began just before this line.
    fn scan_for_type_line(
        &mut self,
        own_kind: &str,
        line: &ScannedLine,
        mark: Option<LineStart>,
        lines: &LineCursor,
    ) -> Result<Option<LineStart>, CargoProblem> {
        if looks_like_utf_16(line.text.as_bytes()) {
            return Err(line.problem(cause!(
                "split-utf16",
                "is in UTF-16, unlike the lines before it, and may start another message"
            )));
        }
        let may_be_airport = own_kind == "FFM" && !self.has_last_line && line.text.len() == 3;
        let is_own_root = self.head.is_broken_xml && !line.text.starts_with("<?xml");
        let kind = line.kind().filter(|_| !may_be_airport);
        let kind = kind.or_else(|| (!is_own_root && line.starts_xml(lines)).then_some("XML"));
        let is_bare_type = !may_be_airport && ["FWB", "FHL", "FFM"].contains(&line.text.as_ref());
        let second_line_follows = || {
            lines
                .clone()
                .next()
                .is_some_and(|next| follows_type_line(&next))
        };
        match kind {
            None if (line.ends_with_type() || is_bare_type) && second_line_follows() => Err(line
                .problem(cause!(
                    "split-run-on",
                    "runs into the next message without a line end or a version"
                ))),
            None => Ok(None),
            Some(_) if !self.head.has_envelope => Ok(Some(mark.unwrap_or(line.start()))),
            Some(kind) => {
                let ambiguity = line.problem(cause!(
                    "split-other-envelope",
                    "starts a message that may not be meant for the envelope before it"
                ));
                // Fixed rules match on the type, so one envelope must not hold two types.
                if kind != own_kind || kind == "XML" {
                    return Err(ambiguity);
                }
                self.has_last_line = false;
                self.ambiguity.get_or_insert(ambiguity);
                Ok(None)
            }
        }
    }

    /// Handles the origin line of another envelope, which began at `addresses`.
    fn scan_origin_line(
        &mut self,
        origin: &ScannedLine,
        addresses: Option<AddressLines>,
    ) -> Result<Option<LineStart>, CargoProblem> {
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

/// Whether the line looks like the second line of a type that this crate parses.
fn follows_type_line(line: &ScannedLine) -> bool {
    fields!(
        &line.text,
        "(?:MBI/)?[0-9]{3}-?[0-9]{8}.*|[0-9]{1,2}/[A-Z0-9]{3,7}/.*"
    ) == Some([])
}

/// Whether every other byte is zero somewhere, as in ASCII text that is encoded as UTF-16.
fn looks_like_utf_16(bytes: &[u8]) -> bool {
    bytes
        .windows(4)
        .any(|four| matches!(four, [1..=255, 0, 1..=255, 0]))
}
