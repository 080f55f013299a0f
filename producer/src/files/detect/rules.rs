//! Which of the things in a folder are shared.

use towpath_config::Share;
use towpath_disk::{Kind, Tree, is_temporary};
use towpath_wire::{RelPath, Selector, status::Skip};

pub(in crate::files) struct PathRules {
    selector: Selector,
    recursive: bool,
    skip_temporary: bool,
}

impl PathRules {
    pub(in crate::files) fn new(share: &Share) -> Self {
        Self {
            selector: share.selector.clone(),
            recursive: share.recursive,
            skip_temporary: share.skip_temporary,
        }
    }

    /// Why this is left out. `None` for a file that is shared, and a folder that is entered.
    pub(in crate::files) fn skip_reason(&self, path: &RelPath, kind: Kind) -> Option<Skip> {
        let wanted = self.is_selected(path, kind);
        // The root of an ext4 disk has this folder, which only root can read.
        let is_lost_and_found = kind == Kind::Folder && path.name() == b"lost+found";
        match kind {
            Kind::Symlink => Some(Skip::Symlink),
            Kind::Special => Some(Skip::Special),
            _ if self.skip_temporary && is_temporary(path) => Some(Skip::Temporary),
            _ => (!wanted || is_lost_and_found).then_some(Skip::Excluded),
        }
    }

    /// Whether `include`, `exclude` and `recursive` let it pass. If not, even its name is private.
    pub(in crate::files) fn is_selected(&self, path: &RelPath, kind: Kind) -> bool {
        match kind {
            Kind::Folder => self.recursive && !self.selector.excludes(path),
            _ => (self.recursive || path.folder().is_root()) && self.selector.selects(path),
        }
    }

    /// Whether a path is seen to have no file that is shared. One that cannot be looked at may have.
    pub(in crate::files) fn is_gone(&self, tree: &mut Tree, path: &RelPath) -> bool {
        match tree.stat(path) {
            Ok(Some(stat)) => {
                stat.kind != Kind::File || self.skip_reason(path, stat.kind).is_some()
            }
            Ok(None) => true,
            Err(_) => false,
        }
    }
}
