//! The receipts of a feed of rows.
//!
//! Rows are committed in the target database, and receipts in the node's state. So the receipts of a write are noted as
//! an intent before the rows are committed, and enter the outbox after that. After a crash, the position in the target
//! tells whether the rows were committed.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_sql::target::{Applied, Edits, Reached, RowId, Target};
use towpath_store::Batch;
use towpath_wire::{Cause, Epoch, Hash, Mark, Outcome, Receipt, RefusedRow, RowSource, cause};

use super::RowFeed;

#[derive(Serialize, Deserialize)]
pub(super) struct ReceiptIntent {
    /// Where the target stands once the rows are committed.
    mark: Mark,
    /// What the first load was to read next, before the write.
    loading: Option<(String, Option<String>)>,
    /// The write is a page of that load, so it changes `loading`.
    is_page: bool,
    /// For the write of a comparison: how many such the target had before.
    #[serde(default)]
    compared_writes: Option<u64>,
    receipts: Vec<Receipt>,
}

/// What the receipts need to know of a write before it begins.
pub(super) struct PlannedWrite {
    pub(super) mark: Mark,
    pub(super) source: RowSource,
    loading: Option<(String, Option<String>)>,
    compared: Option<ComparisonWrite>,
}

/// The write of rows that a comparison brings in the stream's place.
struct ComparisonWrite {
    table: String,
    writes_before: u64,
    /// The fingerprints of those among them that were refused before. Each of those has a receipt of its own.
    refused_before: HashSet<String>,
}

impl ComparisonWrite {
    fn receipt(&self, seq: u64, applied: &Applied) -> Option<Receipt> {
        let refused = applied
            .refused
            .iter()
            .filter(|one| self.refused_before.contains(&one.row.fingerprint()));
        let landed = self.refused_before.len().saturating_sub(refused.count());
        let rows = applied.written.saturating_sub(landed as u64);
        (rows > 0).then(|| {
            Receipt::of_rows(
                seq,
                &self.table,
                RowSource::Comparison,
                Outcome::Saved,
                rows,
            )
        })
    }
}

impl PlannedWrite {
    pub(super) async fn new(
        feed: &RowFeed,
        target: &Target,
        edits: &Edits,
        reached: &Reached<'_>,
    ) -> Result<Self> {
        let (mark, source) = match reached {
            Reached::Batch(mark, _) => (*mark, RowSource::Batch),
            Reached::Page(_, Some(_)) => (target.position(), RowSource::Page),
            Reached::Page(_, None) => (target.position(), RowSource::LastPage),
            Reached::Compared(_) | Reached::Nothing => (target.position(), RowSource::Reread),
        };
        let mut compared = None;
        if let Reached::Compared(table) = reached {
            let stored = target
                .settled_rows(edits)
                .filter(|(_, is_stored)| *is_stored);
            let jobs = feed
                .jobs
                .with_keys(Vec::from_iter(stored.map(|(row, _)| row.fingerprint())))
                .await?;
            compared = Some(ComparisonWrite {
                table: (*table).to_owned(),
                writes_before: target.compared_writes(),
                refused_before: jobs.into_iter().map(|job| job.key).collect(),
            });
        }
        Ok(Self {
            mark: mark.clone(),
            source,
            loading: target.loading(),
            compared,
        })
    }

    /// The receipts that count the rows. A repair has none: it only puts back what was delivered before.
    pub(super) fn intent(&self, applied: &Applied) -> Option<ReceiptIntent> {
        let stored = if applied.written > 0 {
            Outcome::Saved
        } else {
            Outcome::Unchanged
        };
        let mut receipts = Vec::new();
        match (self.source, &self.loading) {
            (RowSource::Batch, _) => {
                for ((seq, table), count) in &applied.counts {
                    let receipt =
                        |outcome, rows| Receipt::of_rows(*seq, table, self.source, outcome, rows);
                    receipts.extend(
                        (count.stored + count.removed > 0).then(|| receipt(stored, count.stored)),
                    );
                    receipts.extend(
                        (count.superseded > 0)
                            .then(|| receipt(Outcome::Superseded, count.superseded)),
                    );
                    let left_out = || Receipt {
                        left_out: true,
                        ..receipt(Outcome::Unchanged, count.left_out)
                    };
                    receipts.extend((count.left_out > 0).then(left_out));
                }
            }
            (RowSource::Page | RowSource::LastPage, Some((table, _))) => {
                let rows = applied.counts.values().map(|count| count.stored).sum();
                receipts.push(Receipt::of_rows(
                    self.mark.seq,
                    table,
                    self.source,
                    stored,
                    rows,
                ));
            }
            _ => receipts.extend(
                self.compared
                    .as_ref()
                    .and_then(|one| one.receipt(self.mark.seq, applied)),
            ),
        }
        let is_page = matches!(self.source, RowSource::Page | RowSource::LastPage);
        (!receipts.is_empty()).then(|| ReceiptIntent {
            mark: self.mark.clone(),
            loading: self.loading.clone(),
            is_page,
            compared_writes: self.compared.as_ref().map(|one| one.writes_before),
            receipts,
        })
    }
}

/// The receipt for the job with this payload, if that is a row. `created_at` is the feed's.
pub(crate) fn receipt_for_job(
    payload: &str,
    created_at: i64,
    outcome: Outcome,
) -> Option<(Option<Epoch>, Receipt)> {
    let row = serde_json::from_str(payload).ok()?;
    Some((None, of_row(&row, created_at, 0, outcome)))
}

fn of_row(row: &RowId, feed_created_at: i64, seq: u64, outcome: Outcome) -> Receipt {
    // A key is often a small number, which could be found from its hash alone.
    let id = Hash::of(format!("{feed_created_at} {}", row.fingerprint()).as_bytes()).short();
    Receipt {
        row: Some(RefusedRow {
            id,
            label: row.table.clone(),
        }),
        ..Receipt::of_rows(seq, &row.table, RowSource::Reread, outcome, 1)
    }
}

impl RowFeed {
    /// What has become of a row that was refused before.
    pub(super) fn row_receipt(&self, row: &RowId, at: &Mark, outcome: Outcome) -> Receipt {
        of_row(row, self.record.created_at, at.seq, outcome)
    }

    /// Adds the cause of a failure, and what a person calls the row, as far as the node may quote rows.
    pub(super) fn with_cause(
        &self,
        mut receipt: Receipt,
        label: Option<&str>,
        reason: &Cause,
    ) -> Receipt {
        let node = &self.session.common.node;
        if !node.trust.may_quote_rows() {
            receipt.reason = Some(cause!(
                "rows-refused",
                "rows were refused; `towpath status` on {node} says why",
                node = node.name
            ));
            return receipt;
        }
        if let Some((row, label)) = receipt.row.as_mut().zip(label) {
            row.label = format!("{label:.300}");
        }
        Receipt {
            reason: Some(
                reason
                    .shortened(500)
                    .about(label.or(receipt.table.as_deref()).unwrap_or_default()),
            ),
            ..receipt
        }
    }

    pub(super) fn add_receipts(
        &self,
        batch: &mut Batch,
        at: &Mark,
        receipts: impl IntoIterator<Item = Receipt>,
    ) {
        self.session.add_receipts(
            batch,
            receipts
                .into_iter()
                .map(|one| (Some(at.epoch.clone()), one))
                .collect(),
        );
    }

    pub(super) fn intend(&self, batch: &mut Batch, intent: Option<&ReceiptIntent>) -> Result<()> {
        batch.push(
            self.record
                .write("UPDATE feeds SET intent = ?2 WHERE id = ?1", &intent)?,
        );
        Ok(())
    }

    /// Ends an intent. Its receipts are sent if the target shows that its rows are committed.
    pub(super) async fn conclude(
        &self,
        intent: Option<ReceiptIntent>,
        target: &Target,
    ) -> Result<()> {
        let Some(ReceiptIntent {
            mark,
            loading,
            is_page,
            compared_writes,
            receipts,
        }) = intent
        else {
            return Ok(());
        };
        let mut batch = Batch::default();
        let is_committed = *target.position() == mark
            && (target.loading() != loading) == is_page
            && compared_writes.is_none_or(|before| target.compared_writes() > before);
        if is_committed {
            self.add_receipts(&mut batch, &mark, receipts);
        }
        self.intend(&mut batch, None)?;
        self.session.common.node.store.commit(batch).await.map(drop)
    }

    /// Ends the intent that a crash or a failed commit has left.
    pub(super) async fn recover_receipts(&self, target: &Target) -> Result<()> {
        self.session.common.node.store.settled().await?;
        let intent = self
            .record
            .read::<Option<ReceiptIntent>>("SELECT intent FROM feeds WHERE id = ?")
            .await?;
        self.conclude(intent.flatten(), target).await
    }
}
