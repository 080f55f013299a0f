//! Finds the rows in which a table differs from its source.
//!
//! Both sides are summed while they go on changing, so that yields only suspects. A suspect is a
//! difference if it still differs when the feed stands where the source read it again.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use towpath_wire::{
    cause,
    command::{Difference, DifferenceKind, Subject},
};

use super::{Edits, Mapped, Target};
use crate::{
    Database,
    cell::Cell,
    spool::Spool,
    sums::{self, BUCKETS, Listed, Sums},
    write::{RowAction, RowEdit},
};

/// About so many rows of a side are in memory at once.
const ROWS_PER_PARTITION: u64 = 100_000;
/// One comparison notes the keys of at most so many rows that the stream stores meanwhile.
const MAX_TOUCHED_KEYS: usize = 2_000_000;

/// Each side is read twice: for its sums, and then for the rows of the buckets that differ.
pub struct Comparison {
    folder: PathBuf,
    /// The source's less the target's.
    balance: Vec<u64>,
    pub their_rows: u64,
    pub our_rows: u64,
    /// The source's own count, if it has told that.
    pub their_count: Option<u64>,
    buckets: Option<Vec<u16>>,
    /// The listed rows, the source's and the target's, spread by their key.
    partitions: Vec<[Spool<Listed>; 2]>,
}

type ChunkIterator<T> = Box<dyn Iterator<Item = Result<Vec<T>>> + Send>;

pub struct Suspects {
    pub keys: ChunkIterator<Suspect>,
    /// Rows that only the target had.
    pub extra: ChunkIterator<Extra>,
    /// How many of the source's rows have, or are mapped to, the key of another, and so cannot arrive, and the first such key.
    pub repeated: (u64, Option<String>),
}

/// A row that may be missing or different.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Suspect {
    /// As the source has it.
    pub key: Cell,
    /// The digest of the row that the target had.
    ours: Option<u64>,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Extra {
    digest: u64,
    key: Vec<Cell>,
}

/// The rows that the stream has stored during a comparison. The source may have listed its rows before it had them.
#[derive(Default)]
pub struct Touched {
    /// By the place of their table, the digests of their keys.
    keys: HashMap<usize, HashSet<u64>>,
    count: usize,
    /// By the place of their table, how many edits there have been of any kind.
    edits: HashMap<usize, u64>,
}

impl Comparison {
    /// `folder` is for temporary files.
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            balance: vec![0; BUCKETS],
            their_rows: 0,
            our_rows: 0,
            their_count: None,
            buckets: None,
            partitions: Vec::new(),
        }
    }

    /// What to ask the source for.
    pub fn buckets(&self) -> Option<Vec<u16>> {
        self.buckets.clone()
    }

    /// Takes a page from the source, and returns how many rows that has been through.
    pub fn add_theirs(&mut self, tables: &[u8]) -> Result<u64> {
        self.add(
            serde_json::from_slice(tables)
                .with_context(|| cause!("sums-break-format", "the sums break the format"))?,
            0,
        )
    }

    /// Reads a page of the target. Returns what the next starts from.
    pub async fn add_ours(
        &mut self,
        db: &mut Database,
        table: &Mapped,
        from: Option<&str>,
    ) -> Result<Option<String>> {
        let (plan, buckets, mut sums) = (&table.plan, self.buckets.as_deref(), Sums::default());
        let each = |row| {
            if plan.owns(&row) {
                sums.add(sums::digests(plan, &row), buckets, || {
                    plan.shape().key_cells(&row)
                });
            }
            Ok(())
        };
        let next = db
            .page(plan.shape(), &plan.scope, from, Sums::budget(buckets), each)
            .await?;
        self.add(sums, 1).map(|_| next)
    }

    fn add(&mut self, sums: Sums, side: usize) -> Result<u64> {
        if self.buckets.is_none() {
            self.their_count = self.their_count.or(sums.count);
            let rows = if side == 0 {
                &mut self.their_rows
            } else {
                &mut self.our_rows
            };
            *rows = rows.saturating_add(sums.rows);
            for (bucket, sum) in sums.sums {
                let balance = &mut self.balance[usize::from(bucket) % BUCKETS];
                *balance = if side == 0 {
                    balance.wrapping_add(sum)
                } else {
                    balance.wrapping_sub(sum)
                };
            }
        } else {
            let count = self.partitions.len() as u64;
            sums.listed.into_iter().try_for_each(|row| {
                self.partitions[(row.0 / BUCKETS as u64 % count) as usize][side].push(row)
            })?;
        }
        Ok(sums.rows)
    }

    /// Ends the first reading. Returns whether a second is needed.
    pub fn narrow(&mut self) -> bool {
        let differing = Vec::from_iter(
            (0..BUCKETS as u16).filter(|&bucket| self.balance[usize::from(bucket)] != 0),
        );
        let listed = self.their_rows.max(self.our_rows) / BUCKETS as u64 * differing.len() as u64;
        self.partitions = (0..=(listed / ROWS_PER_PARTITION).min(255))
            .map(|_| [Spool::new(&self.folder), Spool::new(&self.folder)])
            .collect();
        !self.buckets.insert(differing).is_empty()
    }

    pub fn suspects(self) -> Result<Suspects> {
        let (mut keys, mut extra) = (Spool::new(&self.folder), Spool::new(&self.folder));
        let mut repeated = (0, None);
        for [theirs, ours] in self.partitions {
            let (mut stored, mut seen) = (HashMap::new(), HashSet::new());
            for chunk in ours.chunks()? {
                stored.extend(
                    chunk?
                        .into_iter()
                        .map(|(key, row, cells)| (key, (row, cells))),
                );
            }
            for chunk in theirs.chunks()? {
                let is_first = |(key, _, cells): &Listed| {
                    let is_first = seen.insert(*key);
                    if !is_first {
                        repeated.0 += 1;
                        repeated.1.get_or_insert_with(|| {
                            crate::engine::list(cells.iter().map(Cell::to_string), ", ")
                        });
                    }
                    is_first
                };
                for (key, row, cells) in chunk?.into_iter().filter(is_first) {
                    let ours = stored.remove(&key).map(|(ours, _)| ours);
                    if ours != Some(row) {
                        keys.push(Suspect {
                            key: cells.into(),
                            ours,
                        })?;
                    }
                }
            }
            stored
                .into_iter()
                .try_for_each(|(digest, (_, key))| extra.push(Extra { digest, key }))?;
        }
        Ok(Suspects {
            keys: Box::new(keys.chunks()?),
            extra: Box::new(extra.chunks()?),
            repeated,
        })
    }
}

impl Mapped {
    /// Takes the edits of those suspects out whose rows here have changed since they were listed.
    pub async fn spare_changed(
        &self,
        db: &mut Database,
        edits: &mut Edits,
        suspects: &[Suspect],
    ) -> Result<()> {
        let listed: HashMap<_, _> = suspects
            .iter()
            .map(|suspect| (&suspect.key, suspect.ours))
            .collect();
        let (indexes, rows): (Vec<_>, Vec<_>) = edits
            .list
            .iter()
            .enumerate()
            .filter_map(|(index, edit)| Some((index, edit.row(false).or(edit.row(true))?)))
            .unzip();
        let mut now = vec![None; rows.len()];
        db.match_up_any(self.plan.shape(), &rows, |at, stored| {
            now[at] = Some(sums::digests(&self.plan, &stored).1)
        })
        .await?;
        for (index, now) in indexes.into_iter().zip(now) {
            let edit = &mut edits.list[index];
            if listed
                .get(&Cell::from(edit.key.clone()))
                .is_some_and(|listed| *listed != now)
            {
                edit.action = RowAction::Skip;
            }
        }
        Ok(())
    }

    /// How many rows of this source the table has by its own count.
    pub async fn count(&self, db: &mut Database) -> Result<u64> {
        let plan = &self.plan;
        let needed = Vec::from_iter(plan.stored_conditions().map(|(index, _)| index));
        db.count(plan.shape(), &plan.scope, &needed, |row| plan.owns(row))
            .await
    }
}

impl Target {
    /// Adds the rows that these edits store.
    pub fn note_touched(&self, edits: &Edits, touched: &mut Touched) {
        for RowEdit { table, action, .. } in &edits.list {
            *touched.edits.entry(*table).or_default() += 1;
            if let RowAction::Put(row) = action
                && touched.count < MAX_TOUCHED_KEYS
            {
                let digest = self.tables[*table].plan.shape().key_digest(row) as u64;
                touched.count +=
                    usize::from(touched.keys.entry(*table).or_default().insert(digest));
            }
        }
    }

    /// By how many rows the stream may have changed a table's count meanwhile.
    pub fn leeway(&self, table: &str, touched: &Touched) -> Result<u64> {
        Ok(touched.edits.get(&self.index(table)?).copied().unwrap_or(0))
    }

    /// Edits that remove these rows of a table, except those that the stream has stored meanwhile.
    pub fn removing(&self, table: &str, rows: Vec<Extra>, touched: &Touched) -> Result<Edits> {
        ensure!(
            touched.count < MAX_TOUCHED_KEYS,
            cause!(
                "too-many-rows-changed",
                "more than {limit} rows have changed meanwhile; try again",
                limit = MAX_TOUCHED_KEYS
            )
        );
        let (table, mut edits) = (self.index(table)?, Edits::default());
        let trail = edits.add_trail([&self.share].into_iter())?;
        let is_untouched = |row: &Extra| {
            touched
                .keys
                .get(&table)
                .is_none_or(|keys| !keys.contains(&row.digest))
        };
        for Extra { key, .. } in rows.into_iter().filter(is_untouched) {
            edits.list.push(RowEdit {
                table,
                trail,
                key: Vec::new(),
                action: RowAction::Remove(self.tables[table].plan.shape().read_key(key)?),
            });
        }
        Ok(edits)
    }

    /// What applying the edits of one table would mend.
    pub async fn differences(
        &self,
        db: &mut Database,
        table: &str,
        edits: &Edits,
    ) -> Result<Vec<Difference>> {
        let plan = &self.tables[self.index(table)?].plan;
        let unmapped = self.unmapped(edits).map(|refusal| Difference {
            subject: Subject::Row {
                table: plan.target.to_string(),
                key: self.label(&refusal.row),
            },
            kind: DifferenceKind::Missing,
        });
        let mut found = Vec::from_iter(unmapped);
        let [puts, removals] = [false, true].map(|is_removal| {
            Vec::from_iter(edits.list.iter().filter_map(|edit| edit.row(is_removal)))
        });
        let missing = db.match_up_any(plan.shape(), &puts, |index, stored| {
            found.extend(
                (!plan.is_same(puts[index], &stored))
                    .then(|| plan.difference(&stored, DifferenceKind::Different)),
            );
        });
        let missing = missing.await?;
        found.extend(
            missing
                .into_iter()
                .map(|index| plan.difference(puts[index], DifferenceKind::Missing)),
        );
        let extra = db.match_up_any(plan.shape(), &removals, |_, stored| {
            found.extend(
                plan.owns(&stored)
                    .then(|| plan.difference(&stored, DifferenceKind::Extra)),
            );
        });
        extra.await?;
        Ok(found)
    }
}
