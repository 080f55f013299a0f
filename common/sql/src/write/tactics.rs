//! How a trial goes about its write, and what the next does differently. Each step up costs more, or bypasses more.

use towpath_wire::cause;

use super::Sink;

/// After so many trials that have refused rows, no more is tried than the usual order.
const MAX_ROUNDS: u32 = 4;

/// In what order a table's rows are written.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Order {
    /// Rows are stored parents first, and then removed children first.
    Usual,
    /// Its foreign keys are off if they can be, and what is gone goes first. That frees its unique values.
    RemovalsFirst,
    /// The rows that change first give up their unique values too, so that they can exchange them.
    Freeing,
}

/// Why a trial is rolled back.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[error("{}", cause!("write-tried-again", "the write is tried again"))]
pub(super) enum Setback {
    /// A row that seemed new may not be.
    WrongGuess,
    /// Some row is refused, and must be found.
    Refusal,
    /// Another row is in the way of one of this table.
    Conflict(usize),
    /// A constraint has failed at the end, which does not tell for what row.
    Deferred,
    /// Rows were refused after something had been done to them.
    Spoilt,
}

struct Table {
    order: Order,
    /// It has a key, and not too many trials have been spent on it.
    can_escalate: bool,
    has_foreign_keys: bool,
    can_uncheck: bool,
    is_always_unchecked: bool,
    /// Its removals must cascade into a table that Towpath does not write.
    cascades_outside: bool,
}

pub(super) struct Tactics {
    /// Rows are added without being looked up.
    pub(super) guesses: bool,
    /// Each statement has a savepoint, so that a refused row can be found by halving.
    pub(super) isolates: bool,
    /// Constraints that can wait are checked at the end.
    pub(super) defers: bool,
    tables: Vec<Table>,
    /// Foreign keys are switched off for a whole transaction or not at all.
    spans_transaction: bool,
    rounds: u32,
}

impl Tactics {
    pub(super) fn new(sinks: &[Sink], guesses: bool) -> Self {
        let table = |Sink { plan, rules, .. }: &Sink| {
            let has_key = !plan.shape().key.is_empty();
            let can_uncheck = has_key && rules.unchecked.is_some();
            Table {
                order: Order::Usual,
                can_escalate: has_key,
                has_foreign_keys: rules.has_foreign_keys(),
                can_uncheck,
                is_always_unchecked: can_uncheck && rules.is_always_unchecked(),
                cascades_outside: rules.cascades_outside(),
            }
        };
        let spans_transaction = sinks.iter().any(|sink| {
            sink.rules
                .unchecked
                .is_some_and(|unchecked| unchecked.spans_transaction)
        });
        Self {
            guesses,
            isolates: false,
            defers: true,
            tables: sinks.iter().map(table).collect(),
            spans_transaction,
            rounds: 0,
        }
    }

    pub(super) fn order(&self, table: usize) -> Order {
        self.tables[table].order
    }

    /// Parents whose foreign keys stay on are refused if they go before their children. The last order does not risk that.
    pub(super) fn removes_first(&self, table: usize) -> bool {
        let Table {
            order,
            has_foreign_keys,
            can_uncheck,
            ..
        } = self.tables[table];
        order == Order::RemovalsFirst
            || (order == Order::Freeing && (can_uncheck || !has_foreign_keys))
    }

    pub(super) fn is_escalated(&self) -> bool {
        self.tables.iter().any(|table| table.order > Order::Usual)
    }

    /// Where no constraint can be made immediate, the way to find a row that breaks one at the end is to check for oneself.
    pub(super) fn is_all_unchecked(&self) -> bool {
        self.spans_transaction
            && self.tables.iter().all(|table| table.can_uncheck)
            && (!self.defers
                || self
                    .tables
                    .iter()
                    .any(|table| table.needs_unchecking(false)))
    }

    pub(super) fn is_unchecked(&self, table: usize, removes: bool) -> bool {
        if self.spans_transaction {
            self.is_all_unchecked()
        } else {
            self.tables[table].needs_unchecking(removes)
        }
    }

    /// What follows when the database refuses some rows of a table. `None` if the row is to be found and left out.
    pub(super) fn setback(&self, table: usize, is_conflict: bool) -> Option<Setback> {
        let Table {
            order,
            can_escalate,
            ..
        } = self.tables[table];
        if self.guesses {
            Some(Setback::WrongGuess)
        } else if is_conflict && order < Order::Freeing && can_escalate {
            Some(Setback::Conflict(table))
        } else {
            (!self.isolates).then_some(Setback::Refusal)
        }
    }

    pub(super) fn learn(&mut self, setback: Setback) {
        self.guesses = false;
        match setback {
            Setback::WrongGuess => {}
            Setback::Refusal => self.isolates = true,
            Setback::Deferred => self.defers = false,
            Setback::Conflict(table) => self.tables[table].escalate(),
            // Without the refused rows, the others may need nothing unusual.
            Setback::Spoilt => {
                self.rounds += 1;
                for table in &mut self.tables {
                    table.order = Order::Usual;
                    table.can_escalate &= self.rounds < MAX_ROUNDS;
                }
            }
        }
    }
}

impl Table {
    /// To free values, it is done even where no foreign key is known: the account may not see them all.
    fn needs_unchecking(&self, removes: bool) -> bool {
        match self.order {
            Order::Freeing => self.can_uncheck,
            Order::RemovalsFirst if self.has_foreign_keys => self.can_uncheck,
            _ => self.is_always_unchecked && !(removes && self.cascades_outside),
        }
    }

    fn escalate(&mut self) {
        self.order = if self.order == Order::Usual {
            Order::RemovalsFirst
        } else {
            Order::Freeing
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_refuses_a_row_only_when_every_order_has_been_tried() {
        let table = Table {
            order: Order::Usual,
            can_escalate: true,
            has_foreign_keys: true,
            can_uncheck: true,
            is_always_unchecked: false,
            cascades_outside: false,
        };
        let mut tactics = Tactics {
            guesses: false,
            isolates: false,
            defers: true,
            tables: vec![table],
            spans_transaction: false,
            rounds: 0,
        };
        let mut trials = Vec::new();
        while let Some(setback) = tactics.setback(0, true) {
            tactics.learn(setback);
            trials.push((
                tactics.order(0),
                tactics.is_unchecked(0, false),
                tactics.isolates,
            ));
        }
        use Order::*;
        assert_eq!(
            trials,
            [
                (RemovalsFirst, true, false),
                (Freeing, true, false),
                (Freeing, true, true)
            ]
        );
    }
}
