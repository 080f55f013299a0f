//! Reads rows again after they were written, and puts right what a trigger has altered.

use std::collections::HashMap;

use anyhow::Result;
use chrono::{DateTime, NaiveTime, Utc};
use towpath_wire::{Cause, cause};

use super::{
    WriteTable,
    statements::{RowDiff, pick},
    whole_row::WholeRow,
};
use crate::{
    Database,
    engine::list,
    error::RowError,
    rollup::TouchedGroups,
    value::{Row, Value},
};

/// A way to make a row stay as it is written.
#[derive(Clone, Copy)]
enum Correction {
    /// Without triggers where they can be stopped. Elsewhere this undoes what a trigger on inserts has done.
    WriteAgain,
    /// For a trigger that stamps the time: the session's clock is set to the time that is wanted.
    SetClock,
    /// For any other trigger on updates, unless one on deletes would take it for a real delete. The clock is set for this too, once a stamp has shown.
    Replace,
}

#[derive(Default)]
pub(super) struct ReadBackOutcome {
    /// Some rows were written again, perhaps without their foreign keys being checked.
    pub(super) has_corrected: bool,
    /// The rows that are not as they should be: each by its place, with the reason.
    pub(super) altered: Vec<(usize, Cause)>,
}

struct ReadBack<'a, 'r> {
    destination: &'a WriteTable<'a>,
    rows: &'r [&'r Row],
    is_removal: bool,
    groups: TouchedGroups<'a>,
    /// By a row's place, a time of it that was found altered.
    timestamps: HashMap<usize, DateTime<Utc>>,
}

/// The rows that are not as they should be, and how those that differ are stored.
struct Mismatches {
    diff: RowDiff,
    stored: Vec<Row>,
}

impl Mismatches {
    fn indexes(&self) -> Vec<usize> {
        [&self.diff.changed[..], &self.diff.absent].concat()
    }
}

/// `is_unchecked` says whether the table's foreign keys are off already.
pub(super) async fn correct(
    db: &mut Database,
    destination: &WriteTable<'_>,
    rows: &[&Row],
    is_removal: bool,
    is_unchecked: bool,
) -> Result<ReadBackOutcome> {
    let mut read_back = ReadBack {
        destination,
        rows,
        is_removal,
        groups: TouchedGroups::new(destination.rollups),
        timestamps: HashMap::new(),
    };
    let mut wrong = read_back
        .find_mismatches(db, &Vec::from_iter(0..rows.len()))
        .await?;
    let mut outcome = ReadBackOutcome::default();
    for correction in [
        Correction::WriteAgain,
        Correction::SetClock,
        Correction::Replace,
        Correction::Replace,
    ] {
        if wrong.indexes().is_empty() {
            break;
        }
        outcome.has_corrected = true;
        read_back
            .attempt(db, correction, &wrong, is_unchecked)
            .await?;
        wrong = read_back.find_mismatches(db, &wrong.indexes()).await?;
    }
    let stored = wrong.stored.iter().map(Some).chain(std::iter::repeat(None));
    let reasons = wrong
        .indexes()
        .into_iter()
        .zip(stored)
        .map(|(index, stored)| (index, read_back.reason(index, stored)));
    outcome.altered = reasons.collect();
    if outcome.altered.is_empty() {
        read_back.groups.recompute(db).await?;
    }
    Ok(outcome)
}

impl ReadBack<'_, '_> {
    async fn find_mismatches(
        &mut self,
        db: &mut Database,
        indexes: &[usize],
    ) -> Result<Mismatches> {
        let rows = pick(self.rows, indexes);
        let mut stored = Vec::new();
        let sorted = db
            .sort(self.destination.plan, &rows, self.is_removal, |_, row| {
                stored.push(row.clone())
            })
            .await?;
        let absent = if self.is_removal {
            Vec::new()
        } else {
            sorted.absent
        };
        let [absent, changed] = [absent, sorted.changed]
            .map(|some| Vec::from_iter(some.into_iter().map(|at| indexes[at])));
        for (&index, stored) in changed.iter().zip(&stored) {
            let mut altered = self.rows[index]
                .iter()
                .zip(stored)
                .filter(|(ours, theirs)| !ours.is(theirs));
            self.timestamps.extend(
                altered
                    .find_map(|(ours, _)| as_time(ours))
                    .map(|time| (index, time)),
            );
            self.groups.touch(stored);
        }
        absent
            .iter()
            .chain(&changed)
            .for_each(|&index| self.groups.touch(self.rows[index]));
        Ok(Mismatches {
            diff: RowDiff { absent, changed },
            stored,
        })
    }

    /// A remedy that the database refuses changes nothing.
    async fn attempt(
        &self,
        db: &mut Database,
        correction: Correction,
        wrong: &Mismatches,
        is_unchecked: bool,
    ) -> Result<()> {
        let dialect = db.engine;
        let rules = self.destination.rules;
        let can_stop = rules
            .switch
            .is_some_and(|unchecked| unchecked.stops_triggers);
        let unchecks = match correction {
            Correction::WriteAgain => can_stop && !rules.triggers.visible.is_empty(),
            Correction::SetClock | Correction::Replace
                if self.is_removal || can_stop || dialect.can_recreate_triggers() =>
            {
                return Ok(());
            }
            Correction::SetClock => false,
            Correction::Replace if rules.triggers.may_fire_on_delete() => return Ok(()),
            Correction::Replace if rules.switch.is_none() && !rules.children.is_empty() => {
                return Ok(());
            }
            Correction::Replace => true,
        };
        let unchecked = rules.switch.filter(|_| unchecks && !is_unchecked);
        let [begin, keep, undo] = dialect.savepoint();
        db.run_all(Vec::from_iter(unchecked.map(|unchecked| unchecked.off)))
            .await?;
        db.run_script(begin).await?;
        let outcome = match correction {
            Correction::WriteAgain => self.write_again(db, &wrong.diff).await,
            Correction::SetClock => self.update_with_clock(db, &wrong.diff.changed).await,
            Correction::Replace => self.replace(db, &wrong.diff.changed).await,
        };
        match outcome {
            Ok(()) => db.run_script(keep).await?,
            Err(error) if error.is::<RowError>() => db.run_script(undo).await?,
            Err(error) => return Err(error),
        }
        let running = dialect
            .set_clock(None)
            .filter(|_| !self.timestamps.is_empty());
        db.run_all(
            running
                .into_iter()
                .chain(unchecked.map(|unchecked| unchecked.on.into()))
                .collect(),
        )
        .await
    }

    async fn write_again(&self, db: &mut Database, wrong: &RowDiff) -> Result<()> {
        let dialect = db.engine;
        let shape = self.destination.plan.shape();
        let lifted = if dialect.can_recreate_triggers() {
            &self.destination.rules.triggers.visible[..]
        } else {
            &[]
        };
        db.run_all(Vec::from_iter(lifted.iter().map(|trigger| {
            format!("DROP TRIGGER {}", dialect.quote(&trigger.name))
        })))
        .await?;
        if self.is_removal {
            db.delete(shape, &pick(self.rows, &wrong.changed)).await?;
        } else {
            db.update(shape, &pick(self.rows, &wrong.changed)).await?;
            db.insert(shape, &pick(self.rows, &wrong.absent)).await?;
        }
        db.run_all(Vec::from_iter(
            lifted.iter().filter_map(|trigger| trigger.text.clone()),
        ))
        .await
    }

    /// Returns false if the row has no stamp, or the clock cannot be set to that.
    async fn set_clock(&self, db: &mut Database, index: usize) -> Result<bool> {
        let statement = self
            .timestamps
            .get(&index)
            .and_then(|time| db.engine.set_clock(Some(*time)));
        let is_set = statement.is_some();
        db.run_all(Vec::from_iter(statement)).await.map(|()| is_set)
    }

    async fn update_with_clock(&self, db: &mut Database, indexes: &[usize]) -> Result<()> {
        for &index in indexes {
            if self.set_clock(db, index).await? {
                db.update(self.destination.plan.shape(), &[self.rows[index]])
                    .await?;
            }
        }
        Ok(())
    }

    async fn replace(&self, db: &mut Database, indexes: &[usize]) -> Result<()> {
        let whole = WholeRow::of(self.destination);
        let others = whole.take_out(db, &pick(self.rows, indexes)).await?;
        for (&index, others) in indexes.iter().zip(&others) {
            self.set_clock(db, index).await?;
            whole.put_back(db, vec![(self.rows[index], others)]).await?;
        }
        Ok(())
    }

    fn reason(&self, index: usize, stored: Option<&Row>) -> Cause {
        let WriteTable { plan, rules, .. } = self.destination;
        let what = match stored {
            _ if self.is_removal => cause!("row-not-deleted", "the database does not delete it"),
            None => cause!(
                "row-not-stored",
                "the database does not store it under this key"
            ),
            Some(stored) => plan.describe_alteration(self.rows[index], stored),
        };
        if let Some(grant) = &rules.triggers.missing_grant {
            return cause!(
                "advice-trigger-grant",
                "{what}; if a trigger does that, have a DBA run {grant}",
                what,
                grant
            );
        }
        if rules.triggers.visible.is_empty() {
            return what;
        }
        let names = list(
            rules
                .triggers
                .visible
                .iter()
                .map(|trigger| trigger.name.clone()),
            ", ",
        );
        match &rules.missing_switch_grant {
            Some(grant) => cause!(
                "advice-named-trigger-grant",
                "{what}; if a trigger does that ({names}), have a DBA run {grant}",
                what,
                names,
                grant
            ),
            None => cause!(
                "advice-drop-trigger",
                "{what}; if a trigger does that ({names}), drop it, or `ignore` the column",
                what,
                names
            ),
        }
    }
}

/// The session's clock is in UTC.
fn as_time(value: &Value) -> Option<DateTime<Utc>> {
    match value {
        Value::Instant(time) => Some(*time),
        Value::DateTime(time) => Some(time.and_utc()),
        Value::Date(date) => Some(date.and_time(NaiveTime::MIN).and_utc()),
        _ => None,
    }
}
