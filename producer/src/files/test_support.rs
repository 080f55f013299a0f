//! A fixture for unit tests: a folder share without its tasks, whose journal the test writes.

use std::fs::File;
use std::sync::Arc;

use towpath_config::ShareConfig;
use towpath_http::Endpoint;
use towpath_node::Node;
use towpath_platform::FileStat;
use towpath_runtime::Scope;
use towpath_wire::{Hash, RelPath};

use super::FolderShare;
use super::journal::changes::{FileChanges, NewVersion};
use crate::announce::native::files::FileNotices;

pub(crate) struct TestFolderShare(FolderShare);

impl TestFolderShare {
    /// Opens the share as a start of the node does, with whatever its state holds.
    pub(crate) async fn open(node: &Arc<Node>, config: ShareConfig) -> Self {
        // Notices name this URL, and nothing connects to it.
        let endpoint = Endpoint {
            url: "http://files.invalid".into(),
            pin: None,
        };
        let scope = Scope::default();
        let share = FolderShare::open(node, config, Some(&endpoint), &scope).await;
        Self(share.unwrap())
    }

    pub(crate) fn notices(&self) -> FileNotices {
        FileNotices {
            root: self.0.root.clone(),
            items: self.0.items.clone(),
            health: self.0.detector.health.clone(),
        }
    }

    pub(crate) fn journal_end(&self) -> u64 {
        self.0.root.journal.end()
    }

    /// Writes a file whose content is its name. The journal does not learn of it.
    pub(crate) fn write_file(&self, name: &str) -> FileStat {
        let path = self.0.root.config.path.join(name);
        std::fs::write(&path, name).unwrap();
        FileStat::of(&File::open(path).unwrap()).unwrap()
    }

    /// Writes a file, and records it in the journal as the detector would.
    pub(crate) async fn add_file(&self, name: &str) {
        let version = NewVersion {
            path: RelPath::new(name).unwrap(),
            stat: self.write_file(name),
            hash: Hash::of(name.as_bytes()),
            growing: false,
            appended: false,
            trail: Vec::new(),
            upstream: None,
            copy: None,
        };
        let changes = FileChanges {
            put: vec![version],
            ..FileChanges::default()
        };
        self.0.root.journal.record(changes).await.unwrap();
    }
}
