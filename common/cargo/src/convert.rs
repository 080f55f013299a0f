//! From one format to the other.
//!
//! What was written is read again and compared with what was meant, so nothing is lost without being listed,
//! and a conversion that would change the meaning fails.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_wire::{Cause, cause};

use crate::{
    LARGEST, Message, Problem, diff::ConversionDiff, imp, model::CargoDocument, split, too_large,
    xml,
};

const MAX_DOCUMENTS: usize = 1000;
/// The bytes of all documents that one message makes.
const MAX_OUTPUT_BYTES: usize = 4 * LARGEST;
const MAX_CAUSES: usize = 3;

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
        f.write_str(if *self == Self::Imp {
            "cargo-imp"
        } else {
            "cargo-xml"
        })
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
            return Err(Problem::new(0, too_large()));
        }
        let Some((_, document)) = &self.document else {
            let what = self.kind.as_ref().map_or_else(
                || cause!("cargo-of-no-type", "no message of a known type"),
                |kind| cause!("cargo-of-type", "of the type {kind}", kind),
            );
            return Err(Problem::new(
                0,
                cause!(
                    "cargo-not-converted",
                    "it is {what}; only FFM, FWB, FHL and FSU, and their XML forms, are converted",
                    what
                ),
            ));
        };
        if self.has_more_messages {
            return Err(Problem::new(
                0,
                cause!(
                    "cargo-several-messages",
                    "it holds more than one message; put each in a file of its own"
                ),
            ));
        }
        refuse_for(&self.blockers, |why| why)?;
        let documents = match to {
            Format::Imp => within_limits([imp::write(document)].into_iter())?,
            Format::Xml => within_limits(xml::write(document, self.envelope.as_ref(), now))?,
        };
        let mut written = None;
        let mut unreadable = Vec::new();
        for text in &documents {
            // Only a limit concerns a document as a whole.
            let unfit = |Problem { line, cause }| match line {
                0 => Problem::new(
                    0,
                    cause!("cargo-once-converted", "once converted, {why}", why = cause),
                ),
                _ => Problem::new(
                    0,
                    cause!(
                        "cargo-lacks-part",
                        "it lacks something that the other format needs: {why}",
                        why = cause
                    ),
                ),
            };
            let again = Self::read(text.as_bytes()).map_err(unfit)?;
            unreadable.extend(again.blockers);
            match (&mut written, again.document.map(|(_, part)| part)) {
                (Some(CargoDocument::Houses(all)), Some(CargoDocument::Houses(part))) => {
                    all.houses.extend(part.houses)
                }
                (Some(CargoDocument::Status(all)), Some(CargoDocument::Status(part))) => {
                    all.reports.extend(part.reports)
                }
                (_, part) => written = part,
            }
        }
        let written = written.ok_or_else(|| {
            Problem::new(
                0,
                cause!(
                    "cargo-nothing-carried",
                    "it holds nothing that the other format can carry"
                ),
            )
        })?;
        let meant = match (document, to) {
            (CargoDocument::Status(status), Format::Xml) => {
                &CargoDocument::Status(status.with_whole_dates(now.date_naive()))
            }
            _ => document,
        };
        let ConversionDiff { lost, changed } = ConversionDiff::between(meant, &written);
        refuse_for(&changed, |what| {
            cause!(
                "cargo-cannot-carry",
                "{format} cannot carry {what}",
                format = to,
                what
            )
        })?;
        refuse_for(&unreadable, |why| {
            cause!("cargo-once-converted", "once converted, {why}", why)
        })?;
        let lost = [self.unread.clone(), self.lost_of_envelope(to), lost].concat();
        Ok(Converted { documents, lost })
    }

    /// Cargo-XML names the sender and the recipients in its header. Cargo-IMP is written without an envelope.
    fn lost_of_envelope(&self, to: Format) -> Vec<String> {
        let Some(envelope) = &self.envelope else {
            return Vec::new();
        };
        let has_other_sender = |from: &str| match &self.document {
            Some((_, CargoDocument::Waybill(bill))) => !["", from].contains(&bill.sender.as_str()),
            _ => false,
        };
        let from = envelope
            .from
            .iter()
            .filter(|from| to == Format::Imp || has_other_sender(from.as_str()));
        let recipients = envelope.to.iter().filter(|_| to == Format::Imp);
        let parts = (envelope
            .priority
            .iter()
            .map(|priority| format!("priority: {priority}")))
        .chain(from.map(|from| format!("from: {from}")))
        .chain(recipients.map(|to| format!("to: {to}")))
        .chain(envelope.misspelt.iter().map(|to| format!("to: {to}")))
        .chain(envelope.others.iter().cloned());
        parts.map(|part| format!("envelope {part}")).collect()
    }
}

/// `introduce` puts the first causes into a sentence.
fn refuse_for(causes: &[Cause], introduce: impl FnOnce(Cause) -> Cause) -> Result<(), Problem> {
    if causes.is_empty() {
        return Ok(());
    }
    let first = introduce(Cause::joined(
        "; ",
        causes
            .iter()
            .take(MAX_CAUSES)
            .map(|cause| cause.shortened(200)),
    ));
    let more = if causes.len() > MAX_CAUSES {
        cause!("and-more", "; and more")
    } else {
        Cause::default()
    };
    Err(Problem::new(
        0,
        cause!(
            "cargo-meaning-changes",
            "converting it would change its meaning: {first}{more}",
            first,
            more
        ),
    ))
}

/// Converts every message of a file, or none. `None` if none is of a known type and in the other format.
pub fn convert_file(
    bytes: &[u8],
    to: Format,
    now: DateTime<Utc>,
) -> Result<Option<Converted>, Problem> {
    let needs_converting = |message: &Message| message.format().is_some_and(|own| own != to);
    let messages = match split(bytes) {
        Ok(messages) => messages,
        Err(problem) if needs_converting(&Message::read(bytes)?) => {
            let cause = cause!(
                "cargo-cannot-split",
                "it may hold more than one message, and cannot be split: {why}",
                why = problem
            );
            return Err(Problem::new(0, cause));
        }
        Err(_) => return Ok(None),
    };
    let mut all = Converted {
        documents: Vec::new(),
        lost: Vec::new(),
    };
    let mut size = 0;
    let mut unconverted = None;
    for (number, bytes) in (1..).zip(&messages) {
        let label = if messages.len() > 1 {
            format!("message {number}: ")
        } else {
            String::new()
        };
        let labelled = |problem: Problem| {
            if label.is_empty() {
                problem
            } else {
                Problem::new(
                    0,
                    cause!(
                        "in-message",
                        "message {number}: {why}",
                        number,
                        why = problem
                    ),
                )
            }
        };
        let message = Message::read(bytes).map_err(labelled)?;
        if !needs_converting(&message) {
            unconverted.get_or_insert(number);
            continue;
        }
        let Converted { documents, lost } = message.convert(to, now).map_err(labelled)?;
        size += documents.iter().map(String::len).sum::<usize>();
        all.documents.extend(documents);
        all.lost
            .extend(lost.iter().map(|loss| format!("{label}{loss}")));
        if all.documents.len() > MAX_DOCUMENTS || size > MAX_OUTPUT_BYTES {
            let cause = cause!(
                "cargo-too-many-documents",
                "it would make more than {limit} documents or 32 MiB; send it in parts",
                limit = MAX_DOCUMENTS
            );
            return Err(Problem::new(0, cause));
        }
    }
    match unconverted {
        None => Ok(Some(all)),
        Some(_) if all.documents.is_empty() => Ok(None),
        Some(number) => {
            let cause = cause!(
                "cargo-mixed",
                "message {number} is of an unknown type, or in {format} already; send it on its own",
                number,
                format = to
            );
            Err(Problem::new(0, cause))
        }
    }
}

/// Stops at the first document that is past a limit.
fn within_limits(documents: impl ExactSizeIterator<Item = String>) -> Result<Vec<String>, Problem> {
    let refuse = |what: Cause| {
        Problem::new(
            0,
            cause!(
                "cargo-would-make",
                "it would make {what}; send it in parts",
                what
            ),
        )
    };
    if documents.len() > MAX_DOCUMENTS {
        return Err(refuse(cause!(
            "documents-over-count",
            "more than {limit} documents",
            limit = MAX_DOCUMENTS
        )));
    }
    let mut bytes = 0;
    let check = |text: String| {
        bytes += text.len();
        match text.len() {
            size if size > LARGEST => Err(refuse(cause!(
                "document-over-size",
                "a document of more than 8 MiB"
            ))),
            _ if bytes > MAX_OUTPUT_BYTES => Err(refuse(cause!(
                "documents-over-size",
                "more than 32 MiB of documents"
            ))),
            _ => Ok(text),
        }
    };
    documents.map(check).collect()
}
