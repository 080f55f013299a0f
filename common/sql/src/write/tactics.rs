//! How a trial goes about its write, and what the next does differently. Each step up costs more, or bypasses more.

use towpath_wire::cause;

use super::WriteTable;

/// After so many trials that have refused rows, no more is tried than the usual order.
const MAX_RESTARTS: u32 = 4;

/// In what order a table's rows are written.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum WriteOrder {
    /// Rows are stored parents first, and then removed children first.
    StoresFirst,
    /// Its foreign keys are off if they can be, and what is gone goes first. That frees its unique values.
    RemovalsFirst,
    /// The rows that change first give up their unique values too, so that they can exchange them.
    FreeUniqueValues,
}

/// Why a trial is rolled back.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[error("{}", cause!("write-tried-again", "the write is tried again"))]
pub(super) enum RetryReason {
    /// A row that seemed new may not be.
    NotAllNew,
    /// Some row is refused, and must be found.
    Refusal,
    /// Another row is in the way of one of this table.
    Conflict(usize),
    /// A constraint has failed at the end, which does not tell for what row.
    DeferredConstraint,
    /// Rows were refused after something had been done to them.
    LateRefusal,
}

struct TableStrategy {
    order: WriteOrder,
    /// It has a key, and not too many trials have been spent on it.
    can_escalate: bool,
    has_foreign_keys: bool,
    can_uncheck: bool,
    is_always_unchecked: bool,
    /// Its removals must cascade into a table that Towpath does not write.
    cascades_outside: bool,
}

pub(super) struct WriteStrategy {
    /// Rows are added without being looked up.
    pub(super) assumes_new: bool,
    /// Each statement has a savepoint, so that a refused row can be found by halving.
    pub(super) uses_savepoints: bool,
    /// Constraints that can wait are checked at the end.
    pub(super) defers_constraints: bool,
    tables: Vec<TableStrategy>,
    /// Foreign keys are switched off for a whole transaction or not at all.
    spans_transaction: bool,
    restarts: u32,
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

    /// Parents whose foreign keys stay on are refused if they go before their children. The last order does not risk that.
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

    pub(super) fn is_escalated(&self) -> bool {
        self.tables
            .iter()
            .any(|table| table.order > WriteOrder::StoresFirst)
    }

    /// Where no constraint can be made immediate, the way to find a row that breaks one at the end is to check for oneself.
    pub(super) fn is_all_unchecked(&self) -> bool {
        self.spans_transaction
            && self.tables.iter().all(|table| table.can_uncheck)
            && (!self.defers_constraints
                || self
                    .tables
                    .iter()
                    .any(|table| table.needs_unchecking(false)))
    }

    pub(super) fn is_unchecked(&self, table: usize, is_removal: bool) -> bool {
        if self.spans_transaction {
            self.is_all_unchecked()
        } else {
            self.tables[table].needs_unchecking(is_removal)
        }
    }

    /// What follows when the database refuses some rows of a table. `None` if the row is to be found and left out.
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

    pub(super) fn adapt(&mut self, reason: RetryReason) {
        self.assumes_new = false;
        match reason {
            RetryReason::NotAllNew => {}
            RetryReason::Refusal => self.uses_savepoints = true,
            RetryReason::DeferredConstraint => self.defers_constraints = false,
            RetryReason::Conflict(table) => self.tables[table].escalate(),
            // Without the refused rows, the others may need nothing unusual.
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
    /// To free values, it is done even where no foreign key is known: the account may not see them all.
    fn needs_unchecking(&self, is_removal: bool) -> bool {
        match self.order {
            WriteOrder::FreeUniqueValues => self.can_uncheck,
            WriteOrder::RemovalsFirst if self.has_foreign_keys => self.can_uncheck,
            _ => self.is_always_unchecked && !(is_removal && self.cascades_outside),
        }
    }

    fn escalate(&mut self) {
        self.order = if self.order == WriteOrder::StoresFirst {
            WriteOrder::RemovalsFirst
        } else {
            WriteOrder::FreeUniqueValues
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
        let mut trials = Vec::new();
        while let Some(reason) = strategy.retry_reason(0, true) {
            strategy.adapt(reason);
            trials.push((
                strategy.order(0),
                strategy.is_unchecked(0, false),
                strategy.uses_savepoints,
            ));
        }
        use WriteOrder::*;
        assert_eq!(
            trials,
            [
                (RemovalsFirst, true, false),
                (FreeUniqueValues, true, false),
                (FreeUniqueValues, true, true)
            ]
        );
    }
}
