//! Announces what enters a share's journal, and says now and then where that ends.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::TryFutureExt;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use towpath_node::{Node, stall_in_scope};
use towpath_wire::{Body, Head, cause};

const HEAD_INTERVAL: Duration = Duration::from_secs(5);
/// After this long without a change, a head lets subscribers know that they have everything.
const IDLE_HEAD_DELAY: Duration = Duration::from_millis(500);

#[async_trait]
pub(crate) trait NoticeJournal: Send + Sync {
    fn node(&self) -> &Node;

    fn watch_end(&self) -> watch::Receiver<u64>;

    /// The broker has confirmed all up to here.
    fn published(&self) -> u64;

    fn head(&self, seq: u64) -> Head;

    /// Announces some of what follows [`Self::published`], and moves that on.
    async fn announce_next(self: Arc<Self>) -> Result<()>;

    async fn save_published(&self) -> Result<()>;
}

pub(crate) async fn run(share: Arc<impl NoticeJournal>) -> Result<()> {
    loop {
        // A head makes subscribers ask, so it must not go out before they can.
        share.node().until_answering().await;
        share.node().post.bus().connected().await;
        let Err(error) = announce(&share).await;
        share.node().post.unless_disconnected(error).await?;
    }
}

async fn announce(share: &Arc<impl NoticeJournal>) -> Result<Infallible> {
    let mut end = share.watch_end();
    loop {
        let told = share.published();
        let mut head = share.head(told);
        head.halted = head.halted.or_else(stall_in_scope);
        // Anybody can read a head.
        if share.node().trust.protects(&head.share) {
            head.halted = head
                .halted
                .map(|_| cause!("see-own-status", "its own `status` says why"));
        }
        let withheld = share.node().trust.withholds(&head.share);
        head.halted = withheld.clone().or(head.halted);
        share.node().post.announce([Body::Head(head)]).await?;
        if withheld.is_some() {
            let _ = timeout(HEAD_INTERVAL, share.node().trust.until_current()).await;
            continue;
        }

        let latest = Instant::now() + HEAD_INTERVAL;
        let mut next_head = latest;
        while Instant::now() < next_head
            && timeout_at(
                next_head,
                end.wait_for(|&end| end > share.published()).map_ok(drop),
            )
            .await
            .is_ok()
        {
            share.clone().announce_next().await?;
            next_head = latest.min(Instant::now() + IDLE_HEAD_DELAY);
        }
        if share.published() > told {
            share.save_published().await?;
        }
    }
}
