//! A work file that grows from its start, and is hashed as it does.

use std::{
    fs::File,
    io::{self, ErrorKind, Seek},
    mem::replace,
    os::unix::fs::MetadataExt,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use towpath_disk::{Staging, append_sparse, write_behind};
use towpath_node::{blocking, lock, waiting_for_input};
use towpath_store::Fault;
use towpath_wire::{Hash, Version, cause, sr3::Identity};

use super::source::ContentStream;
use crate::files::{FileFeed, place};

/// The disk is given a large file in pieces of this size, while the rest is still on its way.
const WRITTEN_BEHIND: u64 = 8 << 20;
/// How many contents are remembered as too large for the disk.
const MAX_TOO_LARGE: usize = 10_000;

/// What shows that a content of the right size is the announced one.
pub(super) enum ContentCheck {
    Hash,
    Identity(Identity),
    /// Nothing more was announced.
    Size,
}

pub(super) struct PartialDownload {
    feed: Arc<FileFeed>,
    staging: Staging,
    name: String,
    version: Version,
    proof: ContentCheck,
    file: File,
    hasher: Box<blake3::Hasher>,
    /// For a file that fits on the disk only if it is sparse: how many bytes it may take.
    room: Option<u64>,
}

impl PartialDownload {
    /// Goes on with what an earlier try has left, or copies `source`. It blocks.
    pub(super) fn open(
        feed: &Arc<FileFeed>,
        staging: Staging,
        name: String,
        (version, proof): (Version, ContentCheck),
        source: Option<File>,
    ) -> io::Result<Self> {
        let mut part = Self {
            feed: feed.clone(),
            file: staging.file(&name)?,
            staging,
            name,
            version,
            proof,
            hasher: Box::default(),
            room: None,
        };
        let held = part.file.metadata()?.len();
        let free = part.staging.free_bytes()?;
        if version.size.saturating_sub(held) > free {
            // It may be sparse. A download finds that out at the cost of up to half the room, and is not
            // tried again until there is much more.
            let needed = match &source {
                Some(source) => source.metadata()?.blocks().saturating_mul(512),
                None => lock(&feed.slots.too_large)
                    .get(&version.hash)
                    .map_or(0, |room| room.saturating_mul(4)),
            };
            if needed >= free {
                return Err(part.too_large());
            }
            part.room = Some(free / 2);
        }
        if let Some(source) = source.filter(|source| {
            source
                .metadata()
                .is_ok_and(|source| held < source.len().min(version.size))
        }) {
            part.restart()?;
            towpath_disk::copy(&source, &part.file, version.size)?;
        }
        part.hasher.update_reader(&part.file)?;
        if part.held() >= version.size && !part.is_right() {
            part.restart()?;
        }
        Ok(part)
    }

    /// Goes on with the work file of that name. It is read, unless `hasher` has had its bytes. It blocks.
    pub(super) fn resume(
        feed: &Arc<FileFeed>,
        staging: Staging,
        name: String,
        version: Version,
        hasher: Option<Box<blake3::Hasher>>,
    ) -> io::Result<Self> {
        let file = staging.file(&name)?;
        let length = file.metadata()?.len();
        let mut hasher = hasher
            .filter(|hasher| hasher.count() == length)
            .unwrap_or_default();
        if hasher.count() < length {
            hasher.update_reader(&file)?;
        }
        Ok(Self {
            feed: feed.clone(),
            staging,
            name,
            version,
            proof: ContentCheck::Hash,
            file,
            hasher,
            room: None,
        })
    }

    pub(super) fn hasher(&self) -> Box<blake3::Hasher> {
        self.hasher.clone()
    }

    pub(super) fn held(&self) -> u64 {
        self.hasher.count()
    }

    pub(super) fn is_full(&self) -> bool {
        self.held() >= self.version.size
    }

    fn is_right(&self) -> bool {
        let is_proven = || match &self.proof {
            ContentCheck::Hash => self.hash() == self.version.hash,
            ContentCheck::Identity(identity) => (&self.file)
                .rewind()
                .and_then(|()| identity.is_of(&self.file))
                .unwrap_or(false),
            ContentCheck::Size => true,
        };
        self.held() == self.version.size && is_proven()
    }

    pub(super) fn hash(&self) -> Hash {
        self.hasher.finalize().into()
    }

    /// A part may have been a user's file, with links to it elsewhere, so it is never cut short.
    fn restart(&mut self) -> io::Result<()> {
        self.staging.discard(&self.name)?;
        self.file = self.staging.file(&self.name)?;
        self.hasher.reset();
        Ok(())
    }

    /// What came before a failure is kept.
    pub(super) async fn fill(
        mut self,
        ContentStream {
            starts_at_zero: anew,
            pieces,
        }: ContentStream,
    ) -> Result<Self, Fault> {
        let (feed, (sender, mut receiver)) = (self.feed.clone(), mpsc::channel::<Bytes>(4));
        let write = feed.common.scope.writing(move || {
            if anew {
                self.restart()
                    .map_err(|error| self.feed.cannot_write(&error))?;
            }
            let mut unstarted = self.held();
            let mut taken = 0;
            while let Some(piece) = waiting_for_input(|| receiver.blocking_recv()) {
                if self.held() + piece.len() as u64 > self.version.size {
                    return Err(self.spoilt(Fault::Retry(cause!(
                        "longer-than-announced",
                        "what came is longer than the announced file"
                    ))));
                }
                let written = append_sparse(&self.file, self.held(), &piece);
                if let Err(error) = written.and_then(|written| self.take_room(&mut taken, written))
                {
                    // It must not keep a full disk full.
                    return Err(self.spoilt(self.feed.cannot_write(&error)));
                }
                self.hasher.update(&piece);
                if self.held() - unstarted >= WRITTEN_BEHIND {
                    write_behind(
                        &self.file,
                        replace(&mut unstarted, self.held())..self.held(),
                    );
                }
            }
            Ok(self)
        });
        let read = async {
            let (sender, mut pieces) = (sender, pieces);
            while let Some(piece) = pieces.next().await.transpose()? {
                if sender.send(piece).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let (written, read) = tokio::join!(write, read);
        written.and_then(|part| read.map(|()| part))
    }

    fn take_room(&self, taken: &mut u64, bytes: u64) -> io::Result<()> {
        *taken += bytes;
        let Some(room) = self.room.filter(|room| *taken > *room) else {
            return Ok(());
        };
        let mut known = lock(&self.feed.slots.too_large);
        if known.len() >= MAX_TOO_LARGE {
            known.clear();
        }
        known.insert(self.version.hash, room);
        Err(self.too_large())
    }

    fn too_large(&self) -> io::Error {
        let why = cause!(
            "too-little-space",
            "the disk has too little space left for {size} bytes",
            size = self.version.size
        );
        io::Error::new(ErrorKind::StorageFull, why)
    }

    /// Checks the content, and calls it `name`. A large file is flushed here, where that holds up
    /// no other. With `spare`, it is left for other paths to copy too.
    pub(super) async fn finish(
        self,
        name: String,
        flush: bool,
        spare: bool,
    ) -> Result<File, Fault> {
        blocking(move || {
            if !self.is_right() {
                let flaw = if self.is_full() {
                    cause!("hash-differs", "its hash differs")
                } else {
                    cause!("content-shorter", "it is shorter")
                };
                return Err(self.spoilt(Fault::Retry(cause!(
                    "not-the-announced-file",
                    "what came is not the announced file: {flaw}",
                    flaw
                ))));
            }
            if spare {
                let _ = self
                    .staging
                    .link(&self.name, &place::spare(&self.version.hash));
            }
            let flushed = if flush { self.file.sync_all() } else { Ok(()) };
            match flushed.and_then(|()| self.staging.rename(&self.name, &name)) {
                Ok(()) => Ok(self.file),
                Err(error) => Err(self.spoilt(self.feed.cannot_write(&error))),
            }
        })
        .await
    }

    fn spoilt(&self, fault: Fault) -> Fault {
        self.discard();
        fault
    }

    /// It blocks.
    pub(super) fn discard(&self) {
        // If this fails, the next try finds the part wrong and starts anew.
        let _ = self.staging.discard(&self.name);
    }
}
