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

pub(crate) use arrivals::ExpectedArrivals;
pub(crate) use exceptions::{ExceptionSearch, LedgerException};
pub(crate) use item_search::{FoundItems, ItemSearch};
pub(crate) use items::{ItemDelivery, LedgerItem, MissingReceipt};
pub(crate) use letter_search::{FoundLetters, LetterSearch};
pub(crate) use letters::{LedgerLetter, LedgerLetterStep};
pub(crate) use log::LogCursor;
pub(crate) use relays::RelayHop;
pub(crate) use samples::LagSample;
pub(crate) use totals::PeriodTotal;
pub(crate) use verifications::{VerificationRecord, VerificationSearch};
pub(crate) use view::LedgerView;
