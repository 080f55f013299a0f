//! Finds out who wrote the file that has a name which the feed is about to take, and keeps it.
//!
//! A file that was written or changed in the destination loses the name, and is kept for good.
//! Between two subscriptions, the file with the later mtime has the name, and the latest version
//! of the other is kept.

use std::fs::File;
use std::io::{self, ErrorKind};

use towpath_fs::{Staging, Tree, hash_file};
use towpath_platform::{FileKind, FileStat};
use towpath_wire::{Hash, RelPath, Version, cause};

use super::kept_versions::keep_previous;
use super::root::FolderRoot;
use super::version_store::{KeepReason, KeptVersions};
use super::writer_tag::tagged_writer;
use crate::state::file_records::SavedFile;

/// The file or symlink that has a name now.
pub(crate) struct ExistingFile {
    pub(crate) stat: FileStat,
    /// `None` if it cannot be read, or is being written.
    pub(crate) hash: Option<Hash>,
    pub(crate) owner: FileOwner,
}

#[derive(Debug, PartialEq)]
pub(crate) enum FileOwner {
    ThisFeed,
    /// A person or a program at the destination.
    Local,
    /// With its [`FolderRoot::writer`], if that is known.
    OtherSubscription(Option<String>),
}

impl ExistingFile {
    /// `None` if nothing, or a folder, is at `path`. Reads the file unless its stamp is as `saved`.
    pub(crate) fn at(
        root: &FolderRoot,
        tree: &mut Tree,
        path: &RelPath,
        saved: Option<SavedFile>,
    ) -> io::Result<Option<Self>> {
        let Some(stat) = tree
            .stat(path)?
            .filter(|stat| stat.kind != FileKind::Folder)
        else {
            return Ok(None);
        };
        if stat.kind == FileKind::Special {
            return Err(io::Error::other(cause!(
                "special-file-in-the-way",
                "a pipe, socket or device with that name is in the way; move it"
            )));
        }
        let found = |hash, owner| Ok(Some(Self { stat, hash, owner }));
        let saved_hash = saved.map(|saved| saved.version.hash);
        if saved.is_some_and(|saved| saved.stamp == stat.stamp) {
            return found(saved_hash, FileOwner::ThisFeed);
        }
        let read = tree
            .open_file(path)
            .and_then(|(file, _)| Ok((hash_file(&file, &stat)?, file)));
        let Ok((Some(hash), file)) = read else {
            return found(None, FileOwner::Local);
        };
        if saved_hash == Some(hash) {
            return found(Some(hash), FileOwner::ThisFeed);
        }
        found(Some(hash), owner_of(root, tree, &file, path, &hash)?)
    }

    /// Whether the file keeps its name against this version. In a tie, it does.
    pub(crate) fn outranks(&self, version: &Version) -> bool {
        matches!(self.owner, FileOwner::OtherSubscription(_))
            && self.stat.stamp.modified() >= version.mtime
    }

    /// Keeps the file by the rule for its owner. That is durable after [`Staging::flush_files`].
    pub(crate) fn keep(
        &self,
        root: &FolderRoot,
        staging: &mut Staging,
        path: &RelPath,
    ) -> io::Result<()> {
        let reason = match &self.owner {
            FileOwner::ThisFeed => return keep_previous(root, staging, path),
            FileOwner::OtherSubscription(Some(writer)) => KeepReason::Clash(writer.clone()),
            FileOwner::Local | FileOwner::OtherSubscription(None) => KeepReason::Local,
        };
        let mut versions = KeptVersions::create(&staging.tree, reason)?;
        let is_kept_already = match self.hash {
            Some(hash) => versions
                .with_content(path, self.stat.stamp.size, &hash)?
                .is_some(),
            None => false,
        };
        if !is_kept_already {
            versions.keep(staging, path)?;
            let whose = match self.owner {
                FileOwner::Local => "was written or changed here",
                _ => "is another subscription's",
            };
            tracing::warn!(
                "{}: {path} {whose}, and is replaced; `towpath versions` has it",
                root.feed_name
            );
        }
        Ok(())
    }
}

/// Who wrote this content at `path`, by all evidence except the feed's own records.
pub(crate) fn owner_of(
    root: &FolderRoot,
    tree: &Tree,
    file: &File,
    path: &RelPath,
    hash: &Hash,
) -> io::Result<FileOwner> {
    if let Some(writer) = root.neighbours.writer_of(path, hash)? {
        return Ok(FileOwner::OtherSubscription(Some(writer)));
    }
    match tagged_writer(file, path, hash) {
        Ok(Some(writer)) if writer == root.writer => return Ok(FileOwner::ThisFeed),
        Ok(Some(writer)) => {
            // Only of this node's feeds can it be known that they no longer run.
            let is_of_this_node = writer.ends_with(&format!("@{}", root.node));
            if !is_of_this_node || root.neighbours.includes(&writer, path) {
                return Ok(FileOwner::OtherSubscription(Some(writer)));
            }
        }
        // This filesystem has no extended attributes. A content that was displaced before and is
        // back again must have been put back by another node.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let size = FileStat::of(file)?.stamp.size;
            if let Some(mut displaced) = KeptVersions::of(tree, KeepReason::Local)?
                && displaced.with_content(path, size, hash)?.is_some()
            {
                return Ok(FileOwner::OtherSubscription(None));
            }
        }
        _ => {}
    }
    Ok(FileOwner::Local)
}
