//! Does one job for some rows of one table: all of it, or fails.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use towpath_wire::cause;

use super::{
    EditAt, Sink, placeholder,
    references::{self, FormerParent},
    statements::{Sorted, pick},
    whole_row::WholeRow,
};
use crate::{
    Database,
    cell::{self, Cell},
    error::AboutARow,
    rollup::Groups,
    value::{Row, weight},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Job {
    Remove,
    /// Deletes the rows that are to change. [`Job::Store`] puts them back.
    TakeOut,
    /// Gives the rows that are to change placeholders for their unique values. [`Job::Store`] gives them their own.
    SetAside,
    Store,
}

pub(super) struct Item<'e> {
    pub(super) at: EditAt,
    /// The row's key at the source.
    pub(super) key: &'e [Cell],
    pub(super) row: &'e Row,
}

pub(super) struct Step<'a> {
    pub(super) table: usize,
    pub(super) sink: &'a Sink<'a>,
    pub(super) job: Job,
    /// Rows are added without being looked up.
    pub(super) guesses: bool,
    pub(super) is_unchecked: bool,
    /// The rows that were taken out, each with its values in the columns that Towpath does not write.
    pub(super) coming_back: &'a HashMap<EditAt, Row>,
}

#[derive(Default)]
pub(super) struct Done {
    pub(super) added: u64,
    /// The rows that were changed or removed.
    pub(super) changed: u64,
    pub(super) unchanged: u64,
    pub(super) former_parents: Vec<FormerParent>,
    pub(super) taken_out: Vec<(EditAt, Vec<Cell>)>,
    pub(super) set_aside: u32,
}

impl Step<'_> {
    /// `set_aside` counts the rows of the table that have been set aside before these.
    pub(super) async fn run(
        &self,
        db: &mut Database,
        items: &[Item<'_>],
        set_aside: u32,
    ) -> Result<Done> {
        let Sink {
            plan,
            rules,
            rollups,
            ..
        } = self.sink;
        let shape = plan.shape();
        let rows = Vec::from_iter(items.iter().map(|item| item.row));
        ensure!(
            rows.iter().copied().map(weight).sum::<usize>() <= db.session.most_bytes(),
            AboutARow::value(cause!(
                "row-over-max-packet",
                "it is larger than the server's max_allowed_packet; raise that"
            ))
        );
        let removes = self.job == Job::Remove;
        let is_guessing = self.guesses && self.job == Job::Store;
        let mut groups = Groups::of(rollups);
        // For each foreign key that refers to the table, the rows that its children will no longer find.
        let mut leaving = vec![Vec::new(); rules.children.len()];
        let mut immutable = None;
        let mut aside = Vec::new();
        let on_change = |place: usize, stored: &Row| {
            groups.touch(stored);
            if self.job == Job::SetAside {
                let number = set_aside + aside.len() as u32;
                aside.extend(placeholder::set_aside(
                    self.sink,
                    stored,
                    rows[place],
                    number,
                    self.is_unchecked,
                ));
            }
            for (reference, leaving) in rules.children.iter().zip(&mut leaving) {
                leaving.extend(
                    (removes || references::moves(shape, reference, rows[place], stored))
                        .then_some(place),
                );
            }
            let values = shape.columns.iter().zip(rows[place].iter().zip(stored));
            immutable = immutable.or(values
                .into_iter()
                .find(|(column, (ours, theirs))| column.is_immutable && !ours.is(theirs))
                .map(|(column, _)| column));
        };
        let Sorted { absent, changed } = match shape.key.is_empty() || is_guessing {
            true => Sorted {
                absent: (0..rows.len()).collect(),
                changed: Vec::new(),
            },
            false => db.sort(plan, &rows, removes, on_change).await?,
        };
        let mut done = Done {
            former_parents: self.former_parents(db, items, &leaving).await?,
            ..Done::default()
        };
        match self.job {
            Job::Remove => {
                db.delete(shape, &pick(&rows, &changed)).await?;
                done.changed = changed.len() as u64;
            }
            Job::TakeOut => done.taken_out = self.take_out(db, items, &changed).await?,
            Job::SetAside => {
                db.update(shape, &Vec::from_iter(&aside)).await?;
                done.set_aside = aside.len() as u32;
            }
            Job::Store => {
                if let Some(column) = immutable {
                    anyhow::bail!(AboutARow::conflict(cause!(
                        "identity-unchangeable",
                        "{column} is an identity, and cannot be changed",
                        column = column.name
                    )));
                }
                absent
                    .iter()
                    .chain(&changed)
                    .for_each(|&place| groups.touch(rows[place]));
                let (back, new): (Vec<_>, Vec<_>) = absent
                    .iter()
                    .partition(|&&place| self.coming_back.contains_key(&items[place].at));
                // A change may free a unique value that a new row takes.
                db.update(shape, &pick(&rows, &changed)).await?;
                let with_others = back
                    .iter()
                    .map(|&place: &usize| (rows[place], &self.coming_back[&items[place].at]));
                WholeRow::of(self.sink)
                    .put_back(db, with_others.collect())
                    .await?;
                let added = db.insert(shape, &pick(&rows, &new)).await?;
                // A trigger or a rule may drop a row whose key is taken, and say nothing.
                ensure!(
                    !is_guessing || added == rows.len() as u64,
                    AboutARow::value(cause!("row-not-added", "it was not added"))
                );
                done.added = new.len() as u64;
                done.changed = (changed.len() + back.len()) as u64;
            }
        }
        if matches!(self.job, Job::Remove | Job::Store) {
            done.unchanged = (rows.len() as u64).saturating_sub(done.added + done.changed);
        }
        groups.recompute(db).await?;
        Ok(done)
    }

    /// With the foreign keys off, the rows that leave children behind are noted. With them on, none may set off a cascade
    /// into a table that Towpath writes: a parent whose key changes is removed too, and its children live on.
    async fn former_parents(
        &self,
        db: &mut Database,
        items: &[Item<'_>],
        leaving: &[Vec<usize>],
    ) -> Result<Vec<FormerParent>> {
        let rules = self.sink.rules;
        let removes = self.job == Job::Remove;
        let mut all = Vec::new();
        for (number, (reference, leaving)) in rules.children.iter().zip(leaving).enumerate() {
            let matters = match self.is_unchecked {
                true => !reference.is_trusted,
                // Where it cannot be stopped, a cascade of an update does what it has done at the source.
                false => reference.would_cascade(removes) && (removes || rules.unchecked.is_some()),
            };
            if !matters || leaving.is_empty() {
                continue;
            }
            let rows = Vec::from_iter(leaving.iter().map(|&place| items[place].row));
            let must_lead_on = !self.is_unchecked && !reference.is_synced;
            let parents =
                references::with_children(db, self.sink, reference, &rows, must_lead_on).await?;
            ensure!(
                self.is_unchecked || parents.is_empty(),
                AboutARow::conflict(references::still_referred_to(reference))
            );
            all.extend(parents.into_iter().map(|(place, values)| {
                let Item { at, key, .. } = items[leaving[place]];
                FormerParent {
                    at,
                    table: self.table,
                    key: key.to_vec(),
                    reference: number,
                    values,
                }
            }));
        }
        Ok(all)
    }

    async fn take_out(
        &self,
        db: &mut Database,
        items: &[Item<'_>],
        places: &[usize],
    ) -> Result<Vec<(EditAt, Vec<Cell>)>> {
        let whole = WholeRow::of(self.sink);
        let others = whole
            .take_out(
                db,
                &Vec::from_iter(places.iter().map(|&place| items[place].row)),
            )
            .await?;
        let cells = |values: Row| {
            values
                .into_iter()
                .zip(whole.others())
                .map(|(value, column)| cell::write(value, &column.kind))
                .collect()
        };
        Ok(places
            .iter()
            .zip(others)
            .map(|(&place, values)| (items[place].at, cells(values)))
            .collect())
    }
}
