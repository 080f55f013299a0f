//! What the detector shares with the rest of its folder share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::sync::{Mutex, mpsc};
use towpath_fs::Hint;
use towpath_wire::RelPath;

use crate::files::health::FolderHealthCell;
use crate::files::hold::spool::HoldSpool;
use crate::files::recent_versions::RecentVersions;
use crate::files::root::ShareRoot;

/// The detector's inputs and outputs. They last as long as the share runs, while the detector
/// itself starts anew after each halt or error.
pub(in crate::files) struct DetectorContext {
    pub(in crate::files) root: Arc<ShareRoot>,
    pub(in crate::files) spool: Arc<HoldSpool>,
    pub(in crate::files) recent: Arc<RecentVersions>,
    pub(in crate::files) health: Arc<FolderHealthCell>,
    /// Paths that an upload or an inspection wants examined.
    pub(in crate::files) requested_hints: Mutex<mpsc::Receiver<(RelPath, Hint)>>,
    /// How many times a file was hashed since the share started.
    pub(in crate::files) hashed_files: AtomicU64,
}
