//! Finds what may keep a share's rows from arriving although nothing fails, for `check` and
//! `status`.

use anyhow::Result;
use towpath_config::TableShareConfig;
use towpath_sql::{Database, OpenMode};
use towpath_wire::{Cause, cause};

use super::captured_table::CapturedTable;
use super::published_table::PublishedTable;
use super::trigger_sql;

/// Describes each table that has rows whose key is NULL or not unique. This opens a connection of
/// its own, and may read whole tables.
pub async fn find_key_problems(config: &TableShareConfig) -> Result<Vec<Cause>> {
    let mut db = Database::open(config.database.with_password(), OpenMode::Read).await?;
    let mut problems = Vec::new();
    for table in &config.tables {
        let published = PublishedTable::describe(&mut db, table).await?;
        for why in published.key_problems(&mut db).await? {
            problems.push(cause!(
                "table-fault",
                "table {table}: {why}",
                table = table.name,
                why
            ));
        }
    }
    Ok(problems)
}

/// Returns what the share's owner should know, but may accept.
pub(super) async fn warnings(db: &mut Database, tables: &[CapturedTable]) -> Result<Vec<String>> {
    let trigger_warning = trigger_sql::for_dialect(db.dialect)
        .blind_spots()
        .map(|spots| {
            format!(
                "{spots}; `towpath verify --repair` at the subscriber repairs what that \
             leaves"
            )
        });
    let mut by_table = Vec::new();
    for table in tables {
        if table.has_triggers()
            && let Some(warning) = &trigger_warning
        {
            by_table.push((table.name(), warning.clone()));
        }
        if let Some(why) = &table.coverage.blind_spot {
            by_table.push((table.name(), why.clone().into()));
        }
        if !table.published.has_indexed_key() {
            let key = table.published.heading.key.join(", ");
            by_table.push((
                table.name(),
                format!(
                    "a large table or view is slow unless its rows can be found by an index \
                     on {key}"
                ),
            ));
        }
    }

    let mut warnings = merge_by_sentence(by_table);
    if db.dialect.name() == "sqlite" && db.texts("PRAGMA journal_mode").await? != ["wal"] {
        let warning = "writers must wait while Towpath reads; give them a busy timeout, or run \
            PRAGMA journal_mode = WAL";
        warnings.push(warning.into());
    }
    warnings.extend(db.caveat().map(String::from));
    Ok(warnings)
}

/// Describes the tables' blind spots, each of which causes extra comparisons.
pub(super) fn notes(tables: &[CapturedTable]) -> Vec<Cause> {
    let by_table = tables
        .iter()
        .filter_map(|table| Some((table.name(), table.coverage.blind_spot.clone()?.into())))
        .collect();
    merge_by_sentence(by_table)
        .into_iter()
        .map(Cause::from)
        .collect()
}

/// Returns each sentence once, after the names of all the tables that it is about.
fn merge_by_sentence(by_table: Vec<(&str, String)>) -> Vec<String> {
    let mut groups: Vec<(Vec<&str>, String)> = Vec::new();
    for (table, sentence) in by_table {
        match groups.iter_mut().find(|(_, known)| *known == sentence) {
            Some((tables, _)) => tables.push(table),
            None => groups.push((vec![table], sentence)),
        }
    }
    let line = |(tables, sentence): (Vec<&str>, String)| match tables[..] {
        [table] => format!("table {table}: {sentence}"),
        _ => format!("each of the tables {}: {sentence}", tables.join(", ")),
    };
    groups.into_iter().map(line).collect()
}
