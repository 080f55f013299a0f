//! Type B and AFTN envelopes, and the `=HEADER` files of telex clients.

use std::borrow::Cow;

use serde::Serialize;
use towpath_wire::Address;

use crate::{Message, Problem, imp};

/// A line that is not blank, with its number.
pub(crate) type Line<'a> = (usize, Cow<'a, str>);

const END_OF_TEXT: char = '\u{3}';
const MOST_RECIPIENTS: usize = 1000;
/// Enough for any envelope, and to tell that the Cargo-IMP inside it is too long. XML needs only its first line.
const KEPT_LINES: usize = 2 * imp::MOST_FIELDS;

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
pub(crate) fn open<'a>(text: &'a str, message: &mut Message) -> Result<Vec<Line<'a>>, Problem> {
    let (framed, rest) = text.split_once(END_OF_TEXT).unwrap_or((text, ""));
    let lines = framed.split(if framed.contains('\n') { '\n' } else { '\r' });
    let lines = lines.map(|line| {
        line.trim_start_matches(char::is_control).trim_end_matches(|c: char| c.is_control() || c == ' ')
    });
    let mut later = (1..).zip(lines.map(Cow::from)).filter(|(_, line)| !line.is_empty());
    let mut lines = Vec::from_iter(later.by_ref().take(KEPT_LINES));
    if let Some((envelope, used)) = keyed(&mut lines).or_else(|| plain(&lines)) {
        if envelope.to.len() + envelope.misspelt.len() > MOST_RECIPIENTS {
            let cause = format!(
                "its envelope names more than {MOST_RECIPIENTS} recipients; send it to fewer at a time"
            );
            return Err(Problem::new(0, cause));
        }
        for word in &envelope.misspelt {
            message.warn(0, format!("{word} in the envelope is not an address"));
        }
        message.envelope = Some(envelope);
        lines.drain(..used);
    }
    let end = lines.iter().position(|(_, line)| line == "NNNN").unwrap_or(lines.len());
    let after_end = lines.drain(end..).chain(later).skip_while(|(_, line)| line != "NNNN").nth(1);
    message.has_sequel = after_end.is_some() || rest.contains(|c: char| c.is_alphanumeric() && c != 'N');
    lines.pop_if(|(_, line)| line == "=");
    let marks = lines.iter().take(10).take_while(|(_, line)| ["PDM", "COR"].contains(&line.as_ref())).count();
    Ok(lines.split_off(marks))
}

/// The envelope, and how many lines it takes.
fn plain(lines: &[Line]) -> Option<(Envelope, usize)> {
    let mut envelope = Envelope::default();
    for (used, (_, line)) in (1..).zip(lines.iter().take(10)) {
        let line = line.trim().to_ascii_uppercase();
        if used == 1 && fields!(&line, "ZCZC.*|[A-Z]{3}[0-9]{3,4}(?: [0-9]{6})?") == Some([]) {
            continue;
        }
        if let Some([type_b, aftn]) =
            fields!(&line, r"\.([A-Z0-9]{7})(?:[0-9]{6})?(?: .*)?|[0-9]{6} +([A-Z]{8})(?: .*)?")
        {
            envelope.network = if aftn.is_empty() { "type-b" } else { "aftn" };
            envelope.from = [type_b, aftn].concat().parse().ok();
            return (envelope.to.len() + envelope.misspelt.len() > 0).then_some((envelope, used));
        }
        let mut words = line.split_whitespace().peekable();
        if envelope.to.is_empty() && envelope.priority.is_none() {
            envelope.priority = words.next_if(|word| word.len() == 2).map(str::to_owned);
        }
        words.take(MOST_RECIPIENTS + 1).for_each(|word| envelope.add(word));
        if envelope.to.is_empty() && envelope.priority.is_none() {
            return None;
        }
    }
    None
}

/// The form in which a keyword such as `=ORIGIN` stands on a line before its value.
fn keyed(lines: &mut [Line]) -> Option<(Envelope, usize)> {
    let text = lines
        .iter()
        .take(100)
        .position(|(_, line)| line == "=TEXT")
        .filter(|_| lines[0].1.starts_with('='))?;
    let (mut envelope, mut keyword, mut kind) =
        (Envelope { network: "type-b", ..Envelope::default() }, "", String::new());
    for (_, line) in &lines[..text] {
        match keyword {
            _ if line.starts_with('=') => keyword = line,
            "=PRIORITY" => envelope.priority = Some(line.to_ascii_uppercase()),
            "=ORIGIN" => envelope.from = line.parse().ok(),
            "=SMI" => kind = line.to_string(),
            _ if keyword.starts_with("=DESTINATION") => {
                envelope.add(line.rsplit(',').next().unwrap_or_default())
            }
            _ => {}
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
