//! Every query with which the console and the alerts read the ledger.
//!
//! [`LedgerView`] lists the queries, and each has its SQL in a file of its own subject. A query
//! gets only a `ScopedDb`, which replaces each table by the part that the caller's scope may see.
//! `visible` defines those parts.

mod arrivals;
mod exceptions;
mod item_search;
mod items;
mod letter_search;
mod letters;
mod log;
mod relays;
mod samples;
mod scan;
mod scoped_db;
#[cfg(test)]
mod search_tests;
#[cfg(test)]
pub(super) mod tests;
mod totals;
mod verifications;
mod view;
mod visible;

pub use arrivals::ExpectedArrivals;
pub use exceptions::{ExceptionSearch, LedgerException};
pub use item_search::{FoundItems, ItemSearch};
pub use items::{ItemDelivery, LedgerItem, MissingReceipt};
pub use letter_search::{FoundLetters, LetterSearch};
pub use letters::{LedgerLetter, LedgerLetterStep};
pub use log::LogCursor;
pub use relays::RelayHop;
pub use samples::LagSample;
pub use totals::PeriodTotal;
pub use verifications::{VerificationRecord, VerificationSearch};
pub use view::LedgerView;
