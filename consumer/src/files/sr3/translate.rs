//! Makes a feed's own items of Sarracenia's notices.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_wire::{
    Change, Hash, Item, Position, Put, RelPath,
    sr3::{Event, File, Identity},
};

use crate::files::{Feed, Task, records::Record};

/// What stands in for a file's hash until it is fetched.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::files) struct Foreign {
    pub(in crate::files) identity: Option<Identity>,
    pub(in crate::files) is_sized: bool,
    /// What was saved of it before it was renamed.
    pub(in crate::files) former: Option<(RelPath, Hash)>,
}

pub(super) struct Translator<'a> {
    position: &'a mut Position,
    base_dir: &'a str,
    /// As they will be when the tasks so far are taken on.
    records: HashMap<RelPath, Record>,
    tasks: Vec<Task>,
}

impl<'a> Translator<'a> {
    pub(super) async fn new(
        feed: &Feed,
        position: &'a mut Position,
        base_dir: &'a str,
        events: &[(RelPath, Event)],
    ) -> Result<Self> {
        let formers = Vec::from_iter(events.iter().filter_map(|(_, event)| event.file()?.former(base_dir)));
        let paths = Vec::from_iter(events.iter().map(|(path, _)| path).chain(&formers));
        Ok(Self { position, base_dir, records: feed.records.get(paths).await?, tasks: Vec::new() })
    }

    pub(super) fn tasks(mut self, events: Vec<(RelPath, Event)>) -> Vec<Task> {
        for (path, event) in events {
            match event {
                Event::File(file) => self.file(path, file),
                Event::Remove => self.add(path, Change::Remove, None),
                _ => tracing::debug!("{path} is a symlink, and those do not travel"),
            }
        }
        self.tasks
    }

    fn file(&mut self, path: RelPath, file: File) {
        let former = file.former(self.base_dir).filter(|former| *former != path);
        // Notices may overtake each other, and a newer file may have the old name by now.
        let is_meant = |record: &&Record| {
            record.listed == Some(file.version.hash)
                || record.saved.is_some_and(|saved| saved.version.mtime <= file.version.mtime)
        };
        let renamed = former.and_then(|former| self.records.get(&former)).filter(is_meant).cloned();
        let File { version, is_sized, identity, url, content, .. } = file;
        let unchanged = renamed.as_ref().filter(|record| record.listed == Some(version.hash));
        let former = unchanged.and_then(|record| Some((record.path.clone(), record.saved?.version.hash)));
        let foreign = content.is_none().then_some(Foreign { identity, is_sized, former });
        self.add(path, Change::Put(Put { url: Some(url), content, ..version.into() }), foreign);
        if let Some(record) = renamed {
            self.add(record.path, Change::Remove, None);
        }
    }

    /// The notice of a file that is saved gets the number that it had before, and so counts as a repeat.
    fn add(&mut self, path: RelPath, change: Change, foreign: Option<Foreign>) {
        let (known, mut item) = (self.records.get(&path), Item { seq: 0, path: path.clone(), change });
        let is_saved = |known: &&Record| {
            let versions = known.saved.zip(item.version());
            versions.is_some_and(|(saved, new)| {
                known.listed == Some(new.hash) && saved.version.mtime == new.mtime
            })
        };
        let repeated = known.filter(|_| foreign.is_some()).filter(is_saved);
        self.position.seq += u64::from(repeated.is_none());
        item.seq = repeated.map_or(self.position.seq, |known| known.seq);
        let task =
            Task { epoch: self.position.epoch.clone(), pin: None, item, foreign: foreign.map(Box::new) };
        self.records.insert(path, Record::told(&task, known));
        self.tasks.push(task);
    }
}
