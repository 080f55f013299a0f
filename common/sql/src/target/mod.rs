//! The tables into which one share is saved.
//!
//! Each is `mapped` once. Sections become `edits`, which `apply` writes together with the feed's `standing`.

mod apply;
mod compare;
mod edits;
mod mapped;
mod standing;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use towpath_config::IntoTables;
use towpath_wire::{Mark, Name, ShareId};

use crate::{
    Database,
    cell::{self, Cell},
    section::Section,
    table::parents_first,
};
pub use apply::{Applied, Reached, Refusal};
pub use compare::{Comparison, Extra, Suspects, Touched};
pub use edits::{Altered, Edits, RowId};
pub use mapped::Mapped;
use standing::{Progress, Standing};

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
}

pub struct Target {
    share: ShareId,
    /// Parents first.
    tables: Vec<Arc<Mapped>>,
    /// All that the share has, wanted or not.
    offered: Vec<String>,
    /// The `seq` at which its tables had the columns that were planned for.
    planned_at: u64,
    standing: Standing,
    /// How many rows it has added since it last did anything else.
    appended: u64,
}

impl Target {
    /// Makes the tables ready for those that a source has described at `mark`.
    pub async fn open(db: &mut Database, order: Order<'_>, tables: &[u8], mark: &Mark) -> Result<Self> {
        let headings = Section::parse(tables)?;
        let offered = Vec::from_iter(headings.iter().map(|heading| heading.table.clone()));
        let mappings = order.into.mappings(order.share, &Vec::from_iter(offered.iter().map(String::as_str)));
        let mut mappings = mappings.map_err(anyhow::Error::msg)?;
        let standing =
            Standing::open(db, Standing::feed(order.node, order.share, order.subscription), mark).await?;
        let (mut next, mut tables) = (standing.clone(), Vec::<Arc<Mapped>>::new());
        next.tables.clear();
        for heading in headings {
            let Some((name, mapping)) = mappings.remove_entry(&heading.table) else { continue };
            let before = standing.tables.get(&name);
            let prepared = Mapped::prepare(db, &order, heading, mapping, before).await;
            let (table, is_altered) = prepared.with_context(|| format!("table {name}"))?;
            ensure!(
                tables.iter().all(|other| other.scope() != table.scope()),
                "two tables go into {}; tell their rows apart by a constant column",
                table.plan.target
            );
            next.tables.insert(name, table.progress(db, before.cloned(), is_altered, order.born).await?);
            tables.push(Arc::new(table));
        }
        let running = order.running.iter();
        let running = Vec::from_iter(
            running.map(|(subscription, share)| Standing::feed(order.node, share, subscription)),
        );
        // A newcomer notes nothing, and so does not stop the feed that was there. Two that start together both stop.
        if standing.tables.is_empty() {
            next.require_own_rows(db, &running).await?;
        }
        standing.replace(db, &next).await?;
        next.require_own_rows(db, &running).await?;
        let tables = parents_first(tables, |table| (&table.plan.target, &table.plan.parents));
        Ok(Self {
            share: order.share.clone(),
            tables,
            offered,
            planned_at: mark.seq,
            standing: next,
            appended: 0,
        })
    }

    pub fn tables(&self) -> &[Arc<Mapped>] {
        &self.tables
    }

    fn place(&self, table: &str) -> Result<usize> {
        self.tables
            .iter()
            .position(|mapped| mapped.name() == table)
            .with_context(|| format!("table {table} is no longer followed"))
    }

    pub fn position(&self) -> &Mark {
        &self.standing.mark
    }

    /// Fails if the database has gone back to an earlier position.
    pub async fn check_position(&self, db: &mut Database) -> Result<()> {
        self.standing.check(db).await
    }

    fn progress(&self) -> impl Iterator<Item = (&Arc<Mapped>, &Progress)> {
        self.tables.iter().filter_map(|table| Some((table, self.standing.tables.get(table.name())?)))
    }

    /// The table whose first load comes next, and where that goes on.
    pub fn loading(&self) -> Option<(String, Option<String>)> {
        self.progress()
            .find(|(_, progress)| progress.loading)
            .map(|(table, progress)| (table.name().to_owned(), progress.from.clone()))
    }

    /// The tables that must be compared, each with a number to hand to [`Self::compared`].
    pub fn doubted(&self) -> Vec<(String, u32)> {
        self.progress()
            .filter(|(_, progress)| progress.doubts > 0)
            .map(|(table, progress)| (table.name().to_owned(), progress.doubts))
            .collect()
    }

    async fn change(
        &mut self,
        db: &mut Database,
        table: &str,
        change: impl FnOnce(&mut Progress),
    ) -> Result<()> {
        let mut next = self.standing.clone();
        if let Some(progress) = next.tables.get_mut(table) {
            change(progress);
        }
        if next != self.standing {
            self.standing.replace(db, &next).await?;
            self.standing = next;
        }
        Ok(())
    }

    /// Goes on from a mark that the journal cannot lead to, and doubts every table.
    pub async fn reset(&mut self, db: &mut Database, mark: &Mark) -> Result<()> {
        let mut next = self.standing.clone();
        next.mark = mark.clone();
        for table in &self.tables {
            table.doubt(db, next.tables.entry(table.name().to_owned()).or_default()).await?;
        }
        self.standing.replace(db, &next).await?;
        self.standing = next;
        Ok(())
    }

    /// Notes that a comparison has ended which began with so many doubts, and whether it left rows that only this side has.
    pub async fn compared(
        &mut self,
        db: &mut Database,
        table: &str,
        doubts: u32,
        has_extra: bool,
    ) -> Result<()> {
        self.change(db, table, |progress| {
            progress.doubts = if progress.doubts == doubts { 0 } else { progress.doubts };
            progress.spared &= has_extra;
        })
        .await
    }

    /// Whether the rows that only this side has could be another writer's.
    pub async fn is_spared(&self, db: &mut Database, table: &str) -> Result<bool> {
        let mapped = &self.tables[self.place(table)?];
        let is_noted = self.standing.tables.get(table).is_some_and(|progress| progress.spared);
        Ok(is_noted || !mapped.shared_by.is_empty() || self.standing.has_rival(db, &mapped.scope()).await?)
    }

    /// Whether some roll-ups wait for [`Self::roll_up`].
    pub fn is_unrolled(&self) -> bool {
        self.progress().any(|(_, progress)| progress.unrolled)
    }

    /// Builds the roll-ups that are new or were put off during a load, or else `all`.
    pub async fn roll_up(&mut self, db: &mut Database, all: bool) -> Result<()> {
        let due = Vec::from_iter(
            self.progress().filter(|(_, progress)| all || progress.unrolled).map(|(table, _)| table.clone()),
        );
        for table in due {
            for rollup in &table.rollups {
                rollup.rebuild(db, &table.plan).await?;
            }
            self.change(db, table.name(), |progress| progress.unrolled = false).await?;
        }
        Ok(())
    }

    /// What a message calls a row, without its table.
    fn label(&self, row: &RowId) -> String {
        let Ok(table) = self.place(&row.table).map(|place| &self.tables[place].plan.source) else {
            return String::new();
        };
        let part = |(name, cell): (&String, &Cell)| {
            Some(format!(
                "{name} = {}",
                cell::read(cell.clone(), &table.columns[table.find(name)?].kind)?.brief()
            ))
        };
        Vec::from_iter(table.uniques.iter().flatten().zip(&row.key).filter_map(part)).join(", ")
    }
}
