//! Writes edits, and the position that they lead to, in one transaction.

use std::collections::HashSet;

use anyhow::Result;
use towpath_wire::Mark;

use super::{
    Edits, RowId, Target,
    edits::{Act, Edit},
};
use crate::{
    Database,
    database::AboutARow,
    write::{Guard, Step},
};

/// After so many rows that were all new, the next are taken to be. A wrong guess leaves an error in the server's log.
const APPENDING: u64 = 10_000;

/// What some edits bring a feed to.
pub enum Reached<'a> {
    Batch(&'a Mark),
    /// A page of a table's first load, and what the next starts from.
    Page(&'a str, Option<String>),
    Nothing,
}

#[derive(Clone)]
pub struct Refusal {
    pub row: RowId,
    /// What a message calls it.
    pub label: String,
    pub reason: String,
    /// The mapping had a row to offer, so another try may succeed.
    pub by_database: bool,
}

pub struct Applied {
    pub written: u64,
    pub unchanged: u64,
    pub refused: Vec<Refusal>,
}

impl Target {
    /// `before_commit` is given the rows that were refused. Once the position has passed them, only it knows of them.
    /// After an error, the connection must be dropped.
    pub async fn apply<F: Future<Output = Result<()>>>(
        &mut self,
        db: &mut Database,
        edits: &Edits,
        reached: Reached<'_>,
        before_commit: impl Fn(Vec<Refusal>) -> F,
    ) -> Result<Applied> {
        let mut next = self.standing.clone();
        match reached {
            Reached::Batch(mark) => next.mark = mark.clone(),
            Reached::Page(table, from) => {
                let progress = next.tables.entry(table.to_owned()).or_default();
                (progress.loading, progress.from) = (from.is_some(), from);
            }
            Reached::Nothing => {}
        }
        for &table in &edits.doubted {
            next.tables.entry(self.tables[table].name().to_owned()).or_default().doubts += 1;
        }
        let together = async {
            db.run(db.engine.begin()).await?;
            self.standing.replace(db, &next).await?;
            let applied = self.write(db, edits, Guard::Savepoint).await?;
            before_commit(applied.refused.clone()).await?;
            db.run("COMMIT").await.map(|_| applied)
        };
        let applied = match together.await {
            // A deferred constraint fails only at the end, so each part needs an end of its own to find the row.
            // Should a crash come before the position, writing the rows again changes nothing.
            Err(error) if error.is::<AboutARow>() => {
                let _ = db.run("ROLLBACK").await;
                let applied = self.write(db, edits, Guard::Transaction).await?;
                before_commit(applied.refused.clone()).await?;
                self.standing.replace(db, &next).await.map(|()| applied)?
            }
            outcome => outcome?,
        };
        self.standing = next;
        Ok(applied)
    }

    fn refusal(&self, edit: &Edit, reason: String, by_database: bool) -> Refusal {
        let row = self.id(edit);
        Refusal { label: format!("{}: {}", row.table, self.label(&row)), row, reason, by_database }
    }

    /// Stores parents first, and then removes children first.
    async fn write(&mut self, db: &mut Database, edits: &Edits, guard: Guard) -> Result<Applied> {
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        let mut refused = Vec::new();
        // Keys that the source tells apart may be one here, and then the row that stays counts.
        let has_removals = edits.list.iter().any(|edit| matches!(edit.act, Act::Remove(_)));
        let digest = |table: usize, row| (table, self.tables[table].plan.shape().key_digest(row));
        let stored = edits.list.iter().filter(|_| has_removals).filter_map(|edit| {
            if let Act::Put(row) = &edit.act { Some(digest(edit.table, row)) } else { None }
        });
        let stored: HashSet<_> = stored.collect();
        for edit in &edits.list {
            let (removes, order, row) = match &edit.act {
                Act::Put(row) => (false, edit.table, row),
                Act::Remove(row) if !stored.contains(&digest(edit.table, row)) => {
                    (true, usize::MAX - edit.table, row)
                }
                Act::Refuse(reason) => {
                    refused.push(self.refusal(edit, reason.clone(), false));
                    continue;
                }
                _ => continue,
            };
            groups.entry((removes, order, edit.trail)).or_default().push((edit, row));
        }
        let steps = Vec::from_iter(groups.iter().map(|(&(removes, _, trail), group)| {
            let table = &self.tables[group[0].0.table];
            let is_unrolled =
                self.standing.tables.get(table.name()).is_some_and(|progress| progress.unrolled);
            Step {
                plan: &table.plan,
                rows: group.iter().map(|(_, row)| *row).collect(),
                removes,
                seems_new: !removes && self.appended >= APPENDING,
                rollups: if is_unrolled { &[] } else { &table.rollups },
                trail: (!table.shared_by.is_empty()).then(|| edits.trails[trail].as_str()),
            }
        }));
        let (written, groups) = (db.write(&steps, guard).await?, Vec::from_iter(groups.values()));
        refused.extend(
            written
                .refused
                .into_iter()
                .map(|(step, place, reason)| self.refusal(groups[step][place].0, reason, true)),
        );
        refused.retain(|refusal| !refusal.row.key.is_empty());
        let is_appending = written.changed + written.unchanged == 0 && refused.is_empty();
        self.appended = if is_appending { self.appended + written.added } else { 0 };
        Ok(Applied { written: written.added + written.changed, unchanged: written.unchanged, refused })
    }
}
