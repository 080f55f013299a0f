//! Delta transfer: of a file's chunks, only those that no local file has are fetched.
//!
//! Both sides cut their versions into chunks by content. The producer lists its chunks, and each
//! is then read from a local base if one has it, or else through the fetcher.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use towpath_fs::for_each_chunk;
use towpath_platform::{FileStat, PositionedIo};
use towpath_runtime::{Failure, blocking};
use towpath_wire::{Chunk, Version, cause};

use super::fetcher::{ContentStream, Fetcher, read_ahead, read_chunks, read_range};

/// For a smaller file, requesting its chunks costs about as much as it could save.
const MIN_SIZE: u64 = 128 << 10;
/// Only this many chunks of the bases are indexed. That covers 200 GiB or more.
const MAX_CHUNKS: usize = 220_000;
/// Adjacent chunks are read together until the read has this many bytes.
const MAX_READ: u64 = 512 << 10;
const LISTS_AHEAD: usize = 8;
const READS_AHEAD: usize = 4;

/// Streams a content of `size` bytes from `offset` on, taking what it can from the bases.
///
/// A base that changes meanwhile spoils the result. The caller's check of the hash finds that.
pub(crate) async fn open(
    fetcher: Arc<dyn Fetcher>,
    bases: DeltaBases,
    offset: u64,
    size: u64,
) -> Result<ContentStream, Failure> {
    if bases.0.is_empty() {
        return fetcher.range(offset..size, size).await;
    }
    // The first list is short, and shows early whether the server can be reached. The further ones
    // are requested while the bases are indexed, so that both sides cut their files at once.
    let first = read_chunks(&*fetcher, offset, size).await?;
    let (sender, lists) = mpsc::channel(LISTS_AHEAD);
    let listing = request_lists(fetcher.clone(), offset..size, first, sender);
    let listing = AbortOnDropHandle::new(tokio::spawn(listing));
    let to_index = bases.clone();
    let index = blocking(move || to_index.index(size)).await;

    // The stream owns the listing task, so dropping the stream stops that task.
    let lists = stream::unfold((lists, listing), async |(mut lists, listing)| {
        Some((lists.recv().await?, (lists, listing)))
    });
    let planned = lists
        .map_ok(move |list| stream::iter(plan_reads(&index, list.offset, &list.chunks)).map(Ok));
    let reads = planned.try_flatten().map_ok(move |planned: DeltaRead| {
        let base = planned.base.map(|base| bases.0[base].0.clone());
        read(base, fetcher.clone(), planned, size)
    });
    Ok(ContentStream {
        starts_at_zero: false,
        pieces: read_ahead(reads, READS_AHEAD).boxed(),
    })
}

/// Local files that probably have much in common with the one being fetched, with their sizes.
#[derive(Clone, Default)]
pub(crate) struct DeltaBases(Vec<(Arc<File>, u64)>);

/// For each chunk, the number of a base that has it, and its offset in that base.
type ChunkIndex = HashMap<Chunk, (usize, u64)>;

struct ChunkList {
    /// Where the first chunk starts in the content.
    offset: u64,
    chunks: Vec<Chunk>,
}

/// One range of bytes to read, from a base or through the fetcher.
#[derive(Debug, PartialEq)]
struct DeltaRead {
    /// `None` means the fetcher.
    base: Option<usize>,
    offset: u64,
    length: u64,
}

impl DeltaBases {
    /// Keeps those of the files that are worth a delta transfer of the `wanted` version.
    pub(crate) fn new(files: impl Iterator<Item = (File, FileStat)>, wanted: &Version) -> Self {
        let useful =
            files.filter(|(_, stat)| wanted.size >= MIN_SIZE && stat.stamp.size >= MIN_SIZE / 4);
        Self(
            useful
                .map(|(file, stat)| (Arc::new(file), stat.stamp.size))
                .collect(),
        )
    }

    /// Cuts the bases as the producer cuts a content of `size` bytes. Blocks.
    fn index(&self, size: u64) -> ChunkIndex {
        let mut index = ChunkIndex::new();
        for (base, (file, length)) in self.0.iter().enumerate() {
            // An error is harmless: what cannot be read from a base is fetched.
            let _ = for_each_chunk(
                file,
                0..*length,
                Chunk::size_bounds(size),
                |offset, chunk| {
                    index.entry(chunk).or_insert((base, offset));
                    index.len() < MAX_CHUNKS
                },
            );
        }
        index
    }
}

/// Sends `first` and then each further list of the range, until the end or the first failure.
async fn request_lists(
    fetcher: Arc<dyn Fetcher>,
    range: Range<u64>,
    first: Vec<Chunk>,
    lists: mpsc::Sender<Result<ChunkList, Failure>>,
) {
    let mut offset = range.start;
    let mut listed = Ok(first);
    loop {
        let length: u64 = listed
            .iter()
            .flatten()
            .map(|chunk| u64::from(chunk.length))
            .sum();
        let is_last = listed.is_err() || offset + length == range.end;
        let list = listed.map(|chunks| ChunkList { offset, chunks });
        if lists.send(list).await.is_err() || is_last {
            return;
        }
        offset += length;
        listed = read_chunks(&*fetcher, offset, range.end).await;
    }
}

/// Decides where to read each of `chunks`, the first of which starts at `offset` of the content.
fn plan_reads(index: &ChunkIndex, mut offset: u64, chunks: &[Chunk]) -> Vec<DeltaRead> {
    let mut reads: Vec<DeltaRead> = Vec::new();
    for chunk in chunks {
        let length = u64::from(chunk.length);
        let next = match index.get(chunk) {
            Some(&(base, offset)) => DeltaRead {
                base: Some(base),
                offset,
                length,
            },
            None => DeltaRead {
                base: None,
                offset,
                length,
            },
        };
        let is_adjacent =
            |last: &DeltaRead| last.base == next.base && last.offset + last.length == next.offset;
        match reads.last_mut() {
            Some(last) if is_adjacent(last) && last.length < MAX_READ => last.length += length,
            _ => reads.push(next),
        }
        offset += length;
    }
    reads
}

async fn read(
    base: Option<Arc<File>>,
    fetcher: Arc<dyn Fetcher>,
    planned: DeltaRead,
    size: u64,
) -> Result<Bytes, Failure> {
    let DeltaRead { offset, length, .. } = planned;
    let Some(base) = base else {
        return read_range(&*fetcher, offset..offset + length, size).await;
    };
    let mut bytes = vec![0; length as usize];
    let read = blocking(move || {
        base.read_exact_at(&mut bytes, offset)
            .map(|()| bytes.into())
    });
    read.await.map_err(|error| {
        Failure::Transient(cause!(
            "cannot-read-earlier-version",
            "cannot read the earlier version: {why}",
            why = error
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjacent_chunks_in_one_place_are_one_read() {
        let [a, b, c, new] = [b"aa", b"bb", b"cc", b"nn"].map(|bytes| Chunk::of(bytes));
        let index = ChunkIndex::from([(a, (0, 0)), (b, (0, 2)), (c, (1, 4))]);
        let read = |base, offset, length| DeltaRead {
            base,
            offset,
            length,
        };
        let expected = [
            read(Some(0), 0, 4),
            read(Some(1), 4, 2),
            read(None, 106, 4),
            read(Some(0), 2, 2),
            read(Some(0), 0, 2),
        ];
        assert_eq!(
            plan_reads(&index, 100, &[a, b, c, new, new, b, a]),
            expected
        );
    }
}
