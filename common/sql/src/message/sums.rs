//! What the two sides of a verification send each other about a table.
//!
//! Both sides hash each row in the form that the target stores. A row's bucket comes from the hash
//! of its key, so the two databases need not agree on the order of keys.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use towpath_config::TableMapping;
use towpath_wire::cause;

use super::section::TableSection;
use crate::database::paging::PageBudget;
use crate::dialect;
use crate::mapping::plan::MappingPlan;
use crate::mapping::planner;
use crate::table::Table;
use crate::value::Row;
use crate::value::cell::JsonCell;

/// How many buckets the rows of a table are spread over.
pub const BUCKETS: usize = 4096;

/// A projection: all that the source needs to map its rows as the subscriber does.
#[derive(Serialize, Deserialize)]
pub struct Projection {
    /// The name of the target's dialect.
    pub engine: String,
    pub mapping: TableMapping,
    pub target: Table,
}

impl Projection {
    /// The plan for whole rows of the table that `heading` describes.
    pub fn plan(&self, heading: &TableSection) -> Result<MappingPlan> {
        let dialect = dialect::by_name(&self.engine).with_context(|| {
            cause!(
                "unknown-target-engine",
                "this release does not know the target's engine; upgrade Towpath"
            )
        })?;
        planner::build(
            heading.to_table(),
            &self.mapping,
            self.target.name.clone(),
            Some(self.target.clone()),
            dialect,
        )?
        .for_whole_rows()
    }
}

/// One row of a bucket whose sums differ. In JSON it is an array of these three values.
pub struct ListedRow {
    pub key_digest: u64,
    pub row_digest: u64,
    /// The key as the side that lists the row has it.
    pub key: Vec<JsonCell>,
}

impl Serialize for ListedRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.key_digest, self.row_digest, &self.key).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ListedRow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (key_digest, row_digest, key) = Deserialize::deserialize(deserializer)?;
        Ok(Self {
            key_digest,
            row_digest,
            key,
        })
    }
}

/// The result for one page of a table: sums in the first pass, and listed rows in the second.
#[derive(Default, Serialize, Deserialize)]
pub struct SumsPage {
    /// How many rows the page covers.
    pub rows: u64,
    /// For each bucket, the wrapping sum of its rows' digests. Unlike XOR, a sum shows a row that
    /// comes twice.
    pub sums: BTreeMap<u16, u64>,
    /// The rows of the requested buckets.
    pub listed: Vec<ListedRow>,
    /// In the last page of sums: how many rows the table has by a separate count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl SumsPage {
    /// The size of a page. One that lists `buckets` is smaller, since its rows go into the message.
    pub fn budget(buckets: Option<&[u16]>) -> PageBudget {
        PageBudget {
            rows: if buckets.is_some() { 50_000 } else { 200_000 },
            bytes: 256 << 20,
        }
    }

    /// Adds one row, given its [`digests`].
    ///
    /// Without `buckets` the row is summed. Otherwise it is listed with `key_cells` if it is in one
    /// of those buckets, which must be sorted.
    pub fn add(
        &mut self,
        (key_digest, row_digest): (u64, u64),
        buckets: Option<&[u16]>,
        key_cells: impl FnOnce() -> Vec<JsonCell>,
    ) {
        self.rows += 1;
        let bucket = bucket(key_digest);
        match buckets {
            None => {
                let sum = self.sums.entry(bucket).or_default();
                *sum = sum.wrapping_add(row_digest);
            }
            Some(buckets) if buckets.binary_search(&bucket).is_ok() => {
                self.listed.push(ListedRow {
                    key_digest,
                    row_digest,
                    key: key_cells(),
                })
            }
            Some(_) => {}
        }
    }
}

/// The digests of a mapped row's key, and of the whole row.
pub fn digests(plan: &MappingPlan, mapped: &Row) -> (u64, u64) {
    (
        plan.shape().key_digest(mapped) as u64,
        plan.digest(mapped) as u64,
    )
}

fn bucket(key: u64) -> u16 {
    (key % BUCKETS as u64) as u16
}
