//! `towpath admin`.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use towpath_monitor::{Asked, Change, List, Task};
use towpath_wire::command::{Command, Reply};

use crate::{
    cli::{AdminArgs, AdminCommand},
    client,
    output::{Output, UsageError, plain_text},
};

pub(crate) async fn admin(
    file: &Path,
    AdminArgs { task, yes }: AdminArgs,
    out: Output,
) -> Result<bool> {
    let change = match task {
        AdminCommand::Password {
            user,
            role,
            organisation,
        } => {
            return print_new_secret(
                file,
                Command::NewPassword {
                    user,
                    role,
                    organisation,
                },
                out,
            )
            .await;
        }
        AdminCommand::Token {
            name,
            role,
            organisation,
        } => {
            return print_new_secret(
                file,
                Command::NewToken {
                    name,
                    role,
                    organisation,
                },
                out,
            )
            .await;
        }
        AdminCommand::List { what } => {
            let rows = run_task(file, Task::List(what)).await?;
            return out.report(&rows, || table(what, &rows)).map(|()| true);
        }
        AdminCommand::SetRoutes { name, file } => {
            let (_, csv) = towpath_mailbox::read_routes(&file)
                .map_err(|why| UsageError(format!("{why:#}")))?;
            Change::SetRoutes {
                name: name.to_string(),
                csv,
            }
        }
        AdminCommand::Change(change) => change,
    };
    let outcome = run_task(
        file,
        Task::Change(Asked {
            change,
            confirm: yes,
            seen: None,
        }),
    )
    .await?
    .pop()
    .unwrap_or_default();
    let is_done = outcome["done"] == true;
    let ends = outcome["ends"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|ending| {
            let verb = if is_done { "ended" } else { "would end" };
            format!(
                "{verb}: {} for {}",
                plain_text(&ending["share"]),
                plain_text(&ending["node"])
            )
        });
    let warnings = outcome["warnings"]
        .as_array()
        .into_iter()
        .flatten()
        .map(plain_text);
    let ends = ends.chain(warnings);
    let last = if is_done {
        "done"
    } else {
        "nothing was changed; to go ahead, give the command again with --yes"
    };
    out.report(&outcome, || {
        ends.chain([outcome["secret"].as_str().unwrap_or(last).to_owned()])
    })?;
    Ok(is_done)
}

async fn print_new_secret(file: &Path, command: Command, out: Output) -> Result<bool> {
    let print = |reply| match reply {
        Reply::Secret(secret) => out.report(&json!({ "secret": secret }), || [secret.clone()]),
        _ => Ok(()),
    };
    client::call(file, command, print).await.map(|()| true)
}

async fn run_task(file: &Path, task: Task) -> Result<Vec<Value>> {
    let pick = |reply| {
        if let Reply::Row(row) = reply {
            Some(row)
        } else {
            None
        }
    };
    client::collect(file, Command::Directory { task: json!(task) }, pick).await
}

fn table(list: List, rows: &[Value]) -> Vec<String> {
    let columns: &[&str] = match list {
        List::Nodes => &[
            "node",
            "state",
            "organisation",
            "groups",
            "addresses",
            "contact",
        ],
        List::Shares => &["share", "access", "category", "title"],
        List::Categories => &["category", "shares"],
        List::Requests => &["share", "node", "state", "place", "purpose", "reason"],
        List::Rights => &["shares", "nodes"],
        List::RouteVersions => &["name", "version", "replaced_at", "replaced_by", "rules"],
        List::Audit => &["at", "by", "action", "share", "node", "detail"],
        List::Routes => {
            let lines = |row: &Value| {
                Vec::from_iter(
                    format!(
                        "# {}\n{}",
                        plain_text(&row["name"]),
                        plain_text(&row["csv"])
                    )
                    .lines()
                    .map(str::to_owned),
                )
            };
            return rows.iter().flat_map(lines).collect();
        }
    };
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
