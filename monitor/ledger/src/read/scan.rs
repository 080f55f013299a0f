//! What the searches share that have to read through the ledger, newest first.
//!
//! No index finds a part of a name. So such a search reads the entries in *windows*, each larger
//! than the one before. When its time is up, it returns what it has found and where to go on.

use std::time::Duration;

use towpath_runtime::time::Instant;

use crate::db::{Sql, sql};

/// A search begins no new window after this time, or after [`MAX_WINDOWS`].
const TIME_BUDGET: Duration = Duration::from_millis(500);
const MAX_WINDOWS: usize = 24;
const FIRST_WINDOW: i64 = 200;
const MAX_WINDOW: i64 = 50_000;

/// Yields the number of entries in each window, until the time is up. It always yields a first one.
pub(super) fn window_sizes() -> impl Iterator<Item = i64> {
    let began = Instant::now();
    let sizes = std::iter::successors(Some(FIRST_WINDOW), |size| Some(MAX_WINDOW.min(size * 4)));
    sizes
        .take(MAX_WINDOWS)
        .take_while(move |size| *size == FIRST_WINDOW || began.elapsed() < TIME_BUDGET)
}

/// Returns how many rows to fetch from a window. That may be more than `limit`, because the exact
/// comparison may drop most of them.
pub(super) fn batch_size_for(window: i64, limit: usize) -> usize {
    limit.max(window as usize / 100)
}

/// Returns the condition that the column has characters beyond ASCII, if `text` has any. It tests
/// whether the column has fewer characters than bytes. This narrows a search in a script such as
/// Korean, for which [`like_pattern`] can be given no pieces.
pub(super) fn non_ascii_condition(column: &'static str, text: &str) -> Option<Sql> {
    let column = sql!(column);
    let condition = [
        column.clone(),
        sql!(", length(hex("),
        column,
        sql!(")) / 2, 1) = ''"),
    ];
    (!text.is_ascii()).then(|| sql!("AND substr(").append(condition))
}

/// Returns a pattern for `LIKE ? ESCAPE '!'` that matches a text with these pieces in this order.
pub(super) fn like_pattern<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
    let escaped = |piece: &str| {
        piece
            .replace('!', "!!")
            .replace('%', "!%")
            .replace('_', "!_")
    };
    pieces.into_iter().fold("%".to_owned(), |pattern, piece| {
        pattern + &escaped(piece) + "%"
    })
}
