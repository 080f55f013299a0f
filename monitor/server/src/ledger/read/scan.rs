//! What the searches share that read through the ledger, newest first.
//!
//! Such a search reads in windows that grow. When its time is up it returns what it has, and where to go on.

use std::time::{Duration, Instant};

use crate::ledger::db::{Sql, sql};

/// No new window is begun after this time, or after this many.
const TIME_BUDGET: Duration = Duration::from_millis(500);
const MAX_WINDOWS: usize = 24;
const FIRST_WINDOW: i64 = 200;
const MAX_WINDOW: i64 = 50_000;

/// How many entries each window has. There is always a first one.
pub(super) fn window_sizes() -> impl Iterator<Item = i64> {
    let began = Instant::now();
    let sizes = std::iter::successors(Some(FIRST_WINDOW), |size| Some(MAX_WINDOW.min(size * 4)));
    sizes
        .take(MAX_WINDOWS)
        .take_while(move |size| *size == FIRST_WINDOW || began.elapsed() < TIME_BUDGET)
}

/// How many entries to fetch from a window. The exact comparison may leave out most of them.
pub(super) fn batch_size_for(window: i64, limit: usize) -> usize {
    limit.max(window as usize / 100)
}

/// A condition that the column has more than ASCII, if `text` has. It narrows a search for a script of which
/// [`like_pattern`] can be given no pieces, such as Korean. It asks whether the column has fewer characters than bytes.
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

/// Matches a text that has these pieces in this order. It goes with `LIKE ? ESCAPE '!'`.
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
