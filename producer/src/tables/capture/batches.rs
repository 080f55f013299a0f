//! Turns one round's changed keys into batches in the journal.
//!
//! Each key is looked up in the round's snapshot. If it has a row, the row is sent. If it has none,
//! its deletion is sent. Rows go parents first, and then deletions go children first, so that
//! foreign keys hold in the target.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use towpath_sql::Database;
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::spool::SpooledList;
use towpath_sql::value::Row;
use towpath_sql::value::cell::JsonCell;
use towpath_sql::value::digest::fingerprint;
use towpath_wire::{Cause, MAX_RELAY_HOPS, ShareId, cause};

use super::captured_table::CapturedTable;
use super::changes::change_source::{ChangeSet, ChangedKey, PriorRow};
use super::journal::BatchJournal;
use super::packer::SectionPacker;
use super::published_table::PublishedTable;
use super::state::CaptureState;

/// A batch is full at about this size.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// The changes of the table with this index among the share's tables.
pub(super) struct TableChanges {
    pub(super) index: usize,
    pub(super) changes: ChangeSet,
}

/// What has gone wrong with single rows since the database was opened.
#[derive(Default)]
pub(super) struct RowProblems {
    /// Why a row was last skipped, by table.
    pub(super) skipped: BTreeMap<String, Cause>,
    /// A change has shown a key that is NULL, or that several rows may have.
    pub(super) needs_key_check: bool,
}

/// Writes the batches of one round.
pub(super) struct BatchWriter<'a> {
    journal: &'a dyn BatchJournal,
    temp_dir: &'a Path,
    problems: &'a mut RowProblems,
    /// The batch that is being filled.
    packer: SectionPacker,
    staged_batches: u64,
}

/// The changed keys of one table that have no shared row.
struct MissingRows {
    /// The keys whose deletion is to be sent, each with its trail.
    deleted: SpooledList<(Vec<JsonCell>, Vec<ShareId>)>,
    /// A row is not shared now, and may have been before. Its key cannot be sent, because it may
    /// never have been shared.
    has_withheld: bool,
}

impl<'a> BatchWriter<'a> {
    pub(super) fn new(
        journal: &'a dyn BatchJournal,
        temp_dir: &'a Path,
        problems: &'a mut RowProblems,
    ) -> Self {
        Self {
            journal,
            temp_dir,
            problems,
            packer: SectionPacker::default(),
            staged_batches: 0,
        }
    }

    /// Adds a section without rows for each table whose columns have changed, so that subscribers
    /// learn the new ones. `fingerprints` is brought up to date.
    pub(super) fn add_changed_headings(
        &mut self,
        tables: &[CapturedTable],
        fingerprints: &mut BTreeMap<String, String>,
    ) {
        let previous = std::mem::take(fingerprints);
        for table in tables {
            let heading = &table.published.heading;
            let current = fingerprint(heading);
            if previous
                .get(table.name())
                .is_some_and(|previous| *previous != current)
            {
                self.packer.section(heading, &[]);
            }
            fingerprints.insert(table.name().to_owned(), current);
        }
    }

    /// Adds the rows and deletions for these changes, which must be ordered parents first.
    pub(super) async fn add_changes(
        &mut self,
        db: &mut Database,
        tables: &mut [CapturedTable],
        changes: Vec<TableChanges>,
    ) -> Result<()> {
        let mut deletions = Vec::new();
        for TableChanges { index, changes } in changes {
            let table = &mut tables[index];
            let mut missing = MissingRows {
                deleted: SpooledList::new(self.temp_dir),
                has_withheld: false,
            };
            for chunk in changes.keys.chunks()? {
                for (trail, keys) in group_by_trail(chunk?) {
                    self.add_rows(db, &table.published, &trail, keys, &mut missing)
                        .await
                        .with_context(|| {
                            cause!("cannot-read", "cannot read {path}", path = table.name())
                        })?;
                }
            }
            if missing.has_withheld {
                table
                    .coverage
                    .request_comparison(ComparisonReason::Deliberate);
            }
            deletions.push((index, missing.deleted));
        }

        for (index, deleted) in deletions.into_iter().rev() {
            let heading = &tables[index].published.heading;
            for chunk in deleted.chunks()? {
                for (key, trail) in chunk? {
                    self.stage_if_full().await?;
                    self.packer.remove(heading, &trail, key);
                }
            }
        }
        Ok(())
    }

    /// Moves each table's request for a comparison into the batch.
    pub(super) fn add_comparison_requests(&mut self, tables: &mut [CapturedTable]) {
        for table in tables {
            if let Some(reason) = table.coverage.comparison.take() {
                self.packer.section(&table.published.heading, &[]).compare = Some(reason);
            }
        }
    }

    /// Ends the round in the journal, together with `state`. An empty round stores nothing.
    pub(super) async fn finish(mut self, state: &CaptureState) -> Result<()> {
        if self.packer.estimated_bytes == 0 {
            return Ok(());
        }
        let batch = self.packer.take()?;
        self.journal
            .append(self.staged_batches, batch, &state.to_json()?)
            .await
    }

    /// Adds the rows that these keys have now. The keys without a row go into `missing`.
    async fn add_rows(
        &mut self,
        db: &mut Database,
        published: &PublishedTable,
        trail: &[ShareId],
        changed: Vec<ChangedKey>,
        missing: &mut MissingRows,
    ) -> Result<()> {
        let shape = published.shape();
        // Of several changes to one key, the first says whether subscribers had the row.
        let mut keys: Vec<Row> = Vec::new();
        let mut not_found = HashMap::new();
        for change in changed {
            let key = shape.read_key(change.key)?;
            not_found.entry(shape.key_digest(&key)).or_insert_with(|| {
                keys.push(key);
                (keys.len() - 1, change.prior)
            });
        }

        // A collation may find a row by another spelling of its key. That row is sent, and the
        // spelling that was looked up counts as deleted.
        let mut sent = HashSet::new();
        for lookup in db.dialect.lookup(shape, &Vec::from_iter(&keys)) {
            let mut rows = db.read(shape, lookup);
            while let Some(row) = rows.try_next().await? {
                if !published.selects(&row) {
                    continue;
                }
                let digest = shape.key_digest(&row);
                if !sent.insert(digest) {
                    self.problems.needs_key_check |= !published.has_indexed_key();
                    continue;
                }
                not_found.remove(&digest);
                match published.encode_row(row) {
                    Ok(cells) => {
                        self.stage_if_full().await?;
                        self.packer.put(&published.heading, trail, cells);
                    }
                    Err(why) => {
                        self.problems
                            .skipped
                            .insert(published.config.name.clone(), why);
                    }
                }
            }
        }

        let mut not_found = Vec::from_iter(not_found.into_values());
        not_found.sort_unstable_by_key(|(index, _)| *index);
        for (index, prior) in not_found {
            match prior {
                PriorRow::Shared => {
                    let key = shape.key_cells(&keys[index]);
                    missing.deleted.push((key, trail.to_vec()))?;
                }
                PriorRow::Unknown => missing.has_withheld = true,
                PriorRow::Absent => {}
            }
        }
        Ok(())
    }

    /// Call this just before adding a row. A full batch is then staged only if more follows, so the
    /// last batch of a round is never empty.
    async fn stage_if_full(&mut self) -> Result<()> {
        if self.packer.estimated_bytes > MAX_BATCH_BYTES {
            let batch = self.packer.take()?;
            self.journal.stage(self.staged_batches, batch).await?;
            self.staged_batches += 1;
        }
        Ok(())
    }
}

/// Groups keys by their trail: the shares through which a relayed change has already passed.
fn group_by_trail(keys: Vec<ChangedKey>) -> Vec<(Vec<ShareId>, Vec<ChangedKey>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for mut key in keys {
        groups.entry(key.trail.take()).or_default().push(key);
    }
    groups
        .into_iter()
        .map(|(trail, keys)| (parse_trail(trail).unwrap_or_default(), keys))
        .collect()
}

/// A trail that cannot be parsed, or is too long, was not written by Towpath and is ignored.
fn parse_trail(json: Option<String>) -> Option<Vec<ShareId>> {
    let trail: Vec<ShareId> = serde_json::from_str(&json?).ok()?;
    (trail.len() <= MAX_RELAY_HOPS).then_some(trail)
}
