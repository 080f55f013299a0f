//! The [`FileSink`] trait, and the values that pass through it.

use std::fs::File;
use std::io;

use anyhow::Result;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use towpath_platform::FileStamp;
use towpath_runtime::Failure;
use towpath_store::Job;
use towpath_wire::{Cause, Hash, RelPath, Version};

use crate::fetch::delta::DeltaBases;
use crate::fetch::fetcher::ContentStream;
use crate::state::file_records::{FileRecord, SavedFile};
use crate::state::file_task::FileTask;

/// The destination of one feed of files.
///
/// A file goes through three steps: [`receive`](Self::receive) unless its content came inline,
/// [`stage`](Self::stage), and [`commit`](StagedChanges::commit). The caller stores the list of
/// staged files, its intent, before it commits. It records the outcomes afterwards.
///
/// - **Whole or absent.** A reader of the destination sees no new content before `commit`, and
///   never a part of a version.
/// - **Durable.** When `commit` reports a change as done, no crash can undo it. Receipts rely on
///   that.
/// - **Repeatable.** After a crash any change may be made again, and that must do no harm.
/// - **Not destructive.** A sink removes or replaces only what [`SinkChange::saved`] shows to be
///   the feed's own. Any other file is kept, or the change is refused.
/// - **Independent.** One change that fails does not fail the others of its round.
/// - **Concurrency.** A feed stages, commits and expires one round at a time. All other methods may
///   run at any time, and `receive` for many files at once, though never twice for one content.
/// - **Cancellation.** Any future may be dropped. What that leaves behind is out of sight, and
///   [`clean_up`](Self::clean_up) removes it.
#[async_trait]
pub(crate) trait FileSink: Send + Sync {
    fn capabilities(&self) -> SinkCapabilities;

    /// What `towpath status` and error messages call the destination. It has no secret in it.
    fn location(&self) -> String;

    /// Gets the content of `version` ready for `task`, out of sight, and checks it. The sink reads
    /// from `source` only what it does not have already. Returns the operation to stage.
    async fn receive(
        &self,
        task: &FileTask,
        version: Version,
        source: &dyn ContentSource,
    ) -> Result<SinkOperation, Failure>;

    /// Does all the work of a round that does not change which content a name has. There is at
    /// most one change for each path. Failures are reported by [`StagedChanges::commit`].
    async fn stage(&self, changes: Vec<(SinkChange, SinkOperation)>) -> Box<dyn StagedChanges>;

    /// Returns those files of an interrupted round that reached their names, with their stamps.
    async fn find_committed(&self, intent: Vec<FileTask>) -> Result<Vec<(FileTask, FileStamp)>>;

    /// Returns, in order, the hash of what the destination has at each path. `None` means missing
    /// or unreadable. A file whose attributes were changed gets a hash that no content has.
    async fn inspect(&self, files: Vec<FileToInspect>) -> Vec<Option<Hash>>;

    /// Fails while the destination is out of reach, when every file would seem to be missing.
    async fn check_available(&self) -> io::Result<()>;

    /// Looks for what `towpath status` should say about the destination.
    async fn health(&self) -> SinkHealth;

    /// Removes the files of these records, unless they were changed in the destination. Returns
    /// the records that need no further attempt, and the error of any other.
    async fn expire(&self, records: Vec<FileRecord>) -> (Vec<FileRecord>, io::Result<()>);

    /// Removes the versions that `keep_versions` kept, and that were replaced before `horizon`.
    async fn expire_kept_versions(&self, horizon: DateTime<Utc>) -> io::Result<()>;

    /// Frees what `receive` has stored for these downloads. Failures are left to `clean_up`.
    async fn abandon(&self, downloads: Vec<AbandonedDownload>);

    /// Removes work files that nothing needs any more. Returns whether some remain for later.
    async fn clean_up(&self, activity: FeedActivity) -> bool;
}

/// A round that has been staged. Dropping it leaves every name with the content that it had.
#[async_trait]
pub(crate) trait StagedChanges: Send {
    /// Makes the changes visible and durable, in order, and returns each with its outcome.
    ///
    /// An error of the whole means that some changes may be visible without being durable. The
    /// caller treats that as a crash, and recovers through [`FileSink::find_committed`].
    async fn commit(self: Box<Self>) -> Result<SinkResults>;
}

/// Where [`FileSink::receive`] gets the bytes that it lacks.
#[async_trait]
pub(crate) trait ContentSource: Send + Sync {
    /// Streams the content from `offset` to its end. A sink that has similar files passes them as
    /// `bases`, and the source may then fetch only what differs from them.
    async fn open(&self, offset: u64, bases: DeltaBases) -> Result<ContentStream, Failure>;
}

/// What a kind of destination can do.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(test),
    expect(
        dead_code,
        reason = "the only sink can do all, so feeds read only `local_reuse`"
    )
)]
pub(crate) struct SinkCapabilities {
    /// A new version replaces the old one in one step, with no moment in which the name is free.
    pub(crate) atomic_rename: bool,
    /// A file gets the mtime of its source.
    pub(crate) mtime: bool,
    /// [`SinkOperation::Remove`] is supported.
    pub(crate) delete: bool,
    /// Content in the destination can serve for another path, as in [`SinkOperation::Link`].
    pub(crate) local_reuse: bool,
}

/// One change of one path.
pub(crate) struct SinkChange {
    pub(crate) task: FileTask,
    /// The job that this change ends, if it came from one. A sink only hands it back.
    pub(crate) job: Option<Job<FileTask>>,
    /// What the feed last saved at the path.
    pub(crate) saved: Option<SavedFile>,
    /// For a removal: the path that was saved as a link to this one, so that this is a rename.
    pub(crate) renamed_to: Option<RelPath>,
}

impl SinkChange {
    pub(crate) fn new(
        task: FileTask,
        job: Option<Job<FileTask>>,
        saved: Option<SavedFile>,
    ) -> Self {
        Self {
            task,
            job,
            saved,
            renamed_to: None,
        }
    }

    pub(crate) fn path(&self) -> &RelPath {
        self.task.path()
    }

    /// Whether the saved file was unfinished at its source.
    pub(crate) fn was_growing(&self) -> bool {
        self.saved.is_some_and(|saved| saved.growing)
    }

    /// Whether this brings a finished version, or the removal, of a file that was saved as growing.
    pub(crate) fn ends_growth(&self) -> bool {
        self.was_growing() && !self.task.is_growing()
    }

    /// Whether the feed has saved this version here before, as it has in a repair.
    pub(crate) fn is_repeat(&self, version: &Version) -> bool {
        self.saved.is_some_and(|saved| saved.version == *version) && !self.ends_growth()
    }
}

/// How a [`SinkChange`] is to be made.
pub(crate) enum SinkOperation {
    /// Write the content that is in the task's item.
    Write,
    /// Put this work file in place. Its content has been received and checked.
    Place(File),
    /// The same for a foreign file, whose content has turned out to be this version.
    PlaceHashed(Version, File),
    /// This file is at the path already, and has the right content.
    Adopt(File),
    /// Another path was saved with this very version.
    Link(LinkSource),
    /// The file was put in place before a crash, and only needs to be made durable.
    Recover(FileStamp),
    /// Change only the permission bits.
    SetAttributes,
    Remove,
}

/// A saved file that a new name is to be linked to.
pub(crate) struct LinkSource {
    pub(crate) path: RelPath,
    pub(crate) saved: SavedFile,
}

/// What a committed change has done.
#[derive(Debug)]
pub(crate) enum SinkOutcome {
    Saved(FileStamp),
    /// The file is among the kept versions, because another subscription's newer file has the name.
    SetAside,
    /// The destination was right already.
    AlreadyPresent(FileStamp),
    /// No content was written. The stamp is the file's new one, if the file is still in place.
    AttributesSet(Option<FileStamp>),
    Removed,
    /// There was nothing to remove.
    Absent,
    /// The file is not the feed's to remove, for this reason.
    NotRemoved(Cause),
}

pub(crate) type SinkResults = Vec<(SinkChange, Result<SinkOutcome, Failure>)>;

pub(crate) struct FileToInspect {
    pub(crate) path: RelPath,
    pub(crate) saved: SavedFile,
    /// Read the content even if the file's stamp is as it was saved.
    pub(crate) must_read: bool,
}

/// The state of a destination, for `towpath status`.
#[derive(Clone, Default)]
pub(crate) struct SinkHealth {
    /// Why nothing can be written.
    pub(crate) unavailable: Option<Cause>,
    pub(crate) problems: Vec<Cause>,
    pub(crate) notes: Vec<Cause>,
    /// The files that were set aside, and whose names have become free.
    pub(crate) vacant: Vec<RelPath>,
}

pub(crate) struct AbandonedDownload {
    pub(crate) task: FileTask,
    /// Another version of the same path takes its place.
    pub(crate) is_replaced: bool,
}

/// What [`FileSink::clean_up`] must know of the feed, to see which work files are still of use.
#[derive(Clone, Copy)]
pub(crate) struct FeedActivity {
    /// No download is running or waiting, and no rename is under way.
    pub(crate) is_idle: bool,
    /// When the oldest download that has not failed was queued, in milliseconds since 1970.
    pub(crate) oldest_untried: Option<i64>,
}
