//! Difference transfer: of a file's chunks, only those that no earlier version has are fetched.

use std::{collections::HashMap, fs::File, ops::Range, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use towpath_disk::{Stat, cut};
use towpath_node::blocking;
use towpath_store::Fault;
use towpath_wire::{Chunk, Version, cause};

use super::source::{ContentRoute, ContentStream, FetchError};
use crate::packets::read_ahead;

/// For a smaller file, asking for its chunks costs about as much as it could save.
const MIN_SIZE: u64 = 128 << 10;
/// Of larger bases, only so many chunks are looked at. That is 200 GiB or more.
const MAX_CHUNKS: usize = 220_000;
/// Neighbouring chunks are read together up to this many bytes.
const MAX_READ: u64 = 512 << 10;
const LISTS_AHEAD: usize = 8;

/// Files here that are likely to have much in common with the one being fetched, and their sizes.
#[derive(Clone, Default)]
pub(super) struct DeltaBases(Vec<(Arc<File>, u64)>);

/// Which base has a chunk, and where.
type ChunkIndex = HashMap<Chunk, (usize, u64)>;

/// Chunks, and the offset of the first.
type ChunkList = (u64, Vec<Chunk>);

#[derive(Debug, PartialEq)]
struct DeltaRead {
    /// `None` is the source.
    base: Option<usize>,
    offset: u64,
    length: u64,
}

impl DeltaBases {
    pub(super) fn new(files: impl Iterator<Item = (File, Stat)>, wanted: &Version) -> Self {
        let useful =
            files.filter(|(_, stat)| wanted.size >= MIN_SIZE && stat.stamp.size >= MIN_SIZE / 4);
        Self(
            useful
                .map(|(file, stat)| (Arc::new(file), stat.stamp.size))
                .collect(),
        )
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The content from `offset` on. A base that changes meanwhile spoils it, which the hash of the whole then shows.
    pub(super) async fn fill_in(
        self,
        source: ContentRoute,
        size: u64,
        offset: u64,
    ) -> Result<ContentStream, FetchError> {
        let (source, bases, (sender, lists)) =
            (Arc::new(source), self.clone(), mpsc::channel(LISTS_AHEAD));
        // The two sides cut their versions at the same time. A short first list shows whether the source is there.
        let first = source.chunks(offset, size).await?;
        let listing = AbortOnDropHandle::new(tokio::spawn(list(
            source.clone(),
            offset..size,
            first,
            sender,
        )));
        let index = blocking(move || bases.index(size)).await;
        let lists = stream::unfold((lists, listing), async |(mut lists, listing)| {
            Some((lists.recv().await?, (lists, listing)))
        });
        let all = lists
            .map_ok(move |(offset, chunks)| stream::iter(pieces(&index, offset, &chunks)).map(Ok));
        let reads = all.try_flatten().map_ok(move |piece: DeltaRead| {
            read(
                piece.base.map(|base| self.0[base].0.clone()),
                source.clone(),
                piece,
                size,
            )
        });
        Ok(ContentStream {
            starts_at_zero: false,
            pieces: read_ahead(reads, 4).boxed(),
        })
    }

    fn index(&self, size: u64) -> ChunkIndex {
        let mut index = ChunkIndex::new();
        for (base, (file, length)) in self.0.iter().enumerate() {
            // What cannot be read of a base is fetched.
            let _ = cut(file, 0..*length, Chunk::sizes(size), |offset, chunk| {
                index.entry(chunk).or_insert((base, offset));
                index.len() < MAX_CHUNKS
            });
        }
        index
    }
}

/// Sends each list with its offset, until one fails.
async fn list(
    source: Arc<ContentRoute>,
    rest: Range<u64>,
    first: Vec<Chunk>,
    lists: mpsc::Sender<Result<ChunkList, Fault>>,
) {
    let (mut offset, mut listed) = (rest.start, Ok(first));
    loop {
        let length = listed
            .iter()
            .flatten()
            .map(|chunk| u64::from(chunk.length))
            .sum::<u64>();
        let is_last = listed.is_err() || offset + length == rest.end;
        if lists
            .send(listed.map(|chunks| (offset, chunks)))
            .await
            .is_err()
            || is_last
        {
            return;
        }
        offset += length;
        listed = source.chunks(offset, rest.end).await.map_err(Fault::from);
    }
}

/// Where to get each of `chunks`, which start at `offset` of the file.
fn pieces(index: &ChunkIndex, mut offset: u64, chunks: &[Chunk]) -> Vec<DeltaRead> {
    let mut pieces: Vec<DeltaRead> = Vec::new();
    for chunk in chunks {
        let (base, start) = index
            .get(chunk)
            .map_or((None, offset), |&(base, start)| (Some(base), start));
        let length = u64::from(chunk.length);
        match pieces.last_mut() {
            Some(last)
                if last.base == base
                    && last.offset + last.length == start
                    && last.length < MAX_READ =>
            {
                last.length += length
            }
            _ => pieces.push(DeltaRead {
                base,
                offset: start,
                length,
            }),
        }
        offset += length;
    }
    pieces
}

async fn read(
    base: Option<Arc<File>>,
    source: Arc<ContentRoute>,
    DeltaRead { offset, length, .. }: DeltaRead,
    size: u64,
) -> Result<Bytes, Fault> {
    let Some(base) = base else {
        return source.read(offset..offset + length, size).await;
    };
    let mut bytes = vec![0; length as usize];
    let read = blocking(move || {
        base.read_exact_at(&mut bytes, offset)
            .map(|()| bytes.into())
    })
    .await;
    read.map_err(|error| {
        Fault::Retry(cause!(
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
    fn neighbours_in_one_place_are_one_piece() {
        let [a, b, c, new] = [b"aa", b"bb", b"cc", b"nn"].map(|bytes| Chunk::of(bytes));
        let index = ChunkIndex::from([(a, (0, 0)), (b, (0, 2)), (c, (1, 4))]);
        let expected = [
            (Some(0), 0, 4),
            (Some(1), 4, 2),
            (None, 106, 4),
            (Some(0), 2, 2),
            (Some(0), 0, 2),
        ];
        assert_eq!(
            pieces(&index, 100, &[a, b, c, new, new, b, a]),
            expected.map(|(base, offset, length)| DeltaRead {
                base,
                offset,
                length
            })
        );
    }
}
