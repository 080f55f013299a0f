//! The config's JSON Schema. It is what the readers ask for as they go through an outline of a config.

use serde_json::Value;

use crate::{
    Config, Provider,
    reader::{KeySurvey, read_toml_text},
};

/// It has each key and the type of its value. Whether the values make sense together is for [`Config::load`] to say.
pub fn schema() -> Value {
    let channels =
        Provider::KINDS.map(|kind| format!("[[channel]]\nkind = '{kind}'\nfields.'*' = 'text'\n"));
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
