//! One round of capture: from the keys that have changed to batches in the journal.
//!
//! All of it is read in one snapshot, so a child never comes without its parent. Entries are deleted
//! only once their rows are journalled, and by their ids: one that is committed late is simply still there.

use std::{collections::HashMap, time::Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use towpath_wire::{LONGEST_TRAIL, ShareId, Want};

use super::{
    Answer, Journal, Source,
    install::CHECKPOINTS,
    shared::Shared,
    watch::{Entry, Found},
};
use crate::{
    Database, cell::Cell, digest::fingerprint, notes::with_texts, section::Packer, spool::Spool, value::Row,
};

/// A batch ends when it has about so many bytes.
const BATCH: usize = 256 << 10;

impl Source {
    /// Journals all that has changed, and then answers from the same snapshot. So an answer shows the
    /// tables exactly as a subscriber has them when it has reached the journal's end.
    ///
    /// After an error, the source must be opened anew.
    pub async fn round(&mut self, journal: &dyn Journal, want: Option<&Want>) -> Result<Option<Answer>> {
        let began = Instant::now();
        let locked = Vec::from_iter(
            self.tables
                .iter()
                .filter(|(_, watch)| watch.as_ref().is_some_and(|watch| watch.log.is_some()))
                .map(|(shared, _)| shared.shape().table),
        );
        let has_triggers = !locked.is_empty();
        self.db.run_script(&self.db.engine.snapshot(&locked)).await?;
        let found = self.find(began).await?;
        let checkpoint = if has_triggers { Some(self.read_checkpoint().await?) } else { None };
        let broken = self.find_break(journal, checkpoint.as_deref(), &found);
        if let Some(why) = broken {
            self.memory.terms = self.terms.clone();
            journal.restart(why).await?;
        }
        let clearing = found.iter().flat_map(|(table, found)| {
            self.tables[*table].1.iter().flat_map(|watch| watch.clearing(&self.db, &found.ids))
        });
        let clearing = Vec::from_iter(clearing);
        self.pack(journal, found).await?;
        let answer = match want {
            Some(want) => Some(self.answer(want).await?),
            None => None,
        };
        self.db.run("COMMIT").await?;

        if !clearing.is_empty() || (broken.is_some() && has_triggers) {
            self.clear(clearing, checkpoint.as_deref(), journal.end().to_string()).await?;
        }
        let lows = self
            .tables
            .iter()
            .filter_map(|(shared, watch)| Some((shared.settings.name.clone(), watch.as_ref()?.low()?)));
        self.memory.lows = lows.collect();
        if std::mem::take(&mut self.is_unsaved) || broken.is_some() {
            journal.remember(self.memory.to_string()).await?;
        }
        Ok(answer)
    }

    /// What has changed, by the place of its table.
    async fn find(&mut self, began: Instant) -> Result<Vec<(usize, Found)>> {
        let (noted, is_polling, mut all) =
            (self.tables_with_entries().await?, self.poll_at <= began, Vec::new());
        let polling = Instant::now();
        for (place, (shared, watch)) in self.tables.iter_mut().enumerate() {
            if let Some(watch) = watch
                .as_mut()
                .filter(|watch| if watch.log.is_some() { noted.contains(&place) } else { is_polling })
            {
                let found = watch.read(&mut self.db, shared, &self.folder, began).await;
                let found =
                    found.with_context(|| format!("cannot read the changes of {}", shared.settings.name))?;
                self.doubts_keys |= found.has_keyless;
                all.push((place, found));
            }
        }
        if is_polling {
            // Reading a wide window again and again must leave the database to its users.
            self.poll_at = Instant::now() + polling.elapsed() * 5;
        }
        Ok(all)
    }

    async fn read_checkpoint(&mut self) -> Result<String> {
        let row = CHECKPOINTS.get(&mut self.db, &self.id.to_string()).await?;
        Ok(row.context(super::NOT_INSTALLED)?.concat())
    }

    /// Deletes the entries that were read, and moves the checkpoint from where the snapshot had it to `mark`.
    ///
    /// A restore waits for the snapshot's locks, so it is likely to come just before this. To write over
    /// the restored checkpoint would hide it.
    async fn clear(&mut self, clearing: Vec<String>, checkpoint: Option<&str>, mark: String) -> Result<()> {
        let engine = self.db.engine;
        self.db.run(engine.begin()).await?;
        self.db.run_all(clearing).await.context("cannot empty a change table")?;
        if let Some(checkpoint) = checkpoint.filter(|checkpoint| *checkpoint != mark) {
            let (table, key) = (CHECKPOINTS.table, CHECKPOINTS.key(engine));
            let sql = format!("UPDATE {table} SET mark = ? WHERE {key} = ? AND mark = ?");
            let moved =
                self.db.run(with_texts(engine, &sql, &[&mark, &self.id.to_string(), checkpoint])).await?;
            ensure!(moved == 1, "its row in {table} was changed meanwhile, as by a restore");
        }
        self.db.run("COMMIT").await?;
        self.memory.checkpoint = mark;
        Ok(())
    }

    /// Why the journal, with what was found, might not tell all that has become of the tables.
    fn find_break(
        &mut self,
        journal: &dyn Journal,
        checkpoint: Option<&str>,
        found: &[(usize, Found)],
    ) -> Option<&'static str> {
        let mut is_in_step = true;
        if let Some(mark) = checkpoint {
            // A crash may have come between writing the mark and remembering it.
            is_in_step = mark == self.memory.checkpoint || mark == journal.end().to_string();
            if is_in_step {
                self.memory.checkpoint = mark.to_owned();
            }
        }
        if self.memory.terms != self.terms {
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
    async fn pack(&mut self, journal: &dyn Journal, found: Vec<(usize, Found)>) -> Result<()> {
        let mut batches = Batches {
            journal,
            packer: Packer::default(),
            memory: self.memory.to_string(),
            has_repeats: false,
        };
        // A section without rows tells subscribers of new columns.
        let headings = self
            .tables
            .iter()
            .map(|(shared, _)| (shared.settings.name.clone(), fingerprint(&shared.heading)));
        let before =
            self.is_unsaved.then(|| std::mem::replace(&mut self.memory.headings, headings.collect()));
        for (shared, _) in &self.tables {
            let name = &shared.settings.name;
            if before
                .as_ref()
                .and_then(|before| before.get(name))
                .is_some_and(|before| Some(before) != self.memory.headings.get(name))
            {
                batches.packer.section(&shared.heading, &[]);
            }
        }
        let mut all_gone = Vec::new();
        for (place, found) in found {
            let (shared, mut gone) = (&self.tables[place].0, Spool::new(&self.folder));
            for chunk in found.entries.chunks()? {
                for (trail, entries) in by_trail(chunk?) {
                    let too_large = batches.put(&mut self.db, shared, trail, entries, &mut gone).await;
                    let too_large =
                        too_large.with_context(|| format!("cannot read {}", shared.settings.name))?;
                    self.passed_over.extend(too_large.map(|why| (shared.settings.name.clone(), why)));
                }
            }
            all_gone.push((shared, gone));
        }
        for (shared, gone) in all_gone.into_iter().rev() {
            for chunk in gone.chunks()? {
                for (key, trail) in chunk? {
                    batches.packer.remove(&shared.heading, &trail, key);
                    batches.flush(BATCH).await?;
                }
            }
        }
        self.doubts_keys |= batches.has_repeats;
        batches.flush(0).await
    }
}

/// A trail that cannot be read was not written by Towpath.
fn by_trail(entries: Vec<Entry>) -> Vec<(Vec<ShareId>, Vec<Entry>)> {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    entries.into_iter().for_each(|mut entry| groups.entry(entry.1.take()).or_default().push(entry));
    let read = |trail: Option<String>| {
        serde_json::from_str::<Vec<_>>(&trail?).ok().filter(|trail| trail.len() <= LONGEST_TRAIL)
    };
    groups.into_iter().map(|(trail, entries)| (read(trail).unwrap_or_default(), entries)).collect()
}

struct Batches<'a> {
    journal: &'a dyn Journal,
    packer: Packer,
    memory: String,
    /// A lookup has brought more rows than it had keys.
    has_repeats: bool,
}

impl Batches<'_> {
    /// Packs the rows that these keys now have, and spools the keys that have none. Returns why a row was left out.
    async fn put(
        &mut self,
        db: &mut Database,
        shared: &Shared,
        trail: Vec<ShareId>,
        entries: Vec<Entry>,
        gone: &mut Spool<(Vec<Cell>, Vec<ShareId>)>,
    ) -> Result<Option<String>> {
        let (shape, mut left_out) = (shared.shape(), None);
        let (mut keys, mut unmet): (Vec<Row>, HashMap<_, _>) = Default::default();
        for Entry(key, _, was_selected) in entries {
            let key = shape.read_key(key)?;
            unmet.entry(shape.key_digest(&key)).or_insert_with(|| {
                keys.push(key);
                (keys.len() - 1, was_selected)
            });
        }
        for lookup in db.engine.lookup(shape, &Vec::from_iter(&keys)) {
            let mut rows = db.read(shape, lookup);
            while let Some(row) = rows.try_next().await? {
                let (digest, is_selected) = (shape.key_digest(&row), shared.selects(&row));
                // Of a row that was never shared, not even the key is told.
                let has_left =
                    !is_selected && unmet.get(&digest).is_some_and(|(_, was_selected)| *was_selected);
                self.has_repeats |= !unmet.contains_key(&digest) && !shared.has_indexed_key();
                if !has_left && unmet.remove(&digest).is_some() && is_selected {
                    match shared.cells(row) {
                        Ok(cells) => self.packer.put(&shared.heading, &trail, cells),
                        Err(why) => left_out = Some(why),
                    }
                    self.flush(BATCH).await?;
                }
            }
        }
        let mut places = Vec::from_iter(unmet.into_values().map(|(place, _)| place));
        places.sort_unstable();
        places.into_iter().try_for_each(|place| gone.push((shape.key_cells(&keys[place]), trail.clone())))?;
        Ok(left_out)
    }

    async fn flush(&mut self, above: usize) -> Result<()> {
        if self.packer.weight > above {
            self.journal.append(self.packer.take()?, &self.memory).await?;
        }
        Ok(())
    }
}
