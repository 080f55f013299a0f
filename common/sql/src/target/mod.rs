//! The tables into which one share is saved.
//!
//! Each is `mapped` once, and may `evolve` with its source. Sections become `edits`, which `apply` writes together with the
//! feed's `standing`. Those of a large transaction wait in a `spill`. A `watch` notices a table that is emptied or restored.

mod apply;
mod compare;
mod counts;
mod edits;
mod evolve;
mod inspect;
mod mapped;
mod spill;
mod standing;
mod watch;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use towpath_config::IntoTables;
use towpath_wire::{Mark, Name, ShareId, cause, command::Difference};

use crate::{
    Database,
    cell::{self, Cell},
    section::{Doubt, Section},
    table::TableName,
    write::TableRules,
};
pub use crate::{
    rollup::Review,
    write::{Count, Counts, Edits},
};
pub use apply::{Applied, Reached, Refusal};
pub use compare::{Comparison, Extra, Suspect, Suspects, Touched};
pub use edits::{ASKED_FOR, Altered, RowId};
pub use inspect::{Saving, check};
pub use mapped::Mapped;
use mapped::TableHistory;
pub use spill::Spill;
use standing::{FeedCheckpoint, TableProgress};

/// What a feed asks of its target.
pub struct Order<'a> {
    pub node: &'a Name,
    pub subscription: &'a str,
    pub share: &'a ShareId,
    pub into: &'a IntoTables,
    pub is_mirror: bool,
    /// When the feed's state was made. If that is lost, so are its parked rows, and the tables are compared.
    pub born: i64,
    /// The subscription and share of each feed that the node has now.
    pub running: &'a [(String, ShareId)],
    /// For temporary files.
    pub folder: &'a Path,
}

/// A table that must be compared.
#[derive(Clone)]
pub struct Doubted {
    pub table: String,
    /// A number to hand to [`Target::compared`].
    pub doubts: u32,
    /// The rows that its source lacks were deleted there, however many they are.
    pub is_deliberate: bool,
}

pub struct Target {
    share: ShareId,
    /// Parents first.
    tables: Vec<Arc<Mapped>>,
    /// All that the share has, wanted or not.
    offered: Vec<Section>,
    folder: PathBuf,
    /// The `seq` at which its tables had the columns that were planned for.
    planned_at: u64,
    checkpoint: FeedCheckpoint,
    /// How many rows it has added since it last did anything else.
    appended: u64,
}

impl Target {
    /// Makes the tables ready for those that a source has described at `mark`.
    pub async fn open(
        db: &mut Database,
        order: Order<'_>,
        tables: &[u8],
        mark: &Mark,
    ) -> Result<Self> {
        let offered = Section::parse(tables)?;
        let mappings = order.into.mappings(
            order.share,
            &Vec::from_iter(offered.iter().map(|heading| heading.table.as_str())),
        );
        let mut mappings = mappings.map_err(anyhow::Error::msg)?;
        let wanted = Vec::from_iter(
            offered
                .iter()
                .filter_map(|heading| Some((heading, mappings.remove(&heading.table)?))),
        );
        let mut standing = FeedCheckpoint::open(
            db,
            FeedCheckpoint::feed_key(order.node, order.share, order.subscription),
            mark,
        )
        .await?;
        let other_feeds = standing.other_feeds(db).await?;

        // A table is noted before it is made, or a failure in between would pass it off as a user's.
        let mut next = standing.clone();
        next.wanted.clear();
        for (heading, mapping) in &wanted {
            let name = TableName::parse(&heading.table).mapped_by(mapping);
            next.wanted.insert(name.to_string());
            next.created.extend(
                db.describe(&name)
                    .await?
                    .is_none()
                    .then(|| name.to_string()),
            );
        }
        standing.replace(db, &next).await?;
        standing = next.clone();

        let mut prepared: Vec<(Mapped, bool)> = Vec::new();
        for (heading, mapping) in wanted {
            let name = TableName::parse(&heading.table).mapped_by(&mapping);
            let history = TableHistory {
                progress: standing.tables.get(&heading.table),
                is_created: standing
                    .created
                    .iter()
                    .chain(&other_feeds.created)
                    .any(|made| *made == name.to_string()),
                has_other_writer: other_feeds.targets.iter().any(|other| other.may_be(&name)),
            };
            let outcome = Mapped::prepare(db, &order, heading.clone(), mapping, history).await;
            let (table, is_altered) = outcome
                .with_context(|| cause!("in-table", "table {table}", table = heading.table))?;
            ensure!(
                prepared.iter().all(|(other, _)| !other.has_rows_of(&table)),
                cause!(
                    "two-tables-into-one",
                    "two tables go into {table}; tell their rows apart by a constant column",
                    table = table.plan.target
                )
            );
            prepared.push((table, is_altered));
        }
        let subjects = Vec::from_iter(prepared.iter().map(|(table, _)| table.subject()));
        let (rules, ancestry) = TableRules::read(db, &subjects, &other_feeds.targets).await?;
        let mut tables = Vec::new();
        next.tables.clear();
        for ((table, is_altered), rules) in prepared.into_iter().zip(rules) {
            let table = Mapped { rules, ..table };
            let before = standing.tables.get(table.name()).cloned();
            next.tables.insert(
                table.name().to_owned(),
                table.progress(db, before, is_altered, order.born).await?,
            );
            tables.push(Arc::new(table));
        }
        let running = order.running.iter();
        let running = Vec::from_iter(running.map(|(subscription, share)| {
            FeedCheckpoint::feed_key(order.node, share, subscription)
        }));
        // A newcomer notes nothing, and so does not stop the feed that was there. Two that start together both stop.
        if standing.tables.is_empty() {
            next.require_own_rows(db, &running).await?;
        }
        standing.replace(db, &next).await?;
        next.require_own_rows(db, &running).await?;
        let mut target = Self {
            share: order.share.clone(),
            tables: ancestry.parents_first(tables),
            offered,
            folder: order.folder.to_owned(),
            planned_at: mark.seq,
            checkpoint: next,
            appended: 0,
        };
        target.watch_storage(db).await?;
        Ok(target)
    }

    pub fn tables(&self) -> &[Arc<Mapped>] {
        &self.tables
    }

    fn index(&self, table: &str) -> Result<usize> {
        self.tables
            .iter()
            .position(|mapped| mapped.name() == table)
            .with_context(|| {
                cause!(
                    "table-not-followed",
                    "table {table} is no longer followed",
                    table
                )
            })
    }

    pub fn position(&self) -> &Mark {
        &self.checkpoint.offset
    }

    /// It rises with each commit of [`Reached::Compared`].
    pub fn compared_writes(&self) -> u64 {
        self.checkpoint.compared_writes
    }

    /// Fails if the database has gone back to an earlier position.
    pub async fn check_position(&self, db: &mut Database) -> Result<()> {
        self.checkpoint.check(db).await
    }

    /// Fails if a table is not as it was made ready.
    pub async fn review(&mut self, db: &mut Database) -> Result<()> {
        let other_feeds = self.checkpoint.other_feeds(db).await?.targets;
        let subjects = Vec::from_iter(self.tables.iter().map(|table| table.subject()));
        let (rules, _) = TableRules::read(db, &subjects, &other_feeds).await?;
        for (table, rules) in self.tables.iter().zip(rules) {
            ensure!(
                table.rules == rules,
                Altered(table.plan.target.to_string().into())
            );
            for rollup in &table.rollups {
                ensure!(
                    db.describe(&rollup.plan.target).await? == rollup.table,
                    Altered(rollup.plan.target.to_string().into())
                );
            }
        }
        self.watch_storage(db).await
    }

    /// Whether the source, which has described its tables so, has just those that the target was made ready for.
    pub fn is_ready_for(&self, tables: &[u8]) -> Result<bool> {
        let now = Section::parse(tables)?;
        let is_known = |now: &Section| {
            let is_same = |old: &Section| {
                old.table == now.table && old.is_headed_like(now) && old.capture == now.capture
            };
            self.offered.iter().any(is_same)
        };
        Ok(now.len() == self.offered.len() && now.iter().all(is_known))
    }

    /// What an operator should know, though nothing is wrong with the rows that arrive.
    pub fn notes(&self) -> Vec<String> {
        let stale = self.progress().flat_map(|(table, progress)| {
            progress
                .stale
                .iter()
                .map(|column| (&table.plan.target, column))
        });
        let stale = stale.map(|(table, column)| {
            format!("{table}.{column} is no longer written, and keeps its last values; drop it if they are not needed")
        });
        let blurred = self.progress().filter(|(_, progress)| progress.blurred).map(|(table, _)| {
            format!(
                "several keys of the source could become one key of {}, as 007 and 7 do in a number, so it is compared after updates \
                and deletes; a key column that takes the source's values as they are needs none of that",
                table.plan.target
            )
        });
        stale.chain(blurred).collect()
    }

    fn progress(&self) -> impl Iterator<Item = (&Arc<Mapped>, &TableProgress)> {
        self.tables
            .iter()
            .filter_map(|table| Some((table, self.checkpoint.tables.get(table.name())?)))
    }

    /// The table whose first load comes next, and where that goes on.
    pub fn loading(&self) -> Option<(String, Option<String>)> {
        self.progress()
            .find(|(_, progress)| progress.loading)
            .map(|(table, progress)| (table.name().to_owned(), progress.from.clone()))
    }

    pub fn doubted(&self) -> Vec<Doubted> {
        let doubted = |(table, progress): (&Arc<Mapped>, &TableProgress)| Doubted {
            table: table.name().to_owned(),
            doubts: progress.doubts,
            is_deliberate: progress.deliberate,
        };
        self.progress()
            .filter(|(_, progress)| progress.doubts > 0)
            .map(doubted)
            .collect()
    }

    /// The tables in which the last comparison has left differences, each with how many.
    pub fn differing(&self) -> BTreeMap<String, u64> {
        let differing = self
            .progress()
            .filter(|(_, progress)| progress.differing > 0);
        differing
            .map(|(table, progress)| (table.name().to_owned(), progress.differing))
            .collect()
    }

    /// Whether the first load of some table has ended.
    pub fn has_loaded_table(&self) -> bool {
        self.progress().any(|(_, progress)| !progress.loading)
    }

    async fn change(
        &mut self,
        db: &mut Database,
        table: &str,
        change: impl FnOnce(&mut TableProgress),
    ) -> Result<()> {
        let mut next = self.checkpoint.clone();
        if let Some(progress) = next.tables.get_mut(table) {
            change(progress);
        }
        if next != self.checkpoint {
            self.checkpoint.replace(db, &next).await?;
            self.checkpoint = next;
        }
        Ok(())
    }

    /// Goes on from a mark that the journal cannot lead to, and doubts every table.
    pub async fn reset(&mut self, db: &mut Database, mark: &Mark) -> Result<()> {
        let mut next = self.checkpoint.clone();
        next.offset = mark.clone();
        for table in &self.tables {
            table
                .doubt(db, next.tables.entry(table.name().to_owned()).or_default())
                .await?;
        }
        self.checkpoint.replace(db, &next).await?;
        self.checkpoint = next;
        Ok(())
    }

    /// Goes on from a later mark without the batches up to it, and doubts every table that has got rows.
    pub async fn skip_to(&mut self, db: &mut Database, mark: &Mark) -> Result<()> {
        let mut next = self.checkpoint.clone();
        next.offset = mark.clone();
        let begun = next
            .tables
            .values_mut()
            .filter(|progress| !progress.awaits_first_page());
        begun.for_each(|progress| progress.request_comparison(Doubt::Unexplained));
        self.checkpoint.replace(db, &next).await?;
        self.checkpoint = next;
        Ok(())
    }

    /// Notes that a comparison has ended which began with so many doubts, how many differences it has left, and whether some of
    /// those are rows that only this side has.
    pub async fn compared(
        &mut self,
        db: &mut Database,
        table: &str,
        doubts: u32,
        remaining: u64,
        has_extra: bool,
    ) -> Result<()> {
        self.change(db, table, |progress| {
            progress.doubts = if progress.doubts == doubts {
                0
            } else {
                progress.doubts
            };
            progress.differing = remaining;
            progress.spared &= has_extra;
        })
        .await
    }

    /// Whether the rows that only this side has could be another writer's.
    pub async fn is_spared(&self, db: &mut Database, table: &str) -> Result<bool> {
        let mapped = &self.tables[self.index(table)?];
        let is_noted = self
            .checkpoint
            .tables
            .get(table)
            .is_some_and(|progress| progress.spared);
        Ok(is_noted
            || mapped.is_shared_again()
            || self
                .checkpoint
                .has_other_writer(db, &mapped.scope())
                .await?)
    }

    /// Whether some roll-ups wait for [`Self::roll_up`].
    pub fn is_unrolled(&self) -> bool {
        self.progress().any(|(_, progress)| progress.unrolled)
    }

    /// Does the next page of a review of one of a table's roll-ups. Returns the totals that were wrong.
    pub async fn review_rollup(
        &self,
        db: &mut Database,
        table: &str,
        rollup: usize,
        review: &mut Review,
    ) -> Result<Vec<Difference>> {
        let table = &self.tables[self.index(table)?];
        table.rollups[rollup].review(db, &table.plan, review).await
    }

    /// Builds the roll-ups that are new or were put off during a load.
    pub async fn roll_up(&mut self, db: &mut Database) -> Result<()> {
        let due = Vec::from_iter(
            self.progress()
                .filter(|(_, progress)| progress.unrolled)
                .map(|(table, _)| table.clone()),
        );
        for table in due {
            for rollup in &table.rollups {
                rollup.rebuild(db, &table.plan).await?;
            }
            self.change(db, table.name(), |progress| progress.unrolled = false)
                .await?;
        }
        Ok(())
    }

    /// What a message calls a row, without its table.
    fn label(&self, row: &RowId) -> String {
        let Ok(table) = self
            .index(&row.table)
            .map(|index| &self.tables[index].plan.source)
        else {
            return String::new();
        };
        let part = |(name, cell): (&String, &Cell)| {
            Some(format!(
                "{name} = {}",
                cell::read(cell.clone(), &table.columns[table.find(name)?].kind)?.brief()
            ))
        };
        Vec::from_iter(
            table
                .uniques
                .iter()
                .flatten()
                .zip(&row.key)
                .filter_map(part),
        )
        .join(", ")
    }
}
