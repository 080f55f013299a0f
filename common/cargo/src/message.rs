//! Reads one cargo message: decodes its bytes, takes off its envelope, and parses its text.

use chrono::{DateTime, Utc};
use towpath_wire::cause;

use crate::content::MessageContent;
use crate::convert::{self, ConvertedDocuments};
use crate::diagnostics::Diagnostics;
use crate::encoding::{DecodedText, decode};
use crate::envelope::{self, TelexEnvelope};
use crate::facts::RoutingFacts;
use crate::format::CargoFormat;
use crate::limits::{MAX_CARGO_BYTES, too_large};
use crate::problem::CargoProblem;
use crate::{imp, model, xml};

/// A file, as far as it could be read as a cargo message. Any file gives one: if its type is not
/// known, [`Self::format`] is `None`.
#[derive(Debug, Default)]
pub struct CargoMessage {
    pub envelope: Option<TelexEnvelope>,
    /// Oddities that did not stop the reading.
    pub warnings: Vec<CargoProblem>,
    pub(crate) content: MessageContent,
    /// The findings that matter to a conversion. Their warnings have moved to `warnings`.
    pub(crate) diagnostics: Diagnostics,
    pub(crate) is_too_large: bool,
}

impl CargoMessage {
    /// Reads the first message of a file. Fails only past a limit, or if the type is known and the
    /// flight or air waybill cannot be identified.
    pub fn read(bytes: &[u8]) -> Result<Self, CargoProblem> {
        let (message, problem) = Self::read_partial(bytes);
        problem.map_or(Ok(message), Err)
    }

    /// Like [`Self::read`], but also returns a message that has a problem. Such a message still has
    /// its envelope and type, so the recipients that it names can get it.
    pub fn read_partial(bytes: &[u8]) -> (Self, Option<CargoProblem>) {
        let mut message = Self::default();
        let problem = message.parse(bytes).err();
        message.warnings = std::mem::take(&mut message.diagnostics.warnings);
        (message, problem)
    }

    /// The format that the message is in, or `None` if its type is not known.
    pub fn format(&self) -> Option<CargoFormat> {
        self.content.document.as_ref().map(|(format, _)| *format)
    }

    /// The values that route tables match on.
    pub fn facts(&self) -> RoutingFacts {
        RoutingFacts::of(&self.content)
    }

    /// Writes the message in the format `to`, or fails if that would change its meaning. A date
    /// without a year gets the year that puts it nearest to `now`.
    pub fn convert(
        &self,
        to: CargoFormat,
        now: DateTime<Utc>,
    ) -> Result<ConvertedDocuments, CargoProblem> {
        convert::convert(self, to, now)
    }

    fn parse(&mut self, bytes: &[u8]) -> Result<(), CargoProblem> {
        let diagnostics = &mut self.diagnostics;
        if bytes.len() > MAX_CARGO_BYTES {
            self.is_too_large = true;
            diagnostics.warn(0, too_large());
            return Ok(());
        }
        let DecodedText { text, fault } = decode(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let (envelope, body) = envelope::open(text, diagnostics)?;
        self.envelope = envelope;
        match body.first() {
            Some((first_line, line)) if line.trim_start().starts_with('<') => {
                let start = text.find(line.trim()).unwrap_or(0);
                xml::read(&text[start..], *first_line, &mut self.content, diagnostics)?
            }
            _ => imp::read(&body, &mut self.content, diagnostics)?,
        }

        let is_known_type = self.content.document.is_some();
        if diagnostics.has_more_messages && (self.envelope.is_some() || is_known_type) {
            diagnostics.warn(
                0,
                cause!(
                    "cargo-sequel",
                    "more follows the end of the message, and is not looked into"
                ),
            );
        }
        if is_known_type && let Some(fault) = fault {
            diagnostics.warn(0, &fault);
            diagnostics.blockers.insert(0, fault);
        }
        for awb in RoutingFacts::of(&self.content).awbs {
            if !model::has_check_digit(&awb) {
                diagnostics.warn(
                    0,
                    cause!(
                        "cargo-check-digit",
                        "the check digit of {awb} is wrong",
                        awb
                    ),
                );
            }
        }
        Ok(())
    }
}
