//! Decides which files and folders inside a share's folder are shared.

use towpath_config::Share;
use towpath_disk::{Kind, Tree, is_temporary};
use towpath_wire::{RelPath, Selector, status::Skip};

/// A share's `include`, `exclude`, `recursive` and `skip_temporary` settings.
pub(super) struct PathRules {
    selector: Selector,
    recursive: bool,
    skip_temporary: bool,
}

impl PathRules {
    pub(super) fn new(config: &Share) -> Self {
        Self {
            selector: config.selector.clone(),
            recursive: config.recursive,
            skip_temporary: config.skip_temporary,
        }
    }

    /// Returns why a path is skipped, or `None` for a file that is shared or a folder that is
    /// entered.
    pub(super) fn skip_reason(&self, path: &RelPath, kind: Kind) -> Option<Skip> {
        // The root of an ext4 disk has this folder, which only the superuser can read.
        let is_lost_and_found = kind == Kind::Folder && path.name() == b"lost+found";
        match kind {
            Kind::Symlink => Some(Skip::Symlink),
            Kind::Special => Some(Skip::Special),
            _ if self.skip_temporary && is_temporary(path) => Some(Skip::Temporary),
            _ if is_lost_and_found || !self.is_selected(path, kind) => Some(Skip::Excluded),
            _ => None,
        }
    }

    /// Returns whether scans go into this folder.
    pub(super) fn enters(&self, folder: &RelPath) -> bool {
        self.skip_reason(folder, Kind::Folder).is_none()
    }

    /// Returns whether `include`, `exclude` and `recursive` let a path pass. If they do not, even
    /// its name must not be shown to subscribers.
    pub(super) fn is_selected(&self, path: &RelPath, kind: Kind) -> bool {
        match kind {
            Kind::Folder => self.recursive && !self.selector.excludes(path),
            _ => (self.recursive || path.folder().is_root()) && self.selector.selects(path),
        }
    }

    /// Returns whether a path certainly has no shared file. A path that cannot be read may have
    /// one.
    pub(super) fn is_gone(&self, tree: &mut Tree, path: &RelPath) -> bool {
        match tree.stat(path) {
            Ok(Some(stat)) => {
                stat.kind != Kind::File || self.skip_reason(path, stat.kind).is_some()
            }
            Ok(None) => true,
            Err(_) => false,
        }
    }
}
