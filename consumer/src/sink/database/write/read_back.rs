//! Reads rows again after they were written, and corrects what a trigger has altered.

use std::collections::HashMap;

use anyhow::Result;
use chrono::{DateTime, NaiveTime, Utc};
use towpath_sql::Database;
use towpath_sql::dialect::{Dialect, join_sql};
use towpath_sql::error::RowError;
use towpath_sql::value::{Row, Value};
use towpath_wire::{Cause, cause};

use super::table::WriteTable;
use super::whole_row::WholeRow;
use crate::sink::database::rollup::TouchedGroups;
use crate::sink::database::statements::{self, RowDiff, pick};

/// The corrections in the order in which they are tried. `Replace` comes twice, because its first
/// run may reveal a timestamp, to which the second then sets the clock.
const CORRECTIONS: [Correction; 4] = [
    Correction::WriteAgain,
    Correction::SetClock,
    Correction::Replace,
    Correction::Replace,
];

/// A way to make a row stay as it is written.
#[derive(Clone, Copy)]
enum Correction {
    /// Writes the row again, without triggers if those can be stopped. If they cannot, the update
    /// still undoes the work of a trigger on inserts.
    WriteAgain,
    /// Updates the row while the session's clock shows the wanted time. This defeats a trigger that
    /// stamps rows with the current time.
    SetClock,
    /// Deletes the row and inserts it again, which avoids any trigger on updates. It is not done if
    /// a trigger on deletes would take it for a real delete.
    Replace,
}

/// What a read-back has found and done.
#[derive(Default)]
pub(super) struct ReadBackOutcome {
    /// Some rows were written again, perhaps with their foreign keys off.
    pub(super) has_corrected: bool,
    /// The index of each row that could not be corrected, with the reason.
    pub(super) altered: Vec<(usize, Cause)>,
}

/// Checks that `rows` are stored exactly, or are gone if `is_removal`, and corrects those that are
/// not.
///
/// `is_unchecked` says that the table's foreign keys are off already.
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
    let all = Vec::from_iter(0..rows.len());
    let mut mismatches = read_back.find_mismatches(db, &all).await?;
    let mut outcome = ReadBackOutcome::default();
    for correction in CORRECTIONS {
        let wrong = mismatches.indexes();
        if wrong.is_empty() {
            break;
        }
        outcome.has_corrected = true;
        read_back
            .attempt(db, correction, &mismatches.diff, is_unchecked)
            .await?;
        mismatches = read_back.find_mismatches(db, &wrong).await?;
    }
    for (&index, stored) in mismatches.diff.changed.iter().zip(&mismatches.stored) {
        outcome
            .altered
            .push((index, read_back.reason(index, Some(stored))));
    }
    for &index in &mismatches.diff.absent {
        outcome.altered.push((index, read_back.reason(index, None)));
    }
    // If a row is refused, the attempt is rolled back, and its totals do not matter.
    if outcome.altered.is_empty() {
        read_back.groups.recompute(db).await?;
    }
    Ok(outcome)
}

/// The rows that are not stored as they should be.
struct Mismatches {
    diff: RowDiff,
    /// The stored version of each row of `diff.changed`.
    stored: Vec<Row>,
}

impl Mismatches {
    fn indexes(&self) -> Vec<usize> {
        [&self.diff.changed[..], &self.diff.absent].concat()
    }
}

/// The state of one call of [`correct`].
struct ReadBack<'a, 'r> {
    destination: &'a WriteTable<'a>,
    rows: &'r [&'r Row],
    is_removal: bool,
    /// The roll-up groups that corrections affect.
    groups: TouchedGroups<'a>,
    /// By the index of a row: the wanted value of a time column that was found altered.
    timestamps: HashMap<usize, DateTime<Utc>>,
}

impl ReadBack<'_, '_> {
    /// Reads back the rows at these indexes.
    async fn find_mismatches(
        &mut self,
        db: &mut Database,
        indexes: &[usize],
    ) -> Result<Mismatches> {
        let rows = pick(self.rows, indexes);
        let mut stored = Vec::new();
        let keep_stored = |_, row: &Row| stored.push(row.clone());
        let plan = self.destination.plan;
        let diff = statements::diff(db, plan, &rows, self.is_removal, keep_stored).await?;
        let in_all_rows =
            |found: Vec<usize>| Vec::from_iter(found.into_iter().map(|at| indexes[at]));
        let changed = in_all_rows(diff.changed);
        let absent = if self.is_removal {
            Vec::new()
        } else {
            in_all_rows(diff.absent)
        };
        for (&index, stored) in changed.iter().zip(&stored) {
            if let Some(time) = first_altered_time(self.rows[index], stored) {
                self.timestamps.insert(index, time);
            }
            self.groups.touch(stored);
        }
        for &index in absent.iter().chain(&changed) {
            self.groups.touch(self.rows[index]);
        }
        Ok(Mismatches {
            diff: RowDiff { absent, changed },
            stored,
        })
    }

    /// Tries one correction, if it applies to this table. If the database refuses it, it is undone.
    async fn attempt(
        &self,
        db: &mut Database,
        correction: Correction,
        wrong: &RowDiff,
        is_unchecked: bool,
    ) -> Result<()> {
        let dialect = db.dialect;
        if !self.applies(correction, dialect) {
            return Ok(());
        }
        let rules = self.destination.rules;
        let needs_switch = match correction {
            Correction::WriteAgain => {
                rules.can_stop_triggers() && !rules.triggers.visible.is_empty()
            }
            Correction::SetClock => false,
            Correction::Replace => true,
        };
        let switch = rules.switch.filter(|_| needs_switch && !is_unchecked);
        if let Some(switch) = switch {
            db.run(switch.off).await?;
        }
        let savepoint = dialect.savepoint();
        db.run_script(savepoint.set).await?;
        let result = match correction {
            Correction::WriteAgain => self.write_again(db, wrong).await,
            Correction::SetClock => self.update_with_clock(db, &wrong.changed).await,
            Correction::Replace => self.replace(db, &wrong.changed).await,
        };
        match result {
            Ok(()) => db.run_script(savepoint.release).await?,
            Err(error) if error.is::<RowError>() => db.run_script(savepoint.rollback).await?,
            Err(error) => return Err(error),
        }
        if !self.timestamps.is_empty()
            && let Some(restart_clock) = dialect.set_clock(None)
        {
            db.run(restart_clock).await?;
        }
        if let Some(switch) = switch {
            db.run(switch.on).await?;
        }
        Ok(())
    }

    /// Whether a correction could help, and is safe.
    fn applies(&self, correction: Correction, dialect: &dyn Dialect) -> bool {
        let rules = self.destination.rules;
        // Where triggers can be stopped, writing again has done all that can be done.
        let may_help =
            !self.is_removal && !rules.can_stop_triggers() && !dialect.can_recreate_triggers();
        match correction {
            Correction::WriteAgain => true,
            Correction::SetClock => may_help,
            Correction::Replace => {
                let spares_children = rules.switch.is_some() || rules.children.is_empty();
                may_help && !rules.triggers.may_fire_on_delete() && spares_children
            }
        }
    }

    /// Writes the rows again. Where the dialect allows it, the triggers are dropped for that time.
    async fn write_again(&self, db: &mut Database, wrong: &RowDiff) -> Result<()> {
        let dialect = db.dialect;
        let shape = self.destination.plan.shape();
        let dropped = if dialect.can_recreate_triggers() {
            &self.destination.rules.triggers.visible[..]
        } else {
            &[]
        };
        for trigger in dropped {
            let name = dialect.quote(&trigger.name);
            db.run(format!("DROP TRIGGER {name}")).await?;
        }
        let changed = pick(self.rows, &wrong.changed);
        if self.is_removal {
            statements::delete(db, shape, &changed).await?;
        } else {
            statements::update(db, shape, &changed).await?;
            statements::insert(db, shape, &pick(self.rows, &wrong.absent)).await?;
        }
        for trigger in dropped {
            if let Some(create) = &trigger.text {
                db.run(create.as_str()).await?;
            }
        }
        Ok(())
    }

    /// Sets the session's clock to a row's timestamp. Returns false if the row has none, or the
    /// clock cannot show it.
    async fn set_clock(&self, db: &mut Database, index: usize) -> Result<bool> {
        let time = self.timestamps.get(&index);
        let Some(statement) = time.and_then(|time| db.dialect.set_clock(Some(*time))) else {
            return Ok(false);
        };
        db.run(statement).await?;
        Ok(true)
    }

    async fn update_with_clock(&self, db: &mut Database, indexes: &[usize]) -> Result<()> {
        let shape = self.destination.plan.shape();
        for &index in indexes {
            if self.set_clock(db, index).await? {
                statements::update(db, shape, &[self.rows[index]]).await?;
            }
        }
        Ok(())
    }

    async fn replace(&self, db: &mut Database, indexes: &[usize]) -> Result<()> {
        let whole_row = WholeRow::of(self.destination);
        let others = whole_row.take_out(db, &pick(self.rows, indexes)).await?;
        for (&index, others) in indexes.iter().zip(&others) {
            self.set_clock(db, index).await?;
            whole_row
                .put_back(db, vec![(self.rows[index], others)])
                .await?;
        }
        Ok(())
    }

    /// Says what is wrong with a row that could not be corrected, and what the operator can do.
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
        let triggers = rules.triggers.visible.iter();
        let names = join_sql(triggers.map(|trigger| trigger.name.clone()), ", ");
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

/// The wanted value of the first time column that is stored with another value.
fn first_altered_time(row: &Row, stored: &Row) -> Option<DateTime<Utc>> {
    row.iter()
        .zip(stored)
        .filter(|(wanted, stored)| !wanted.is(stored))
        .find_map(|(wanted, _)| as_time(wanted))
}

/// A date or time as a reading of the session's clock, which is in UTC.
fn as_time(value: &Value) -> Option<DateTime<Utc>> {
    match value {
        Value::Instant(time) => Some(*time),
        Value::DateTime(time) => Some(time.and_utc()),
        Value::Date(date) => Some(date.and_time(NaiveTime::MIN).and_utc()),
        _ => None,
    }
}
