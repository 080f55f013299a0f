//! `towpath copy`.

use anyhow::{Context, Result};
use serde_json::json;
use towpath_config::{DatabaseUrl, TableMapping};
use towpath_sql::{Access, Copied, Copier, Database};

use crate::{
    cli,
    output::{Output, UsageError, count, print_line},
    progress,
};

pub(crate) async fn copy(args: cli::CopyArgs, out: Output) -> Result<bool> {
    let (tables, access) = (
        tables(&args)?,
        if args.dry_run {
            Access::Rehearse
        } else {
            Access::Write
        },
    );
    if args.from.starts_with("sqlite:") && args.from == args.to {
        return Err(UsageError(
            "one SQLite file cannot be read and written at once; copy into another".into(),
        )
        .into());
    }
    let from = for_driver(&args.from).context("cannot open the source database")?;
    let to = for_driver(&args.to).context("cannot open the target database")?;
    let from = Database::open(&from, Access::Read)
        .await
        .context("cannot open the source database")?;
    let to = Database::open(&to, access)
        .await
        .context("cannot open the target database")?;
    [&from, &to]
        .into_iter()
        .filter_map(Database::caveat)
        .for_each(|caveat| crate::output::print_stderr(format!("warning: {caveat}")));
    let (mut copier, mut all) = (Copier::prepare(from, to, &tables).await?, Vec::new());
    while let Some(table) = copier.next_table() {
        let bar = progress::bar().with_prefix(table);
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

/// A server's URL is read as in a config. Any other goes to its driver as it is.
fn for_driver(url: &str) -> Result<String> {
    let server = DatabaseUrl::of_argument(url)
        .transpose()
        .map_err(anyhow::Error::msg)?;
    Ok(server
        .as_ref()
        .map_or(url, DatabaseUrl::with_password)
        .to_owned())
}

fn tables(args: &cli::CopyArgs) -> Result<Vec<(String, TableMapping)>> {
    if let Some(file) = args.mapping.as_ref().filter(|file| !file.exists()) {
        return Err(UsageError(format!("there is no mapping file {}", file.display())).into());
    }
    let mappings = args
        .mapping
        .as_deref()
        .map(TableMapping::load)
        .transpose()?
        .unwrap_or_default();
    let named = args.tables.iter().map(|table| {
        let (name, into) = table
            .split_once('=')
            .map_or((table.as_str(), None), |(name, into)| {
                (name, Some(into.to_owned()))
            });
        // A mapping that only just misses its table would else be passed over in silence.
        if let Some(near) = mappings
            .keys()
            .find(|near| near.eq_ignore_ascii_case(name) && !mappings.contains_key(name))
        {
            return Err(UsageError(format!(
                "the mapping has [tables.{near}] and --table has {name}; spell them alike"
            ))
            .into());
        }
        let mapping = mappings.get(name).cloned().unwrap_or_default();
        Ok((
            name.to_owned(),
            TableMapping {
                into: into.or(mapping.into.clone()),
                ..mapping
            },
        ))
    });
    match named.collect::<Result<Vec<_>>>()? {
        none if none.is_empty() && mappings.is_empty() => Err(UsageError(
            "the mapping has no [tables.NAME]; add one, or give --table".into(),
        )
        .into()),
        none if none.is_empty() => Ok(mappings.into_iter().collect()),
        named => Ok(named),
    }
}

fn describe(copied: &Copied, dry_run: bool) -> Vec<String> {
    let Copied {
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
    lines.extend(
        copied
            .changes
            .iter()
            .map(|sql| format!("  {}: {sql}", if dry_run { "would run" } else { "ran" })),
    );
    lines.extend(
        copied
            .refusals
            .iter()
            .map(|refusal| format!("  refused {}: {}", refusal.row, refusal.reason)),
    );
    let unnamed = refused - copied.refusals.len() as u64;
    lines.extend((unnamed > 0).then(|| format!("  and {unnamed} more")));
    lines
}
