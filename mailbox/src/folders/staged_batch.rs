//! Collects the files that enter IN, BAK or ERR together, with one commit.

use std::fs::File;
use std::io::{self, Write};

use chrono::{DateTime, Utc};
use towpath_fs::Staging;
use towpath_platform::FileStat;
use towpath_store::Batch;
use towpath_wire::RelPath;
use towpath_wire::mail::FileName;

use super::placement::FilePlacement;

/// A work file's name, and where the file is to go. The table `mail_staged` stores these pairs.
pub(crate) type StagedFile = (String, FilePlacement);

/// Work files that are about to enter a mail folder. The methods block.
pub(crate) struct StagedBatch {
    pub(crate) staging: Staging,
    /// The subfolder for the files that are added from now on, such as today's folder in BAK.
    pub(crate) subfolder: Option<RelPath>,
    /// Queries that are committed together with the files' names.
    pub(crate) queries: Batch,
    files: Vec<StagedFile>,
    /// The time of the latest placement, in microseconds.
    last_staged_at: i64,
}

impl StagedBatch {
    pub(super) fn new(staging: Staging) -> Self {
        Self {
            staging,
            subfolder: None,
            queries: Batch::default(),
            files: Vec::new(),
            last_staged_at: 0,
        }
    }

    /// Makes a placement whose time no other file of this batch has. Its `mtime` is filled in when
    /// the file is added.
    pub(crate) fn new_placement(&mut self, name: FileName) -> FilePlacement {
        self.last_staged_at = Utc::now().timestamp_micros().max(self.last_staged_at + 1);
        FilePlacement {
            name,
            subfolder: self.subfolder.clone(),
            staged_at: self.last_staged_at,
            mtime: 0,
        }
    }

    /// Adds a new file with these bytes.
    pub(crate) fn add_bytes(&mut self, name: FileName, bytes: &[u8]) -> io::Result<FilePlacement> {
        let placement = self.new_placement(name);
        self.add_with(placement, |mut file| file.write_all(bytes))
    }

    /// Adds a new file that `write` fills.
    pub(crate) fn add_with(
        &mut self,
        placement: FilePlacement,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<FilePlacement> {
        let work_name = uuid::Uuid::new_v4().simple().to_string();
        let file = self.staging.open_public_work_file(&work_name)?;
        if let Err(error) = write(&file) {
            let _ = self.staging.discard(&work_name);
            return Err(error);
        }
        self.add_written(work_name, placement, file)
    }

    /// Adds a work file that this node has written. Its mtime is set to the placement's time, so
    /// that mtimes show the order of arrival. The filesystem's own clock is too coarse for that.
    pub(crate) fn add_written(
        &mut self,
        work_name: String,
        placement: FilePlacement,
        file: File,
    ) -> io::Result<FilePlacement> {
        let staged_at = DateTime::from_timestamp_micros(placement.staged_at).unwrap_or_default();
        file.set_modified(staged_at.into())?;
        let mtime = FileStat::of(&file)?.stamp.mtime;
        self.staging.flush_later(file)?;
        Ok(self.push(work_name, FilePlacement { mtime, ..placement }))
    }

    /// Adds a work file that must keep its mtime, such as a user's file from OUT.
    pub(crate) fn add_unchanged(
        &mut self,
        work_name: String,
        placement: FilePlacement,
    ) -> io::Result<FilePlacement> {
        let mtime = self.staging.stat(&work_name)?.stamp.mtime;
        if let Ok((file, _)) = self.staging.read(&work_name) {
            self.staging.flush_later(file)?;
        }
        Ok(self.push(work_name, FilePlacement { mtime, ..placement }))
    }

    /// Whether a file in the folder or in this batch has the name. If the disk cannot tell, the
    /// name counts as taken.
    pub(crate) fn is_name_taken(&mut self, name: &FileName) -> bool {
        let is_in_batch = self
            .files
            .iter()
            .any(|(_, placement)| placement.name == *name);
        is_in_batch || !matches!(self.staging.tree.stat(name.as_path()), Ok(None))
    }

    /// Returns the queries to commit, and the files to rename after that.
    pub(super) fn into_parts(self) -> (Batch, Vec<StagedFile>) {
        (self.queries, self.files)
    }

    fn push(&mut self, work_name: String, placement: FilePlacement) -> FilePlacement {
        self.files.push((work_name, placement.clone()));
        placement
    }
}
