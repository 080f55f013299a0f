//! Small values that many messages contain. Each is checked when it is parsed or deserialised.

pub(crate) mod address;
pub(crate) mod as_text;
pub(crate) mod filter;
pub(crate) mod hash;
pub(crate) mod name;
pub(crate) mod offset;
pub(crate) mod path;
pub(crate) mod priority;
pub(crate) mod share;
pub(crate) mod text_pattern;
