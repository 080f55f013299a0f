//! The first half of a change: writes the work file, and keeps any file that will be displaced.
//!
//! No name gets another content here. What is left for `commit` to do is a [`FinalStep`].

use std::fs::File;
use std::io::{self, Write};

use towpath_fs::{Staging, set_attributes};
use towpath_platform::{FileStamp, FileStat};
use towpath_wire::{RelPath, Version, cause};

use super::inspect::{has_mtime_of, is_as_saved, open_if_identical};
use super::kept_versions::keep_previous;
use super::ownership::{ExistingFile, FileOwner, owner_of};
use super::root::FolderRoot;
use super::version_store::{KeepReason, KeptVersions};
use super::work_files;
use super::writer_tag::tag_writer;
use crate::sink::file_sink::{LinkSource, SinkChange, SinkOperation, SinkOutcome};

/// What is left of a change once everything that it needs is on disk.
pub(crate) enum FinalStep {
    /// Rename the work file into place, over this file if there is one.
    Rename(Option<FileStat>),
    /// Move this file into the rename cache.
    Withdraw(FileStat),
    /// Remove the name. The file is expected to live on under this other name.
    Unlink(RelPath),
    /// The work file has been set aside, and gets no name.
    StayAside,
    Done(SinkOutcome),
}

/// Stages one change. What it writes is durable after [`Staging::flush_files`].
pub(crate) fn stage_change(
    root: &FolderRoot,
    staging: &mut Staging,
    change: &SinkChange,
    operation: SinkOperation,
) -> io::Result<FinalStep> {
    match (change.task.item.version(), &change.renamed_to) {
        (Some(version), _) => PutStager {
            root,
            staging,
            change,
            version,
        }
        .stage(operation),
        (None, Some(new_name)) => Ok(FinalStep::Unlink(new_name.clone())),
        (None, None) => stage_removal(root, staging, change),
    }
}

/// Decides whether the file may be removed, and keeps it if `keep_versions` asks for that.
pub(crate) fn stage_removal(
    root: &FolderRoot,
    staging: &mut Staging,
    change: &SinkChange,
) -> io::Result<FinalStep> {
    let path = change.path();
    let Some(stat) = staging.tree.stat(path)? else {
        return Ok(FinalStep::Done(SinkOutcome::Absent));
    };
    let intact = change
        .saved
        .filter(|saved| is_as_saved(&mut staging.tree, path, saved));
    let Some(saved) = intact else {
        let why = cause!(
            "kept-as-changed",
            "it was changed here, so it is not removed"
        );
        return Ok(FinalStep::Done(SinkOutcome::NotRemoved(why)));
    };
    if root.neighbours.still_want(path, &saved.version.hash)? {
        let why = cause!(
            "kept-for-other-subscription",
            "another subscription has it too, so it is not removed"
        );
        return Ok(FinalStep::Done(SinkOutcome::NotRemoved(why)));
    }
    keep_previous(root, staging, path)?;
    Ok(FinalStep::Withdraw(stat))
}

/// Stages a change that gives its path a version.
struct PutStager<'a> {
    root: &'a FolderRoot,
    staging: &'a mut Staging,
    change: &'a SinkChange,
    version: Version,
}

impl PutStager<'_> {
    fn stage(mut self, operation: SinkOperation) -> io::Result<FinalStep> {
        let path = self.change.path();
        // A download has looked at the path already. These two operations had no download.
        if matches!(operation, SinkOperation::Write | SinkOperation::Link(_))
            && let Some((file, stat)) = open_if_identical(
                &mut self.staging.tree,
                path,
                &self.version,
                self.change.saved,
            )
            && stat.version(self.version.hash) == self.version
        {
            return self.adopt(file).map(FinalStep::Done);
        }
        let file = match operation {
            SinkOperation::Write => self.write_inline_content()?,
            SinkOperation::Place(file) | SinkOperation::PlaceHashed(_, file) => file,
            SinkOperation::Link(source) => {
                tag_writer(
                    &self.link(&source)?,
                    path,
                    &self.version.hash,
                    &self.root.writer,
                );
                return self.resolve_name();
            }
            SinkOperation::Adopt(file) => return self.adopt(file).map(FinalStep::Done),
            SinkOperation::Recover(stamp) => {
                self.staging.mark_changed(path.parent());
                return Ok(FinalStep::Done(SinkOutcome::Saved(stamp)));
            }
            SinkOperation::SetAttributes | SinkOperation::Remove => {
                let stamp = self.set_attributes_if_intact()?;
                return Ok(FinalStep::Done(SinkOutcome::AttributesSet(stamp)));
            }
        };
        tag_writer(&file, path, &self.version.hash, &self.root.writer);
        set_attributes(&file, &self.version)?;
        self.staging.flush_later(file)?;
        self.resolve_name()
    }

    fn work_file(&self) -> String {
        work_files::staged(&self.change.task)
    }

    fn write_inline_content(&mut self) -> io::Result<File> {
        let content = self
            .change
            .task
            .item
            .put()
            .and_then(|put| put.content.as_deref());
        let name = self.work_file();
        let mut file = self.staging.create_work_file(&name)?;
        file.write_all(content.unwrap_or_default())?;
        Ok(file)
    }

    /// Makes the work file a hard link to `source`, if that is still as it was saved.
    fn link(&mut self, source: &LinkSource) -> io::Result<File> {
        let LinkSource { path, saved } = source;
        let is_intact = is_as_saved(&mut self.staging.tree, path, saved);
        let name = self.work_file();
        self.staging.discard(&name)?;
        if is_intact {
            self.staging.link_from_tree(path, &name)?;
            let (file, stat) = self.staging.read(&name)?;
            if has_mtime_of(&stat, &saved.version) && stat.stamp.mode == saved.stamp.mode {
                return Ok(file);
            }
            self.staging.discard(&name)?;
        }
        Err(io::Error::other(cause!(
            "twin-changed",
            "its twin was changed here"
        )))
    }

    /// Decides whether the new file or the existing one gets the name, and keeps the other.
    fn resolve_name(&mut self) -> io::Result<FinalStep> {
        let path = self.change.path();
        let existing =
            ExistingFile::at(self.root, &mut self.staging.tree, path, self.change.saved)?;
        let Some(existing) = existing else {
            return Ok(FinalStep::Rename(None));
        };
        if existing.owner != FileOwner::ThisFeed {
            self.root.neighbours.require_no_hook_calls(path)?;
        }
        if existing.hash == Some(self.version.hash) {
            if let FileOwner::OtherSubscription(_) = existing.owner {
                let name = self.work_file();
                self.staging.discard(&name)?;
                return Ok(FinalStep::Done(self.shared_with_other(existing.stat.stamp)));
            }
        } else if existing.outranks(&self.version) {
            self.set_aside()?;
            return Ok(FinalStep::StayAside);
        } else {
            self.keep_displaced(&existing)?;
        }
        Ok(FinalStep::Rename(Some(existing.stat)))
    }

    /// Sets the new file aside, unless an earlier change has set this very version aside.
    fn set_aside(&mut self) -> io::Result<()> {
        let path = self.change.path();
        let reason = KeepReason::Clash(self.root.writer.clone());
        let mut aside = KeptVersions::create(&self.staging.tree, reason)?;
        let is_there = self.change.is_repeat(&self.version)
            && aside
                .with_content(path, self.version.size, &self.version.hash)?
                .is_some();
        if !is_there {
            let name = self.work_file();
            aside.keep_work_file(self.staging, &name, path)?;
        }
        Ok(())
    }

    fn keep_displaced(&mut self, existing: &ExistingFile) -> io::Result<()> {
        let path = self.change.path();
        let task = &self.change.task;
        let is_own = existing.owner == FileOwner::ThisFeed;
        let was_growing = self.change.was_growing();
        let is_appended = task.item.put().is_some_and(|put| put.appended);
        let is_prefix_of_new = is_own && was_growing && is_appended;
        if !is_prefix_of_new {
            existing.keep(self.root, self.staging, path)?;
        }
        // A rewrite may never be finished, so its first part must not destroy the only whole copy.
        let begins_rewrite = is_own && !was_growing && !is_appended && task.is_growing();
        if begins_rewrite && self.root.settings.keep_versions == 0 {
            KeptVersions::create(&self.staging.tree, KeepReason::Finished)?
                .keep(self.staging, path)?;
        }
        Ok(())
    }

    /// Takes the file at the path, which has the right content, as the saved one.
    fn adopt(&mut self, file: File) -> io::Result<SinkOutcome> {
        let path = self.change.path();
        let hash = self.version.hash;
        let stat = FileStat::of(&file)?;
        // At the end of growth the mtime is set even if it is right. That shows a relay's share
        // that the file is finished.
        let outcome = if stat.version(hash) == self.version && !self.change.ends_growth() {
            SinkOutcome::AlreadyPresent(stat.stamp)
        } else if let FileOwner::OtherSubscription(_) =
            owner_of(self.root, &self.staging.tree, &file, path, &hash)?
        {
            self.shared_with_other(stat.stamp)
        } else {
            set_attributes(&file, &self.version)?;
            SinkOutcome::Saved(FileStat::of(&file)?.stamp)
        };
        self.staging.mark_changed(path.parent());
        self.staging.flush_later(file)?;
        Ok(outcome)
    }

    /// The outcome when another subscription's file has the same content. That file is left as it
    /// is, or each of the two would go on giving it its own mtime for ever.
    fn shared_with_other(&self, stamp: FileStamp) -> SinkOutcome {
        if self.change.is_repeat(&self.version) {
            SinkOutcome::AlreadyPresent(stamp)
        } else {
            SinkOutcome::Saved(stamp)
        }
    }

    /// Returns the file's new stamp, or `None` if the file was changed or taken away here.
    fn set_attributes_if_intact(&mut self) -> io::Result<Option<FileStamp>> {
        let path = self.change.path();
        let tree = &mut self.staging.tree;
        if !self
            .change
            .saved
            .is_some_and(|saved| is_as_saved(tree, path, &saved))
        {
            return Ok(None);
        }
        let Ok((file, _)) = tree.open_file(path) else {
            return Ok(None);
        };
        set_attributes(&file, &self.version)?;
        Ok(Some(FileStat::of(&file)?.stamp))
    }
}
