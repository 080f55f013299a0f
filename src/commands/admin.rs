//! `towpath admin`: lists and changes the directory, and makes logins for the console. It must run
//! on the monitor's machine, since it goes through the running node's command socket.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use towpath_registry::{RegistryChange, RegistryChangeRequest, RegistryCommand, RegistryListing};
use towpath_wire::command::{Command, CommandReply};

use crate::cli::{AdminArgs, AdminCommand};
use crate::client;
use crate::output::{Output, UsageError, plain_text};

pub(crate) async fn admin(file: &Path, args: AdminArgs, out: Output) -> Result<bool> {
    let change = match args.task {
        AdminCommand::Password {
            user,
            role,
            organisation,
        } => {
            let command = Command::NewPassword {
                user,
                role,
                organisation,
            };
            return print_new_secret(file, command, out).await;
        }
        AdminCommand::Token {
            name,
            role,
            organisation,
        } => {
            let command = Command::NewToken {
                name,
                role,
                organisation,
            };
            return print_new_secret(file, command, out).await;
        }
        AdminCommand::List { what } => {
            let rows = run_task(file, RegistryCommand::List(what)).await?;
            out.report(&rows, || describe_list(what, &rows))?;
            return Ok(true);
        }
        AdminCommand::SetRoutes { name, file } => {
            let (_, csv) = towpath_mailbox::read_routes(&file)
                .map_err(|why| UsageError(format!("{why:#}")))?;
            RegistryChange::SetRoutes {
                name: name.to_string(),
                csv,
            }
        }
        AdminCommand::RegistryChange(change) => change,
    };
    let request = RegistryChangeRequest {
        change,
        confirm: args.yes,
        seen: None,
    };
    let mut rows = run_task(file, RegistryCommand::Change(request)).await?;
    let outcome = rows.pop().unwrap_or_default();
    let is_done = outcome["done"] == true;
    out.report(&outcome, || describe_outcome(&outcome, is_done))?;
    Ok(is_done)
}

/// Says which subscriptions a change ends, its warnings, and whether it was made. A change that
/// makes a secret, such as an invitation, prints that as its last line.
fn describe_outcome(outcome: &Value, is_done: bool) -> Vec<String> {
    let entries = |name: &str| outcome[name].as_array().into_iter().flatten();
    let verb = if is_done { "ended" } else { "would end" };
    let mut lines = Vec::new();
    for ending in entries("ends") {
        let share = plain_text(&ending["share"]);
        let node = plain_text(&ending["node"]);
        lines.push(format!("{verb}: {share} for {node}"));
    }
    lines.extend(entries("warnings").map(plain_text));
    let verdict = if is_done {
        "done"
    } else {
        "nothing was changed; to go ahead, give the command again with --yes"
    };
    lines.push(outcome["secret"].as_str().unwrap_or(verdict).to_owned());
    lines
}

async fn print_new_secret(file: &Path, command: Command, out: Output) -> Result<bool> {
    let print = |reply| match reply {
        CommandReply::Secret(secret) => {
            out.report(&json!({ "secret": secret }), || [secret.clone()])
        }
        _ => Ok(()),
    };
    client::call(file, command, print).await.map(|()| true)
}

/// Has the running monitor carry out a task on its directory, and returns the rows of the result.
async fn run_task(file: &Path, task: RegistryCommand) -> Result<Vec<Value>> {
    let pick = |reply| match reply {
        CommandReply::Row(row) => Some(row),
        _ => None,
    };
    client::collect(file, Command::Directory { task: json!(task) }, pick).await
}

fn describe_list(list: RegistryListing, rows: &[Value]) -> Vec<String> {
    let columns: &[&str] = match list {
        RegistryListing::Nodes => &[
            "node",
            "state",
            "organisation",
            "groups",
            "addresses",
            "contact",
        ],
        RegistryListing::Shares => &["share", "access", "category", "title"],
        RegistryListing::Categories => &["category", "shares"],
        RegistryListing::Requests => &["share", "node", "state", "place", "purpose", "reason"],
        RegistryListing::Rights => &["shares", "nodes"],
        RegistryListing::RouteVersions => {
            &["name", "version", "replaced_at", "replaced_by", "rules"]
        }
        RegistryListing::Audit => &["at", "by", "action", "share", "node", "detail"],
        RegistryListing::Routes => return rows.iter().flat_map(describe_route_table).collect(),
    };
    table(columns, rows)
}

/// A route table's CSV, under a comment with its name.
fn describe_route_table(row: &Value) -> Vec<String> {
    let text = format!(
        "# {}\n{}",
        plain_text(&row["name"]),
        plain_text(&row["csv"])
    );
    text.lines().map(str::to_owned).collect()
}

/// Lays out the named fields of the rows in aligned columns, under a heading.
fn table(columns: &[&str], rows: &[Value]) -> Vec<String> {
    let mut cells = vec![Vec::from_iter(
        columns.iter().map(|name| name.to_uppercase()),
    )];
    cells.extend(
        rows.iter()
            .map(|row| columns.iter().map(|name| plain_text(&row[name])).collect()),
    );
    let width = |column: usize| {
        cells
            .iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths = Vec::from_iter((0..columns.len()).map(width));
    let line = |row: &Vec<String>| {
        String::from_iter(
            row.iter()
                .zip(&widths)
                .map(|(cell, width)| format!("{cell:width$}  ")),
        )
    };
    cells
        .iter()
        .map(|row| line(row).trim_end().to_owned())
        .collect()
}
