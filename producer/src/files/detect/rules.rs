//! Which of the things in a folder are shared.

use towpath_config::Share;
use towpath_disk::{Kind, is_temporary};
use towpath_wire::{RelPath, Selector, status::Skip};

pub(in crate::files) struct Rules {
    selector: Selector,
    recursive: bool,
    skip_temporary: bool,
}

impl Rules {
    pub(in crate::files) fn new(share: &Share) -> Self {
        Self {
            selector: share.selector.clone(),
            recursive: share.recursive,
            skip_temporary: share.skip_temporary,
        }
    }

    /// Why this is left out. `None` for a file that is shared, and a folder that is entered.
    pub(in crate::files) fn skip(&self, path: &RelPath, kind: Kind) -> Option<Skip> {
        let wanted = match kind {
            Kind::Folder => self.recursive && !self.selector.excludes(path),
            _ => (self.recursive || path.folder().is_root()) && self.selector.selects(path),
        };
        match kind {
            Kind::Symlink => Some(Skip::Symlink),
            Kind::Special => Some(Skip::Special),
            _ if self.skip_temporary && is_temporary(path) => Some(Skip::Temporary),
            _ => (!wanted).then_some(Skip::Excluded),
        }
    }
}
