//! The feed of a share of tables.
//!
//! Start at [`run`], the loop that keeps the [`writer`] going. The writer takes batches of rows
//! from the [`inbox`], sends a [`query`] for what is missing there, and commits rows together with
//! their offset in the target database. [`refused`] keeps the rows that the database rejects, and
//! [`retry`] tries them again. [`receipts`], [`progress`] and [`status`] report on all that. A
//! verification borrows the writer between two steps. [`feed`] puts the parts together.

mod feed;
mod inbox;
mod progress;
pub(crate) mod query;
pub(crate) mod receipts;
pub(crate) mod refused;
mod retry;
mod run;
mod status;
pub(crate) mod view;
pub(crate) mod writer;

use std::sync::Arc;

use anyhow::Result;
use towpath_config::TableDestinationConfig;
use towpath_wire::cause;

use self::feed::RowFeed;
use self::writer::RowWriterSlot;
use crate::feed::Feed;
use crate::feed::context::SubscriptionContext;
use crate::feed::session::ProducerSession;
use crate::verify::tables::RowVerifier;

/// Opens the feed of one share, and starts the tasks that only a feed of rows has.
pub(crate) async fn open(
    context: &SubscriptionContext,
    into: Arc<TableDestinationConfig>,
    session: Arc<ProducerSession>,
) -> Result<Arc<dyn Feed>> {
    let feed = Arc::new(RowFeed::open(context, into, session).await?);
    let scope = &context.scope;
    let name = &feed.parts.session.feed_name;

    let guard = RowFeedStopGuard {
        verifier: feed.verifier.clone(),
        writer: feed.writer.clone(),
    };
    scope.spawn(async move {
        let _guard = guard;
        std::future::pending().await
    });

    let task = cause!(
        "task-following-uncaptured",
        "following the uncaptured tables of {feed}",
        feed = name
    );
    scope.supervise(task, &feed.verifier, RowVerifier::run_for_uncaptured);

    let task = cause!(
        "task-comparing-differences",
        "comparing what differs in {feed}",
        feed = name
    );
    scope.supervise(task, &feed.verifier, RowVerifier::run_for_differing);

    let task = cause!(
        "task-comparing-tables",
        "comparing the tables of {feed}",
        feed = name
    );
    scope.supervise(task, &feed.verifier, RowVerifier::run_for_unconfirmed);
    Ok(feed)
}

/// Dropped when the subscription stops. It then ends any verification on request, and closes the
/// writer, which may have a request for a page running.
struct RowFeedStopGuard {
    verifier: Arc<RowVerifier>,
    writer: Arc<RowWriterSlot>,
}

impl Drop for RowFeedStopGuard {
    fn drop(&mut self) {
        self.verifier.stop();
        let writer = self.writer.clone();
        tokio::spawn(async move { *writer.lock().await = None });
    }
}
