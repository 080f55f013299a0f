//! What may keep a share's rows from arriving, though nothing fails.

use anyhow::Result;
use towpath_config::TableShare;
use towpath_wire::{Cause, cause};

use super::{Source, shared::PublishedTable};
use crate::{Access, Database};

/// For each table that has rows which its key does not tell apart. It may read whole tables.
pub async fn key_faults(settings: &TableShare) -> Result<Vec<Cause>> {
    let (mut db, mut faults) = (
        Database::open(settings.database.with_password(), Access::Read).await?,
        Vec::new(),
    );
    for table in &settings.tables {
        let found = PublishedTable::describe(&mut db, table)
            .await?
            .key_problems(&mut db)
            .await?;
        faults.extend(found.iter().map(|fault| {
            cause!(
                "table-fault",
                "table {table}: {why}",
                table = table.name,
                why = fault
            )
        }));
    }
    Ok(faults)
}

impl Source {
    /// What its owner should know, and may be content with.
    pub async fn warnings(&mut self) -> Result<Vec<String>> {
        self.watch_catalogue().await?;
        let blind_spots = self.db.engine.triggers().blind_spots().map(|spots| {
            format!("{spots}; `towpath verify --repair` at the subscriber mends what that leaves")
        });
        let mut by_table = Vec::new();
        for table in &self.tables {
            let unindexed = (!table.shared.has_indexed_key()).then(|| {
                let key = table.shared.heading.key.join(", ");
                format!("a large table or view is slow unless its rows can be found by an index on {key}")
            });
            let warnings = [
                blind_spots.clone().filter(|_| table.has_triggers()),
                table.sight.weakness.clone().map(String::from),
                unindexed,
            ];
            by_table.extend(
                warnings
                    .into_iter()
                    .flatten()
                    .map(|warning| (table.name(), warning)),
            );
        }
        let mut all = merged(by_table);
        if self.db.engine.name() == "sqlite"
            && self.db.texts("PRAGMA journal_mode").await? != ["wal"]
        {
            all.push("writers must wait while Towpath reads; give them a busy timeout, or run PRAGMA journal_mode = WAL".into());
        }
        Ok(all
            .into_iter()
            .chain(self.db.caveat().map(String::from))
            .collect())
    }

    /// Why some tables are compared more often than they would need to be.
    pub fn notes(&self) -> Vec<Cause> {
        merged(
            self.tables
                .iter()
                .filter_map(|table| Some((table.name(), table.sight.weakness.clone()?.into())))
                .collect(),
        )
        .into_iter()
        .map(Cause::from)
        .collect()
    }
}

/// Each sentence once, after the names of all the tables that it is about.
fn merged(by_table: Vec<(&str, String)>) -> Vec<String> {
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
