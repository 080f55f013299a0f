//! Reads rows again after they were written, and puts right what a trigger has altered.

use std::collections::HashMap;

use anyhow::Result;
use chrono::{DateTime, NaiveTime, Utc};
use towpath_wire::{Cause, cause};

use super::{
    Sink,
    statements::{Sorted, pick},
    whole_row::WholeRow,
};
use crate::{
    Database,
    engine::list,
    error::AboutARow,
    rollup::Groups,
    value::{Row, Value},
};

/// A way to make a row stay as it is written.
#[derive(Clone, Copy)]
enum Remedy {
    /// Without triggers where they can be stopped. Elsewhere this undoes what a trigger on inserts has done.
    WriteAgain,
    /// For a trigger that stamps the time: the session's clock is set to the time that is wanted.
    SetClock,
    /// For any other trigger on updates, unless one on deletes would take it for a real delete. The clock is set for this too, once a stamp has shown.
    Replace,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// Some rows were written again, perhaps without their foreign keys being checked.
    pub(super) has_corrected: bool,
    /// The rows that are not as they should be: each by its place, with the reason.
    pub(super) altered: Vec<(usize, Cause)>,
}

struct ReadBack<'a, 'r> {
    sink: &'a Sink<'a>,
    rows: &'r [&'r Row],
    removes: bool,
    groups: Groups<'a>,
    /// By a row's place, a time of it that was found altered.
    stamps: HashMap<usize, DateTime<Utc>>,
}

/// The rows that are not as they should be, and how those that differ are stored.
struct Wrong {
    sorted: Sorted,
    stored: Vec<Row>,
}

impl Wrong {
    fn places(&self) -> Vec<usize> {
        [&self.sorted.changed[..], &self.sorted.absent].concat()
    }
}

/// `is_unchecked` says whether the table's foreign keys are off already.
pub(super) async fn correct(
    db: &mut Database,
    sink: &Sink<'_>,
    rows: &[&Row],
    removes: bool,
    is_unchecked: bool,
) -> Result<Outcome> {
    let mut read_back = ReadBack {
        sink,
        rows,
        removes,
        groups: Groups::of(sink.rollups),
        stamps: HashMap::new(),
    };
    let mut wrong = read_back.find(db, &Vec::from_iter(0..rows.len())).await?;
    let mut outcome = Outcome::default();
    for remedy in [
        Remedy::WriteAgain,
        Remedy::SetClock,
        Remedy::Replace,
        Remedy::Replace,
    ] {
        if wrong.places().is_empty() {
            break;
        }
        outcome.has_corrected = true;
        read_back.attempt(db, remedy, &wrong, is_unchecked).await?;
        wrong = read_back.find(db, &wrong.places()).await?;
    }
    let stored = wrong.stored.iter().map(Some).chain(std::iter::repeat(None));
    let reasons = wrong
        .places()
        .into_iter()
        .zip(stored)
        .map(|(place, stored)| (place, read_back.reason(place, stored)));
    outcome.altered = reasons.collect();
    if outcome.altered.is_empty() {
        read_back.groups.recompute(db).await?;
    }
    Ok(outcome)
}

impl ReadBack<'_, '_> {
    async fn find(&mut self, db: &mut Database, places: &[usize]) -> Result<Wrong> {
        let rows = pick(self.rows, places);
        let mut stored = Vec::new();
        let sorted = db
            .sort(self.sink.plan, &rows, self.removes, |_, row| {
                stored.push(row.clone())
            })
            .await?;
        let absent = if self.removes {
            Vec::new()
        } else {
            sorted.absent
        };
        let [absent, changed] = [absent, sorted.changed]
            .map(|some| Vec::from_iter(some.into_iter().map(|at| places[at])));
        for (&place, stored) in changed.iter().zip(&stored) {
            let mut altered = self.rows[place]
                .iter()
                .zip(stored)
                .filter(|(ours, theirs)| !ours.is(theirs));
            self.stamps.extend(
                altered
                    .find_map(|(ours, _)| as_time(ours))
                    .map(|time| (place, time)),
            );
            self.groups.touch(stored);
        }
        absent
            .iter()
            .chain(&changed)
            .for_each(|&place| self.groups.touch(self.rows[place]));
        Ok(Wrong {
            sorted: Sorted { absent, changed },
            stored,
        })
    }

    /// A remedy that the database refuses changes nothing.
    async fn attempt(
        &self,
        db: &mut Database,
        remedy: Remedy,
        wrong: &Wrong,
        is_unchecked: bool,
    ) -> Result<()> {
        let engine = db.engine;
        let rules = self.sink.rules;
        let can_stop = rules
            .unchecked
            .is_some_and(|unchecked| unchecked.stops_triggers);
        let unchecks = match remedy {
            Remedy::WriteAgain => can_stop && !rules.reactions.known.is_empty(),
            Remedy::SetClock | Remedy::Replace
                if self.removes || can_stop || engine.can_lift_triggers() =>
            {
                return Ok(());
            }
            Remedy::SetClock => false,
            Remedy::Replace if rules.reactions.may_fire_on_delete() => return Ok(()),
            Remedy::Replace if rules.unchecked.is_none() && !rules.children.is_empty() => {
                return Ok(());
            }
            Remedy::Replace => true,
        };
        let unchecked = rules.unchecked.filter(|_| unchecks && !is_unchecked);
        let [begin, keep, undo] = engine.savepoint();
        db.run_all(Vec::from_iter(unchecked.map(|unchecked| unchecked.begin)))
            .await?;
        db.run_script(begin).await?;
        let outcome = match remedy {
            Remedy::WriteAgain => self.write_again(db, &wrong.sorted).await,
            Remedy::SetClock => self.update_on_time(db, &wrong.sorted.changed).await,
            Remedy::Replace => self.replace(db, &wrong.sorted.changed).await,
        };
        match outcome {
            Ok(()) => db.run_script(keep).await?,
            Err(error) if error.is::<AboutARow>() => db.run_script(undo).await?,
            Err(error) => return Err(error),
        }
        let running = engine.set_clock(None).filter(|_| !self.stamps.is_empty());
        db.run_all(
            running
                .into_iter()
                .chain(unchecked.map(|unchecked| unchecked.end.into()))
                .collect(),
        )
        .await
    }

    async fn write_again(&self, db: &mut Database, wrong: &Sorted) -> Result<()> {
        let engine = db.engine;
        let shape = self.sink.plan.shape();
        let lifted = if engine.can_lift_triggers() {
            &self.sink.rules.reactions.known[..]
        } else {
            &[]
        };
        db.run_all(Vec::from_iter(lifted.iter().map(|trigger| {
            format!("DROP TRIGGER {}", engine.quote(&trigger.name))
        })))
        .await?;
        if self.removes {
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
    async fn set_clock(&self, db: &mut Database, place: usize) -> Result<bool> {
        let statement = self
            .stamps
            .get(&place)
            .and_then(|time| db.engine.set_clock(Some(*time)));
        let is_set = statement.is_some();
        db.run_all(Vec::from_iter(statement)).await.map(|()| is_set)
    }

    async fn update_on_time(&self, db: &mut Database, places: &[usize]) -> Result<()> {
        for &place in places {
            if self.set_clock(db, place).await? {
                db.update(self.sink.plan.shape(), &[self.rows[place]])
                    .await?;
            }
        }
        Ok(())
    }

    async fn replace(&self, db: &mut Database, places: &[usize]) -> Result<()> {
        let whole = WholeRow::of(self.sink);
        let others = whole.take_out(db, &pick(self.rows, places)).await?;
        for (&place, others) in places.iter().zip(&others) {
            self.set_clock(db, place).await?;
            whole.put_back(db, vec![(self.rows[place], others)]).await?;
        }
        Ok(())
    }

    fn reason(&self, place: usize, stored: Option<&Row>) -> Cause {
        let Sink { plan, rules, .. } = self.sink;
        let what = match stored {
            _ if self.removes => cause!("row-not-deleted", "the database does not delete it"),
            None => cause!(
                "row-not-stored",
                "the database does not store it under this key"
            ),
            Some(stored) => plan.alteration(self.rows[place], stored),
        };
        if let Some(grant) = &rules.reactions.missing_grant {
            return cause!(
                "advice-trigger-grant",
                "{what}; if a trigger does that, have a DBA run {grant}",
                what,
                grant
            );
        }
        if rules.reactions.known.is_empty() {
            return what;
        }
        let names = list(
            rules
                .reactions
                .known
                .iter()
                .map(|reaction| reaction.name.clone()),
            ", ",
        );
        match &rules.missing_grant {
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
