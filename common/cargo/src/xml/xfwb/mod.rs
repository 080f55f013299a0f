//! The XFWB, an air waybill. `rates` handles its items, which become the rate lines of an FWB.

mod rates;
mod read;
mod write;

pub(super) use read::read;
pub(super) use write::write;

/// The elements of the sums, in the order of [`crate::model::ChargeTotals`].
const TOTALS: [&str; 6] = [
    "WeightChargeTotalAmount",
    "ValuationChargeTotalAmount",
    "TaxTotalAmount",
    "AgentTotalDuePayableAmount",
    "CarrierTotalDuePayableAmount",
    "GrandTotalAmount",
];
const SUMMATION: &str = "ApplicablePrepaidCollectMonetarySummation";
const MOVEMENT: &str = "SpecifiedLogisticsTransportMovement";
const DEPARTURE: &str = "DepartureEvent/ScheduledOccurrenceDateTime";
