//! Decides how an attempt writes, and what the next attempt does differently.
//!
//! The first attempt is the cheapest. Each escalation costs more, or bypasses more of the target's
//! rules. Nothing here touches a database.

use towpath_wire::cause;

use super::table::WriteTable;

/// After this many attempts that ended in a late refusal, only the usual order is tried.
const MAX_RESTARTS: u32 = 4;

/// How the current attempt writes.
pub(super) struct WriteStrategy {
    /// Rows are inserted without being looked up.
    pub(super) assumes_new: bool,
    /// Each step has a savepoint, so that a refused row can be found by halving.
    pub(super) uses_savepoints: bool,
    /// Deferrable constraints are checked at the end, and not after each statement.
    pub(super) defers_constraints: bool,
    tables: Vec<TableStrategy>,
    /// Foreign keys can be switched off only for a whole transaction, as in SQLite.
    spans_transaction: bool,
    /// How many attempts have ended in a late refusal.
    restarts: u32,
}

/// The order in which a table's rows are written. Each variant is an escalation of the one before.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum WriteOrder {
    /// The usual order: rows are stored with parents first, and then removed with children first.
    StoresFirst,
    /// Removals come first, which frees their unique values. Foreign keys are off if they can be.
    RemovalsFirst,
    /// The rows that change also give up their unique values first, so that they can exchange them.
    FreeUniqueValues,
}

/// Why an attempt is rolled back and made again.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[error("{}", cause!("write-tried-again", "the write is tried again"))]
pub(super) enum RetryReason {
    /// Inserting without a lookup has failed, perhaps because a row was not new.
    NotAllNew,
    /// The database refuses some row, which must now be found.
    Refusal,
    /// A row of the table with this index conflicts with another row, or with the lack of one.
    Conflict(usize),
    /// A deferred constraint has failed. The error does not say for which row.
    DeferredConstraint,
    /// Rows were refused after something had been written for them.
    LateRefusal,
}

/// The part of the strategy that concerns one table.
struct TableStrategy {
    order: WriteOrder,
    /// The table has a key, and the limit of restarts is not reached.
    can_escalate: bool,
    has_foreign_keys: bool,
    /// The table has a key, and its foreign keys can be switched off.
    can_uncheck: bool,
    /// The switch is used from the first attempt on, to keep the table's triggers from firing.
    is_always_unchecked: bool,
    /// The table's removals must cascade into a table that Towpath does not write.
    cascades_outside: bool,
}

impl WriteStrategy {
    pub(super) fn new(tables: &[WriteTable], assumes_new: bool) -> Self {
        let table = |WriteTable { plan, rules, .. }: &WriteTable| {
            let has_key = !plan.shape().key.is_empty();
            let can_uncheck = has_key && rules.switch.is_some();
            TableStrategy {
                order: WriteOrder::StoresFirst,
                can_escalate: has_key,
                has_foreign_keys: rules.has_foreign_keys(),
                can_uncheck,
                is_always_unchecked: can_uncheck && rules.is_always_unchecked(),
                cascades_outside: rules.cascades_outside(),
            }
        };
        let spans_transaction = tables.iter().any(|destination| {
            destination
                .rules
                .switch
                .is_some_and(|unchecked| unchecked.spans_transaction)
        });
        Self {
            assumes_new,
            uses_savepoints: false,
            defers_constraints: true,
            tables: tables.iter().map(table).collect(),
            spans_transaction,
            restarts: 0,
        }
    }

    pub(super) fn order(&self, table: usize) -> WriteOrder {
        self.tables[table].order
    }

    /// Whether a table's removals come before its other edits.
    ///
    /// While foreign keys are on, a parent that is removed before its children is refused. The last
    /// order does not risk that, because its refusals are final.
    pub(super) fn removes_first(&self, table: usize) -> bool {
        let TableStrategy {
            order,
            has_foreign_keys,
            can_uncheck,
            ..
        } = self.tables[table];
        order == WriteOrder::RemovalsFirst
            || (order == WriteOrder::FreeUniqueValues && (can_uncheck || !has_foreign_keys))
    }

    /// Whether some table is written in another order than the usual one.
    pub(super) fn is_escalated(&self) -> bool {
        self.tables
            .iter()
            .any(|table| table.order > WriteOrder::StoresFirst)
    }

    /// Whether the whole transaction runs with foreign keys off.
    ///
    /// That is also done after a deferred constraint has failed. SQLite cannot make a constraint
    /// immediate, so the only way to find the row is for Towpath to check the keys itself.
    pub(super) fn is_all_unchecked(&self) -> bool {
        if !self.spans_transaction || !self.tables.iter().all(|table| table.can_uncheck) {
            return false;
        }
        !self.defers_constraints
            || self
                .tables
                .iter()
                .any(|table| table.needs_unchecking(false))
    }

    /// Whether foreign keys are off while this table's rows are stored, or removed.
    pub(super) fn is_unchecked(&self, table: usize, is_removal: bool) -> bool {
        if self.spans_transaction {
            self.is_all_unchecked()
        } else {
            self.tables[table].needs_unchecking(is_removal)
        }
    }

    /// Decides what follows when the database refuses some rows of a table.
    ///
    /// `None` means that this attempt goes on, finds the row at fault and leaves it out.
    pub(super) fn retry_reason(&self, table: usize, is_conflict: bool) -> Option<RetryReason> {
        let TableStrategy {
            order,
            can_escalate,
            ..
        } = self.tables[table];
        if self.assumes_new {
            Some(RetryReason::NotAllNew)
        } else if is_conflict && order < WriteOrder::FreeUniqueValues && can_escalate {
            Some(RetryReason::Conflict(table))
        } else {
            (!self.uses_savepoints).then_some(RetryReason::Refusal)
        }
    }

    /// Changes the strategy for the next attempt.
    pub(super) fn adapt(&mut self, reason: RetryReason) {
        self.assumes_new = false;
        match reason {
            RetryReason::NotAllNew => {}
            RetryReason::Refusal => self.uses_savepoints = true,
            RetryReason::DeferredConstraint => self.defers_constraints = false,
            RetryReason::Conflict(table) => self.tables[table].escalate(),
            // Without the refused rows, the others may work in the usual order.
            RetryReason::LateRefusal => {
                self.restarts += 1;
                for table in &mut self.tables {
                    table.order = WriteOrder::StoresFirst;
                    table.can_escalate &= self.restarts < MAX_RESTARTS;
                }
            }
        }
    }
}

impl TableStrategy {
    /// Whether this table needs its foreign keys off.
    ///
    /// To free unique values they are switched off even if none is known, because the account may
    /// not see them all.
    fn needs_unchecking(&self, is_removal: bool) -> bool {
        match self.order {
            WriteOrder::FreeUniqueValues => self.can_uncheck,
            WriteOrder::RemovalsFirst if self.has_foreign_keys => self.can_uncheck,
            _ => self.is_always_unchecked && !(is_removal && self.cascades_outside),
        }
    }

    fn escalate(&mut self) {
        self.order = match self.order {
            WriteOrder::StoresFirst => WriteOrder::RemovalsFirst,
            _ => WriteOrder::FreeUniqueValues,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_refuses_a_row_only_when_every_order_has_been_tried() {
        let table = TableStrategy {
            order: WriteOrder::StoresFirst,
            can_escalate: true,
            has_foreign_keys: true,
            can_uncheck: true,
            is_always_unchecked: false,
            cascades_outside: false,
        };
        let mut strategy = WriteStrategy {
            assumes_new: false,
            uses_savepoints: false,
            defers_constraints: true,
            tables: vec![table],
            spans_transaction: false,
            restarts: 0,
        };
        let mut attempts = Vec::new();
        while let Some(reason) = strategy.retry_reason(0, true) {
            strategy.adapt(reason);
            attempts.push((
                strategy.order(0),
                strategy.is_unchecked(0, false),
                strategy.uses_savepoints,
            ));
        }
        use WriteOrder::*;
        assert_eq!(
            attempts,
            [
                (RemovalsFirst, true, false),
                (FreeUniqueValues, true, false),
                (FreeUniqueValues, true, true)
            ]
        );
    }
}
