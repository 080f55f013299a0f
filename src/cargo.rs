//! `towpath inspect`, `convert` and `route`. They need no config and no node.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use chrono::Utc;
use serde_json::{Value, json};
use towpath_cargo::{By, Converted, Format, LARGEST, Message, Routes, convert_file, decode, split};
use towpath_wire::Address;

use crate::output::{self, Output, UsageError, plain_text};

/// Of a file that is too large to be a message, only enough to tell so.
fn start_of(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        File::open(file).and_then(|opened| opened.take(LARGEST as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes)
        .with_context(|| format!("cannot read {}", file.display()))
}

/// What a command has found out about one message.
struct MessageReport {
    json: Value,
    lines: Vec<String>,
    is_good: bool,
}

/// Reports what `examine` finds in each message of a file, and returns whether all is good.
fn report_each(
    file: &Path,
    out: Output,
    examine: impl Fn(&[u8]) -> Result<MessageReport>,
) -> Result<bool> {
    let bytes = start_of(file)?;
    let messages = split(&bytes).with_context(|| {
        format!(
            "{} may hold several messages, and cannot be split safely",
            file.display()
        )
    })?;
    if let [only] = &messages[..] {
        let MessageReport {
            json,
            lines,
            is_good,
        } = examine(only).with_context(|| file.display().to_string())?;
        return out.report(&json, || lines).map(|()| is_good);
    }
    let failure = |error| MessageReport {
        json: json!({ "error": format!("{error:#}") }),
        lines: vec![format!("{error:#}")],
        is_good: false,
    };
    let findings = Vec::from_iter(
        messages
            .iter()
            .map(|message| examine(message).unwrap_or_else(failure)),
    );
    let describe = || {
        (1..)
            .zip(&findings)
            .flat_map(|(number, finding): (usize, _)| {
                let lines = finding.lines.iter().map(|line| format!("  {line}"));
                [format!("message {number}")].into_iter().chain(lines)
            })
    };
    let json = json!({ "messages": Vec::from_iter(findings.iter().map(|finding| &finding.json)) });
    out.report(&json, describe)
        .map(|()| findings.iter().all(|finding| finding.is_good))
}

pub(crate) fn inspect(file: &Path, out: Output) -> Result<bool> {
    report_each(file, out, facts_of)
}

fn facts_of(bytes: &[u8]) -> Result<MessageReport> {
    let message = Message::read(bytes)?;
    let mut facts = json!(message.facts());
    facts["envelope"] = json!(message.envelope);
    facts["warnings"] = message.warnings.iter().map(ToString::to_string).collect();
    let own = [
        "type", "version", "carrier", "flight", "origin", "stops", "final", "awbs", "status",
    ]
    .map(|name| (name, &facts[name]));
    let envelope =
        ["network", "priority", "from", "to"].map(|name| (name, &facts["envelope"][name]));
    let stated = own
        .into_iter()
        .chain(envelope)
        .map(|(name, value)| (name, plain_text(value)))
        .filter(|(_, words)| !words.is_empty());
    let unknown = message
        .format()
        .is_none()
        .then(|| "Towpath does not look into this type of file".to_owned());
    let warnings = message
        .warnings
        .iter()
        .map(|warning| format!("warning  {warning}"));
    let lines = stated
        .map(|(name, words)| format!("{name:8} {words}"))
        .chain(unknown)
        .chain(warnings)
        .collect();
    Ok(MessageReport {
        json: facts,
        lines,
        is_good: true,
    })
}

pub(crate) fn convert(file: &Path, to: Format, out: Output) -> Result<bool> {
    let bytes = start_of(file)?;
    let name = || file.display().to_string();
    let converted = match convert_file(&bytes, to, Utc::now()).with_context(name)? {
        Some(converted) => converted,
        None => {
            let message = Message::read(&bytes).with_context(name)?;
            if message.format() != Some(to) {
                // This fails, and says what the file is.
                message.convert(to, Utc::now()).with_context(name)?;
            }
            if !out.json {
                return output::print_bytes(&bytes).map(|()| true);
            }
            let decoded = decode(&bytes);
            if let Some(fault) = decoded.fault {
                bail!("{}: {fault}", name());
            }
            Converted {
                documents: vec![decoded.text.into()],
                lost: Vec::new(),
            }
        }
    };
    if out.json {
        return out.report(&converted, || []).map(|()| true);
    }
    converted
        .lost
        .iter()
        .for_each(|loss| output::print_error(&anyhow!("not carried: {loss}")));
    output::print_bytes(converted.documents.concat()).map(|()| true)
}

pub(crate) fn route(
    file: &Path,
    table: &Path,
    from: &Address,
    named: &[Address],
    out: Output,
) -> Result<bool> {
    let (routes, _) =
        towpath_mailbox::read_routes(table).map_err(|why| UsageError(format!("{why:#}")))?;
    let sender = std::slice::from_ref(from);
    if !named.is_empty() && !routes.has_fixed_rule_by_type(sender) {
        // All its messages have the same recipients, so the file travels whole.
        let MessageReport {
            json,
            lines,
            is_good,
        } = recipients_of(&start_of(file)?, &routes, sender, named)?;
        return out.report(&json, || lines).map(|()| is_good);
    }
    report_each(file, out, |message| {
        recipients_of(message, &routes, sender, named)
    })
}

fn recipients_of(
    bytes: &[u8],
    routes: &Routes,
    sender: &[Address],
    named: &[Address],
) -> Result<MessageReport> {
    let (message, problem) = Message::read_what_can_be(bytes);
    let choice = routes.choose(&message, sender, named);
    if let Some(problem) =
        problem.filter(|_| choice.as_ref().is_none_or(|choice| choice.by != By::Sender))
    {
        return Err(problem.into());
    }
    let Some(choice) = choice else {
        let why = "nobody would get it: it names no recipient, and no rule matches; `towpath inspect` shows its facts";
        let json = json!({ "to": [], "by": null, "weight": 0, "reasons": [why] });
        return Ok(MessageReport {
            json,
            lines: vec![why.to_owned()],
            is_good: false,
        });
    };
    let to = format!("to {}", plain_text(&json!(choice.to)));
    let lines = [to]
        .into_iter()
        .chain(choice.reasons.iter().map(|reason| format!("  {reason}")))
        .collect();
    Ok(MessageReport {
        json: json!(choice),
        lines,
        is_good: true,
    })
}
