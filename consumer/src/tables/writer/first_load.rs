//! Reads the pages of a first load, and decides how far the load follows the stream between them.
//!
//! A page is written only at the offset at which it was read. The writer gets there by applying the
//! batches in between, or else skips them and has the tables compared later.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;
use towpath_config::SubscriptionMode;
use towpath_wire::{OverdueItem, RowQuery, RowResult};

use crate::sink::database::target::DatabaseSink;
use crate::sink::row_sink::RowSink;
use crate::tables::query::RowQueries;

/// Before each page, a load that may skip follows the stream for at most this many bytes. A stream
/// that needs more may never let the load end.
const MAX_STREAM_BYTES_PER_PAGE: usize = 4 << 20;

#[derive(Default)]
pub(super) struct FirstLoadReader {
    /// The next page, which is requested while the one before it is written.
    prefetched: Option<PrefetchedPage>,
    /// A comparison can make up for batches that are skipped. That takes a database, and a mirror:
    /// no comparison could bring a collector the rows that have come and gone.
    may_skip: bool,
    /// The load has skipped part of the stream, and does so from now on.
    has_skipped: bool,
    /// Some table was complete when the writer was opened, and so may have readers. The stream is
    /// then skipped only when it is overdue.
    is_in_use: bool,
}

struct PrefetchedPage {
    query: RowQuery,
    answer: AbortOnDropHandle<Result<(RowResult, Bytes)>>,
}

impl FirstLoadReader {
    pub(super) fn new(sink: &dyn RowSink, mode: SubscriptionMode) -> Self {
        Self {
            may_skip: mode == SubscriptionMode::Mirror && sink.database().is_some(),
            is_in_use: sink.database().is_some_and(DatabaseSink::has_loaded_table),
            ..Self::default()
        }
    }

    /// Returns the page that follows the bookmark `from`, and requests the one after it.
    pub(super) async fn read_page(
        &mut self,
        queries: &RowQueries,
        table: &str,
        from: Option<String>,
    ) -> Result<(RowResult, Bytes)> {
        let page_from = |from| RowQuery::Page {
            table: table.to_owned(),
            from,
        };
        let query = page_from(from);
        let (page, tables) = match self.prefetched.take().filter(|page| page.query == query) {
            Some(prefetched) => prefetched.answer.await??,
            None => queries.query_until_answered(query).await?,
        };
        if page.next.is_some() {
            self.prefetched = Some(prefetch(queries.clone(), page_from(page.next.clone())));
        }
        Ok((page, tables))
    }

    /// How many bytes of the stream the load follows before a page, and then skips the rest. `lag`
    /// is the age of the oldest batch that is not written.
    pub(super) fn stream_budget(&self, lag: Duration) -> usize {
        if !self.may_skip {
            usize::MAX
        } else if self.has_skipped {
            0
        } else if self.is_in_use && lag < OverdueItem::REPORT_DELAY {
            usize::MAX
        } else {
            MAX_STREAM_BYTES_PER_PAGE
        }
    }

    /// Records that part of the stream is skipped, and logs that the first time.
    pub(super) fn note_skip(&mut self, feed_name: &str) {
        if !self.has_skipped {
            self.has_skipped = true;
            tracing::info!(
                "{feed_name}: the source changes faster than its first load goes on, so a comparison will follow that"
            );
        }
    }
}

fn prefetch(queries: RowQueries, query: RowQuery) -> PrefetchedPage {
    let to_send = query.clone();
    let answer = tokio::spawn(async move { queries.query_until_answered(to_send).await });
    PrefetchedPage {
        query,
        answer: AbortOnDropHandle::new(answer),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_in_use_follow_the_stream_until_it_is_overdue() {
        let overdue = OverdueItem::REPORT_DELAY;
        let mut load = FirstLoadReader {
            is_in_use: true,
            ..FirstLoadReader::default()
        };
        assert_eq!(load.stream_budget(overdue), usize::MAX);
        load.may_skip = true;
        assert_eq!(load.stream_budget(Duration::ZERO), usize::MAX);
        assert_eq!(load.stream_budget(overdue), MAX_STREAM_BYTES_PER_PAGE);
        load.note_skip("feed");
        assert_eq!(load.stream_budget(Duration::ZERO), 0);
    }
}
