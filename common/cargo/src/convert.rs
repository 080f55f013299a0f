//! From one format to the other.
//!
//! What was written is read again and compared with what was meant, so nothing is lost without being listed.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Message, Problem, imp, model::Document, xml};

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
            Format::Imp => vec![imp::write(document)],
            Format::Xml => xml::write(document, self.envelope.as_ref(), now),
        };
        let mut written = None;
        for text in &documents {
            let unfit = |problem: Problem| {
                Problem::new(0, format!("it lacks something that the other format needs: {}", problem.cause))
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
        compare(&json!(document), &json!(written), "", &mut lost);
        Ok(Converted { documents, lost })
    }
}

/// Lists what `meant` has and `written` does not.
fn compare(meant: &Value, written: &Value, place: &str, lost: &mut Vec<String>) {
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ").to_uppercase();
    match (meant, written) {
        (Value::Object(fields), _) => {
            fields.iter().for_each(|(name, value)| {
                compare(value, &written[name], &format!("{place} {}", name.replace('_', " ")), lost)
            });
        }
        (Value::Array(items), _) => {
            let place = |number: usize| {
                if items.len() > 1 { format!("{place} {}", number + 1) } else { place.to_owned() }
            };
            items
                .iter()
                .enumerate()
                .for_each(|(number, item)| compare(item, &written[number], &place(number), lost));
        }
        (Value::String(meant), Value::String(written)) if words(meant) == words(written) => {}
        _ if meant == written || meant.is_null() || meant == "" || meant == false => {}
        _ if written.is_null() || written == "" => lost.push(format!("{}: {meant}", place.trim())),
        _ => lost.push(format!("{}: {meant} became {written}", place.trim())),
    }
}
