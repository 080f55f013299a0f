//! Finds the rows in which a table differs from its source.
//!
//! Both sides are read while they go on changing, so the result is only a list of suspects. The
//! feed requests those rows again. A suspect is a real difference if it still differs while the
//! feed is at the offset at which the source read it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use towpath_sql::Database;
use towpath_sql::dialect::join_sql;
use towpath_sql::message::sums::{self, BUCKETS, ListedRow, SumsPage};
use towpath_sql::spool::SpooledList;
use towpath_sql::value::cell::JsonCell;
use towpath_wire::cause;

use super::mapped::MappedTable;
use super::suspects::{ExtraRow, SuspectRow, SuspectRows};

/// About this many rows of each side are in memory at once.
const ROWS_PER_PARTITION: u64 = 100_000;
/// Each partition may hold two temporary files open, so their number is limited.
const MAX_PARTITIONS: u64 = 256;

/// One comparison of one table. "Theirs" is the source, and "ours" is the target.
///
/// Each side is read in two passes. The first sums the rows of each bucket. After
/// [`Self::end_first_pass`], the second lists the rows of the buckets whose sums differ.
/// [`Self::suspects`] then matches those lists.
pub(crate) struct BucketComparison {
    folder: PathBuf,
    /// For each bucket, the source's sum minus the target's.
    balance: Vec<u64>,
    /// How many source rows the first pass has summed.
    pub(crate) source_rows: u64,
    /// How many target rows the first pass has summed.
    pub(crate) target_rows: u64,
    /// The source's own count of its rows, once it has sent that.
    pub(crate) source_count: Option<u64>,
    /// The buckets that differ. `None` during the first pass.
    buckets: Option<Vec<u16>>,
    /// The listed rows, spread by their key so that each partition fits into memory.
    partitions: Vec<ListedPartition>,
}

/// The listed rows of both sides for one share of the keys.
struct ListedPartition {
    source: SpooledList<ListedRow>,
    target: SpooledList<ListedRow>,
}

#[derive(Clone, Copy)]
enum ComparedSide {
    Source,
    Target,
}

impl BucketComparison {
    /// Begins a comparison. `folder` is for temporary files.
    pub(crate) fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            balance: vec![0; BUCKETS],
            source_rows: 0,
            target_rows: 0,
            source_count: None,
            buckets: None,
            partitions: Vec::new(),
        }
    }

    /// The buckets whose rows the source is to list. `None` during the first pass, when it is to
    /// send sums.
    pub(crate) fn buckets(&self) -> Option<Vec<u16>> {
        self.buckets.clone()
    }

    /// Adds a page of sums or listed rows from the source. Returns how many rows the page covers.
    pub(crate) fn add_source_page(&mut self, tables: &[u8]) -> Result<u64> {
        let sums = serde_json::from_slice(tables)
            .with_context(|| cause!("sums-break-format", "the sums break the format"))?;
        self.add(sums, ComparedSide::Source)
    }

    /// Reads and adds the page of the target that follows the bookmark `from`. Returns the next
    /// bookmark, or `None` at the end.
    pub(crate) async fn add_target_page(
        &mut self,
        db: &mut Database,
        table: &MappedTable,
        from: Option<&str>,
    ) -> Result<Option<String>> {
        let plan = &table.plan;
        let buckets = self.buckets.as_deref();
        let mut sums = SumsPage::default();
        let add_row = |row| {
            if plan.owns(&row) {
                sums.add(sums::digests(plan, &row), buckets, || {
                    plan.shape().key_cells(&row)
                });
            }
            Ok(())
        };
        let budget = SumsPage::budget(buckets);
        let next = db
            .page(plan.shape(), &plan.scope, from, budget, add_row)
            .await?;
        self.add(sums, ComparedSide::Target)?;
        Ok(next)
    }

    fn add(&mut self, page: SumsPage, side: ComparedSide) -> Result<u64> {
        let row_count = page.rows;
        match self.buckets {
            None => self.add_sums(page, side),
            Some(_) => self.add_listed(page.listed, side)?,
        }
        Ok(row_count)
    }

    fn add_sums(&mut self, page: SumsPage, side: ComparedSide) {
        self.source_count = self.source_count.or(page.count);
        let rows = match side {
            ComparedSide::Source => &mut self.source_rows,
            ComparedSide::Target => &mut self.target_rows,
        };
        *rows = rows.saturating_add(page.rows);
        for (bucket, sum) in page.sums {
            let balance = &mut self.balance[usize::from(bucket) % BUCKETS];
            *balance = match side {
                ComparedSide::Source => balance.wrapping_add(sum),
                ComparedSide::Target => balance.wrapping_sub(sum),
            };
        }
    }

    fn add_listed(&mut self, rows: Vec<ListedRow>, side: ComparedSide) -> Result<()> {
        let partition_count = self.partitions.len() as u64;
        for row in rows {
            // The low bits of the digest are the bucket, so the higher ones choose the partition.
            let index = row.key_digest / BUCKETS as u64 % partition_count;
            let partition = &mut self.partitions[index as usize];
            match side {
                ComparedSide::Source => partition.source.push(row)?,
                ComparedSide::Target => partition.target.push(row)?,
            }
        }
        Ok(())
    }

    /// Ends the first pass. Returns whether some buckets differ, so that a second pass is needed.
    pub(crate) fn end_first_pass(&mut self) -> bool {
        let differs = |&bucket: &u16| self.balance[usize::from(bucket)] != 0;
        let differing = Vec::from_iter((0..BUCKETS as u16).filter(differs));
        let rows_per_bucket = self.source_rows.max(self.target_rows) / BUCKETS as u64;
        let expected_rows = rows_per_bucket * differing.len() as u64;
        let partition_count = (expected_rows / ROWS_PER_PARTITION + 1).min(MAX_PARTITIONS);
        self.partitions = (0..partition_count)
            .map(|_| ListedPartition {
                source: SpooledList::new(&self.folder),
                target: SpooledList::new(&self.folder),
            })
            .collect();
        let has_differences = !differing.is_empty();
        self.buckets = Some(differing);
        has_differences
    }

    /// Ends the second pass, and matches the listed rows of the two sides by their keys.
    pub(crate) fn suspects(self) -> Result<SuspectRows> {
        let mut suspects = SpooledList::new(&self.folder);
        let mut extra = SpooledList::new(&self.folder);
        let mut repeated_count = 0;
        let mut first_repeated = None;
        for partition in self.partitions {
            let mut unmatched = HashMap::new();
            for chunk in partition.target.chunks()? {
                unmatched.extend(chunk?.into_iter().map(|row| (row.key_digest, row)));
            }
            let mut seen = HashSet::new();
            for chunk in partition.source.chunks()? {
                for row in chunk? {
                    if !seen.insert(row.key_digest) {
                        repeated_count += 1;
                        first_repeated.get_or_insert_with(|| {
                            join_sql(row.key.iter().map(JsonCell::to_string), ", ")
                        });
                        continue;
                    }
                    let stored = unmatched.remove(&row.key_digest);
                    let target_digest = stored.map(|stored| stored.row_digest);
                    if target_digest != Some(row.row_digest) {
                        suspects.push(SuspectRow {
                            key: row.key.into(),
                            target_digest,
                        })?;
                    }
                }
            }
            for row in unmatched.into_values() {
                extra.push(ExtraRow {
                    digest: row.key_digest,
                    key: row.key,
                })?;
            }
        }
        Ok(SuspectRows {
            keys: Box::new(suspects.chunks()?),
            extra: Box::new(extra.chunks()?),
            repeated: (repeated_count, first_repeated),
        })
    }
}
