//! Responds to the row queries of subscribers and HTTP clients.
//!
//! Changes come from the journal. Checksums are read on a connection of their own. All other
//! queries go to the capture loop. A large result waits in `blobs` to be pulled as packets.

pub(super) mod blobs;

use std::sync::Arc;

use anyhow::{Context, Result};
use blobs::ResultBlobs;
use tokio::sync::{mpsc, oneshot};
use towpath_node::Node;
use towpath_wire::{
    Body, Name, PacketRequest, RowNotice, RowQuery, RowRequest, RowResult, StreamOffset, cause,
};

use super::capture_loop::{QueuedQuery, RowsAtOffset};
use super::journal::{BatchLimits, RowJournal};
use crate::subscribers::SubscriberKey;
use crate::tables::capture;
use crate::tables::capture::ChecksumQuery;

/// One result holds changes up to about this size.
const MAX_CHANGES_BYTES: usize = 1 << 20;
/// A larger result is pulled as packets, which are compressed and which `bandwidth` can pace.
const MAX_INLINE_BYTES: usize = 64 << 10;

pub(crate) struct RowServer {
    pub(super) node: Arc<Node>,
    pub(super) config: Arc<towpath_config::TableShareConfig>,
    pub(super) journal: Arc<RowJournal>,
    pub(super) blobs: Arc<ResultBlobs>,
    /// The queue of the capture loop.
    pub(super) queries: mpsc::Sender<QueuedQuery>,
}

impl RowServer {
    /// Responds to a query that came over the broker. Large rows are replaced by a blob reference.
    pub(crate) async fn select(&self, sender: &Name, request: &RowRequest) -> Result<Body> {
        // A feed begins by requesting the list of tables.
        if request.query == RowQuery::Tables
            && let Some(subscription) = &request.subscription
        {
            let subscriber = SubscriberKey {
                share: &self.config.name,
                node: sender,
                subscription,
            };
            subscriber
                .register_row_subscriber(&self.node.store, self.journal.end().seq)
                .await?;
        }
        let mut result = self.query(&request.query).await?;
        let max_inline = MAX_INLINE_BYTES.min(self.node.packet_size as usize);
        if let Some(tables) = result.tables.take_if(|tables| tables.len() > max_inline) {
            result.blob = Some(self.blobs.store(&self.node.state_dir, tables).await?);
        }
        Ok(Body::RowResult(result))
    }

    /// Reads one packet of a blob that [`Self::select`] has referred to.
    pub(crate) async fn read_packet(&self, read: &PacketRequest) -> Result<Body> {
        self.blobs.read_packet(read, self.node.packet_size).await
    }

    /// Runs a query. The result has its rows inline, however large they are.
    pub(crate) async fn query(&self, query: &RowQuery) -> Result<RowResult> {
        let RowsAtOffset { offset, rows } = match query {
            RowQuery::Changes { after, max_seq } => {
                return self.changes(after, max_seq.unwrap_or(u64::MAX)).await;
            }
            RowQuery::Digests {
                table,
                from,
                projection,
                buckets,
            } => {
                let query = ChecksumQuery {
                    table,
                    from: from.as_deref(),
                    projection,
                    buckets: buckets.as_deref(),
                };
                self.checksums(query).await?
            }
            _ => self.query_in_round(query).await?,
        };
        let rows = rows.with_context(|| cause!("share-silent", "the share has not answered"))?;
        Ok(RowResult {
            next: rows.next,
            ..self.result_at(offset, rows.tables)
        })
    }

    async fn checksums(&self, query: ChecksumQuery<'_>) -> Result<RowsAtOffset> {
        let offset = self.journal.end();
        let state = self.journal.capture_state();
        let checksums = capture::read_checksums(&self.config, state.as_deref(), query).await?;
        Ok(RowsAtOffset {
            offset,
            rows: Some(checksums),
        })
    }

    async fn query_in_round(&self, query: &RowQuery) -> Result<RowsAtOffset> {
        let (reply, response) = oneshot::channel();
        let queued = QueuedQuery {
            query: query.clone(),
            reply,
        };
        // If the send fails, `reply` is dropped, and that is reported below.
        let _ = self.queries.send(queued).await;
        response
            .await
            .ok()
            .with_context(|| cause!("share-restarting", "the share is being restarted"))?
    }

    /// Joins the batches that follow `after` into one result. If the journal does not continue from
    /// that offset, the result only says where the journal ends, and has `reset` set.
    async fn changes(&self, after: &StreamOffset, last_seq: u64) -> Result<RowResult> {
        let end = self.journal.end();
        let batches = self.chain_after(after, last_seq).await?;
        let Some(last) = batches.last() else {
            return Ok(RowResult {
                reset: *after != end,
                ..self.result_at(end, b"[]".into())
            });
        };
        // Each batch is a JSON array. The arrays are joined without being parsed.
        let elements: Vec<&[u8]> = batches
            .iter()
            .flat_map(|batch| &batch.tables)
            .map(|array| &array[1..array.len() - 1])
            .collect();
        let tables = [b"[", &elements.join(&b',')[..], b"]"].concat();
        Ok(RowResult {
            partial: last.partial,
            batch_sizes: elements.iter().map(|batch| batch.len()).collect(),
            ..self.result_at(last.offset.clone(), tables)
        })
    }

    /// Reads the batches that follow `after` without a gap, as many as belong in one result.
    async fn chain_after(&self, after: &StreamOffset, last_seq: u64) -> Result<Vec<RowNotice>> {
        let limits = BatchLimits {
            total_bytes: MAX_CHANGES_BYTES,
            max_inline_bytes: usize::MAX,
        };
        let last_seq = last_seq.max(after.seq.saturating_add(1));
        let mut chain: Vec<RowNotice> = Vec::new();
        let mut bytes = 0;
        for batch in self
            .journal
            .batches_after(after.seq, last_seq, limits)
            .await?
        {
            let previous = chain.last().map(|previous| &previous.offset);
            let follows = batch.after == *previous.unwrap_or(after);
            // A result has one epoch, because the receipts for its batches name only one.
            let changes_epoch = previous.is_some_and(|offset| offset.epoch != batch.offset.epoch);
            if !follows || changes_epoch || bytes >= MAX_CHANGES_BYTES {
                break;
            }
            bytes += batch.estimated_memory();
            chain.push(batch);
        }
        let partial_flags = Vec::from_iter(chain.iter().map(|batch| batch.partial));
        let starts_within_round = self.journal.is_partial(after.seq).await?;
        chain.truncate(RowNotice::mergeable_count(
            starts_within_round,
            &partial_flags,
        ));
        Ok(chain)
    }

    fn result_at(&self, offset: StreamOffset, tables: Vec<u8>) -> RowResult {
        RowResult {
            share: self.config.name.clone(),
            offset,
            head: self.journal.end().seq,
            reset: false,
            partial: false,
            batch_sizes: Vec::new(),
            next: None,
            blob: None,
            tables: Some(tables.into()),
        }
    }
}
