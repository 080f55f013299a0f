//! Where content comes from: the producer's file server, or packets over the broker.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream::BoxStream};
use tokio::time::Instant;
use towpath_config::Via;
use towpath_node::lock;
use towpath_store::Fault;
use towpath_wire::{Cause, Chunk, Put, Version, cause};

use super::{delta::Bases, http::Http};
use crate::{
    files::{Feed, Task},
    packets::Packets,
};

/// After this long on a detour, one download tries the URL again.
const DETOUR: Duration = Duration::from_secs(30);

/// Says that the producer's URL could not be reached.
#[derive(Clone)]
pub(crate) struct Detour {
    pub(crate) why: Cause,
    tried_at: Instant,
}

/// The rest of a file, in order.
pub(super) struct Flow {
    /// It starts at the file's beginning, though less was asked for.
    pub(super) anew: bool,
    pub(super) pieces: BoxStream<'static, Result<Bytes, Fault>>,
}

pub(super) enum Miss {
    /// Whatever is at the URL, it is not the producer's file server.
    Unreachable(Cause),
    Fault(Fault),
}

impl From<Miss> for Fault {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Unreachable(why) => Self::Retry(why),
            Miss::Fault(fault) => fault,
        }
    }
}

impl From<Fault> for Miss {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub(super) fn gone() -> Fault {
    Fault::Unlikely(cause!(
        "gone-at-source",
        "gone: it was deleted or replaced at the source before it was fetched; `hold` there prevents that"
    ))
}

pub(super) enum Source {
    Http(Http),
    Broker(Packets),
}

/// Starts on the bytes from `offset` on.
pub(super) async fn open(
    feed: &Arc<Feed>,
    task: &Task,
    put: &Put,
    offset: u64,
    bases: Bases,
) -> Result<Flow, Fault> {
    let (via, version) = (feed.into.via, put.version);
    if let Some(url) = put.url.as_deref().filter(|_| via != Via::Broker) {
        let http = Http::new(feed, task, url)?;
        // Only a Towpath producer has packets and chunks to give.
        let (is_native, may_detour) = (http.is_native, http.is_native && via == Via::Auto);
        if !(may_detour && is_on_detour(feed)) {
            let bases = if is_native {
                bases.clone()
            } else {
                Bases::default()
            };
            match Source::Http(http).flow(version, offset, bases).await {
                Err(Miss::Unreachable(why)) if may_detour => take_detour(feed, why),
                flow => {
                    if is_native && flow.is_ok() && lock(&feed.view).detour.take().is_some() {
                        tracing::info!("{}: the producer's URL can be reached again", feed.name());
                    }
                    return Ok(flow?);
                }
            }
        }
    }
    Ok(Source::Broker(Packets::new(&feed.line, version.hash, gone))
        .flow(version, offset, bases)
        .await?)
}

fn is_on_detour(feed: &Feed) -> bool {
    let mut view = lock(&feed.view);
    let Some(detour) = &mut view.detour else {
        return false;
    };
    let is_recent = detour.tried_at.elapsed() < DETOUR;
    if !is_recent {
        detour.tried_at = Instant::now();
    }
    is_recent
}

fn take_detour(feed: &Feed, why: Cause) {
    if lock(&feed.view)
        .detour
        .replace(Detour {
            why: why.clone(),
            tried_at: Instant::now(),
        })
        .is_none()
    {
        tracing::info!("{}: content comes over the broker: {why}", feed.name());
    }
}

impl Source {
    async fn flow(self, version: Version, offset: u64, bases: Bases) -> Result<Flow, Miss> {
        if bases.is_empty() {
            return self.range(offset..version.size, version.size).await;
        }
        bases.fill_in(self, version.size, offset).await
    }

    async fn range(&self, range: Range<u64>, size: u64) -> Result<Flow, Miss> {
        match self {
            Self::Http(http) => http.range(range, size).await,
            Self::Broker(packets) => Ok(Flow {
                anew: false,
                pieces: packets.range(range),
            }),
        }
    }

    /// A range that is small enough to hold in memory.
    pub(super) async fn read(&self, range: Range<u64>, size: u64) -> Result<Bytes, Fault> {
        let length = (range.end - range.start) as usize;
        Ok(self.range(range, size).await?.gather(length).await?.into())
    }

    /// Some of the chunks that start at `offset`.
    pub(super) async fn chunks(&self, offset: u64, size: u64) -> Result<Vec<Chunk>, Miss> {
        let list = match self {
            Self::Http(http) => http
                .chunks(offset)
                .await?
                .gather(Chunk::PER_LIST * Chunk::BYTES)
                .await?
                .into(),
            Self::Broker(packets) => packets.chunks(offset).await?,
        };
        Ok(Chunk::read_list(&list, size - offset).map_err(|why| Fault::Retry(why.into()))?)
    }
}

impl Flow {
    async fn gather(mut self, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        while let Some(piece) = self.pieces.try_next().await? {
            if bytes.len() + piece.len() > limit {
                return Err(Fault::Retry(cause!(
                    "longer-than-asked",
                    "what came is longer than what was asked for"
                )));
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }
}
