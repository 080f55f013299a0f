//! `towpath inspect`, `convert` and `route`. They need no config and no node.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow};
use chrono::Utc;
use serde_json::json;
use towpath_cargo::{By, Converted, Format, LARGEST, Message};
use towpath_wire::Address;

use crate::output::{self, Mistaken, Output, words};

/// Of a file that is too large to be a message, only enough to tell so.
fn start_of(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|opened| opened.take(LARGEST as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).with_context(|| format!("cannot read {}", file.display()))
}

fn read(file: &Path, bytes: &[u8]) -> Result<Message> {
    Message::read(bytes).with_context(|| file.display().to_string())
}

pub(crate) fn inspect(file: &Path, out: Output) -> Result<bool> {
    let message = read(file, &start_of(file)?)?;
    let mut facts = json!(message.facts());
    facts["envelope"] = json!(message.envelope);
    facts["warnings"] = message.warnings.iter().map(ToString::to_string).collect();
    let describe = || {
        let own = ["type", "version", "carrier", "flight", "origin", "stops", "final", "awbs", "status"]
            .map(|name| (name, &facts[name]));
        let envelope = ["network", "priority", "from", "to"].map(|name| (name, &facts["envelope"][name]));
        let stated = own
            .into_iter()
            .chain(envelope)
            .map(|(name, value)| (name, words(value)))
            .filter(|(_, words)| !words.is_empty());
        let unknown =
            message.format().is_none().then(|| "Towpath does not look into this type of file".to_owned());
        let warnings = message.warnings.iter().map(|warning| format!("warning  {warning}"));
        Vec::from_iter(stated.map(|(name, words)| format!("{name:8} {words}")).chain(unknown).chain(warnings))
    };
    out.report(&facts, describe).map(|()| true)
}

pub(crate) fn convert(file: &Path, to: Format, out: Output) -> Result<bool> {
    let bytes = start_of(file)?;
    let message = read(file, &bytes)?;
    let converted = match message.format() == Some(to) {
        true => Converted { documents: vec![String::from_utf8_lossy(&bytes).into()], lost: Vec::new() },
        false => message.convert(to, Utc::now()).with_context(|| file.display().to_string())?,
    };
    if out.json {
        return out.report(&converted, || []).map(|()| true);
    }
    converted.lost.iter().for_each(|loss| output::complain(&anyhow!("not carried: {loss}")));
    output::verbatim(converted.documents.concat()).map(|()| true)
}

pub(crate) fn route(
    file: &Path,
    table: &Path,
    from: &Address,
    named: &[Address],
    out: Output,
) -> Result<bool> {
    let (routes, _) = towpath_mailbox::read_routes(table).map_err(|why| Mistaken(format!("{why:#}")))?;
    let (message, problem) = Message::read_what_can_be(&start_of(file)?);
    let choice = routes.choose(&message, std::slice::from_ref(from), named);
    if let Some(problem) = problem.filter(|_| choice.as_ref().is_none_or(|choice| choice.by != By::Sender)) {
        return Err(problem).context(file.display().to_string());
    }
    let Some(choice) = choice else {
        let why = "nobody would get it: it names no recipient, and no rule matches; `towpath inspect` shows its facts";
        return out
            .report(&json!({ "to": [], "by": null, "weight": 0, "reasons": [why] }), || [why.to_owned()])
            .map(|()| false);
    };
    let to = format!("to {}", words(&json!(choice.to)));
    out.report(&choice, || [to].into_iter().chain(choice.reasons.iter().map(|reason| format!("  {reason}"))))
        .map(|()| true)
}
