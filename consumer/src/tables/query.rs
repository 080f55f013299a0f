//! Sends row queries to the producer, and fetches the results that are too large for one message.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use towpath_messaging::RequestError;
use towpath_runtime::time::sleep;
use towpath_runtime::{Backoff, Failure, jitter};
use towpath_wire::{
    BlobRef, Body, Cause, Hash, MAX_BLOB_BYTES, RowQuery, RowRequest, RowResult, cause,
};

use super::view::SharedRowView;
use crate::feed::session::ProducerSession;
use crate::fetch::broker::BrokerFetcher;

/// A timeout grows with each query that gets no answer.
const QUICK_QUERY_TIMEOUTS: Backoff = Backoff::new(Duration::from_secs(15), MAX_QUERY_TIMEOUT);
const QUERY_TIMEOUTS: Backoff = Backoff::new(Duration::from_secs(60), MAX_QUERY_TIMEOUT);
/// A producer that is in the middle of a huge transaction answers only after it.
const MAX_QUERY_TIMEOUT: Duration = Duration::from_secs(240);
/// A query for sums that has had no answer for this long may be lost, or only slow. So it is sent
/// once more, and either answer will do.
const SUMS_RESEND_DELAY: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct RowQueries {
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) view: Arc<SharedRowView>,
}

impl RowQueries {
    /// Repeats the query until the producer answers or refuses it.
    pub(crate) async fn query_until_answered(&self, query: RowQuery) -> Result<(RowResult, Bytes)> {
        let session = &self.session;
        // Once a feed is open, it learns from the heads if the database is slow to describe its
        // tables, so it can wait longer for that.
        let is_quick = matches!(query, RowQuery::Changes { .. })
            || (query == RowQuery::Tables && !self.view.lock().is_open);
        let timeouts = if is_quick {
            QUICK_QUERY_TIMEOUTS
        } else {
            QUERY_TIMEOUTS
        };
        let mut unanswered = 0;
        loop {
            let timeout = jitter(timeouts.delay_after(unanswered));
            // A producer that has never run has no queue, so a query before its first head is lost.
            let may_be_lost = session.last_message_at().is_none() && query == RowQuery::Tables;
            let answer = tokio::select! {
                answer = self.query(query.clone(), timeout) => answer,
                () = self.first_message(), if may_be_lost => continue,
            };
            let error = match answer {
                Ok((result, tables)) => {
                    self.view.lock().head = result.head;
                    session.set_unanswered(None);
                    return Ok((result, tables));
                }
                Err(error) => error,
            };
            match error.downcast_ref() {
                Some(RequestError::NoAnswer(_)) => unanswered += 1,
                Some(RequestError::NotSent(_)) => sleep(jitter(Duration::from_secs(1))).await,
                _ => return Err(error),
            }
            session.note_unanswered(Cause::from_display(&error));
        }
    }

    async fn first_message(&self) {
        while self.session.last_message_at().is_none() {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Makes one attempt. Returns the result, and its encoded tables.
    pub(crate) async fn query(
        &self,
        query: RowQuery,
        timeout: Duration,
    ) -> Result<(RowResult, Bytes)> {
        let session = &self.session;
        let Body::RowResult(mut result) = self.send(query, timeout).await? else {
            bail!(cause!(
                "answer-not-rows",
                "{node} answers with something other than rows",
                node = session.share.source
            ))
        };
        let fits_in_sqlite = result.offset.seq.max(result.head) <= i64::MAX as u64;
        ensure!(fits_in_sqlite, session.impossible_offset());
        session.note_message();
        let tables = match result.blob {
            Some(blob) => self.fetch_blob(blob).await.map_err(RequestError::NotSent)?,
            None => {
                let tables = result.tables.take().unwrap_or(Bytes::from_static(b"[]"));
                session.meter.throttle(tables.len()).await;
                tables
            }
        };
        Ok((result, tables))
    }

    async fn send(&self, query: RowQuery, timeout: Duration) -> Result<Body, RequestError> {
        let session = &self.session;
        let is_for_sums = matches!(query, RowQuery::Digests { .. });
        let row_request = RowRequest {
            share: session.share.share.clone(),
            subscription: Some(session.subscription.id()),
            query,
        };
        let request = || session.request(Body::RowRequest(row_request.clone()), timeout);
        let second_request = async {
            sleep(SUMS_RESEND_DELAY).await;
            request().await.ok()
        };
        tokio::select! {
            answer = request() => answer,
            Some(answer) = second_request, if is_for_sums => Ok(answer),
        }
    }

    async fn fetch_blob(&self, BlobRef { blake3, size }: BlobRef) -> Result<Bytes> {
        ensure!(
            size <= MAX_BLOB_BYTES,
            cause!(
                "parcel-too-large",
                "the producer offers {size} bytes of rows at once, and the limit is {limit}",
                size,
                limit = MAX_BLOB_BYTES
            )
        );
        let gone = || {
            Failure::Transient(cause!(
                "rows-dropped-at-source",
                "the producer has dropped the rows that were asked for"
            ))
        };
        let mut packets = BrokerFetcher::new(self.session.clone(), blake3, gone).packets(0..size);
        let mut content = Vec::new();
        while let Some(packet) = packets.next().await {
            let packet = packet.map_err(|failure| anyhow!(failure.reason().clone()))?;
            content.extend_from_slice(&packet);
        }
        ensure!(
            Hash::of(&content) == blake3,
            cause!("rows-damaged", "some rows were damaged on their way")
        );
        Ok(content.into())
    }
}
