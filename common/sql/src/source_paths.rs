//! The short paths under which `source` imports the rest of this crate.
//!
//! No other module may use these paths. This file can be deleted once `source` names the real ones.

pub(crate) use crate::database::{metadata_table as notes, paging as page, storage};
pub(crate) use crate::mapping::{filter, rule};
pub(crate) use crate::message::{section, sums};
pub(crate) use crate::value::{cell, digest, fit};

pub(crate) mod engine {
    pub(crate) use crate::capture::triggers;
    pub(crate) use crate::dialect::*;
    pub(crate) use crate::driver::postgres;
}

pub(crate) mod rights {
    pub(crate) use crate::dialect::RequiredRight;
}

impl dyn crate::dialect::Dialect + '_ {
    /// The same as [`crate::capture::triggers::for_dialect`].
    pub(crate) fn triggers(&self) -> &'static dyn crate::capture::triggers::TriggerDialect {
        crate::capture::triggers::for_dialect(self)
    }
}
