//! Reads TOML tables key by key, and collects mistakes instead of stopping at the first.
//!
//! `document` parses a file, and gives its root table to a reader as a [`TomlSection`]. The reader
//! gets each key as a type that implements [`FromToml`]. Mistakes are recorded in the file's
//! [`ConfigSource`]. `environment` fills in `${NAME}`, and `survey` records the keys for the
//! schema.
//!
//! No mistake quotes a line of the file, because any line may hold a password.

mod document;
mod environment;
mod from_toml;
mod mistake;
mod section;
mod source;
mod survey;

pub(crate) use document::{read_toml_file, read_toml_text};
pub(crate) use from_toml::{BoundedNumber, FromToml, choices, parse_choice, parse_text};
pub use mistake::ConfigMistake;
pub(crate) use mistake::ValueError;
pub(crate) use section::{TomlSection, reject_duplicates, without_sections};
pub(crate) use source::ConfigSource;
pub(crate) use survey::{KeySurvey, ValueShape};
