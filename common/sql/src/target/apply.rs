//! Writes edits, and the position that they lead to, in one transaction.

use anyhow::{Result, bail};
use towpath_wire::{Cause, Mark, cause};

use super::{
    Edits, Mapped, RowId, Spill, Target,
    spill::WholeTransaction,
    standing::{FeedCheckpoint, TableProgress},
};
use crate::{
    Database,
    section::Doubt,
    write::{Counts, RefusedEdit, RowAction, TransactionWriter, WriteOutcome, WriteTable},
};

/// After so many rows that were all new, the next are taken to be. A wrong guess leaves an error in the server's log.
const APPEND_THRESHOLD: u64 = 10_000;
/// When so many rows of one transaction are refused, something is wrong with the table and not with its rows.
const MAX_REFUSED: usize = 100_000;

/// What some edits bring a feed to.
pub enum Reached<'a> {
    /// The end of a round. The edits are its last part, and the others are spilled.
    Batch(&'a Mark, &'a Spill),
    /// A page of a table's first load, and what the next starts from.
    Page(&'a str, Option<String>),
    /// Rows of this table that the stream has not told of, and a comparison has found.
    Compared(&'a str),
    Nothing,
}

#[derive(Clone)]
pub struct Refusal {
    pub row: RowId,
    /// What a message calls it.
    pub label: String,
    pub reason: Cause,
    /// The mapping had a row to offer, so another try may succeed.
    pub by_database: bool,
    /// The batch that brought it, if one did.
    pub seq: Option<u64>,
}

#[derive(Clone)]
pub struct Applied {
    pub written: u64,
    pub refused: Vec<Refusal>,
    /// Of the rows that were not refused.
    pub counts: Counts,
}

pub(super) fn require_few_refusals(refused: &[Refusal]) -> Result<()> {
    match refused.get(MAX_REFUSED) {
        Some(Refusal { label, reason, .. }) => {
            bail!(cause!(
                "too-many-refused",
                "over {limit} rows of one transaction are refused, such as {item}: {why}",
                limit = MAX_REFUSED,
                item = label,
                why = reason
            ))
        }
        None => Ok(()),
    }
}

impl Mapped {
    fn destination(&self, standing: &FeedCheckpoint) -> WriteTable<'_> {
        let is_unrolled = standing
            .tables
            .get(self.name())
            .is_some_and(|progress| progress.unrolled);
        WriteTable {
            plan: &self.plan,
            rules: &self.rules,
            rollups: if is_unrolled { &[] } else { &self.rollups },
            is_captured: self.is_shared_again(),
        }
    }

    /// The doubt of `table` that follows when this table's triggers have fired.
    ///
    /// Triggers that cannot be read are feared only outside the stream. A whole transaction brings the rows that the source's
    /// triggers wrote, and those are put right as they are read back.
    fn casts_doubt(
        &self,
        table: &Self,
        progress: &TableProgress,
        is_whole_transaction: bool,
    ) -> Option<Doubt> {
        let is_written = self.rules.writes_into.contains(&table.plan.target);
        // Rows that an earlier comparison has kept are not a trigger's, and must not be deleted with those that are.
        if is_written && progress.differing == 0 {
            Some(Doubt::Deliberate)
        } else {
            (is_written || (self.rules.has_opaque_triggers() && !is_whole_transaction))
                .then_some(Doubt::Unexplained)
        }
    }
}

impl Target {
    /// `before_commit` is given what is about to be committed. Once the position has passed refused rows, only it knows of them.
    /// After an error, the connection must be dropped.
    pub async fn apply<F: Future<Output = Result<()>>>(
        &mut self,
        db: &mut Database,
        edits: &Edits,
        reached: Reached<'_>,
        before_commit: impl Fn(Applied) -> F,
    ) -> Result<Applied> {
        let nothing = Spill::default();
        let first = if let Reached::Batch(_, spill) = reached {
            spill
        } else {
            &nothing
        };
        let whole = WholeTransaction {
            target: self,
            spilled: first,
            last: edits,
        };
        let tables = Vec::from_iter(
            self.tables
                .iter()
                .map(|table| table.destination(&self.checkpoint)),
        );
        let mut writing = TransactionWriter::new(
            &tables,
            &whole,
            &self.folder,
            self.appended >= APPEND_THRESHOLD,
        );
        loop {
            let written = writing.write(db).await?;
            let next = self.standing_after(&whole, &reached, &written);
            self.checkpoint.replace(db, &next).await?;
            let by_database = writing
                .refused
                .values()
                .map(|RefusedEdit { table, key, reason }| {
                    self.refusal(self.row_id(*table, key), reason.clone(), true)
                });
            let refused = first
                .refused
                .iter()
                .cloned()
                .chain(self.unmapped(edits))
                .chain(by_database);
            let mut refused = Vec::from_iter(refused.filter(|refusal| !refusal.row.key.is_empty()));
            let counts = self.count(&whole, &mut refused)?;
            let applied = Applied {
                written: written.added + written.changed,
                refused,
                counts,
            };
            before_commit(applied.clone()).await?;
            if writing.commit(db).await? {
                let is_appending =
                    written.changed + written.unchanged == 0 && applied.refused.is_empty();
                self.appended = if is_appending {
                    self.appended + written.added
                } else {
                    0
                };
                self.checkpoint = next;
                return Ok(applied);
            }
        }
    }

    fn standing_after(
        &self,
        whole: &WholeTransaction,
        reached: &Reached,
        written: &WriteOutcome,
    ) -> FeedCheckpoint {
        let mut next = self.checkpoint.clone();
        match reached {
            Reached::Batch(mark, _) => next.offset = (*mark).clone(),
            Reached::Page(table, from) => {
                let progress = next.tables.entry((*table).to_owned()).or_default();
                progress.loading = from.is_some();
                progress.from = from.clone();
            }
            Reached::Compared(_) => next.compared_writes += 1,
            Reached::Nothing => {}
        }
        let told = whole
            .spilled
            .to_compare
            .iter()
            .chain(&whole.last.to_compare)
            .map(|(table, doubt)| (&self.tables[*table], *doubt));
        let is_whole_transaction = matches!(reached, Reached::Batch(..));
        for (table, doubt) in told {
            next.tables
                .entry(table.name().to_owned())
                .or_default()
                .request_comparison(doubt);
        }
        for (index, table) in self.tables.iter().enumerate() {
            let Some(progress) = next.tables.get_mut(table.name()) else {
                continue;
            };
            let writers = written
                .fired_triggers
                .iter()
                .map(|&writer| &self.tables[writer]);
            if let Some(doubt) = writers
                .filter_map(|writer| writer.casts_doubt(table, progress, is_whole_transaction))
                .min()
            {
                progress.request_comparison(doubt);
            }
            progress.has_rows = written.grown.contains(&index)
                || (progress.has_rows && !written.shrunk.contains(&index));
            progress.blurred |= whole.spilled.with_lossy_keys.contains(&index)
                || whole.last.with_lossy_keys.contains(&index);
            // The row that was there may be that of another key of the source. A repair follows a comparison already.
            if progress.blurred
                && written.with_existing_keys.contains(&index)
                && !matches!(reached, Reached::Compared(_) | Reached::Nothing)
            {
                progress.request_comparison(Doubt::Unexplained);
            }
        }
        next
    }

    /// The rows that the mapping has refused.
    pub(super) fn unmapped<'a>(&'a self, edits: &'a Edits) -> impl Iterator<Item = Refusal> + 'a {
        edits.list.iter().filter_map(|edit| match &edit.action {
            RowAction::Refuse(reason) => {
                Some(self.refusal(self.row_id(edit.table, &edit.key), reason.clone(), false))
            }
            _ => None,
        })
    }

    fn refusal(&self, row: RowId, reason: Cause, by_database: bool) -> Refusal {
        Refusal {
            label: format!("{}: {}", row.table, self.label(&row)),
            row,
            reason,
            by_database,
            seq: None,
        }
    }
}
