//! The receipts of a feed of rows.
//!
//! Rows are committed in the sink, and receipts in the node's state, so the two cannot
//! share a transaction. Instead a write's receipts are stored as an *intent* before the rows are
//! committed, and enter the outbox after that. After a crash, the offset in the sink shows
//! whether the rows were committed.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_store::{Batch, JobTable};
use towpath_wire::{
    Cause, Epoch, Hash, Receipt, ReceiptOutcome, RefusedRow, RowSource, StreamOffset, cause,
};

use crate::feed::session::ProducerSession;
use crate::sink::row_sink::{AppliedEdits, EditsOrigin, RowEdits, RowId, RowSink};
use crate::state::feed_record::FeedRecord;

#[derive(Clone)]
pub(crate) struct RowReceipts {
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) record: FeedRecord,
}

impl RowReceipts {
    /// Ends the intent that a crash or a failed commit has left.
    pub(crate) async fn recover(&self, sink: &dyn RowSink) -> Result<()> {
        self.session.node.store.wait_for_commits().await?;
        let intent = self.record.intent::<Option<ReceiptIntent>>().await?;
        self.end_intent(intent.flatten(), sink).await
    }

    /// Clears an intent. Its receipts are sent if the sink shows that its rows are committed.
    pub(crate) async fn end_intent(
        &self,
        intent: Option<ReceiptIntent>,
        sink: &dyn RowSink,
    ) -> Result<()> {
        let Some(intent) = intent else { return Ok(()) };
        let mut batch = Batch::default();
        if intent.is_committed_in(sink) {
            self.add(&mut batch, &intent.offset, intent.receipts);
        }
        batch.push(self.record.set_intent(&None::<ReceiptIntent>)?);
        self.session.node.store.commit(batch).await?;
        Ok(())
    }

    /// Adds receipts of the offset's epoch. They are sent once `batch` is committed.
    pub(crate) fn add(
        &self,
        batch: &mut Batch,
        offset: &StreamOffset,
        receipts: impl IntoIterator<Item = Receipt>,
    ) {
        let with_epoch = |receipt| (Some(offset.epoch.clone()), receipt);
        self.session
            .add_receipts(batch, receipts.into_iter().map(with_epoch).collect());
    }

    /// The receipt for one refused row.
    pub(crate) fn for_row(
        &self,
        row: &RowId,
        offset: &StreamOffset,
        outcome: ReceiptOutcome,
    ) -> Receipt {
        row_receipt(row, self.record.created_at, offset.seq, outcome)
    }

    /// Adds the reason for a failure, and the row's `label`, as far as the node may quote rows.
    pub(crate) fn with_reason(
        &self,
        mut receipt: Receipt,
        label: Option<&str>,
        reason: &Cause,
    ) -> Receipt {
        let node = &self.session.node;
        if !node.trust.may_quote_rows() {
            receipt.reason = Some(cause!(
                "rows-refused",
                "rows were refused; `towpath status` on {node} says why",
                node = node.name
            ));
            return receipt;
        }
        if let (Some(row), Some(label)) = (&mut receipt.row, label) {
            row.label = format!("{label:.300}");
        }
        let subject = label.or(receipt.table.as_deref()).unwrap_or_default();
        receipt.reason = Some(reason.truncated(500).with_subject(subject));
        receipt
    }
}

/// The receipt for the job with this payload. `None` if the payload is not a row's key.
pub(crate) fn receipt_for_job(
    payload: &str,
    feed_created_at: i64,
    outcome: ReceiptOutcome,
) -> Option<(Option<Epoch>, Receipt)> {
    let row = serde_json::from_str(payload).ok()?;
    Some((None, row_receipt(&row, feed_created_at, 0, outcome)))
}

fn row_receipt(row: &RowId, feed_created_at: i64, seq: u64, outcome: ReceiptOutcome) -> Receipt {
    // The hash is salted. A key is often a small number, which could be guessed from its hash.
    let id = Hash::of(format!("{feed_created_at} {}", row.fingerprint()).as_bytes()).short();
    Receipt {
        row: Some(RefusedRow {
            id,
            label: row.table.clone(),
        }),
        ..Receipt::of_rows(seq, &row.table, RowSource::Reread, outcome, 1)
    }
}

/// The receipts of one write, with what shows whether it was committed. It is stored as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReceiptIntent {
    /// The sink's offset once the rows are committed.
    #[serde(rename = "mark")]
    offset: StreamOffset,
    /// The table and the key that the first load was to read next, before the write.
    loading: Option<(String, Option<String>)>,
    /// The write is a page of that load, so it changes `loading`.
    is_page: bool,
    /// For the write of a comparison: how many such writes the sink had before.
    #[serde(default)]
    compared_writes: Option<u64>,
    receipts: Vec<Receipt>,
}

impl ReceiptIntent {
    fn is_committed_in(&self, sink: &dyn RowSink) -> bool {
        let load_has_moved = sink.next_load() != self.loading;
        *sink.offset() == self.offset
            && load_has_moved == self.is_page
            && self
                .compared_writes
                .is_none_or(|before| sink.compared_writes() > before)
    }
}

/// What the receipts need to know of a write, taken before it begins.
pub(crate) struct PlannedWrite {
    pub(crate) offset: StreamOffset,
    pub(crate) source: RowSource,
    loading: Option<(String, Option<String>)>,
    comparison: Option<ComparisonWrite>,
}

/// A write of rows that a comparison brings in the stream's place.
struct ComparisonWrite {
    table: String,
    writes_before: u64,
    /// The fingerprints of those of its rows that were refused before. Each has its own receipt.
    refused_before: HashSet<String>,
}

impl PlannedWrite {
    pub(crate) async fn new(
        refused_rows: &JobTable<RowId>,
        sink: &dyn RowSink,
        edits: &RowEdits,
        origin: &EditsOrigin<'_>,
    ) -> Result<Self> {
        let (offset, source) = match origin {
            EditsOrigin::Batch(offset, _) => (*offset, RowSource::Batch),
            EditsOrigin::Page(_, Some(_)) => (sink.offset(), RowSource::Page),
            EditsOrigin::Page(_, None) => (sink.offset(), RowSource::LastPage),
            EditsOrigin::Comparison(_) | EditsOrigin::Repair => (sink.offset(), RowSource::Reread),
        };
        let mut comparison = None;
        if let EditsOrigin::Comparison(table) = origin {
            let keys: Vec<_> = sink
                .decided_rows(edits)
                .filter(|(_, is_stored)| *is_stored)
                .map(|(row, _)| row.fingerprint())
                .collect();
            let jobs = refused_rows.with_keys(keys).await?;
            comparison = Some(ComparisonWrite {
                table: (*table).to_owned(),
                writes_before: sink.compared_writes(),
                refused_before: jobs.into_iter().map(|job| job.key).collect(),
            });
        }
        Ok(Self {
            offset: offset.clone(),
            source,
            loading: sink.next_load(),
            comparison,
        })
    }

    /// The receipts that count the written rows. `None` if there are none, as for a repair, which
    /// only puts back what was delivered before.
    pub(crate) fn intent(&self, applied: &AppliedEdits) -> Option<ReceiptIntent> {
        let outcome = if applied.written > 0 {
            ReceiptOutcome::Saved
        } else {
            ReceiptOutcome::Unchanged
        };
        let is_page = matches!(self.source, RowSource::Page | RowSource::LastPage);
        let receipts = if self.source == RowSource::Batch {
            batch_receipts(applied, outcome)
        } else if is_page && let Some((table, _)) = &self.loading {
            let rows = applied.counts.values().map(|count| count.stored).sum();
            vec![Receipt::of_rows(
                self.offset.seq,
                table,
                self.source,
                outcome,
                rows,
            )]
        } else {
            vec![
                self.comparison
                    .as_ref()?
                    .receipt(self.offset.seq, applied)?,
            ]
        };
        if receipts.is_empty() {
            return None;
        }
        Some(ReceiptIntent {
            offset: self.offset.clone(),
            loading: self.loading.clone(),
            is_page,
            compared_writes: self.comparison.as_ref().map(|write| write.writes_before),
            receipts,
        })
    }
}

/// One receipt for each batch, table and outcome. The stored rows get `stored_outcome`.
fn batch_receipts(applied: &AppliedEdits, stored_outcome: ReceiptOutcome) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for ((seq, table), count) in &applied.counts {
        let receipt =
            |outcome, rows| Receipt::of_rows(*seq, table, RowSource::Batch, outcome, rows);
        if count.stored + count.removed > 0 {
            receipts.push(receipt(stored_outcome, count.stored));
        }
        if count.superseded > 0 {
            receipts.push(receipt(ReceiptOutcome::Superseded, count.superseded));
        }
        if count.left_out > 0 {
            receipts.push(Receipt {
                skipped: true,
                ..receipt(ReceiptOutcome::Unchanged, count.left_out)
            });
        }
    }
    receipts
}

impl ComparisonWrite {
    fn receipt(&self, seq: u64, applied: &AppliedEdits) -> Option<Receipt> {
        let refused_again = applied
            .refused
            .iter()
            .filter(|refusal| self.refused_before.contains(&refusal.row.fingerprint()))
            .count();
        let with_own_receipt = self.refused_before.len().saturating_sub(refused_again);
        let rows = applied.written.saturating_sub(with_own_receipt as u64);
        if rows == 0 {
            return None;
        }
        Some(Receipt::of_rows(
            seq,
            &self.table,
            RowSource::Comparison,
            ReceiptOutcome::Saved,
            rows,
        ))
    }
}
