//! One round of capture: from the keys that have changed to batches in the journal.
//!
//! All of it is read in one snapshot, so a child never comes without its parent, and no transaction in part. Entries are deleted
//! only once their rows are journalled, and by their ids: one that is committed late is simply still there.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use towpath_wire::{Cause, LONGEST_TRAIL, ShareId, Want, cause};

use super::{
    BatchJournal, EncodedRows, Source,
    logs::CHECKPOINTS,
    shared::PublishedTable,
    unseen::not_installed,
    watch::{ChangeSet, ChangedKey, PriorRow},
};
use crate::{
    Database,
    cell::Cell,
    digest::fingerprint,
    notes::with_texts,
    section::{Doubt, Packer},
    spool::Spool,
    value::Row,
};

/// A batch ends when it has about so many bytes.
const BATCH: usize = 256 << 10;

impl Source {
    /// Journals all that has changed, and then answers from the same snapshot. So an answer shows the
    /// tables exactly as a subscriber has them when it has reached the journal's end.
    ///
    /// After an error, the source must be opened anew.
    pub async fn round(
        &mut self,
        journal: &dyn BatchJournal,
        want: Option<&Want>,
    ) -> Result<Option<EncodedRows>> {
        let began = Instant::now();
        let captured = self.tables.iter().filter(|table| table.has_triggers());
        let locked = Vec::from_iter(captured.map(|table| table.shared.shape().table));
        let has_triggers = !locked.is_empty();
        self.db
            .run_script(&self.db.engine.snapshot(&locked))
            .await?;
        let found = self.find(began).await?;
        let checkpoint = if has_triggers {
            Some(self.read_checkpoint().await?)
        } else {
            None
        };
        let broken = self.find_break(journal, checkpoint.as_deref(), &found);
        if let Some(why) = broken {
            self.state.terms = self.terms.clone();
            journal.restart(why).await?;
            // Every table is compared now, and what a restore has done to one was not deliberate.
            self.tables
                .iter_mut()
                .for_each(|table| table.sight.comparison = None);
        }
        let clearing = found.iter().flat_map(|(table, found)| {
            self.tables[*table]
                .watch
                .iter()
                .flat_map(|watch| watch.clearing(&self.db, &found.ids))
        });
        let clearing = Vec::from_iter(clearing);
        self.pack(journal, found).await?;
        let answer = match want {
            Some(want) => Some(self.answer(want).await?),
            None => None,
        };
        self.db.run("COMMIT").await?;

        if !clearing.is_empty() || (broken.is_some() && has_triggers) {
            self.clear(clearing, checkpoint.as_deref(), journal.end().to_string())
                .await?;
        }
        let lows = self
            .tables
            .iter()
            .filter_map(|table| Some((table.name().to_owned(), table.watch.as_ref()?.low()?)));
        self.state.lows = lows.collect();
        if std::mem::take(&mut self.is_unsaved) || broken.is_some() {
            journal.save_state(self.state.to_string()).await?;
        }
        Ok(answer)
    }

    /// What has changed, by the place of its table.
    async fn find(&mut self, began: Instant) -> Result<Vec<(usize, ChangeSet)>> {
        let (noted, is_polling, mut all) = (
            self.tables_with_entries().await?,
            self.poll_at <= began,
            Vec::new(),
        );
        let polling = Instant::now();
        for (place, table) in self.tables.iter_mut().enumerate() {
            let is_due = if table.has_triggers() {
                noted.contains(&place)
            } else {
                is_polling
            };
            let Some(watch) = table.watch.as_mut().filter(|_| is_due) else {
                continue;
            };
            let found = watch
                .read(&mut self.db, &table.shared, &self.folder, began)
                .await;
            let found = found.with_context(|| {
                cause!(
                    "cannot-read-changes",
                    "cannot read the changes of {table}",
                    table = table.name()
                )
            })?;
            self.needs_key_check |= found.has_keyless;
            if let Some(doubt) = found.doubt {
                table.sight.request_comparison(doubt);
            }
            all.push((place, found));
        }
        if is_polling {
            // Reading a wide window again and again must leave the database to its users.
            self.poll_at = Instant::now() + polling.elapsed() * 5;
        }
        Ok(all)
    }

    async fn read_checkpoint(&mut self) -> Result<String> {
        let row = CHECKPOINTS.get(&mut self.db, &self.id.to_string()).await?;
        Ok(row.with_context(not_installed)?.concat())
    }

    /// Deletes the entries that were read, and moves the checkpoint from where the snapshot had it to `mark`.
    ///
    /// A restore waits for the snapshot's locks, so it is likely to come just before this. To write over
    /// the restored checkpoint would hide it.
    async fn clear(
        &mut self,
        clearing: Vec<String>,
        checkpoint: Option<&str>,
        mark: String,
    ) -> Result<()> {
        let engine = self.db.engine;
        self.db.run(engine.begin()).await?;
        self.db
            .run_all(clearing)
            .await
            .with_context(|| cause!("cannot-empty-change-table", "cannot empty a change table"))?;
        if let Some(checkpoint) = checkpoint.filter(|checkpoint| *checkpoint != mark) {
            let (table, key) = (CHECKPOINTS.table, CHECKPOINTS.key(engine));
            let sql = format!("UPDATE {table} SET mark = ? WHERE {key} = ? AND mark = ?");
            let moved = self
                .db
                .run(with_texts(
                    engine,
                    &sql,
                    &[&mark, &self.id.to_string(), checkpoint],
                ))
                .await?;
            ensure!(
                moved == 1,
                cause!(
                    "position-row-changed",
                    "its row in {table} was changed meanwhile, as by a restore",
                    table
                )
            );
        }
        self.db.run("COMMIT").await?;
        self.state.checkpoint = mark;
        Ok(())
    }

    /// Why the journal, with what was found, might not tell all that has become of the tables.
    fn find_break(
        &mut self,
        journal: &dyn BatchJournal,
        checkpoint: Option<&str>,
        found: &[(usize, ChangeSet)],
    ) -> Option<&'static str> {
        let mut is_in_step = true;
        if let Some(mark) = checkpoint {
            // A crash may have come between writing the mark and remembering it.
            is_in_step = mark == self.state.checkpoint || mark == journal.end().to_string();
            if is_in_step {
                self.state.checkpoint = mark.to_owned();
            }
        }
        if self.state.terms != self.terms {
            Some("what it shares is new")
        } else if !is_in_step {
            Some("its triggers are new, or its database or state folder was restored")
        } else {
            found
                .iter()
                .any(|(_, found)| found.is_incomplete)
                .then_some("a table has changed without its keys being noted")
        }
    }

    /// Rows go parents first, and then what is gone children first.
    async fn pack(
        &mut self,
        journal: &dyn BatchJournal,
        found: Vec<(usize, ChangeSet)>,
    ) -> Result<()> {
        let mut batches = BatchWriter {
            journal,
            packer: Packer::default(),
            staged: 0,
        };
        if self.is_unsaved {
            self.pack_headings(&mut batches.packer);
        }
        let mut all_gone = Vec::new();
        for (place, found) in found {
            let table = &mut self.tables[place];
            let mut outcome = TableOutcome::new(Spool::new(&self.folder));
            for chunk in found.entries.chunks()? {
                for (trail, entries) in by_trail(chunk?) {
                    let packed = batches
                        .put(&mut self.db, &table.shared, trail, entries, &mut outcome)
                        .await;
                    packed.with_context(|| {
                        cause!("cannot-read", "cannot read {path}", path = table.name())
                    })?;
                }
            }
            self.skipped_rows
                .extend(outcome.left_out.map(|why| (table.name().to_owned(), why)));
            self.needs_key_check |= outcome.has_repeats;
            if outcome.has_withheld {
                table.sight.request_comparison(Doubt::Deliberate);
            }
            all_gone.push((place, outcome.gone));
        }
        for (place, gone) in all_gone.into_iter().rev() {
            for chunk in gone.chunks()? {
                for (key, trail) in chunk? {
                    batches.make_room().await?.remove(
                        &self.tables[place].shared.heading,
                        &trail,
                        key,
                    );
                }
            }
        }
        for table in &mut self.tables {
            if let Some(doubt) = table.sight.comparison.take() {
                batches.packer.section(&table.shared.heading, &[]).compare = Some(doubt);
            }
        }
        if batches.packer.weight > 0 {
            journal
                .append(
                    batches.staged,
                    batches.packer.take()?,
                    &self.state.to_string(),
                )
                .await?;
        }
        Ok(())
    }

    /// A section without rows tells subscribers of new columns.
    fn pack_headings(&mut self, packer: &mut Packer) {
        let before = std::mem::take(&mut self.state.headings);
        for table in &self.tables {
            let now = fingerprint(&table.shared.heading);
            if before
                .get(table.name())
                .is_some_and(|before| *before != now)
            {
                packer.section(&table.shared.heading, &[]);
            }
            self.state.headings.insert(table.name().to_owned(), now);
        }
    }
}

/// A trail that cannot be read was not written by Towpath.
fn by_trail(entries: Vec<ChangedKey>) -> Vec<(Vec<ShareId>, Vec<ChangedKey>)> {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    entries
        .into_iter()
        .for_each(|mut entry| groups.entry(entry.trail.take()).or_default().push(entry));
    let read = |trail: Option<String>| {
        serde_json::from_str::<Vec<_>>(&trail?)
            .ok()
            .filter(|trail| trail.len() <= LONGEST_TRAIL)
    };
    groups
        .into_iter()
        .map(|(trail, entries)| (read(trail).unwrap_or_default(), entries))
        .collect()
}

struct BatchWriter<'a> {
    journal: &'a dyn BatchJournal,
    packer: Packer,
    /// How many the journal has of this round.
    staged: u64,
}

/// What has become of one table's entries, other than rows.
struct TableOutcome {
    /// The keys that have no row, each with its trail.
    gone: Spool<(Vec<Cell>, Vec<ShareId>)>,
    /// Why a row was left out.
    left_out: Option<Cause>,
    /// Several rows have one key.
    has_repeats: bool,
    /// A row is not shared now, and may have been. Its key cannot be told, as it may never have been.
    has_withheld: bool,
}

impl TableOutcome {
    fn new(gone: Spool<(Vec<Cell>, Vec<ShareId>)>) -> Self {
        Self {
            gone,
            left_out: None,
            has_repeats: false,
            has_withheld: false,
        }
    }
}

impl BatchWriter<'_> {
    /// Packs the rows that these keys now have.
    async fn put(
        &mut self,
        db: &mut Database,
        shared: &PublishedTable,
        trail: Vec<ShareId>,
        entries: Vec<ChangedKey>,
        outcome: &mut TableOutcome,
    ) -> Result<()> {
        let shape = shared.shape();
        let mut keys: Vec<Row> = Vec::new();
        let mut unmet = HashMap::new();
        for ChangedKey { key, before, .. } in entries {
            let key = shape.read_key(key)?;
            unmet.entry(shape.key_digest(&key)).or_insert_with(|| {
                keys.push(key);
                (keys.len() - 1, before)
            });
        }
        // A collation may find a row by another spelling of its key. That row is sent too, and that spelling is gone.
        let mut sent = HashSet::new();
        for lookup in db.engine.lookup(shape, &Vec::from_iter(&keys)) {
            let mut rows = db.read(shape, lookup);
            while let Some(row) = rows.try_next().await? {
                let digest = shape.key_digest(&row);
                if !shared.selects(&row) {
                    continue;
                } else if !sent.insert(digest) {
                    outcome.has_repeats |= !shared.has_indexed_key();
                    continue;
                }
                unmet.remove(&digest);
                match shared.cells(row) {
                    Ok(cells) => self.make_room().await?.put(&shared.heading, &trail, cells),
                    Err(why) => outcome.left_out = Some(why),
                }
            }
        }
        let mut unmet = Vec::from_iter(unmet.into_values());
        unmet.sort_unstable_by_key(|(place, _)| *place);
        for (place, before) in unmet {
            match before {
                PriorRow::Shared => outcome
                    .gone
                    .push((shape.key_cells(&keys[place]), trail.clone()))?,
                PriorRow::Unknown => outcome.has_withheld = true,
                PriorRow::Absent => {}
            }
        }
        Ok(())
    }

    /// A full batch is staged only when more follows, so the last of a round is never empty.
    async fn make_room(&mut self) -> Result<&mut Packer> {
        if self.packer.weight > BATCH {
            self.journal.stage(self.staged, self.packer.take()?).await?;
            self.staged += 1;
        }
        Ok(&mut self.packer)
    }
}
