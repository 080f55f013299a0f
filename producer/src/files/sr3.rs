//! Announces the journal's changes a second time, to Sarracenia's subscribers. It holds up nothing else.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::time::sleep;
use towpath_bus::{Fate, Guest};
use towpath_config::Sr3Exchange;
use towpath_node::{Refusals, lock};
use towpath_wire::{
    Item, cause, jitter,
    sr3::{self, Offered},
};

use super::{FolderShare, content::ContentUnavailable};

/// Changes that are published, and confirmed, together. A round ends sooner after so many bytes of files.
const ROUND: (u32, u64) = (200, 64 << 20);
const PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn run(share: Arc<FolderShare>, exchange: Sr3Exchange) -> Result<()> {
    let (broker, journal) = (share.node.guest(&exchange.broker), &share.journal);
    let (mut told, mut ends) = (journal.told_sr3().await?, journal.watch_end());
    let (mut refusals, name) = (Refusals::default(), &exchange.name);
    loop {
        let outcome = share.announce_to_sr3(&broker, name, told).await;
        let problem = match &outcome {
            Ok((_, Fate::Refused)) => Some(cause!(
                "sr3-queue-refuses",
                "a queue on {exchange} refuses notices, and may miss some; see if it is full or down",
                exchange = name
            )),
            Ok(_) => None,
            Err(why) => Some(cause!(
                "cannot-announce",
                "cannot announce on {exchange}: {why}",
                exchange = name,
                why
            )),
        };
        if std::mem::replace(&mut *lock(&share.sr3_problem), problem.clone()) != problem {
            problem.inspect(|why| tracing::warn!("share {}: {why}", share.id));
        }
        match outcome {
            Ok((_, Fate::Refused)) if let Some(pause) = refusals.pause(Instant::now()) => {
                sleep(pause).await
            }
            Ok((reached, _)) => {
                if reached > told {
                    journal.set_told_sr3(reached).await?;
                    told = reached;
                }
                ends.wait_for(|end| *end > told).await?;
            }
            Err(_) => sleep(jitter(PAUSE)).await,
        }
    }
}

impl FolderShare {
    /// Announces some of what follows `seq`, and returns how far that goes.
    async fn announce_to_sr3(
        self: &Arc<Self>,
        broker: &Guest,
        exchange: &str,
        seq: u64,
    ) -> Result<(u64, Fate)> {
        broker.connected().await?;
        let (base, end) = (
            &self
                .server()
                .with_context(|| cause!("no-file-server", "the share has no file server"))?
                .url,
            self.journal.end(),
        );
        let (mut changes, mut bytes) = (self.journal.changes_after(seq, ROUND.0).await?, 0);
        changes.retain(|change| {
            let has_room = bytes < ROUND.1;
            bytes += change.entry.stat.stamp.size;
            has_room
        });
        let (reached, mut notices) = (
            changes.last().map_or(end, |change| change.entry.seq),
            Vec::new(),
        );
        // Sarracenia's subscribers take every file for finished.
        changes.retain(|change| !change.entry.growing);
        for item in self.items(changes, |_| true).await {
            let file = match self.offered(&item).await {
                // The journal has a later change of its path.
                Err(ContentUnavailable::Gone) => continue,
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
        Ok((reached, broker.publish(exchange, &notices).await?))
    }

    async fn offered(self: &Arc<Self>, item: &Item) -> Result<Option<Offered>, ContentUnavailable> {
        let Some(put) = item.put() else {
            return Ok(None);
        };
        let identity = match &put.content {
            Some(content) => sr3::Identity::of(&content[..]).ok(),
            None => match self.content(&put.version.hash).await {
                Ok(content) => content.identity().await,
                // Its subscribers try the URL for a while, and one file must not hold up the rest.
                Err(ContentUnavailable::NotNow(_)) => None,
                Err(gone) => return Err(gone),
            },
        };
        let (version, content) = (put.version, put.content.clone());
        Ok(Some(Offered {
            version,
            ticket: self.ticket(&version.hash),
            identity,
            content,
        }))
    }
}
