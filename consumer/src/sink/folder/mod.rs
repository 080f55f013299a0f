//! A local folder as a [`FileSink`].
//!
//! A file is written in a hidden work folder, checked, flushed, and only then renamed into place.
//! Its way leads through [`receive`] (with [`partial`] and [`append`]), [`stage`] and [`commit`].
//!
//! - [`root`] is the folder with its settings, which every other module here is given.
//! - [`ownership`], [`neighbours`] and [`kept_versions`] protect files that others have written.
//!   [`writer_tag`] tells whose a file is, and [`version_store`] holds those that have lost their name.
//! - [`inspect`], [`unrecorded`] and [`health`] look at the folder and change nothing.
//! - [`expire`], [`work_files`], [`hard_links`] and [`subfolders`] do the housekeeping.
//!
//! A function in these modules that is not `async` blocks on the disk, unless it only computes.

mod append;
mod append_cache;
mod commit;
mod expire;
pub(crate) mod hard_links;
mod health;
pub(crate) mod inspect;
pub(crate) mod kept_versions;
pub(crate) mod neighbours;
mod ownership;
mod partial;
mod receive;
pub(crate) mod root;
mod stage;
pub(crate) mod subfolders;
pub(crate) mod unrecorded;
pub(crate) mod version_store;
pub(crate) mod work_files;
mod writer_tag;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use towpath_platform::FileStamp;
use towpath_runtime::Failure;
use towpath_wire::{Hash, Version};

use self::commit::StagedFolderChanges;
use self::root::FolderRoot;
use super::file_sink::{
    AbandonedDownload, ContentSource, FeedActivity, FileSink, FileToInspect, SinkCapabilities,
    SinkChange, SinkHealth, SinkOperation, StagedChanges,
};
use crate::state::file_records::FileRecord;
use crate::state::file_task::FileTask;

pub(crate) struct FolderSink {
    root: Arc<FolderRoot>,
}

impl FolderSink {
    pub(crate) fn new(root: Arc<FolderRoot>) -> Self {
        Self { root }
    }
}

#[async_trait]
impl FileSink for FolderSink {
    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities {
            atomic_rename: true,
            mtime: true,
            delete: true,
            local_reuse: true,
        }
    }

    fn location(&self) -> String {
        self.root.path.display().to_string()
    }

    async fn receive(
        &self,
        task: &FileTask,
        version: Version,
        source: &dyn ContentSource,
    ) -> Result<SinkOperation, Failure> {
        receive::receive(&self.root, task, version, source).await
    }

    async fn stage(&self, changes: Vec<(SinkChange, SinkOperation)>) -> Box<dyn StagedChanges> {
        Box::new(
            self.root
                .writing(|root| StagedFolderChanges::stage(root, changes))
                .await,
        )
    }

    async fn find_committed(&self, intent: Vec<FileTask>) -> Result<Vec<(FileTask, FileStamp)>> {
        Ok(self
            .root
            .writing(|root| inspect::find_committed(root, intent))
            .await?)
    }

    async fn inspect(&self, files: Vec<FileToInspect>) -> Vec<Option<Hash>> {
        self.root
            .blocking(move |root| inspect::hashes(root, &files))
            .await
    }

    async fn check_available(&self) -> io::Result<()> {
        self.root.check_disks().await
    }

    async fn health(&self) -> SinkHealth {
        self.root.writing(|root| health::check(root)).await
    }

    async fn expire(&self, records: Vec<FileRecord>) -> (Vec<FileRecord>, io::Result<()>) {
        self.root
            .writing(|root| expire::remove_files(root, records))
            .await
    }

    async fn expire_kept_versions(&self, horizon: DateTime<Utc>) -> io::Result<()> {
        self.root
            .writing(move |root| expire::remove_kept_versions(root, horizon))
            .await
    }

    async fn abandon(&self, downloads: Vec<AbandonedDownload>) {
        // What this fails to remove goes when the feed is next idle.
        let _ = self
            .root
            .writing(move |root| work_files::abandon(root, &downloads))
            .await;
    }

    async fn clean_up(&self, activity: FeedActivity) -> bool {
        work_files::clean_up(&self.root, activity).await
    }
}
