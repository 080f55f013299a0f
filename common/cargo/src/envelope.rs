//! Type B and AFTN envelopes, and the `=HEADER` files of telex clients.

use std::borrow::Cow;

use serde::Serialize;
use towpath_wire::{Address, Cause, cause};

use crate::{Message, Problem, imp};

/// A line that is not blank, with its number.
pub(crate) type NumberedLine<'a> = (usize, Cow<'a, str>);

const END_OF_TEXT: char = '\u{3}';
/// Lines before the type line: a possible duplicate, and a correction of an earlier message.
pub(crate) const RESEND_MARKS: [&str; 2] = ["PDM", "COR"];
const MAX_RECIPIENTS: usize = 1000;
/// Enough for any envelope, and to tell that the Cargo-IMP inside it is too long. XML needs only its first line.
const MAX_KEPT_LINES: usize = 2 * imp::MAX_FIELDS;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Envelope {
    /// `type-b` or `aftn`.
    pub network: &'static str,
    /// Such as `QU` or `FF`.
    pub priority: Option<String>,
    pub to: Vec<Address>,
    pub from: Option<Address>,
    /// What stands among the recipients, and is no address.
    #[serde(skip)]
    pub misspelt: Vec<String>,
    /// All else that it says, such as its time. No conversion carries that.
    #[serde(skip)]
    pub(crate) others: Vec<String>,
}

impl Envelope {
    fn add(&mut self, recipient: &str) {
        match recipient.parse() {
            Ok(address) => self.to.push(address),
            Err(_) => self.misspelt.push(format!("{recipient:.40}")),
        }
    }
}

/// Notes the envelope, if there is one, and returns the lines inside it.
pub(crate) fn open<'a>(
    text: &'a str,
    message: &mut Message,
) -> Result<Vec<NumberedLine<'a>>, Problem> {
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
    if let Some((envelope, used)) = find(&mut lines) {
        if envelope.to.len() + envelope.misspelt.len() > MAX_RECIPIENTS {
            let cause = cause!(
                "envelope-too-many-recipients",
                "its envelope names more than {limit} recipients; send it to fewer at a time",
                limit = MAX_RECIPIENTS
            );
            return Err(Problem::new(0, cause));
        }
        for word in &envelope.misspelt {
            message.warn(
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
        message.blockers.extend(words.filter_map(resend_blocker));
        message.envelope = Some(envelope);
        lines.drain(..used);
    }
    let end = lines
        .iter()
        .position(|(_, line)| line == "NNNN")
        .unwrap_or(lines.len());
    let after_end = lines
        .drain(end..)
        .chain(later)
        .skip_while(|(_, line)| line != "NNNN")
        .nth(1);
    message.has_more_messages =
        after_end.is_some() || rest.contains(|c: char| c.is_alphanumeric() && c != 'N');
    lines.pop_if(|(_, line)| line == "=");
    let marks = Vec::from_iter(
        lines
            .iter()
            .take(10)
            .map_while(|(_, line)| resend_blocker(line.trim())),
    );
    let text = lines.split_off(marks.len());
    message.blockers.extend(marks);
    Ok(text)
}

/// A recipient that misses such a mark would take the message for a new one.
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

/// The envelope at the start of these lines, and how many of them it takes.
pub(crate) fn find(lines: &mut [NumberedLine]) -> Option<(Envelope, usize)> {
    find_keyword_form(lines).or_else(|| find_address_form(lines))
}

/// The form with address lines and an origin line.
fn find_address_form(lines: &[NumberedLine]) -> Option<(Envelope, usize)> {
    let mut envelope = Envelope::default();
    // Words of a title or remark above the envelope may be shaped like addresses.
    let mut first_line = None;
    let mut is_under_text = false;
    for (used, (_, line)) in (1..).zip(lines.iter().take(10)) {
        let line = line.trim().to_ascii_uppercase();
        if used == 1 && fields!(&line, "ZCZC.*|[A-Z]{3}[0-9]{3,4}(?: [0-9]{6})?") == Some([]) {
            envelope
                .others
                .extend((line != "ZCZC").then(|| format!("heading: {line:.200}")));
            continue;
        }
        if let Some([type_b, aftn]) = fields!(
            &line,
            r"\.([A-Z0-9]{7})(?:[0-9]{6})?(?: .*)?|[0-9]{6} +([A-Z]{8})(?: .*)?"
        ) {
            envelope.network = if aftn.is_empty() { "type-b" } else { "aftn" };
            envelope.from = [type_b, aftn].concat().parse().ok();
            let rest = line.replacen(&[type_b, aftn].concat(), "", 1);
            let rest = Vec::from_iter(rest.trim_start_matches('.').split_whitespace()).join(" ");
            envelope
                .others
                .extend((!rest.is_empty()).then(|| format!("origin line: {rest:.200}")));
            if is_under_text {
                envelope.to.clear();
                envelope.misspelt = Vec::from_iter(first_line);
            }
            return (envelope.to.len() + envelope.misspelt.len() > 0).then_some((envelope, used));
        }
        let mut words = line.split_whitespace().peekable();
        let priority = words.next_if(|word| word.len() == 2).map(str::to_owned);
        words
            .take(MAX_RECIPIENTS + 1)
            .for_each(|word| envelope.add(word));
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

/// The form in which a keyword such as `=ORIGIN` stands on a line before its value.
fn find_keyword_form(lines: &mut [NumberedLine]) -> Option<(Envelope, usize)> {
    let text = lines
        .iter()
        .take(100)
        .position(|(_, line)| line == "=TEXT")
        .filter(|_| lines[0].1.starts_with('='))?;
    let (mut envelope, mut keyword, mut kind) = (
        Envelope {
            network: "type-b",
            ..Envelope::default()
        },
        "",
        String::new(),
    );
    for (_, line) in &lines[..text] {
        match keyword {
            _ if line.starts_with('=') => keyword = line,
            "=PRIORITY" => envelope.priority = Some(line.to_ascii_uppercase()),
            "=ORIGIN" => envelope.from = line.parse().ok(),
            "=SMI" => kind = line.to_string(),
            _ if keyword.starts_with("=DESTINATION") => {
                envelope.add(line.rsplit(',').next().unwrap_or_default())
            }
            _ => envelope.others.push(format!("{keyword:.40}: {line:.200}")),
        }
    }
    // The text may lack its type line, or have only the version left of it.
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
