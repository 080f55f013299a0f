//! Every query that the console and the alerts read the ledger with. Each is a method of [`LedgerView`].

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
#[cfg(test)]
mod search_tests;
#[cfg(test)]
pub(super) mod tests;
mod totals;
mod verifications;
mod view;
mod visible;

pub(crate) use arrivals::Arrivals;
pub(crate) use exceptions::{Exception, ExceptionSearch};
pub(crate) use item_search::{Found, ItemSearch};
pub(crate) use items::{Delivery, Item, Lacking};
pub(crate) use letter_search::{FoundLetters, LetterSearch};
pub(crate) use letters::{Letter, Step};
pub(crate) use log::LogCursor;
pub(crate) use relays::Hop;
pub(crate) use samples::Delay;
pub(crate) use totals::Total;
pub(crate) use verifications::{VerificationSearch, Verified};
pub(crate) use view::LedgerView;
