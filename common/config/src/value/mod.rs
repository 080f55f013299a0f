//! The kinds of value that keys can have, and how each is read from what people write.

pub(crate) mod allowed_host;
pub(crate) mod amount;
mod database_options;
pub(crate) mod database_url;
pub(crate) mod duration;
pub(crate) mod file_pattern;
pub(crate) mod literal;
pub(crate) mod locale;
pub(crate) mod path;
pub(crate) mod pattern_mistakes;
pub(crate) mod secret;
pub(crate) mod topic;
