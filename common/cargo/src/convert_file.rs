//! Converts a file that may hold several messages.

use chrono::{DateTime, Utc};
use towpath_wire::cause;

use crate::convert::{ConvertedDocuments, MAX_DOCUMENTS, MAX_OUTPUT_BYTES};
use crate::format::CargoFormat;
use crate::message::CargoMessage;
use crate::problem::CargoProblem;
use crate::split::split;

/// Converts every message of a file, or fails for all of them. Returns `None` if there is nothing
/// to convert, because each message is of an unknown type or in the format `to` already.
pub fn convert_file(
    bytes: &[u8],
    to: CargoFormat,
    now: DateTime<Utc>,
) -> Result<Option<ConvertedDocuments>, CargoProblem> {
    let needs_converting = |message: &CargoMessage| message.format().is_some_and(|own| own != to);
    let messages = match split(bytes) {
        Ok(messages) => messages,
        Err(problem) if needs_converting(&CargoMessage::read(bytes)?) => {
            let cause = cause!(
                "cargo-cannot-split",
                "it may hold more than one message, and cannot be split: {why}",
                why = problem
            );
            return Err(CargoProblem::of_file(cause));
        }
        Err(_) => return Ok(None),
    };
    let mut all = ConvertedDocuments {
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
        let labelled = |problem: CargoProblem| {
            if label.is_empty() {
                problem
            } else {
                CargoProblem::of_file(cause!(
                    "in-message",
                    "message {number}: {why}",
                    number,
                    why = problem
                ))
            }
        };
        let message = CargoMessage::read(bytes).map_err(labelled)?;
        if !needs_converting(&message) {
            unconverted.get_or_insert(number);
            continue;
        }
        let ConvertedDocuments { documents, lost } = message.convert(to, now).map_err(labelled)?;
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
            return Err(CargoProblem::of_file(cause));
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
            Err(CargoProblem::of_file(cause))
        }
    }
}
