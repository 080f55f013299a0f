//! What the searches share that read through the ledger, newest first.
//!
//! Such a search reads in windows that grow. When its time is up it returns what it has, and where to go on.

use std::time::{Duration, Instant};

/// No new window is begun after this.
const BUDGET: Duration = Duration::from_millis(500);
const FIRST_WINDOW: i64 = 200;
const MAX_WINDOW: i64 = 50_000;

/// How many entries each window has. There is always a first one.
pub(super) fn windows() -> impl Iterator<Item = i64> {
    let began = Instant::now();
    let sizes = std::iter::successors(Some(FIRST_WINDOW), |size| Some(MAX_WINDOW.min(size * 4)));
    sizes.take_while(move |size| *size == FIRST_WINDOW || began.elapsed() < BUDGET)
}

/// Matches a text that has these pieces in this order. It goes with `LIKE ? ESCAPE '!'`.
pub(super) fn like<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
    let escaped = |piece: &str| piece.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    pieces.into_iter().fold("%".to_owned(), |pattern, piece| pattern + &escaped(piece) + "%")
}
