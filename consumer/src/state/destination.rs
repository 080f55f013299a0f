//! Distinguishes a destination that has been moved from one that is new.
//!
//! A feed's records describe one folder or database. They stay true when that is moved. Without
//! them, everything that was delivered would be delivered again.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use towpath_config::{DestinationConfig, SubscriptionConfig, SubscriptionMode};
use towpath_fs::MountGuard;
use towpath_wire::ShareId;

/// Where a feed saves.
pub(crate) struct FeedDestination {
    /// A folder's path, or a database's URL.
    pub(crate) name: OsString,
    /// The relative path from the state folder. `None` for a database on a server.
    pub(crate) from_state: Option<PathBuf>,
}

impl FeedDestination {
    pub(crate) fn of(state_dir: &Path, settings: &SubscriptionConfig, share: &ShareId) -> Self {
        let path = match &settings.destination {
            DestinationConfig::Folder(into) => Some(into.folder(share)),
            DestinationConfig::Tables(into) => into.database.file().map(Path::to_owned),
        };
        Self {
            name: settings.location(Some(share)),
            from_state: path.map(|path| relative_path(state_dir, &path)),
        }
    }

    /// Whether this is the `previous` destination, in its old place or in a new one. Blocks.
    pub(crate) fn continues(
        &self,
        previous: &Self,
        state_dir: &Path,
        settings: &SubscriptionConfig,
    ) -> bool {
        if self.name == previous.name {
            return true;
        }
        let has_moved_with_state = self.has_moved_with_state(previous, state_dir);
        if settings.folder_destination().is_none() {
            return has_moved_with_state;
        }
        let folder = Path::new(&self.name);
        let previous_folder = Path::new(&previous.name);
        // A collect folder may be empty. Then the only sign of a move to another disk is that the
        // folder has left its old place.
        let has_left = folder.exists() && !previous_folder.exists();
        let is_same = match settings.mode {
            SubscriptionMode::Collect => has_moved_with_state || has_left,
            // A mirror that was left behind must be filled again.
            SubscriptionMode::Mirror => has_moved_with_state && folder.exists(),
        };
        is_same || MountGuard::new(state_dir, folder).was_renamed_from(previous_folder)
    }

    /// Whether the destination is where it was relative to the state folder.
    fn has_moved_with_state(&self, previous: &Self, state_dir: &Path) -> bool {
        if previous.from_state.is_some() {
            return self.from_state == previous.from_state;
        }
        // The first release did not store the relative path. Most of its nodes had all their
        // folders side by side.
        let previous_folder = Path::new(&previous.name);
        let below_home = state_dir
            .parent()
            .and_then(|home| Path::new(&self.name).strip_prefix(home).ok());
        below_home.is_some_and(|path| previous_folder.ends_with(path)) && !previous_folder.exists()
    }
}

fn relative_path(from: &Path, to: &Path) -> PathBuf {
    let common = from
        .components()
        .zip(to.components())
        .take_while(|(from, to)| from == to)
        .count();
    let up = from.components().skip(common).map(|_| Component::ParentDir);
    up.chain(to.components().skip(common)).collect()
}
