//! Makes the config's JSON Schema.
//!
//! The sections' readers run over `outline.toml`, which has every kind of table. The keys and types
//! that they ask for are recorded, so the schema cannot drift from the code.

use serde_json::Value;

use crate::reader::{KeySurvey, read_toml_text};
use crate::{Config, ProviderConfig};

/// Returns the schema, which has each key and the type of its value. Only [`Config::load`] checks
/// whether the values make sense together.
pub fn schema() -> Value {
    let channels = ProviderConfig::KINDS
        .map(|kind| format!("[[channel]]\nkind = '{kind}'\nfields.'*' = 'text'\n"));
    let outline = include_str!("../outline.toml").to_owned() + &channels.concat();
    // The outline is no valid config, so its mistakes mean nothing.
    let (mut survey, _mistakes) = read_toml_text(&outline, "/".into(), |root, source| {
        source.survey.replace(Some(KeySurvey::new()));
        Config::visit_keys(root, source);
        source.survey.take().unwrap_or_default()
    });
    let mut schema = survey.remove("").unwrap_or_default().schema();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "A Towpath node's config".into();
    schema["$defs"] = survey
        .iter()
        .map(|(prefix, keys)| (prefix.trim_end_matches('.'), keys.schema()))
        .collect();
    schema
}
