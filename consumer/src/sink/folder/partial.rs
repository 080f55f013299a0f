//! A download's work file, which grows from its start and is hashed as it grows.

use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use towpath_fs::{Staging, append_sparse};
use towpath_platform::file::{allocated_bytes, start_writeback};
use towpath_runtime::{Failure, blocking, lock, waiting_for_input};
use towpath_wire::{Hash, Version, cause};

use super::root::FolderRoot;
use super::work_files;
use crate::fetch::delta::DeltaBases;
use crate::fetch::fetcher::ContentStream;
use crate::sink::file_sink::ContentSource;
use crate::state::file_task::{ForeignChecksum, LARGE_FILE};

/// The disk starts to write each piece of this size while the rest is still arriving. That keeps
/// the final flush short.
const WRITE_BEHIND_BYTES: u64 = 8 << 20;
/// How many contents are remembered as too large for the disk.
const MAX_TOO_LARGE: usize = 10_000;

pub(crate) struct PartialDownload {
    root: Arc<FolderRoot>,
    staging: Staging,
    /// The name in the work folder.
    name: String,
    version: Version,
    check: ContentCheck,
    file: File,
    /// Has been given every byte of the file so far.
    hasher: Box<blake3::Hasher>,
    /// For a file that fits on the disk only if it is sparse: how many bytes it may occupy.
    disk_budget: Option<u64>,
}

/// What shows that a content of the right size is the announced one.
pub(crate) enum ContentCheck {
    Hash,
    Foreign(ForeignChecksum),
    /// Nothing but the size was announced.
    SizeOnly,
}

impl PartialDownload {
    /// Goes on with what an earlier try has left, or copies `local_copy` if that has more.
    pub(crate) fn open(
        root: &Arc<FolderRoot>,
        staging: Staging,
        version: Version,
        check: ContentCheck,
        local_copy: Option<File>,
    ) -> io::Result<Self> {
        let mut download = Self::new(root, staging, version, check)?;
        let length = download.file.metadata()?.len();
        download.check_space(length, local_copy.as_ref())?;
        if let Some(copy) = local_copy
            && copy
                .metadata()
                .is_ok_and(|copy| length < copy.len().min(version.size))
        {
            download.restart()?;
            towpath_fs::copy_contents(&copy, &download.file, version.size)?;
        }
        download.hasher.update_reader(&download.file)?;
        if download.is_full() && !download.is_correct() {
            download.restart()?;
        }
        Ok(download)
    }

    /// Goes on with the work file as it is. Reads it, unless `hasher` has been given its bytes.
    pub(crate) fn resume(
        root: &Arc<FolderRoot>,
        staging: Staging,
        version: Version,
        hasher: Option<Box<blake3::Hasher>>,
    ) -> io::Result<Self> {
        let mut download = Self::new(root, staging, version, ContentCheck::Hash)?;
        let length = download.file.metadata()?.len();
        if let Some(hasher) = hasher
            && hasher.count() == length
        {
            download.hasher = hasher;
        } else if length > 0 {
            download.hasher.update_reader(&download.file)?;
        }
        Ok(download)
    }

    fn new(
        root: &Arc<FolderRoot>,
        staging: Staging,
        version: Version,
        check: ContentCheck,
    ) -> io::Result<Self> {
        let name = work_files::download(&version.hash);
        Ok(Self {
            root: root.clone(),
            file: staging.open_work_file(&name)?,
            staging,
            name,
            version,
            check,
            hasher: Box::default(),
            disk_budget: None,
        })
    }

    /// Fails if the content is known not to fit on the disk.
    ///
    /// A content that is longer than the free space may be sparse. A download may use half of the
    /// free space to find that out. If that is not enough, it is not tried again until there is
    /// much more.
    fn check_space(&mut self, length: u64, local_copy: Option<&File>) -> io::Result<()> {
        let free = self.staging.free_bytes()?;
        if self.version.size.saturating_sub(length) <= free {
            return Ok(());
        }
        let needed = match local_copy {
            Some(copy) => allocated_bytes(copy)?,
            None => lock(&self.root.too_large)
                .get(&self.version.hash)
                .map_or(0, |budget| budget.saturating_mul(4)),
        };
        if needed >= free {
            return Err(self.too_large());
        }
        self.disk_budget = Some(free / 2);
        Ok(())
    }

    /// Fetches and appends whatever is missing. What arrives before a failure is kept for the next
    /// try. The content is not checked until [`Self::finish`].
    pub(crate) async fn fill(
        self,
        source: &dyn ContentSource,
        bases: DeltaBases,
    ) -> Result<Self, Failure> {
        if self.is_full() {
            return Ok(self);
        }
        let stream = source.open(self.length(), bases).await?;
        self.append(stream).await
    }

    /// Reads the stream on this task, and meanwhile writes it on another thread.
    async fn append(self, stream: ContentStream) -> Result<Self, Failure> {
        let ContentStream {
            starts_at_zero,
            mut pieces,
        } = stream;
        let root = self.root.clone();
        let (sender, receiver) = mpsc::channel(4);
        let writing = root.writing(move |_| self.write_pieces(starts_at_zero, receiver));
        // The block owns the sender, so the writer ends when the block does.
        let reading = async move {
            while let Some(piece) = pieces.next().await.transpose()? {
                if sender.send(piece).await.is_err() {
                    break;
                }
            }
            Ok::<(), Failure>(())
        };
        let (written, read) = tokio::join!(writing, reading);
        let download = written?;
        read?;
        Ok(download)
    }

    fn write_pieces(
        mut self,
        starts_at_zero: bool,
        mut pieces: mpsc::Receiver<Bytes>,
    ) -> Result<Self, Failure> {
        if starts_at_zero {
            self.restart()
                .map_err(|error| self.root.write_failure(&error))?;
        }
        let mut written_behind = self.length();
        let mut occupied = 0;
        while let Some(piece) = waiting_for_input(|| pieces.blocking_recv()) {
            if self.length() + piece.len() as u64 > self.version.size {
                self.discard();
                return Err(Failure::Transient(cause!(
                    "longer-than-announced",
                    "what came is longer than the announced file"
                )));
            }
            let appended = append_sparse(&self.file, self.length(), &piece).and_then(|bytes| {
                occupied += bytes;
                self.check_budget(occupied)
            });
            if let Err(error) = appended {
                // The work file must not keep a full disk full.
                self.discard();
                return Err(self.root.write_failure(&error));
            }
            self.hasher.update(&piece);
            if self.length() - written_behind >= WRITE_BEHIND_BYTES {
                start_writeback(&self.file, written_behind..self.length());
                written_behind = self.length();
            }
        }
        Ok(self)
    }

    fn check_budget(&self, occupied: u64) -> io::Result<()> {
        let Some(budget) = self.disk_budget.filter(|budget| occupied > *budget) else {
            return Ok(());
        };
        let mut too_large = lock(&self.root.too_large);
        if too_large.len() >= MAX_TOO_LARGE {
            too_large.clear();
        }
        too_large.insert(self.version.hash, budget);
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

    /// Checks the content, and renames the work file to `staged`. If another path wants the same
    /// content, it is also linked into the rename cache, for that path to copy.
    pub(crate) async fn finish(
        self,
        staged: String,
        is_wanted_elsewhere: bool,
    ) -> Result<File, Failure> {
        blocking(move || {
            if !self.is_correct() {
                self.discard();
                return Err(self.mismatch());
            }
            if is_wanted_elsewhere {
                let cached = work_files::rename_cache(&self.version.hash);
                let _ = self.staging.link(&self.name, &cached);
            }
            // A large file is flushed here, where that holds up no other file of its round.
            let flushed = if self.version.size > LARGE_FILE {
                self.file.sync_all()
            } else {
                Ok(())
            };
            if let Err(error) = flushed.and_then(|()| self.staging.rename(&self.name, &staged)) {
                self.discard();
                return Err(self.root.write_failure(&error));
            }
            Ok(self.file)
        })
        .await
    }

    fn is_correct(&self) -> bool {
        if self.length() != self.version.size {
            return false;
        }
        match &self.check {
            ContentCheck::Hash => self.hash() == self.version.hash,
            ContentCheck::Foreign(identity) => (&self.file)
                .rewind()
                .and_then(|()| identity.matches(&self.file))
                .unwrap_or(false),
            ContentCheck::SizeOnly => true,
        }
    }

    fn mismatch(&self) -> Failure {
        let flaw = if self.is_full() {
            cause!("hash-differs", "its hash differs")
        } else {
            cause!("content-shorter", "it is shorter")
        };
        Failure::Transient(cause!(
            "not-the-announced-file",
            "what came is not the announced file: {flaw}",
            flaw
        ))
    }

    /// Starts again with a new, empty file. The old one is not truncated, because it may once have
    /// been a user's file, with links to it elsewhere.
    fn restart(&mut self) -> io::Result<()> {
        self.staging.discard(&self.name)?;
        self.file = self.staging.open_work_file(&self.name)?;
        self.hasher.reset();
        Ok(())
    }

    /// Removes the work file.
    pub(crate) fn discard(&self) {
        // If this fails, the next try finds that the file is wrong, and starts again.
        let _ = self.staging.discard(&self.name);
    }

    fn length(&self) -> u64 {
        self.hasher.count()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.length() >= self.version.size
    }

    /// The hash of the bytes so far.
    pub(crate) fn hash(&self) -> Hash {
        self.hasher.finalize().into()
    }

    pub(crate) fn hasher(&self) -> Box<blake3::Hasher> {
        self.hasher.clone()
    }
}
