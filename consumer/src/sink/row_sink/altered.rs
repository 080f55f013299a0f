//! The error with which a sink asks to be opened again.

use towpath_wire::{Cause, cause};

/// A table, at the source or at the destination, has changed since the sink was opened.
#[derive(Debug, thiserror::Error)]
#[error("{}", cause!("altered", "{what} was altered", what = .0))]
pub(crate) struct TableAltered(Cause);

impl TableAltered {
    /// The error for a share whose list of tables has changed.
    pub(crate) fn share() -> Self {
        Self(cause!("the-share", "the share"))
    }

    pub(crate) fn source(table: &str) -> Self {
        Self(cause!("source-table", "the source's table {table}", table))
    }

    pub(crate) fn destination(table: String) -> Self {
        Self(table.into())
    }
}
