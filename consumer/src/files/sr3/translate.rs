//! Makes a feed's own items of Sarracenia's notices.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_wire::{
    Change, Hash, Item, Position, Put, RelPath,
    sr3::{File, Identity},
};

use crate::files::{FileFeed, FileTask, records::FileRecord};

/// What stands in for a file's hash until it is fetched.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::files) struct Sr3Content {
    pub(in crate::files) identity: Option<Identity>,
    pub(in crate::files) is_sized: bool,
    /// What was saved of it before it was renamed.
    pub(in crate::files) former: Option<(RelPath, Hash)>,
}

/// A notice of a file, once its place in the feed's history is known.
pub(super) enum Sr3Update {
    /// `former` is its name before a rename.
    File {
        path: RelPath,
        file: File,
        former: Option<RelPath>,
    },
    Remove(RelPath),
    /// A later change of the path is known.
    Outdated(RelPath, Change),
}

impl Sr3Update {
    pub(super) fn paths(&self) -> impl Iterator<Item = RelPath> {
        let (Self::File { path, .. } | Self::Remove(path) | Self::Outdated(path, _)) = self;
        let former = if let Self::File { former, .. } = self {
            former.clone()
        } else {
            None
        };
        [path.clone()].into_iter().chain(former)
    }
}

#[derive(Default)]
pub(super) struct Sr3Translation {
    pub(super) tasks: Vec<FileTask>,
    /// These only get a receipt.
    pub(super) outdated: Vec<FileTask>,
}

pub(super) struct Sr3Translator<'a> {
    position: &'a mut Position,
    /// As they will be when the tasks so far are taken on.
    records: HashMap<RelPath, FileRecord>,
    translation: Sr3Translation,
}

impl<'a> Sr3Translator<'a> {
    /// `paths` are all that its updates will be about.
    pub(super) async fn new(
        feed: &FileFeed,
        position: &'a mut Position,
        paths: &[RelPath],
    ) -> Result<Self> {
        Ok(Self {
            position,
            records: feed.records.get(paths).await?,
            translation: Sr3Translation::default(),
        })
    }

    pub(super) fn finish(self) -> Sr3Translation {
        self.translation
    }

    pub(super) fn update(&mut self, update: Sr3Update) {
        match update {
            Sr3Update::File { path, file, former } => self.file(path, file, former),
            Sr3Update::Remove(path) => self.add(path, Change::Remove, None),
            Sr3Update::Outdated(path, change) => {
                self.position.seq += 1;
                let item = Item {
                    seq: self.position.seq,
                    path,
                    change,
                };
                let task = FileTask {
                    epoch: self.position.epoch.clone(),
                    pin: None,
                    item,
                    foreign: None,
                    overtakes: false,
                };
                self.translation.outdated.push(task);
            }
        }
    }

    fn file(&mut self, path: RelPath, file: File, former: Option<RelPath>) {
        // sr3 merges the events of one look, and so may announce a newer file of the old name before the rename.
        let is_meant = |record: &&FileRecord| {
            record.listed == Some(file.version.hash)
                || record
                    .saved
                    .is_some_and(|saved| saved.version.mtime <= file.version.mtime)
        };
        let renamed = former
            .and_then(|former| self.records.get(&former))
            .filter(is_meant)
            .cloned();
        let File {
            version,
            is_sized,
            identity,
            url,
            content,
        } = file;
        let unchanged = renamed
            .as_ref()
            .filter(|record| record.listed == Some(version.hash));
        let former =
            unchanged.and_then(|record| Some((record.path.clone(), record.saved?.version.hash)));
        let foreign = content.is_none().then_some(Sr3Content {
            identity,
            is_sized,
            former,
        });
        self.add(
            path,
            Change::Put(Put {
                url: Some(url),
                content,
                ..version.into()
            }),
            foreign,
        );
        if let Some(record) = renamed {
            self.add(record.path, Change::Remove, None);
        }
    }

    /// The notice of a file that is saved gets the number that it had before, and so counts as a repeat.
    pub(super) fn add(&mut self, path: RelPath, change: Change, foreign: Option<Sr3Content>) {
        let (known, mut item) = (
            self.records.get(&path),
            Item {
                seq: 0,
                path: path.clone(),
                change,
            },
        );
        let is_saved = |known: &&FileRecord| {
            let versions = known.saved.zip(item.version());
            versions.is_some_and(|(saved, new)| {
                known.listed == Some(new.hash) && saved.version.mtime == new.mtime
            })
        };
        let repeated = known.filter(|_| foreign.is_some()).filter(is_saved);
        self.position.seq += u64::from(repeated.is_none());
        item.seq = repeated.map_or(self.position.seq, |known| known.seq);
        let task = FileTask {
            epoch: self.position.epoch.clone(),
            pin: None,
            item,
            foreign: foreign.map(Box::new),
            overtakes: false,
        };
        self.records
            .insert(path, FileRecord::announced(&task, known));
        self.translation.tasks.push(task);
    }
}
