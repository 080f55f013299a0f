//! Protects the bookmark at which a page of rows ends.
//!
//! A bookmark has the key of the last row that was read, and `only` may withhold that row. So for a
//! table with `only`, the bookmark is sealed before a subscriber gets it.

use anyhow::{Context, Result};
use towpath_wire::trust::RandomSecret;
use towpath_wire::{Cause, cause};

use super::published_table::PublishedTable;

pub(super) fn seal(
    bookmark: String,
    table: &PublishedTable,
    secret: Option<&RandomSecret>,
) -> Result<String> {
    if table.conditions.is_empty() {
        return Ok(bookmark);
    }
    Ok(secret.with_context(secret_lost)?.seal(&bookmark))
}

/// Returns `None` for a bookmark that should be sealed, and is not sealed with this secret. With a
/// bookmark of its own making, a subscriber could find out where the withheld rows lie.
pub(super) fn unseal(
    bookmark: &str,
    table: &PublishedTable,
    secret: Option<&RandomSecret>,
) -> Option<String> {
    if RandomSecret::is_sealed_text(bookmark) || !table.conditions.is_empty() {
        secret?.unseal(bookmark)
    } else {
        Some(bookmark.to_owned())
    }
}

/// The error for a share whose state has no secret yet, or another one than before.
pub(super) fn secret_lost() -> Cause {
    cause!("share-starting", "the share is starting anew; try again")
}
