//! Decides which files and folders inside a share's folder are shared.

use towpath_config::ShareConfig;
use towpath_fs::{Tree, is_temporary};
use towpath_platform::FileKind;
use towpath_wire::status::NotSharedReason;
use towpath_wire::{RelPath, Selector};

/// A share's `include`, `exclude`, `recursive` and `skip_temporary` settings.
pub(super) struct PathRules {
    selector: Selector,
    recursive: bool,
    skip_temporary: bool,
}

impl PathRules {
    pub(super) fn new(config: &ShareConfig) -> Self {
        Self {
            selector: config.selector.clone(),
            recursive: config.recursive,
            skip_temporary: config.skip_temporary,
        }
    }

    /// Returns why a path is skipped, or `None` for a file that is shared or a folder that is
    /// entered.
    pub(super) fn skip_reason(&self, path: &RelPath, kind: FileKind) -> Option<NotSharedReason> {
        // The root of an ext4 disk has this folder, which only the superuser can read.
        let is_lost_and_found = kind == FileKind::Folder && path.name() == b"lost+found";
        match kind {
            FileKind::Symlink => Some(NotSharedReason::Symlink),
            FileKind::Special => Some(NotSharedReason::Special),
            _ if self.skip_temporary && is_temporary(path) => Some(NotSharedReason::Temporary),
            _ if is_lost_and_found || !self.is_selected(path, kind) => {
                Some(NotSharedReason::Excluded)
            }
            _ => None,
        }
    }

    /// Returns whether scans go into this folder.
    pub(super) fn enters(&self, folder: &RelPath) -> bool {
        self.skip_reason(folder, FileKind::Folder).is_none()
    }

    /// Returns whether `include`, `exclude` and `recursive` let a path pass. If they do not, even
    /// its name must not be shown to subscribers.
    pub(super) fn is_selected(&self, path: &RelPath, kind: FileKind) -> bool {
        match kind {
            FileKind::Folder => self.recursive && !self.selector.excludes(path),
            _ => (self.recursive || path.parent().is_root()) && self.selector.selects(path),
        }
    }

    /// Returns whether a path certainly has no shared file. A path that cannot be read may have
    /// one.
    pub(super) fn is_gone(&self, tree: &mut Tree, path: &RelPath) -> bool {
        match tree.stat(path) {
            Ok(Some(stat)) => {
                stat.kind != FileKind::File || self.skip_reason(path, stat.kind).is_some()
            }
            Ok(None) => true,
            Err(_) => false,
        }
    }
}
