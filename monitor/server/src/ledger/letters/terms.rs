//! x

use towpath_wire::Address;

/// Something that a letter can be found by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LetterTerm(pub(in crate::ledger) String);

impl LetterTerm {
    pub(crate) fn address(address: &Address) -> Self {
        Self(format!("address {address}"))
    }

    /// With or without its hyphen.
    pub(crate) fn awb(number: &str) -> Self {
        Self(format!("awb {:.20}", number.replace(['-', ' '], "")))
    }

    pub(crate) fn flight(flight: &str) -> Self {
        let flight = flight.trim().to_uppercase();
        Self(format!(
            "flight {:.20}",
            towpath_cargo::plain_flight(&flight).unwrap_or(flight)
        ))
    }

    pub(crate) fn failed() -> Self {
        Self("failed".into())
    }
}
