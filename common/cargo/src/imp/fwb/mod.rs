//! The FWB, an air waybill. `rates` handles the rate description, its largest segment.

mod rates;
mod read;
mod write;

pub(super) use read::read;
pub(super) use write::write;

/// The codes of the sums in `PPD` and `COL`, in the order of [`crate::model::ChargeTotals`].
const TOTAL_CODES: [&str; 6] = ["WT", "VC", "TX", "OA", "OC", "CT"];
