//! A [`Fetcher`] whose content is in memory, for tests.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use towpath_runtime::Failure;
use towpath_wire::Chunk;

use super::fetcher::{ContentStream, Fetcher, file_gone};
use super::rate_limiter::TrafficMeter;

const PIECE_SIZE: usize = 10_000;

#[derive(Clone)]
pub(crate) struct MemoryFetcher {
    /// `None` stands for a content that the producer no longer has.
    pub(crate) content: Option<Bytes>,
    pub(crate) meter: Arc<TrafficMeter>,
}

#[async_trait]
impl Fetcher for MemoryFetcher {
    async fn range(&self, range: Range<u64>, _size: u64) -> Result<ContentStream, Failure> {
        let content = self.content.as_ref().ok_or_else(file_gone)?;
        let bytes = content.slice(range.start as usize..range.end as usize);
        self.meter.throttle(bytes.len()).await;
        let pieces: Vec<_> = bytes
            .chunks(PIECE_SIZE)
            .map(|piece| Ok(bytes.slice_ref(piece)))
            .collect();
        Ok(ContentStream {
            starts_at_zero: false,
            pieces: stream::iter(pieces).boxed(),
        })
    }

    async fn chunk_list(&self, offset: u64) -> Result<Bytes, Failure> {
        let content = self.content.as_ref().ok_or_else(file_gone)?;
        Ok(chunk_list(content, offset))
    }
}

/// Lists a few chunks from `offset` on, cut as a producer cuts them.
pub(crate) fn chunk_list(content: &[u8], offset: u64) -> Bytes {
    let size = content.len() as u64;
    let mut chunks = Vec::new();
    let cutting = towpath_fs::for_each_chunk(
        &file_with(content),
        offset..size,
        Chunk::size_bounds(size),
        |_, chunk| {
            chunks.push(chunk);
            chunks.len() < 8
        },
    );
    cutting.unwrap();
    Chunk::encode_list(&chunks)
}

/// A temporary file that has this content.
pub(crate) fn file_with(content: &[u8]) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, content).unwrap();
    file
}

/// Bytes that do not compress or repeat, and are the same in every run.
pub(crate) fn sample_content(size: usize) -> Bytes {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes.into()
}

/// A meter without a limit.
pub(crate) fn unlimited_meter() -> Arc<TrafficMeter> {
    let limiter = super::rate_limiter::RateLimiter::new(None);
    Arc::new(TrafficMeter::new(Arc::new(limiter)))
}
