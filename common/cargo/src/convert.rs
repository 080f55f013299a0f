//! From one format to the other.
//!
//! What was written is read again and compared with what was meant, so nothing is lost without being listed.

use std::{collections::BTreeMap, fmt, str::FromStr};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{from_str, value::RawValue};

use crate::{LARGEST, Message, Problem, TOO_LARGE, imp, model::Document, xml};

const MOST_DOCUMENTS: usize = 1000;
/// The bytes of all documents that one message makes.
const MOST_OUTPUT: usize = 4 * LARGEST;
const EMPTY: &str = "\"\"";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Imp,
    Xml,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().as_str() {
            "cargo-imp" => Ok(Self::Imp),
            "cargo-xml" => Ok(Self::Xml),
            _ => Err("choose cargo-imp or cargo-xml"),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Imp { "cargo-imp" } else { "cargo-xml" })
    }
}

#[derive(Debug, Serialize)]
pub struct Converted {
    /// An XFZB holds one house and an XFSU one consignment, so there can be several.
    pub documents: Vec<String>,
    /// What could not be carried.
    pub lost: Vec<String>,
}

impl Message {
    /// `None` for a type that is not known.
    pub fn format(&self) -> Option<Format> {
        self.document.as_ref().map(|(format, _)| *format)
    }

    /// A date without a year gets the one that is nearest to `now`.
    pub fn convert(&self, to: Format, now: DateTime<Utc>) -> Result<Converted, Problem> {
        if self.is_too_large {
            return Err(Problem::new(0, TOO_LARGE));
        }
        let Some((_, document)) = &self.document else {
            let what = self
                .kind
                .as_ref()
                .map_or("no message of a known type".into(), |kind| format!("of the type {kind}"));
            return Err(Problem::new(
                0,
                format!("it is {what}; only FFM, FWB, FHL and FSU, and their XML forms, are converted"),
            ));
        };
        if self.has_sequel {
            return Err(Problem::new(0, "it holds more than one message; put each in a file of its own"));
        }
        let documents = match to {
            Format::Imp => within_limits([imp::write(document)].into_iter())?,
            Format::Xml => within_limits(xml::write(document, self.envelope.as_ref(), now))?,
        };
        let mut written = None;
        for text in &documents {
            // Only a limit concerns a document as a whole.
            let unfit = |Problem { line, cause }| match line {
                0 => Problem::new(0, format!("once converted, {cause}")),
                _ => Problem::new(0, format!("it lacks something that the other format needs: {cause}")),
            };
            match (&mut written, Self::read(text.as_bytes()).map_err(unfit)?.document.map(|(_, part)| part)) {
                (Some(Document::Houses(all)), Some(Document::Houses(part))) => all.houses.extend(part.houses),
                (Some(Document::Status(all)), Some(Document::Status(part))) => {
                    all.reports.extend(part.reports)
                }
                (_, part) => written = part,
            }
        }
        let written =
            written.ok_or_else(|| Problem::new(0, "it holds nothing that the other format can carry"))?;
        let mut lost = self.unread.clone();
        let json = |document| serde_json::to_string(document).expect("the model is plain data");
        compare(&json(document), &json(&written), "", &mut lost);
        Ok(Converted { documents, lost })
    }
}

/// Stops at the first document that is past a limit.
fn within_limits(documents: impl ExactSizeIterator<Item = String>) -> Result<Vec<String>, Problem> {
    let refuse = |what: &str| Problem::new(0, format!("it would make {what}; send it in parts"));
    if documents.len() > MOST_DOCUMENTS {
        return Err(refuse(&format!("more than {MOST_DOCUMENTS} documents")));
    }
    let mut bytes = 0;
    let check = |text: String| {
        bytes += text.len();
        match text.len() {
            size if size > LARGEST => Err(refuse("a document of more than 8 MiB")),
            _ if bytes > MOST_OUTPUT => Err(refuse("more than 32 MiB of documents")),
            _ => Ok(text),
        }
    };
    documents.map(check).collect()
}

/// Lists what `meant` has and `written` does not. Both are JSON.
///
/// It is parsed a level at a time, and only where it differs: as a whole tree it would take ten times the memory.
fn compare(meant: &str, written: &str, place: &str, lost: &mut Vec<String>) {
    type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;
    fn or_null<'a>(part: Option<&&'a RawValue>) -> &'a str {
        part.map_or("null", |part| part.get())
    }
    let words = |json| {
        from_str(json)
            .ok()
            .map(|text: String| Vec::from_iter(text.split_whitespace()).join(" ").to_uppercase())
    };
    if [written, "null", "false", EMPTY].contains(&meant) {
        return;
    }
    match meant.as_bytes()[0] {
        b'{' => {
            let [fields, others]: [Fields; 2] =
                [meant, written].map(|json| from_str(json).unwrap_or_default());
            for (name, value) in fields {
                let place = format!("{place} {}", name.replace('_', " "));
                compare(value.get(), or_null(others.get(name)), &place, lost);
            }
        }
        b'[' => {
            let [items, others]: [Vec<&RawValue>; 2] =
                [meant, written].map(|json| from_str(json).unwrap_or_default());
            for (number, item) in items.iter().enumerate() {
                let place =
                    if items.len() > 1 { format!("{place} {}", number + 1) } else { place.to_owned() };
                compare(item.get(), or_null(others.get(number)), &place, lost);
            }
        }
        b'"' if words(meant) == words(written) => {}
        _ if ["null", EMPTY].contains(&written) => lost.push(format!("{}: {meant}", place.trim())),
        _ => lost.push(format!("{}: {meant} became {written}", place.trim())),
    }
}
