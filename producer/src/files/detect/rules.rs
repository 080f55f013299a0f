//! Which of the things in a folder are shared.

use std::sync::LazyLock;

use towpath_config::Share;
use towpath_disk::Kind;
use towpath_wire::{Filter, RelPath, Selector, status::Skip};

/// What browsers, office programs, editors, NFS, WinSCP and rsync call their unfinished files.
static TEMPORARY: LazyLock<Selector> = LazyLock::new(|| {
    let names = "*.tmp *.part *.partial *.crdownload *.filepart ~$* .~lock.* *.swp *~ .#* .nfs* .*.??????";
    let exclude = names.split(' ').map(str::to_owned).collect();
    Selector::new(Filter { exclude, ..Filter::default() }).expect("these patterns are valid")
});

pub(super) struct Rules {
    selector: Selector,
    recursive: bool,
    skip_temporary: bool,
}

impl Rules {
    pub(super) fn new(share: &Share) -> Self {
        Self {
            selector: share.selector.clone(),
            recursive: share.recursive,
            skip_temporary: share.skip_temporary,
        }
    }

    /// Why this is left out. `None` for a file that is shared, and a folder that is entered.
    pub(super) fn skip(&self, path: &RelPath, kind: Kind) -> Option<Skip> {
        let wanted = match kind {
            Kind::Folder => self.recursive && !self.selector.excludes(path),
            _ => (self.recursive || path.folder().is_root()) && self.selector.selects(path),
        };
        match kind {
            Kind::Symlink => Some(Skip::Symlink),
            Kind::Special => Some(Skip::Special),
            _ if self.skip_temporary && TEMPORARY.excludes(path) => Some(Skip::Temporary),
            _ => (!wanted).then_some(Skip::Excluded),
        }
    }
}
