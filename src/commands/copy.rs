//! `towpath copy`: copies tables straight from one database into another. It needs no config, no
//! node and no broker.

use anyhow::{Context, Result};
use serde_json::json;
use towpath_config::{DatabaseUrl, TableMapping};
use towpath_consumer::{CopyReport, TableCopier};
use towpath_sql::{Database, OpenMode};

use crate::output::{Output, UsageError, count, print_line, print_stderr};
use crate::{cli, progress};

pub(crate) async fn copy(args: cli::CopyArgs, out: Output) -> Result<bool> {
    let tables = tables_to_copy(&args)?;
    let access = if args.dry_run {
        OpenMode::DryRun
    } else {
        OpenMode::Write
    };
    if args.from.starts_with("sqlite:") && args.from == args.to {
        return Err(UsageError(
            "one SQLite file cannot be read and written at once; copy into another".into(),
        )
        .into());
    }
    let from = for_driver(&args.from).context("cannot open the source database")?;
    let to = for_driver(&args.to).context("cannot open the target database")?;
    let from = Database::open(&from, OpenMode::Read)
        .await
        .context("cannot open the source database")?;
    let to = Database::open(&to, access)
        .await
        .context("cannot open the target database")?;
    for caveat in [&from, &to].into_iter().filter_map(Database::caveat) {
        print_stderr(format!("warning: {caveat}"));
    }
    let mut copier = TableCopier::prepare(from, to, &tables).await?;
    let mut all = Vec::new();
    while let Some(table) = copier.next_table() {
        let bar = progress::bar().with_prefix(table);
        // Counting the rows takes time, so it is done only for a bar that is shown.
        if !bar.is_hidden() {
            bar.set_length(copier.count_next().await?);
        }
        let copied = copier
            .copy_next(args.dry_run, |rows| bar.set_position(rows))
            .await;
        bar.finish_and_clear();
        let copied = copied?;
        if !out.json {
            describe(&copied, args.dry_run)
                .into_iter()
                .try_for_each(print_line)?;
        }
        all.push(copied);
    }
    let ok = all.iter().all(|copied| copied.refused == 0);
    out.report(&json!({ "ok": ok, "tables": all }), || [])?;
    Ok(ok)
}

/// Returns the URL for the database's driver. A server's URL is read as it would be in a config,
/// and any other is passed on as it is.
fn for_driver(url: &str) -> Result<String> {
    let server = DatabaseUrl::of_argument(url)
        .transpose()
        .map_err(anyhow::Error::msg)?;
    Ok(server
        .as_ref()
        .map_or(url, DatabaseUrl::with_password)
        .to_owned())
}

/// The tables that `--table` names, or else those of the mapping file, each with its mapping.
fn tables_to_copy(args: &cli::CopyArgs) -> Result<Vec<(String, TableMapping)>> {
    if let Some(file) = args.mapping.as_ref().filter(|file| !file.exists()) {
        return Err(UsageError(format!("there is no mapping file {}", file.display())).into());
    }
    let mappings = args
        .mapping
        .as_deref()
        .map(towpath_config::load_mapping_file)
        .transpose()?
        .unwrap_or_default();
    if args.tables.is_empty() {
        if mappings.is_empty() {
            return Err(UsageError(
                "the mapping has no [tables.NAME]; add one, or give --table".into(),
            )
            .into());
        }
        return Ok(mappings.into_iter().collect());
    }
    let mut tables = Vec::new();
    for table in &args.tables {
        let (name, target) = match table.split_once('=') {
            Some((name, target)) => (name, Some(target)),
            None => (table.as_str(), None),
        };
        // A mapping whose name differs only in letter case would otherwise be ignored silently.
        if !mappings.contains_key(name)
            && let Some(near) = mappings.keys().find(|key| key.eq_ignore_ascii_case(name))
        {
            return Err(UsageError(format!(
                "the mapping has [tables.{near}] and --table has {name}; spell them alike"
            ))
            .into());
        }
        let mut mapping = mappings.get(name).cloned().unwrap_or_default();
        if let Some(target) = target {
            mapping.into = Some(target.to_owned());
        }
        tables.push((name.to_owned(), mapping));
    }
    Ok(tables)
}

fn describe(copied: &CopyReport, dry_run: bool) -> Vec<String> {
    let CopyReport {
        table,
        into,
        read,
        left_out,
        added,
        changed,
        unchanged,
        refused,
        ..
    } = copied;
    let outcomes = [
        (left_out, "left out"),
        (added, "added"),
        (changed, "changed"),
        (unchanged, "unchanged"),
        (refused, "refused"),
    ];
    let outcomes: String = outcomes
        .iter()
        .filter(|(number, _)| **number > 0)
        .map(|(number, what)| format!(", {number} {what}"))
        .collect();
    let mut lines = vec![format!(
        "{table} -> {into}: {} read{outcomes}",
        count(*read, "row")
    )];
    let verb = if dry_run { "would run" } else { "ran" };
    for sql in &copied.changes {
        lines.push(format!("  {verb}: {sql}"));
    }
    for refusal in &copied.refusals {
        lines.push(format!("  refused {}: {}", refusal.row, refusal.reason));
    }
    let unnamed = refused - copied.refusals.len() as u64;
    if unnamed > 0 {
        lines.push(format!("  and {unnamed} more"));
    }
    lines
}
