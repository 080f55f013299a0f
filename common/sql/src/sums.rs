//! What the two sides of a verification tell each other about a table.
//!
//! Both hash each row as the target holds it. A row's bucket comes from its key, so the engines
//! need not agree on any order.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use towpath_config::TableMapping;
use towpath_wire::cause;

use crate::{
    cell::Cell, engine, page::Budget, plan::MappingPlan, section::Section, table::Table, value::Row,
};

pub(crate) const BUCKETS: usize = 4096;

/// All that the source needs to map its rows as the subscriber does.
#[derive(Serialize, Deserialize)]
pub(crate) struct Lens {
    pub(crate) engine: String,
    pub(crate) mapping: TableMapping,
    pub(crate) target: Table,
}

impl Lens {
    pub(crate) fn plan(&self, heading: &Section) -> Result<MappingPlan> {
        let engine = engine::by_name(&self.engine).with_context(|| {
            cause!(
                "unknown-target-engine",
                "this release does not know the target's engine; upgrade Towpath"
            )
        })?;
        MappingPlan::new(
            heading.to_table(),
            &self.mapping,
            self.target.name.clone(),
            Some(self.target.clone()),
            engine,
        )?
        .for_whole_rows()
    }
}

/// The digests of a row's key and of the whole row, and the key as its own side spells it.
pub(crate) type Listed = (u64, u64, Vec<Cell>);

/// One page of a table.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sums {
    pub(crate) rows: u64,
    /// By bucket, the wrapping sum of its rows' digests. Unlike XOR, that shows a row that comes twice.
    pub(crate) sums: BTreeMap<u16, u64>,
    /// The rows of the buckets that were asked for.
    pub(crate) listed: Vec<Listed>,
    /// With the last page of sums: how many rows the table has by its own count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) count: Option<u64>,
}

impl Sums {
    pub(crate) fn budget(buckets: Option<&[u16]>) -> Budget {
        Budget {
            rows: if buckets.is_some() { 50_000 } else { 200_000 },
            bytes: 256 << 20,
        }
    }

    /// `buckets` are in order.
    pub(crate) fn add(
        &mut self,
        (key, row): (u64, u64),
        buckets: Option<&[u16]>,
        cells: impl FnOnce() -> Vec<Cell>,
    ) {
        self.rows += 1;
        match buckets {
            None => {
                let sum = self.sums.entry(bucket(key)).or_default();
                *sum = sum.wrapping_add(row);
            }
            Some(buckets) => self.listed.extend(
                buckets
                    .binary_search(&bucket(key))
                    .is_ok()
                    .then(|| (key, row, cells())),
            ),
        }
    }
}

pub(crate) fn digests(plan: &MappingPlan, mapped: &Row) -> (u64, u64) {
    (
        plan.shape().key_digest(mapped) as u64,
        plan.digest(mapped) as u64,
    )
}

fn bucket(key: u64) -> u16 {
    (key % BUCKETS as u64) as u16
}
