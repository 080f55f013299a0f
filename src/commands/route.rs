//! `towpath route`: shows who would get a cargo message, and by which rules of a route table. It
//! needs no config and no node.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use towpath_cargo::{CargoMessage, ChosenBy, RouteTable};
use towpath_wire::Address;

use crate::cargo_file::{MessageReport, read_limited, report_each};
use crate::output::{Output, UsageError, plain_text};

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
        // All messages in the file have the same recipients, so a mailbox would send it whole.
        return recipients_of(&read_limited(file)?, &routes, sender, named)?.print(out);
    }
    report_each(file, out, |message| {
        recipients_of(message, &routes, sender, named)
    })
}

fn recipients_of(
    bytes: &[u8],
    routes: &RouteTable,
    sender: &[Address],
    named: &[Address],
) -> Result<MessageReport> {
    let (message, problem) = CargoMessage::read_partial(bytes);
    let choice = routes.choose(&message, sender, named);
    // A message that cannot be read is still sent to recipients that its sender names.
    let is_named_by_sender = choice
        .as_ref()
        .is_some_and(|choice| choice.by == ChosenBy::Sender);
    if let Some(problem) = problem
        && !is_named_by_sender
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
    let mut lines = vec![format!("to {}", plain_text(&json!(choice.to)))];
    lines.extend(choice.reasons.iter().map(|reason| format!("  {reason}")));
    Ok(MessageReport {
        json: json!(choice),
        lines,
        is_good: true,
    })
}
