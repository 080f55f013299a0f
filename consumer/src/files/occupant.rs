//! Whose file has a name that the feed is about to take, and how that file is kept. All of it blocks.
//!
//! A file that was written or changed in the destination makes way, and is kept for good. Of the files of
//! two subscriptions, the one with the later mtime has the name. Of the other subscription's, the latest
//! version is kept.

use std::{
    fs::File,
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use tokio::runtime::Handle;
use towpath_config::Mode;
use towpath_disk::{Kind, Reason, Staging, Stat, Tree, Versions, hash_file, noted_writer};
use towpath_node::lock;
use towpath_wire::{Hash, RelPath, Version, cause};

use super::{FileFeed, records::SavedFile};

/// The node's running feeds of files, so that each can find those that write in its folder too.
#[derive(Default)]
pub(crate) struct FolderWriters(Mutex<Vec<Weak<FileFeed>>>);

pub(super) struct ExistingFile {
    pub(super) stat: Stat,
    /// `None` if it cannot be read, or is being written.
    pub(super) hash: Option<Hash>,
    pub(super) owner: FileOwner,
}

#[derive(Debug, PartialEq)]
pub(super) enum FileOwner {
    ThisFeed,
    /// A person or program at the destination.
    Local,
    /// Another subscription, with its [`FileFeed::writer`] if that is known.
    OtherSubscription(Option<String>),
}

impl FolderWriters {
    pub(super) fn add(&self, feed: &Arc<FileFeed>) {
        let mut feeds = lock(&self.0);
        feeds.retain(|feed| feed.strong_count() > 0);
        feeds.push(Arc::downgrade(feed));
    }
}

impl ExistingFile {
    /// `None` if no file or symlink is at `path`. It is read unless `saved` shows that it is untouched.
    pub(super) fn at(
        feed: &FileFeed,
        tree: &mut Tree,
        path: &RelPath,
        saved: Option<SavedFile>,
    ) -> io::Result<Option<Self>> {
        let Some(stat) = tree.stat(path)?.filter(|stat| stat.kind != Kind::Folder) else {
            return Ok(None);
        };
        if stat.kind == Kind::Special {
            return Err(io::Error::other(cause!(
                "special-file-in-the-way",
                "a pipe, socket or device with that name is in the way; move it"
            )));
        }
        let saved_hash = saved.map(|saved| saved.version.hash);
        if saved.is_some_and(|saved| saved.stamp == stat.stamp) {
            return Ok(Some(Self {
                stat,
                hash: saved_hash,
                owner: FileOwner::ThisFeed,
            }));
        }
        let read = tree
            .open_file(path)
            .and_then(|(file, _)| Ok((hash_file(&file, &stat)?, file)));
        let Ok((Some(hash), file)) = read else {
            return Ok(Some(Self {
                stat,
                hash: None,
                owner: FileOwner::Local,
            }));
        };
        let owner = match saved_hash == Some(hash) {
            true => FileOwner::ThisFeed,
            false => feed.owner_of(tree, &file, path, &hash)?,
        };
        Ok(Some(Self {
            stat,
            hash: Some(hash),
            owner,
        }))
    }

    /// Whether it keeps its name against this version. A tie goes to the file that is there.
    pub(super) fn outranks(&self, version: &Version) -> bool {
        matches!(self.owner, FileOwner::OtherSubscription(_))
            && self.stat.stamp.modified() >= version.mtime
    }

    /// Keeps it as its owner deserves. That is on disk after [`Staging::flush_files`].
    pub(super) fn keep(
        &self,
        feed: &FileFeed,
        staging: &mut Staging,
        path: &RelPath,
    ) -> io::Result<()> {
        let reason = match &self.owner {
            FileOwner::ThisFeed => return feed.keep_former(staging, path),
            FileOwner::OtherSubscription(Some(writer)) => Reason::Clash(writer.clone()),
            FileOwner::Local | FileOwner::OtherSubscription(None) => Reason::Local,
        };
        let whose = if self.owner == FileOwner::Local {
            "was written or changed here"
        } else {
            "is another subscription's"
        };
        let mut versions = Versions::create(&staging.tree, reason)?;
        let copy = self
            .hash
            .map(|hash| versions.with_content(path, self.stat.stamp.size, &hash));
        if copy.transpose()?.flatten().is_none() {
            versions.keep(staging, path)?;
            tracing::warn!(
                "{}: {path} {whose}, and is replaced; `towpath versions` has it",
                feed.name()
            );
        }
        Ok(())
    }
}

impl FileFeed {
    /// Who wrote this content at `path`, going by all but this feed's own records.
    pub(super) fn owner_of(
        &self,
        tree: &Tree,
        file: &File,
        path: &RelPath,
        hash: &Hash,
    ) -> io::Result<FileOwner> {
        if let Some(rival) = self.neighbour_with(path, hash, false)? {
            return Ok(FileOwner::OtherSubscription(Some(rival.writer.clone())));
        }
        match noted_writer(file, path, hash) {
            Ok(Some(writer)) if writer == self.writer => Ok(FileOwner::ThisFeed),
            Ok(Some(writer)) => {
                let is_of_this_node = writer.ends_with(&format!("@{}", self.common.node.name));
                let still_writes = !is_of_this_node
                    || self
                        .neighbours(path)
                        .iter()
                        .any(|(other, _)| other.writer == writer);
                Ok(if still_writes {
                    FileOwner::OtherSubscription(Some(writer))
                } else {
                    FileOwner::Local
                })
            }
            // Where files bear no notes, another node shows itself by putting a displaced file back.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let size = Stat::of(file)?.stamp.size;
                let copy = Versions::of(tree, Reason::Local)?
                    .map(|mut kept| kept.with_content(path, size, hash));
                Ok(if copy.transpose()?.flatten().is_some() {
                    FileOwner::OtherSubscription(None)
                } else {
                    FileOwner::Local
                })
            }
            _ => Ok(FileOwner::Local),
        }
    }

    /// The other feeds that can write the file at `path`, each with its own path for that file.
    fn neighbours(&self, path: &RelPath) -> Vec<(Arc<Self>, RelPath)> {
        let file = self.real_folder.join(path.as_path());
        let as_seen_by = |other: Arc<Self>| {
            let path = file
                .strip_prefix(&other.real_folder)
                .ok()
                .filter(|_| other.writer != self.writer)?;
            Some((
                other,
                RelPath::new(path.as_os_str().as_encoded_bytes()).ok()?,
            ))
        };
        lock(&self.common.neighbours.0)
            .iter()
            .filter_map(Weak::upgrade)
            .filter_map(as_seen_by)
            .collect()
    }

    /// Another feed of this node that has saved this content at the same place. With `wants_it`, that must
    /// be a collector, or a mirror whose producer still has the content.
    pub(super) fn neighbour_with(
        &self,
        path: &RelPath,
        hash: &Hash,
        wants_it: bool,
    ) -> io::Result<Option<Arc<Self>>> {
        for (other, path) in self.neighbours(path) {
            let records = Handle::current()
                .block_on(other.records.get([&path]))
                .map_err(io::Error::other)?;
            let is_collector = other.common.settings.mode == Mode::Collect;
            let has_it = records.get(&path).is_some_and(|record| {
                record
                    .saved
                    .is_some_and(|saved| saved.version.hash == *hash && !saved.expired)
                    && (!wants_it || is_collector || record.listed == Some(*hash))
            });
            if has_it {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    /// Fails with `WouldBlock` while another feed's `on_saved` has yet to get through with the file at
    /// `path`. That program might take this feed's file away in its place.
    pub(super) fn require_no_calls_of_neighbours(&self, path: &RelPath) -> io::Result<()> {
        for (other, path) in self.neighbours(path) {
            let calls = Handle::current().block_on(other.hook_calls.with_keys([path.key()]));
            if calls
                .map_err(io::Error::other)?
                .iter()
                .any(|call| !call.parked)
            {
                let why = cause!(
                    "waits-for-other-on-saved",
                    "it waits until on_saved of another subscription has taken its own file of that name"
                );
                return Err(io::Error::new(ErrorKind::WouldBlock, why));
            }
        }
        Ok(())
    }

    /// Keeps the file at `path` if `keep_versions` asks for that.
    pub(super) fn keep_former(&self, staging: &mut Staging, path: &RelPath) -> io::Result<()> {
        if self.into.keep_versions == 0 {
            return Ok(());
        }
        let mut former = Versions::create(&staging.tree, Reason::Former)?;
        former.keep(staging, path)?;
        former.trim(path, self.into.keep_versions)
    }

    /// This feed's files whose names another subscription has.
    pub(super) fn set_aside(&self, tree: &Tree) -> io::Result<Option<Versions>> {
        Versions::of(tree, Reason::Clash(self.writer.clone()))
    }

    /// Lets go of what was set aside for `path`, but for the newest `count`. They become former versions.
    pub(super) fn release_set_aside(
        &self,
        staging: &mut Staging,
        aside: &mut Versions,
        path: &RelPath,
        count: usize,
    ) -> io::Result<()> {
        for kept in aside.of_file(path)?.iter().skip(count).rev() {
            if self.into.keep_versions > 0 {
                let mut former = Versions::create(&staging.tree, Reason::Former)?;
                former.keep_from(staging, aside, kept)?;
                staging.flush_files()?;
                former.trim(path, self.into.keep_versions)?;
            }
            aside.forget(kept)?;
        }
        Ok(())
    }

    /// Where the file that this feed saved for `path` is: under that name, unless it is set aside.
    pub(super) fn locate(&self, path: &RelPath) -> io::Result<PathBuf> {
        let aside = self
            .guard
            .existing()?
            .map(|tree| self.set_aside(&tree))
            .transpose()?
            .flatten();
        if let Some(mut aside) = aside
            && let Some(kept) = aside.of_file(path)?.first()
        {
            return Ok(self.folder.join(aside.path_of(kept)));
        }
        Ok(self.folder.join(path.as_path()))
    }
}
