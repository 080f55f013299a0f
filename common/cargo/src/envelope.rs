//! Separates a message from its telex envelope, which names the priority, the recipients and the
//! sender.
//!
//! Three forms are known: Type B (the airlines' network), AFTN (the aeronautical network), and the
//! `=HEADER` files that telex clients write.

use std::borrow::Cow;

use serde::Serialize;
use towpath_wire::{Address, Cause, cause};

use crate::diagnostics::Diagnostics;
use crate::limits::MAX_FIELDS;
use crate::problem::CargoProblem;

/// A line that is not blank, with its number in the file.
pub(crate) type NumberedLine<'a> = (usize, Cow<'a, str>);

const END_OF_TEXT: char = '\u{3}';
/// Marks that may stand before the type line: PDM for a possible duplicate, and COR for a
/// correction of an earlier message.
pub(crate) const RESEND_MARKS: [&str; 2] = ["PDM", "COR"];
const MAX_RECIPIENTS: usize = 1000;
/// Enough lines for any envelope, and to detect that the Cargo-IMP inside it is too long. Of XML
/// only the first line is needed here.
const MAX_KEPT_LINES: usize = 2 * MAX_FIELDS;

/// The addressing in front of a message.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct TelexEnvelope {
    /// `type-b` or `aftn`.
    pub network: &'static str,
    /// The priority code, such as `QU` or `FF`.
    pub priority: Option<String>,
    pub to: Vec<Address>,
    pub from: Option<Address>,
    /// Words that stand among the recipients but are not valid addresses.
    #[serde(skip)]
    pub misspelt: Vec<String>,
    /// Everything else that the envelope says, such as its time. No conversion carries this.
    #[serde(skip)]
    pub(crate) others: Vec<String>,
}

impl TelexEnvelope {
    fn add_recipient(&mut self, recipient: &str) {
        match recipient.parse() {
            Ok(address) => self.to.push(address),
            Err(_) => self.misspelt.push(format!("{recipient:.40}")),
        }
    }

    /// Counts the misspelt recipients too.
    fn recipient_count(&self) -> usize {
        self.to.len() + self.misspelt.len()
    }
}

/// Returns the envelope, if there is one, and the lines of the message inside it.
pub(crate) fn open<'a>(
    text: &'a str,
    diagnostics: &mut Diagnostics,
) -> Result<(Option<TelexEnvelope>, Vec<NumberedLine<'a>>), CargoProblem> {
    let (framed, rest) = text.split_once(END_OF_TEXT).unwrap_or((text, ""));
    let lines = framed.split(if framed.contains('\n') { '\n' } else { '\r' });
    let lines = lines.map(|line| {
        line.trim_start_matches(char::is_control)
            .trim_end_matches(|c: char| c.is_control() || c == ' ')
    });
    let mut later = (1..)
        .zip(lines.map(Cow::from))
        .filter(|(_, line)| !line.is_empty());
    let mut lines = Vec::from_iter(later.by_ref().take(MAX_KEPT_LINES));
    let mut envelope = None;
    if let Some((found, line_count)) = find(&mut lines) {
        check(&found, diagnostics)?;
        envelope = Some(found);
        lines.drain(..line_count);
    }

    // `NNNN` ends a telex, and a lone `=` may stand before it.
    let end = lines
        .iter()
        .position(|(_, line)| line == "NNNN")
        .unwrap_or(lines.len());
    let after_end = lines
        .drain(end..)
        .chain(later)
        .skip_while(|(_, line)| line != "NNNN")
        .nth(1);
    let has_text_after_frame = rest.contains(|c: char| c.is_alphanumeric() && c != 'N');
    diagnostics.has_more_messages = after_end.is_some() || has_text_after_frame;
    lines.pop_if(|(_, line)| line == "=");

    let leading_lines = lines.iter().take(10);
    let marks = Vec::from_iter(leading_lines.map_while(|(_, line)| resend_blocker(line.trim())));
    let body = lines.split_off(marks.len());
    diagnostics.blockers.extend(marks);
    Ok((envelope, body))
}

/// Enforces the limit on recipients, and records misspelt addresses and resend marks.
fn check(envelope: &TelexEnvelope, diagnostics: &mut Diagnostics) -> Result<(), CargoProblem> {
    if envelope.recipient_count() > MAX_RECIPIENTS {
        return Err(CargoProblem::of_file(cause!(
            "envelope-too-many-recipients",
            "its envelope names more than {limit} recipients; send it to fewer at a time",
            limit = MAX_RECIPIENTS
        )));
    }
    for word in &envelope.misspelt {
        diagnostics.warn(
            0,
            cause!(
                "envelope-not-an-address",
                "{word} in the envelope is not an address",
                word
            ),
        );
    }
    let words = envelope
        .others
        .iter()
        .flat_map(|other| other.split([' ', '/']));
    diagnostics
        .blockers
        .extend(words.filter_map(resend_blocker));
    Ok(())
}

/// If `word` marks a duplicate or a correction, returns why the message must not be converted:
/// without the mark, the recipient would take it for a new message.
fn resend_blocker(word: &str) -> Option<Cause> {
    let meaning = match word.to_ascii_uppercase().as_str() {
        "PDM" | "DUPE" => cause!("cargo-mark-duplicate", "a possible duplicate"),
        "COR" => cause!("cargo-mark-correction", "a correction"),
        _ => return None,
    };
    Some(cause!(
        "cargo-marked",
        "{word} marks it as {meaning}, and a converted message has no place for that",
        word,
        meaning
    ))
}

/// Returns the envelope at the start of `lines`, and how many lines it takes. For a `=HEADER` file,
/// this may rewrite one line into the message's missing type line.
pub(crate) fn find(lines: &mut [NumberedLine]) -> Option<(TelexEnvelope, usize)> {
    find_keyword_form(lines).or_else(|| find_address_form(lines))
}

/// Finds a Type B or AFTN envelope: an optional heading, lines of addresses, and an origin line.
fn find_address_form(lines: &[NumberedLine]) -> Option<(TelexEnvelope, usize)> {
    let mut envelope = TelexEnvelope::default();
    // The words of a title or remark above the envelope may look like addresses. In that case no
    // recipient is trusted, and the first line is reported as misspelt.
    let mut first_line = None;
    let mut is_under_text = false;
    for (used, (_, line)) in (1..).zip(lines.iter().take(10)) {
        let line = line.trim().to_ascii_uppercase();
        if used == 1 && fields!(&line, "ZCZC.*|[A-Z]{3}[0-9]{3,4}(?: [0-9]{6})?") == Some([]) {
            if line != "ZCZC" {
                envelope.others.push(format!("heading: {line:.200}"));
            }
            continue;
        }
        if let Some([type_b, aftn]) = fields!(
            &line,
            r"\.([A-Z0-9]{7})(?:[0-9]{6})?(?: .*)?|[0-9]{6} +([A-Z]{8})(?: .*)?"
        ) {
            envelope.network = if aftn.is_empty() { "type-b" } else { "aftn" };
            let sender = [type_b, aftn].concat();
            envelope.from = sender.parse().ok();
            let rest = line.replacen(&sender, "", 1);
            let rest = Vec::from_iter(rest.trim_start_matches('.').split_whitespace()).join(" ");
            if !rest.is_empty() {
                envelope.others.push(format!("origin line: {rest:.200}"));
            }
            if is_under_text {
                envelope.to.clear();
                envelope.misspelt = Vec::from_iter(first_line);
            }
            return (envelope.recipient_count() > 0).then_some((envelope, used));
        }
        let mut words = line.split_whitespace().peekable();
        let priority = words.next_if(|word| word.len() == 2).map(str::to_owned);
        for word in words.take(MAX_RECIPIENTS + 1) {
            envelope.add_recipient(word);
        }
        if first_line.is_none() {
            is_under_text = priority.is_none() && !envelope.misspelt.is_empty();
            first_line = Some(format!("{line:.40}"));
            envelope.priority = priority;
        } else {
            is_under_text |= priority.is_some();
        }
        if envelope.to.is_empty() && envelope.priority.is_none() {
            return None;
        }
    }
    None
}

/// Finds a `=HEADER` envelope, in which each keyword, such as `=ORIGIN`, stands on the line before
/// its value. `=TEXT` ends it.
fn find_keyword_form(lines: &mut [NumberedLine]) -> Option<(TelexEnvelope, usize)> {
    let text = lines
        .iter()
        .take(100)
        .position(|(_, line)| line == "=TEXT")
        .filter(|_| lines[0].1.starts_with('='))?;
    let mut envelope = TelexEnvelope {
        network: "type-b",
        ..TelexEnvelope::default()
    };
    let mut keyword = "";
    let mut kind = String::new();
    for (_, line) in &lines[..text] {
        match keyword {
            _ if line.starts_with('=') => keyword = line,
            "=PRIORITY" => envelope.priority = Some(line.to_ascii_uppercase()),
            "=ORIGIN" => envelope.from = line.parse().ok(),
            "=SMI" => kind = line.to_string(),
            _ if keyword.starts_with("=DESTINATION") => {
                envelope.add_recipient(line.rsplit(',').next().unwrap_or_default())
            }
            _ => envelope.others.push(format!("{keyword:.40}: {line:.200}")),
        }
    }
    // With the type under `=SMI`, the text may lack its type line, or have only the version there.
    match lines.get_mut(text + 1).map(|(_, first)| first) {
        Some(first) if first.starts_with(kind.split('/').next().unwrap_or_default()) => {}
        Some(first) if fields!(first, "/?[0-9]{1,2}") == Some([]) => {
            *first = format!("{kind}/{}", first.trim_start_matches('/')).into()
        }
        _ => {
            lines[text].1 = kind.into();
            return Some((envelope, text));
        }
    }
    Some((envelope, text + 1))
}
