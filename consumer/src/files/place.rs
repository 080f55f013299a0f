//! The part of a commit that changes the folder. All of it blocks.

use std::{
    fs::File,
    io::{self, Write},
};

use towpath_config::Mode;
use towpath_disk::{
    Kind, Reason, Staging, Stamp, Stat, Tree, Versions, hash_file, is_absent, is_disk_away,
    note_writer, set_attributes,
};
use towpath_store::{Fault, Job};
use towpath_wire::{Cause, Hash, INLINE_LIMIT, RelPath, Version, cause};

use super::{
    FileFeed, FileTask,
    occupant::{ExistingFile, FileOwner},
    records::SavedFile,
    renames::LinkSource,
};

pub(super) struct SinkChange {
    pub(super) task: FileTask,
    /// The job that this step ends, if it came from one.
    pub(super) job: Option<Job<FileTask>>,
    /// What the feed last saved at the path.
    pub(super) saved: Option<SavedFile>,
    /// For a removal: a path that was saved as a link to this one.
    pub(super) renamed_to: Option<RelPath>,
}

pub(super) enum SinkOperation {
    /// The content is in the item.
    Write,
    /// The content is in the task's part, and checked.
    Place(File),
    /// The same for a foreign task, whose content has turned out to be this version.
    PlaceHashed(Version, File),
    /// This file, which is in the folder, has the content.
    Adopt(File),
    /// Another path was saved with this very version.
    Link(LinkSource),
    /// It was put in place before a crash, and not recorded.
    Recover(Stamp),
    SetAttributes,
    Remove,
}

pub(super) enum SinkOutcome {
    Saved(Stamp),
    /// It is saved among the kept versions, since another subscription's newer file has the name.
    SetAside,
    /// The folder was right already.
    AlreadyPresent(Stamp),
    /// With the file's new stamp, if it is still here.
    AttributesSet(Option<Stamp>),
    Removed,
    Absent,
    /// It is not the feed's to remove, for this reason.
    NotRemoved(Cause),
}

/// What is left of a step once all that it needs is on disk.
enum FinalStep {
    /// Over this file, which is kept by now if it must be.
    Rename(Option<Stat>),
    Withdraw(Stat),
    /// The file is expected to live on under this name.
    Unlink(RelPath),
    /// The work file is kept, and gets no name.
    StayAside,
    Nothing(SinkOutcome),
}

pub(super) type SinkResults = Vec<(SinkChange, Result<SinkOutcome, Fault>)>;

/// Steps that lack only their renames.
pub(super) struct StagedFolderChanges {
    steps: Vec<SinkChange>,
    work: io::Result<(Staging, Vec<io::Result<FinalStep>>)>,
}

impl StagedFolderChanges {
    pub(super) fn new(feed: &FileFeed, steps: Vec<(SinkChange, SinkOperation)>) -> Self {
        let (steps, acts): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
        let work = feed.staging().and_then(|mut staging| {
            let next = steps
                .iter()
                .zip(acts)
                .map(|(step, act)| step.stage(feed, &mut staging, act))
                .collect();
            staging.flush_files().map(|()| (staging, next))
        });
        Self { steps, work }
    }

    /// It fails as a whole if files have their names, and those may not be on disk. That is a crash in
    /// all but name, and is recovered from in the same way.
    pub(super) fn finish(self, feed: &FileFeed) -> io::Result<SinkResults> {
        let (mut staging, next) = match self.work {
            Ok(work) => work,
            Err(error) => {
                return Ok(self
                    .steps
                    .into_iter()
                    .map(|step| (step, Err(feed.cannot_write(&error))))
                    .collect());
            }
        };
        let alone = staging.lock_names();
        staging.tree.forget_folders();
        let mut aside = feed.set_aside(&staging.tree)?;
        let mut results = Vec::new();
        for (step, next) in self.steps.into_iter().zip(next) {
            let done = next.and_then(|next| step.finish(feed, &mut staging, next));
            if let (Ok(done), Some(aside)) = (&done, &mut aside) {
                step.release_set_aside(feed, &mut staging, aside, done);
            }
            if done.is_ok() && step.finishes() {
                step.release_finished(feed, &staging);
            }
            results.push((step, done.map_err(|error| feed.cannot_write(&error))));
        }
        drop(alone);
        staging.flush_folders().map(|()| results)
    }
}

impl SinkChange {
    pub(super) fn new(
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

    fn path(&self) -> &RelPath {
        &self.task.item.path
    }

    fn stage(
        &self,
        feed: &FileFeed,
        staging: &mut Staging,
        act: SinkOperation,
    ) -> io::Result<FinalStep> {
        match (self.task.item.version(), &self.renamed_to) {
            (Some(version), _) => self.stage_put(feed, staging, act, &version),
            (None, Some(new_name)) => Ok(FinalStep::Unlink(new_name.clone())),
            (None, None) => self.stage_removal(feed, staging),
        }
    }

    fn stage_put(
        &self,
        feed: &FileFeed,
        staging: &mut Staging,
        act: SinkOperation,
        version: &Version,
    ) -> io::Result<FinalStep> {
        let path = self.path();
        if matches!(act, SinkOperation::Write | SinkOperation::Link(_))
            && let Some((file, stat)) = identical(&mut staging.tree, path, version, self.saved)
            && stat.version(version.hash) == *version
        {
            return self
                .adopt(feed, staging, file, version)
                .map(FinalStep::Nothing);
        }
        let file = match act {
            SinkOperation::Write => {
                let content = self.task.item.put().and_then(|put| put.content.as_deref());
                let mut file = staging.empty_file(&self.task.part())?;
                file.write_all(content.unwrap_or_default())?;
                file
            }
            SinkOperation::Place(file) | SinkOperation::PlaceHashed(_, file) => file,
            SinkOperation::Link(twin) => {
                note_writer(
                    &self.link(staging, &twin)?,
                    path,
                    &version.hash,
                    &feed.writer,
                );
                return self.make_way(feed, staging, version);
            }
            SinkOperation::Adopt(file) => {
                return self
                    .adopt(feed, staging, file, version)
                    .map(FinalStep::Nothing);
            }
            SinkOperation::Recover(stamp) => {
                staging.changed(path.folder());
                return Ok(FinalStep::Nothing(SinkOutcome::Saved(stamp)));
            }
            SinkOperation::SetAttributes | SinkOperation::Remove => {
                return self.retouch(staging, version).map(FinalStep::Nothing);
            }
        };
        note_writer(&file, path, &version.hash, &feed.writer);
        set_attributes(&file, version)?;
        staging.flush_later(file)?;
        self.make_way(feed, staging, version)
    }

    /// Makes the task's part a second name of the twin, if that is still as it was saved.
    fn link(
        &self,
        staging: &mut Staging,
        LinkSource { path, saved }: &LinkSource,
    ) -> io::Result<File> {
        let is_intact = is_as_saved(&mut staging.tree, path, saved);
        let part = self.task.part();
        staging.discard(&part)?;
        if is_intact {
            staging.link_from_tree(path, &part)?;
            let (file, stat) = staging.read(&part)?;
            if has_mtime_of(&stat, &saved.version) && stat.stamp.mode == saved.stamp.mode {
                return Ok(file);
            }
            staging.discard(&part)?;
        }
        Err(io::Error::other(cause!(
            "twin-changed",
            "its twin was changed here"
        )))
    }

    /// Keeps the file that has the name, or else the new one if that must stand back.
    fn make_way(
        &self,
        feed: &FileFeed,
        staging: &mut Staging,
        version: &Version,
    ) -> io::Result<FinalStep> {
        let path = self.path();
        let Some(occupant) = ExistingFile::at(feed, &mut staging.tree, path, self.saved)? else {
            return Ok(FinalStep::Rename(None));
        };
        if occupant.owner != FileOwner::ThisFeed {
            feed.require_no_calls_of_neighbours(path)?;
        }
        if occupant.hash == Some(version.hash) {
            return Ok(match occupant.owner {
                FileOwner::OtherSubscription(_) => {
                    staging.discard(&self.task.part())?;
                    FinalStep::Nothing(self.found_or_saved(occupant.stat.stamp, version))
                }
                _ => FinalStep::Rename(Some(occupant.stat)),
            });
        }
        if occupant.outranks(version) {
            let mut aside = Versions::create(&staging.tree, Reason::Clash(feed.writer.clone()))?;
            if !self.is_repeat(version)
                || aside
                    .with_content(path, version.size, &version.hash)?
                    .is_none()
            {
                aside.keep_work_file(staging, &self.task.part(), path)?;
            }
            return Ok(FinalStep::StayAside);
        }
        // What a growing version had is all in its successor.
        let was_growing = self.saved.is_some_and(|saved| saved.growing);
        let is_appended = self.task.item.put().is_some_and(|put| put.appended);
        let is_own = occupant.owner == FileOwner::ThisFeed;
        if !(is_own && was_growing && is_appended) {
            occupant.keep(feed, staging, path)?;
        }
        // A rewrite may never be finished, so its first part must not destroy the only whole copy.
        if is_own
            && !was_growing
            && !is_appended
            && self.task.is_growing()
            && feed.into.keep_versions == 0
        {
            Versions::create(&staging.tree, Reason::Finished)?.keep(staging, path)?;
        }
        Ok(FinalStep::Rename(Some(occupant.stat)))
    }

    /// Two subscriptions that have one content would each give it their own mtime, for ever. So the
    /// file of another is left as it is.
    fn adopt(
        &self,
        feed: &FileFeed,
        staging: &mut Staging,
        file: File,
        version: &Version,
    ) -> io::Result<SinkOutcome> {
        let stat = Stat::of(&file)?;
        // Setting its mtime again tells a relay's share that a growing file is finished.
        let done = if stat.version(version.hash) == *version && !self.finishes() {
            SinkOutcome::AlreadyPresent(stat.stamp)
        } else if let FileOwner::OtherSubscription(_) =
            feed.owner_of(&staging.tree, &file, self.path(), &version.hash)?
        {
            self.found_or_saved(stat.stamp, version)
        } else {
            set_attributes(&file, version)?;
            SinkOutcome::Saved(Stat::of(&file)?.stamp)
        };
        staging.changed(self.path().folder());
        staging.flush_later(file).map(|()| done)
    }

    /// Whether the feed has saved this version here before, as it has when a verification repairs it.
    fn is_repeat(&self, version: &Version) -> bool {
        self.saved.is_some_and(|saved| saved.version == *version) && !self.finishes()
    }

    /// Whether it brings a finished version, or the removal, of a file that was saved as growing.
    fn finishes(&self) -> bool {
        self.saved.is_some_and(|saved| saved.growing) && !self.task.is_growing()
    }

    fn found_or_saved(&self, stamp: Stamp, version: &Version) -> SinkOutcome {
        if self.is_repeat(version) {
            SinkOutcome::AlreadyPresent(stamp)
        } else {
            SinkOutcome::Saved(stamp)
        }
    }

    fn retouch(&self, staging: &mut Staging, version: &Version) -> io::Result<SinkOutcome> {
        if !self
            .saved
            .is_some_and(|saved| is_as_saved(&mut staging.tree, self.path(), &saved))
        {
            return Ok(SinkOutcome::AttributesSet(None));
        }
        let Ok((file, _)) = staging.tree.open_file(self.path()) else {
            return Ok(SinkOutcome::AttributesSet(None));
        };
        set_attributes(&file, version)?;
        Ok(SinkOutcome::AttributesSet(Some(Stat::of(&file)?.stamp)))
    }

    fn stage_removal(&self, feed: &FileFeed, staging: &mut Staging) -> io::Result<FinalStep> {
        let path = self.path();
        let Some(stat) = staging.tree.stat(path)? else {
            return Ok(FinalStep::Nothing(SinkOutcome::Absent));
        };
        let Some(saved) = self
            .saved
            .filter(|saved| is_as_saved(&mut staging.tree, path, saved))
        else {
            return Ok(FinalStep::Nothing(SinkOutcome::NotRemoved(cause!(
                "kept-as-changed",
                "it was changed here, so it is not removed"
            ))));
        };
        if feed
            .neighbour_with(path, &saved.version.hash, true)?
            .is_some()
        {
            return Ok(FinalStep::Nothing(SinkOutcome::NotRemoved(cause!(
                "kept-for-other-subscription",
                "another subscription has it too, so it is not removed"
            ))));
        }
        feed.keep_former(staging, path)?;
        Ok(FinalStep::Withdraw(stat))
    }

    fn finish(
        &self,
        feed: &FileFeed,
        staging: &mut Staging,
        next: FinalStep,
    ) -> io::Result<SinkOutcome> {
        let path = self.path();
        match next {
            FinalStep::Rename(judged) => {
                self.expect(staging, judged)?;
                // In a rotation, what is replaced here is about to be wanted under another name.
                if let Some(saved) = self.saved.filter(|saved| saved.version.size > INLINE_LIMIT) {
                    let stands_by = judged.is_some_and(|judged| judged.stamp == saved.stamp)
                        && (self.task.item.version()).is_some_and(|new| {
                            feed.slots
                                .appended
                                .wants_standby(path, &new, &saved.version)
                        });
                    let name = if stands_by {
                        self.task.standby()
                    } else {
                        spare(&saved.version.hash)
                    };
                    let _ = staging.link_from_tree(path, &name);
                }
                staging
                    .place(&self.task.part(), path)
                    .map(SinkOutcome::Saved)
            }
            FinalStep::Withdraw(judged) => {
                self.expect(staging, Some(judged))?;
                let hash = self
                    .saved
                    .map(|saved| saved.version.hash)
                    .unwrap_or_default();
                staging
                    .withdraw(path, &spare(&hash))
                    .map(|()| SinkOutcome::Removed)
            }
            FinalStep::Unlink(new_name) => {
                let both = staging.tree.stat(&new_name)?.zip(staging.tree.stat(path)?);
                let is_shared =
                    |saved: SavedFile| feed.neighbour_with(path, &saved.version.hash, true);
                if both.is_some_and(|(new, old)| new == old)
                    && self.saved.map(is_shared).transpose()?.flatten().is_none()
                {
                    staging.tree.remove(path)?;
                    staging.prune(path);
                    return Ok(SinkOutcome::Removed);
                }
                let next = self.stage_removal(feed, staging)?;
                staging.flush_files()?;
                self.finish(feed, staging, next)
            }
            FinalStep::StayAside => {
                staging.discard(&self.task.part())?;
                let is_repeat = self
                    .task
                    .item
                    .version()
                    .is_some_and(|version| self.is_repeat(&version));
                Ok(if is_repeat {
                    SinkOutcome::AttributesSet(None)
                } else {
                    SinkOutcome::SetAside
                })
            }
            FinalStep::Nothing(SinkOutcome::Absent) => {
                staging.prune(path);
                Ok(SinkOutcome::Absent)
            }
            FinalStep::Nothing(done) => Ok(done),
        }
    }

    /// Fails if the path has a file other than the one that was judged while the step was staged.
    fn expect(&self, staging: &mut Staging, judged: Option<Stat>) -> io::Result<()> {
        match staging
            .tree
            .stat(self.path())?
            .filter(|now| now.kind != Kind::Folder)
        {
            Some(now) if judged.is_none_or(|judged| !is_same_file(&now, &judged)) => {
                Err(io::Error::other(cause!(
                    "name-just-written",
                    "someone else has just written to that name"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Lets go of the finished version that was kept while the file grew.
    fn release_finished(&self, feed: &FileFeed, staging: &Staging) {
        let kept = Versions::of(&staging.tree, Reason::Finished);
        if let Err(error) =
            kept.and_then(|kept| kept.map_or(Ok(()), |mut kept| kept.trim(self.path(), 0)))
        {
            tracing::warn!(
                "{}: cannot clear away a kept version of {}: {error}",
                feed.name(),
                self.path()
            );
        }
    }

    /// A file stays aside only for as long as it is the feed's latest word on its path. But one that was
    /// collected and shown to no program stays, since nobody has had it yet.
    fn release_set_aside(
        &self,
        feed: &FileFeed,
        staging: &mut Staging,
        aside: &mut Versions,
        done: &SinkOutcome,
    ) {
        if feed.common.settings.mode == Mode::Collect && feed.into.on_saved.is_none() {
            return;
        }
        let count = usize::from(matches!(
            done,
            SinkOutcome::SetAside | SinkOutcome::AttributesSet(_)
        ));
        if let Err(error) = feed.release_set_aside(staging, aside, self.path(), count) {
            tracing::warn!(
                "{}: cannot clear away a kept version of {}: {error}",
                feed.name(),
                self.path()
            );
        }
    }
}

/// Whether both are one file, and nothing has been written to it in between.
pub(super) fn is_same_file(now: &Stat, before: &Stat) -> bool {
    now.stamp.inode == before.stamp.inode && now.stamp.unwritten_since(&before.stamp)
}

/// Some filesystems round an mtime to two seconds.
pub(super) fn has_mtime_of(stat: &Stat, version: &Version) -> bool {
    (stat.stamp.modified() - version.mtime).num_seconds().abs() <= 2
}

/// Whether the path still has what the feed saved there. A file that anyone has touched is read, since
/// a program can put an mtime back.
pub(super) fn is_as_saved(tree: &mut Tree, path: &RelPath, saved: &SavedFile) -> bool {
    let untouched = |stat: Stat| stat.kind == Kind::File && stat.stamp == saved.stamp;
    !saved.expired
        && (tree.stat(path).ok().flatten().is_some_and(untouched)
            || identical(tree, path, &saved.version, None).is_some())
}

/// The file at `path`, if it has the version's content. It is read unless `saved` shows that it has not.
pub(super) fn identical(
    tree: &mut Tree,
    path: &RelPath,
    version: &Version,
    saved: Option<SavedFile>,
) -> Option<(File, Stat)> {
    let (file, stat) = tree.open_file(path).ok()?;
    let known_to_differ =
        saved.is_some_and(|saved| saved.stamp == stat.stamp && saved.version.hash != version.hash);
    let same = stat.stamp.size == version.size
        && !known_to_differ
        && hash_file(&file, &stat).ok()? == Some(version.hash);
    same.then_some((file, stat))
}

/// The work file into which a content is fetched. A download goes on wherever an earlier one stopped.
pub(super) fn download(hash: &Hash) -> String {
    format!("growing-{}", hash.short())
}

/// The work file in which a content that has lost its name waits a little, in case it gets another.
pub(super) fn spare(hash: &Hash) -> String {
    format!("spare-{}", hash.short())
}

impl FileTask {
    /// The work file that is renamed into place.
    pub(super) fn part(&self) -> String {
        let hash = self
            .item
            .version()
            .map(|version| version.hash)
            .unwrap_or_default();
        // A download that is given up for a notice with the content may still be renaming its own.
        let kind = if self.has_content() { "inline" } else { "part" };
        format!(
            "{kind}-{}-{}",
            Hash::of(self.item.path.as_bytes()).short(),
            hash.short()
        )
    }

    /// The work file with the version before the one in place, of a file that is appended to.
    pub(super) fn standby(&self) -> String {
        format!("standby-{}", Hash::of(self.item.path.as_bytes()).short())
    }

    /// The work file with what had come of an earlier version when this one took its place.
    pub(super) fn remnant(&self) -> String {
        format!("remnant-{}", Hash::of(self.item.path.as_bytes()).short())
    }
}

impl FileFeed {
    pub(super) fn staging(&self) -> io::Result<Staging> {
        Staging::inside(self.guard.open()?, &self.label)
    }

    /// Classes an error of the destination.
    pub(super) fn cannot_write(&self, error: &io::Error) -> Fault {
        if is_disk_away(error) || error.kind() == io::ErrorKind::WouldBlock {
            return Fault::Blocked(error.into());
        }
        let reason = cause!(
            "cannot-write-in-because",
            "cannot write in {path}: {why}",
            path = self.folder.display(),
            why = error
        );
        match error.kind() {
            io::ErrorKind::InvalidFilename => Fault::Park(cause!(
                "name-not-taken",
                "{reason}; this filesystem does not take that name",
                reason
            )),
            io::ErrorKind::PermissionDenied => Fault::Retry(cause!(
                "needs-write-permission",
                "{reason}; let the node's user write there",
                reason
            )),
            _ if is_absent(error) => Fault::Retry(cause!(
                "something-in-the-way",
                "{reason}; move what is in the way",
                reason
            )),
            _ => Fault::Retry(reason),
        }
    }
}
