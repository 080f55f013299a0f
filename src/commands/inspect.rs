//! `towpath inspect`: shows a cargo message's envelope and routing facts. It needs no config and no
//! node.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use towpath_cargo::CargoMessage;

use crate::cargo_file::{MessageReport, report_each};
use crate::output::{Output, plain_text};

pub(crate) fn inspect(file: &Path, out: Output) -> Result<bool> {
    report_each(file, out, facts_of)
}

fn facts_of(bytes: &[u8]) -> Result<MessageReport> {
    let message = CargoMessage::read(bytes)?;
    let mut facts = json!(message.facts());
    facts["envelope"] = json!(message.envelope);
    facts["warnings"] = message.warnings.iter().map(ToString::to_string).collect();
    let own = [
        "type", "version", "carrier", "flight", "origin", "stops", "final", "awbs", "status",
    ]
    .map(|name| (name, &facts[name]));
    let envelope =
        ["network", "priority", "from", "to"].map(|name| (name, &facts["envelope"][name]));
    let mut lines = Vec::new();
    for (name, value) in own.into_iter().chain(envelope) {
        let text = plain_text(value);
        if !text.is_empty() {
            lines.push(format!("{name:8} {text}"));
        }
    }
    if message.format().is_none() {
        lines.push("Towpath does not look into this type of file".to_owned());
    }
    for warning in &message.warnings {
        lines.push(format!("warning  {warning}"));
    }
    Ok(MessageReport {
        json: facts,
        lines,
        is_good: true,
    })
}
