//! Where content comes from: the producer's file server, or packets over the broker.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream::BoxStream};
use tokio::time::Instant;
use towpath_config::Via;
use towpath_node::lock;
use towpath_store::Fault;
use towpath_wire::{Cause, Chunk, Put, Version, cause};

use super::{delta::DeltaBases, http::HttpFetcher};
use crate::{
    files::{FileFeed, FileTask},
    packets::BrokerFetcher,
};

/// After this long on a detour, one download tries the URL again.
const FALLBACK_COOLDOWN: Duration = Duration::from_secs(30);

/// Says that the producer's URL could not be reached.
#[derive(Clone)]
pub(crate) struct BrokerFallback {
    pub(crate) why: Cause,
    tried_at: Instant,
}

/// The rest of a file, in order.
pub(super) struct ContentStream {
    /// It starts at the file's beginning, though less was asked for.
    pub(super) starts_at_zero: bool,
    pub(super) pieces: BoxStream<'static, Result<Bytes, Fault>>,
}

pub(super) enum FetchError {
    /// Whatever is at the URL, it is not the producer's file server.
    Unreachable(Cause),
    Fault(Fault),
}

impl From<FetchError> for Fault {
    fn from(miss: FetchError) -> Self {
        match miss {
            FetchError::Unreachable(why) => Self::Retry(why),
            FetchError::Fault(fault) => fault,
        }
    }
}

impl From<Fault> for FetchError {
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

pub(super) enum ContentRoute {
    Http(HttpFetcher),
    Broker(BrokerFetcher),
}

/// Starts on the bytes from `offset` on.
pub(super) async fn open(
    feed: &Arc<FileFeed>,
    task: &FileTask,
    put: &Put,
    offset: u64,
    bases: DeltaBases,
) -> Result<ContentStream, Fault> {
    let (via, version) = (feed.into.via, put.version);
    if let Some(url) = put.url.as_deref().filter(|_| via != Via::Broker) {
        let http = HttpFetcher::new(feed, task, url)?;
        // Only a Towpath producer has packets and chunks to give.
        let (is_native, may_detour) = (http.is_native, http.is_native && via == Via::Auto);
        if !(may_detour && is_on_detour(feed)) {
            let bases = if is_native {
                bases.clone()
            } else {
                DeltaBases::default()
            };
            match ContentRoute::Http(http).flow(version, offset, bases).await {
                Err(FetchError::Unreachable(why)) if may_detour => take_detour(feed, why),
                flow => {
                    if is_native && flow.is_ok() && lock(&feed.view).detour.take().is_some() {
                        tracing::info!("{}: the producer's URL can be reached again", feed.name());
                    }
                    return Ok(flow?);
                }
            }
        }
    }
    Ok(
        ContentRoute::Broker(BrokerFetcher::new(&feed.session, version.hash, gone))
            .flow(version, offset, bases)
            .await?,
    )
}

fn is_on_detour(feed: &FileFeed) -> bool {
    let mut view = lock(&feed.view);
    let Some(detour) = &mut view.detour else {
        return false;
    };
    let is_recent = detour.tried_at.elapsed() < FALLBACK_COOLDOWN;
    if !is_recent {
        detour.tried_at = Instant::now();
    }
    is_recent
}

fn take_detour(feed: &FileFeed, why: Cause) {
    if lock(&feed.view)
        .detour
        .replace(BrokerFallback {
            why: why.clone(),
            tried_at: Instant::now(),
        })
        .is_none()
    {
        tracing::info!("{}: content comes over the broker: {why}", feed.name());
    }
}

impl ContentRoute {
    async fn flow(
        self,
        version: Version,
        offset: u64,
        bases: DeltaBases,
    ) -> Result<ContentStream, FetchError> {
        if bases.is_empty() {
            return self.range(offset..version.size, version.size).await;
        }
        bases.fill_in(self, version.size, offset).await
    }

    async fn range(&self, range: Range<u64>, size: u64) -> Result<ContentStream, FetchError> {
        match self {
            Self::Http(http) => http.range(range, size).await,
            Self::Broker(packets) => Ok(ContentStream {
                starts_at_zero: false,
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
    pub(super) async fn chunks(&self, offset: u64, size: u64) -> Result<Vec<Chunk>, FetchError> {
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

impl ContentStream {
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
