//! Every query that the console and the alerts read the ledger with. Each is a method of [`LedgerView`].

mod arrivals;
mod exceptions;
mod items;
mod letters;
mod log;
mod relays;
mod samples;
#[cfg(test)]
mod tests;
mod totals;
mod verifications;
mod view;
mod visible;

pub(crate) use arrivals::Arrivals;
pub(crate) use exceptions::{Exception, ExceptionSearch};
pub(crate) use items::{Delivery, Found, Item, ItemSearch, Lacking};
pub(crate) use letters::{FoundLetters, Letter, LetterSearch};
pub(crate) use relays::Hop;
pub(crate) use samples::Delay;
pub(crate) use totals::Total;
pub(crate) use verifications::{VerificationSearch, Verified};
pub(crate) use view::LedgerView;

/// Matches text that holds `part`, in any letter case, where `*` is anything. It goes with `LIKE ? ESCAPE '!'`.
fn like(part: &str) -> String {
    part.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_").replace('*', "%")
}
