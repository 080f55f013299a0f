//! Makes a feed's ordinary tasks of Sarracenia's notices, and gives each a sequence number.

use std::collections::HashMap;

use towpath_wire::sr3::Sr3File;
use towpath_wire::{Change, Item, JournalOffset, Put, RelPath, Version};

use crate::state::file_records::FileRecord;
use crate::state::file_task::{FileTask, ForeignContent};

/// The notice of a file, after the feed's history has put it in order.
pub(crate) enum Sr3Update {
    File {
        path: RelPath,
        file: Sr3File,
        old_name: Option<RelPath>,
    },
    Remove(RelPath),
    /// A later change of the path is known.
    Outdated(RelPath, Change),
}

impl Sr3Update {
    /// The paths whose records the translation of this update needs.
    pub(crate) fn paths(&self) -> impl Iterator<Item = RelPath> {
        let (path, old_name) = match self {
            Self::File { path, old_name, .. } => (path, old_name.clone()),
            Self::Remove(path) | Self::Outdated(path, _) => (path, None),
        };
        [path.clone()].into_iter().chain(old_name)
    }
}

#[derive(Default)]
pub(crate) struct Sr3Translation {
    pub(crate) tasks: Vec<FileTask>,
    /// These only get a receipt.
    pub(crate) outdated: Vec<FileTask>,
}

pub(crate) struct Sr3Translator<'a> {
    offset: &'a mut JournalOffset,
    /// The records as they will be once the tasks so far are accepted.
    records: HashMap<RelPath, FileRecord>,
    translation: Sr3Translation,
}

impl<'a> Sr3Translator<'a> {
    pub(crate) fn new(
        offset: &'a mut JournalOffset,
        records: HashMap<RelPath, FileRecord>,
    ) -> Self {
        Self {
            offset,
            records,
            translation: Sr3Translation::default(),
        }
    }

    pub(crate) fn finish(self) -> Sr3Translation {
        self.translation
    }

    pub(crate) fn update(&mut self, update: Sr3Update) {
        match update {
            Sr3Update::File {
                path,
                file,
                old_name,
            } => self.add_file(path, file, old_name),
            Sr3Update::Remove(path) => self.add(path, Change::Remove, None),
            Sr3Update::Outdated(path, change) => {
                self.offset.seq += 1;
                let item = Item {
                    seq: self.offset.seq,
                    path,
                    change,
                };
                let task = FileTask::new(self.offset.epoch.clone(), None, item);
                self.translation.outdated.push(task);
            }
        }
    }

    /// Adds the file, and after it the removal of its old name.
    fn add_file(&mut self, path: RelPath, file: Sr3File, old_name: Option<RelPath>) {
        let version = file.version;
        // Sarracenia merges the events of one scan. So it may announce a newer file under the old
        // name before the rename, and that file must stay.
        let is_the_renamed_file = |record: &&FileRecord| {
            record.listed == Some(version.hash)
                || record
                    .saved
                    .is_some_and(|saved| saved.version.mtime <= version.mtime)
        };
        let old_record = old_name
            .and_then(|old| self.records.get(&old))
            .filter(is_the_renamed_file)
            .cloned();
        let renamed_from = old_record
            .as_ref()
            .filter(|record| record.listed == Some(version.hash))
            .and_then(|record| Some((record.path.clone(), record.saved?.version.hash)));
        let foreign = file.content.is_none().then_some(ForeignContent {
            identity: file.checksum,
            is_sized: file.has_size,
            renamed_from,
        });
        let put = Put {
            url: Some(file.url),
            content: file.content,
            ..version.into()
        };
        self.add(path, Change::Put(put), foreign);
        if let Some(record) = old_record {
            self.add(record.path, Change::Remove, None);
        }
    }

    /// Adds one task. The notice of a file that is already saved gets the number that it had
    /// before, so that the planner sees a repeat.
    pub(crate) fn add(&mut self, path: RelPath, change: Change, foreign: Option<ForeignContent>) {
        let known = self.records.get(&path);
        let mut item = Item {
            seq: 0,
            path: path.clone(),
            change,
        };
        item.seq = match (known, item.version()) {
            (Some(known), Some(version)) if foreign.is_some() && is_saved(known, &version) => {
                known.seq
            }
            _ => {
                self.offset.seq += 1;
                self.offset.seq
            }
        };
        let mut task = FileTask::new(self.offset.epoch.clone(), None, item);
        task.foreign = foreign.map(Box::new);
        self.records
            .insert(path, FileRecord::announced(&task, known));
        self.translation.tasks.push(task);
    }
}

fn is_saved(record: &FileRecord, announced: &Version) -> bool {
    record.listed == Some(announced.hash)
        && record
            .saved
            .is_some_and(|saved| saved.version.mtime == announced.mtime)
}
