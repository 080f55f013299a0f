//! What a feed gives to its target when it opens it.

use std::path::Path;

use towpath_config::TableDestinationConfig;
use towpath_wire::{Name, ShareId};

/// The settings of one feed, as far as its target needs them.
pub(crate) struct TargetSettings<'a> {
    pub(crate) node: &'a Name,
    pub(crate) subscription: &'a str,
    pub(crate) share: &'a ShareId,
    pub(crate) into: &'a TableDestinationConfig,
    pub(crate) is_mirror: bool,
    /// When the feed's state was created. A new value means that the state was lost, and the parked
    /// rows with it, so the tables are compared.
    pub(crate) state_created_at: i64,
    /// The subscription and share of each feed that the node runs now.
    pub(crate) running: &'a [(String, ShareId)],
    /// The folder for temporary files.
    pub(crate) folder: &'a Path,
}
