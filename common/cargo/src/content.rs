//! The part of a message that the Cargo-IMP and Cargo-XML readers fill in.

use crate::format::CargoFormat;
use crate::model::CargoDocument;

/// A message's type, and its parsed text.
#[derive(Debug, Default)]
pub(crate) struct MessageContent {
    /// The type as written, such as `FFM`. It is set even if the type is not understood.
    pub(crate) kind: Option<String>,
    pub(crate) version: Option<String>,
    /// The parsed text and the format that it came in. Only the four known types have this.
    pub(crate) document: Option<(CargoFormat, CargoDocument)>,
}
