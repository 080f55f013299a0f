//! The [`Fetcher`] trait, and the ways of reading that work with every implementation.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;
use towpath_runtime::Failure;
use towpath_wire::{Chunk, cause};

/// Reads ranges of one content, such as one version of a file.
///
/// - **Integrity.** A fetcher promises only the order of the bytes. They may be too few, too many
///   or wrong, so the caller checks their length and their hash.
/// - **Retries.** A fetcher makes one attempt. Its [`Failure`] says whether another is worthwhile.
///   [`Failure::Unreachable`] says that another route to the same content may work.
/// - **Failure.** A failure comes either from the call or later as an item of the stream. The
///   bytes before it are usable, so a download can resume after them.
/// - **Concurrency.** Calls may overlap. Dropping a future or a stream cancels its work.
/// - **Bandwidth.** A fetcher reports what it receives to its
///   [`TrafficMeter`](super::rate_limiter::TrafficMeter), before any decompression.
/// - **Secrets.** Reasons go into logs and receipts, so they quote no token and no response body.
#[async_trait]
pub(crate) trait Fetcher: Send + Sync {
    /// Starts to read `range` of a content that has `size` bytes. The range is not empty. A server
    /// that cannot seek may send the whole content: see [`ContentStream::starts_at_zero`].
    async fn range(&self, range: Range<u64>, size: u64) -> Result<ContentStream, Failure>;

    /// Reads an encoded list of one or more chunks, the first of which starts at `offset`. Only a
    /// Towpath producer has such lists, so callers request them from no other server.
    async fn chunk_list(&self, offset: u64) -> Result<Bytes, Failure>;
}

/// Bytes of a content, in order, in pieces of bounded size.
pub(crate) struct ContentStream {
    /// The stream starts at the beginning of the content, although a later range was requested.
    pub(crate) starts_at_zero: bool,
    pub(crate) pieces: BoxStream<'static, Result<Bytes, Failure>>,
}

impl ContentStream {
    /// Reads the whole stream into memory. Fails if it has more than `limit` bytes.
    pub(crate) async fn read_to_end(mut self, limit: usize) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        while let Some(piece) = self.pieces.try_next().await? {
            if bytes.len() + piece.len() > limit {
                return Err(Failure::Transient(cause!(
                    "longer-than-asked",
                    "what came is longer than what was asked for"
                )));
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }
}

/// Reads a range that is small enough to hold in memory.
pub(crate) async fn read_range(
    fetcher: &dyn Fetcher,
    range: Range<u64>,
    size: u64,
) -> Result<Bytes, Failure> {
    let length = (range.end - range.start) as usize;
    let stream = fetcher.range(range, size).await?;
    Ok(stream.read_to_end(length).await?.into())
}

/// Reads some of the chunks from `offset` on, and checks that they fit into `size` bytes.
pub(crate) async fn read_chunks(
    fetcher: &dyn Fetcher,
    offset: u64,
    size: u64,
) -> Result<Vec<Chunk>, Failure> {
    let list = fetcher.chunk_list(offset).await?;
    Chunk::decode_list(&list, size - offset).map_err(|why| Failure::Transient(why.into()))
}

/// Runs up to `ahead` reads at once, each as its own task, and yields their results in order.
pub(crate) fn read_ahead<F>(
    reads: impl Stream<Item = Result<F, Failure>>,
    ahead: usize,
) -> impl Stream<Item = Result<Bytes, Failure>>
where
    F: Future<Output = Result<Bytes, Failure>> + Send + 'static,
{
    let started = reads.map_ok(|read| AbortOnDropHandle::new(tokio::spawn(read)));
    let joined = started.map_ok(async |task| {
        task.await.unwrap_or_else(|error| {
            Err(Failure::Persistent(cause!(
                "bug",
                "a bug: {why}",
                why = error
            )))
        })
    });
    joined.try_buffered(ahead)
}

/// The failure for a version of a file that its producer no longer has.
pub(crate) fn file_gone() -> Failure {
    Failure::Persistent(cause!(
        "gone-at-source",
        "gone: it was deleted or replaced at the source before it was fetched; `hold` there prevents that"
    ))
}
