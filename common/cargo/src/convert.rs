//! Converts one message into the other format.
//!
//! The output is read again and compared with the original. So every lost detail is listed, and a
//! conversion that would change the meaning fails.

use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_wire::{Cause, cause};

use crate::diff::ConversionDiff;
use crate::format::CargoFormat;
use crate::limits::{MAX_CARGO_BYTES, too_large};
use crate::message::CargoMessage;
use crate::model::CargoDocument;
use crate::problem::CargoProblem;
use crate::{imp, xml};

/// The most documents that one conversion may produce.
pub(crate) const MAX_DOCUMENTS: usize = 1000;
/// The most bytes in all documents of one conversion together.
pub(crate) const MAX_OUTPUT_BYTES: usize = 4 * MAX_CARGO_BYTES;
/// How many reasons a refusal quotes.
const MAX_CAUSES: usize = 3;

/// The result of a conversion.
#[derive(Debug, Serialize)]
pub struct ConvertedDocuments {
    /// The converted texts. One message can give several, because an XFZB holds only one house
    /// waybill and an XFSU only one consignment.
    pub documents: Vec<String>,
    /// A description of each detail that the other format could not carry.
    pub lost: Vec<String>,
}

/// Implements [`CargoMessage::convert`].
pub(crate) fn convert(
    message: &CargoMessage,
    to: CargoFormat,
    now: DateTime<Utc>,
) -> Result<ConvertedDocuments, CargoProblem> {
    let document = convertible_document(message)?;
    let documents = match to {
        CargoFormat::Imp => collect_within_limits([imp::write(document)].into_iter())?,
        CargoFormat::Xml => {
            collect_within_limits(xml::write(document, message.envelope.as_ref(), now))?
        }
    };
    let (written, new_blockers) = read_back(&documents)?;
    let meant = match (document, to) {
        (CargoDocument::Status(status), CargoFormat::Xml) => {
            &CargoDocument::Status(status.with_whole_dates(now.date_naive()))
        }
        _ => document,
    };
    let ConversionDiff { lost, changed } = ConversionDiff::between(meant, &written);
    refuse_if_any(&changed, |what| {
        cause!(
            "cargo-cannot-carry",
            "{format} cannot carry {what}",
            format = to,
            what
        )
    })?;
    refuse_if_any(&new_blockers, |why| {
        cause!("cargo-once-converted", "once converted, {why}", why)
    })?;
    let lost = [
        message.diagnostics.unread.clone(),
        lost_from_envelope(message, to),
        lost,
    ]
    .concat();
    Ok(ConvertedDocuments { documents, lost })
}

/// Returns the message's document, unless something that was found in reading forbids a conversion.
fn convertible_document(message: &CargoMessage) -> Result<&CargoDocument, CargoProblem> {
    if message.is_too_large {
        return Err(CargoProblem::of_file(too_large()));
    }
    let Some((_, document)) = &message.content.document else {
        let what = match &message.content.kind {
            Some(kind) => cause!("cargo-of-type", "of the type {kind}", kind),
            None => cause!("cargo-of-no-type", "no message of a known type"),
        };
        return Err(CargoProblem::of_file(cause!(
            "cargo-not-converted",
            "it is {what}; only FFM, FWB, FHL and FSU, and their XML forms, are converted",
            what
        )));
    };
    if message.diagnostics.has_more_messages {
        return Err(CargoProblem::of_file(cause!(
            "cargo-several-messages",
            "it holds more than one message; put each in a file of its own"
        )));
    }
    refuse_if_any(&message.diagnostics.blockers, |why| why)?;
    Ok(document)
}

/// Reads the converted texts, and merges them into one document that can be compared with the
/// original. Also returns the blockers that the reading found.
fn read_back(texts: &[String]) -> Result<(CargoDocument, Vec<Cause>), CargoProblem> {
    let mut merged = None;
    let mut blockers = Vec::new();
    for text in texts {
        let message = CargoMessage::read(text.as_bytes()).map_err(unreadable_output)?;
        blockers.extend(message.diagnostics.blockers);
        let document = message.content.document.map(|(_, document)| document);
        match (&mut merged, document) {
            (Some(CargoDocument::Houses(all)), Some(CargoDocument::Houses(part))) => {
                all.houses.extend(part.houses)
            }
            (Some(CargoDocument::Status(all)), Some(CargoDocument::Status(part))) => {
                all.reports.extend(part.reports)
            }
            (_, document) => merged = document,
        }
    }
    let merged = merged.ok_or_else(|| {
        CargoProblem::of_file(cause!(
            "cargo-nothing-carried",
            "it holds nothing that the other format can carry"
        ))
    })?;
    Ok((merged, blockers))
}

/// Explains why a converted text cannot be read again.
fn unreadable_output(CargoProblem { line, cause }: CargoProblem) -> CargoProblem {
    // A problem without a line is always an exceeded limit.
    CargoProblem::of_file(match line {
        0 => cause!("cargo-once-converted", "once converted, {why}", why = cause),
        _ => cause!(
            "cargo-lacks-part",
            "it lacks something that the other format needs: {why}",
            why = cause
        ),
    })
}

/// Lists the parts of the envelope that a conversion drops. Cargo-XML names the sender and the
/// recipients in its header, while Cargo-IMP is written without an envelope.
fn lost_from_envelope(message: &CargoMessage, to: CargoFormat) -> Vec<String> {
    let Some(envelope) = &message.envelope else {
        return Vec::new();
    };
    // A waybill's own sender takes the place of the envelope's in the XML header.
    let has_other_sender = |from: &str| match &message.content.document {
        Some((_, CargoDocument::Waybill(bill))) => !["", from].contains(&bill.sender.as_str()),
        _ => false,
    };
    let mut parts = Vec::new();
    if let Some(priority) = &envelope.priority {
        parts.push(format!("priority: {priority}"));
    }
    if let Some(from) = &envelope.from
        && (to == CargoFormat::Imp || has_other_sender(from.as_str()))
    {
        parts.push(format!("from: {from}"));
    }
    if to == CargoFormat::Imp {
        parts.extend(envelope.to.iter().map(|to| format!("to: {to}")));
    }
    parts.extend(envelope.misspelt.iter().map(|to| format!("to: {to}")));
    parts.extend(envelope.others.iter().cloned());
    parts
        .iter()
        .map(|part| format!("envelope {part}"))
        .collect()
}

/// Fails with "converting it would change its meaning" if there are any `causes`. `introduce` puts
/// the first few of them into a sentence.
fn refuse_if_any(
    causes: &[Cause],
    introduce: impl FnOnce(Cause) -> Cause,
) -> Result<(), CargoProblem> {
    if causes.is_empty() {
        return Ok(());
    }
    let quoted = causes
        .iter()
        .take(MAX_CAUSES)
        .map(|cause| cause.truncated(200));
    let first = introduce(Cause::joined("; ", quoted));
    let more = if causes.len() > MAX_CAUSES {
        cause!("and-more", "; and more")
    } else {
        Cause::default()
    };
    Err(CargoProblem::of_file(cause!(
        "cargo-meaning-changes",
        "converting it would change its meaning: {first}{more}",
        first,
        more
    )))
}

/// Collects the documents, and fails at the first one that exceeds a limit. The rest are then never
/// written.
fn collect_within_limits(
    documents: impl ExactSizeIterator<Item = String>,
) -> Result<Vec<String>, CargoProblem> {
    let refuse = |what: Cause| {
        CargoProblem::of_file(cause!(
            "cargo-would-make",
            "it would make {what}; send it in parts",
            what
        ))
    };
    if documents.len() > MAX_DOCUMENTS {
        return Err(refuse(cause!(
            "documents-over-count",
            "more than {limit} documents",
            limit = MAX_DOCUMENTS
        )));
    }
    let mut texts = Vec::new();
    let mut total_bytes = 0;
    for text in documents {
        total_bytes += text.len();
        if text.len() > MAX_CARGO_BYTES {
            return Err(refuse(cause!(
                "document-over-size",
                "a document of more than 8 MiB"
            )));
        }
        if total_bytes > MAX_OUTPUT_BYTES {
            return Err(refuse(cause!(
                "documents-over-size",
                "more than 32 MiB of documents"
            )));
        }
        texts.push(text);
    }
    Ok(texts)
}
