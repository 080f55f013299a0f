//! The JSON Schema of all messages. It is made in this crate, because no other knows what `tables`
//! holds.

use schemars::SchemaGenerator;
use serde_json::json;
use towpath_wire::Message;

use super::section::TableSection;

/// The schema that is published with the documentation.
pub fn message_schema() -> serde_json::Value {
    let mut generator = SchemaGenerator::default();
    let sections = generator.subschema_for::<Vec<TableSection>>();
    let sums = json!({
        "type": "object",
        "description": "The answer to `sums`, for Towpath's own verification."
    });
    let mut schema = generator.into_root_schema_for::<Message>().to_value();
    schema["$defs"]["Tables"] = json!({ "anyOf": [sections, sums] });
    schema
}
