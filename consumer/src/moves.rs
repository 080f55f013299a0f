//! Tells a destination that has been moved from one that is new.
//!
//! A feed's records concern one folder or database. They stay true when that is moved, and without them
//! all that was delivered would be delivered again.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use towpath_config::{Destination, Mode, Subscription};
use towpath_disk::Guard;
use towpath_wire::ShareId;

/// Where a feed saves.
pub(crate) struct FeedDestination {
    /// A folder, or a database's URL.
    pub(crate) name: OsString,
    /// The way there from the state folder. `None` for a database on a server.
    pub(crate) from_state: Option<PathBuf>,
}

impl FeedDestination {
    pub(crate) fn of(state_dir: &Path, settings: &Subscription, share: &ShareId) -> Self {
        let path = match &settings.into {
            Destination::Folder(into) => Some(into.folder(share)),
            Destination::Tables(into) => into.database.file().map(Path::to_owned),
        };
        Self {
            name: settings.place(Some(share)),
            from_state: path.map(|path| relative_path(state_dir, &path)),
        }
    }

    /// Whether this is `former`, where it was or somewhere else. It blocks.
    pub(crate) fn continues(
        &self,
        former: &Self,
        state_dir: &Path,
        settings: &Subscription,
    ) -> bool {
        // Sarracenia repeats nothing, so a feed that started afresh would only lose the files that it has yet to fetch.
        if self.name == former.name || settings.sr3.is_some() {
            return true;
        }
        let folder = Path::new(&self.name);
        let former_folder = Path::new(&former.name);
        let has_moved_along = match &former.from_state {
            Some(_) => self.from_state == former.from_state,
            // The first release did not note the way. Its nodes mostly had all their folders side by side.
            None => {
                let way = state_dir
                    .parent()
                    .and_then(|home| folder.strip_prefix(home).ok());
                way.is_some_and(|way| former_folder.ends_with(way)) && !former_folder.exists()
            }
        };
        if settings.to_folder().is_none() {
            return has_moved_along;
        }
        // A collect folder may be empty, so all that shows its move to another disk is that it has left the old place.
        let has_left = folder.exists() && !former_folder.exists();
        // A mirror that was left behind must be filled anew.
        let is_kept = match settings.mode {
            Mode::Collect => has_moved_along || has_left,
            Mode::Mirror => has_moved_along && folder.exists(),
        };
        is_kept || Guard::new(state_dir, folder).was_at(former_folder)
    }
}

fn relative_path(from: &Path, to: &Path) -> PathBuf {
    let common = from
        .components()
        .zip(to.components())
        .take_while(|(from, to)| from == to)
        .count();
    let up = from
        .components()
        .skip(common)
        .map(|_| std::path::Component::ParentDir);
    up.chain(to.components().skip(common)).collect()
}
