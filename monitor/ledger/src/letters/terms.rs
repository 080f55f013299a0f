//! The search terms by which a letter can be found. They are stored in the table `letter_terms`.

use towpath_wire::Address;

/// A search term, as it is stored: its kind, and then its value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LetterTerm(pub(crate) String);

impl LetterTerm {
    /// Returns the term for the address of a letter's sender or of one of its recipients.
    pub fn address(address: &Address) -> Self {
        Self(format!("address {address}"))
    }

    /// Returns the term for the number of an air waybill, which may be written with or without its
    /// hyphen.
    pub fn awb(number: &str) -> Self {
        Self(format!("awb {:.20}", number.replace(['-', ' '], "")))
    }

    /// Returns the term for a flight, in its plain spelling if it has one.
    pub fn flight(flight: &str) -> Self {
        let flight = flight.trim().to_uppercase();
        Self(format!(
            "flight {:.20}",
            towpath_cargo::normalize_flight(&flight).unwrap_or(flight)
        ))
    }

    /// Returns the term of every letter that has failed for a recipient at some time.
    pub fn failed() -> Self {
        Self("failed".into())
    }
}
