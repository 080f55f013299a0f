//! Announces the journal's changes a second time, to Sarracenia's subscribers. It holds up nothing else.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::sleep;
use towpath_bus::Guest;
use towpath_config::Sr3Exchange;
use towpath_node::lock;
use towpath_wire::{
    Item,
    sr3::{self, Offered},
};

use super::{FolderShare, content::Unavailable};

/// Changes that are published, and confirmed, together. A round ends sooner after so many bytes of files.
const ROUND: (u32, u64) = (200, 64 << 20);
const PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn run(share: Arc<FolderShare>, exchange: Sr3Exchange) -> Result<()> {
    let (broker, journal) = (share.node.guest(&exchange.broker), &share.journal);
    let (mut told, mut ends) = (journal.told_sr3().await?, journal.watch_end());
    loop {
        let outcome = share.announce_to_sr3(&broker, &exchange.name, told).await;
        let problem =
            outcome.as_ref().err().map(|why| format!("cannot announce on {}: {why:#}", exchange.name));
        if std::mem::replace(&mut *lock(&share.sr3_problem), problem.clone()) != problem {
            problem.inspect(|why| tracing::warn!("share {}: {why}", share.id));
        }
        match outcome {
            Ok(reached) if reached > told => journal.set_told_sr3(reached).await.map(|()| told = reached)?,
            Ok(_) => ends.wait_for(|end| *end > told).await.map(drop)?,
            Err(_) => sleep(PAUSE).await,
        }
    }
}

impl FolderShare {
    /// Announces some of what follows `seq`, and returns how far that goes.
    async fn announce_to_sr3(self: &Arc<Self>, broker: &Guest, exchange: &str, seq: u64) -> Result<u64> {
        broker.connected().await?;
        let (base, end) = (&self.server().context("the share has no file server")?.url, self.journal.end());
        let (mut changes, mut bytes) = (self.journal.after(seq, ROUND.0).await?, 0);
        changes.retain(|change| {
            let has_room = bytes < ROUND.1;
            bytes += change.entry.stat.stamp.size;
            has_room
        });
        let (reached, mut notices) = (changes.last().map_or(end, |change| change.entry.seq), Vec::new());
        for item in self.items(changes, |_| true).await {
            let file = match self.offered(&item).await {
                // The journal has a later change of its path.
                Err(Unavailable::Gone) => continue,
                offered => offered?,
            };
            match sr3::encode(base, &item.path, file) {
                Some(notice) => notices.push(notice),
                None => tracing::warn!(
                    "share {}: Sarracenia cannot name {}, which is not UTF-8",
                    self.id,
                    item.path
                ),
            }
        }
        broker.publish(exchange, &notices).await?;
        Ok(reached)
    }

    async fn offered(self: &Arc<Self>, item: &Item) -> Result<Option<Offered>, Unavailable> {
        let Some(put) = item.put() else { return Ok(None) };
        let identity = match &put.content {
            Some(content) => sr3::Identity::of(&content[..]).ok(),
            None => match self.content(&put.version.hash).await {
                Ok(content) => content.identity().await,
                // Its subscribers try the URL for a while, and one file must not hold up the rest.
                Err(Unavailable::NotNow(_)) => None,
                Err(gone) => return Err(gone),
            },
        };
        let (version, content) = (put.version, put.content.clone());
        Ok(Some(Offered { version, ticket: self.ticket(&version.hash), identity, content }))
    }
}
