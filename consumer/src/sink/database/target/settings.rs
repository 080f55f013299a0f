//! What a feed gives to its target when it opens it.

use std::path::Path;

use towpath_config::TableDestinationConfig;
use towpath_wire::{Name, ShareId};

/// The settings of one feed, as far as its target needs them.
pub struct TargetSettings<'a> {
    pub node: &'a Name,
    pub subscription: &'a str,
    pub share: &'a ShareId,
    pub into: &'a TableDestinationConfig,
    pub is_mirror: bool,
    /// When the feed's state was created. A new value means that the state was lost, and the parked
    /// rows with it, so the tables are compared.
    pub state_created_at: i64,
    /// The subscription and share of each feed that the node runs now.
    pub running: &'a [(String, ShareId)],
    /// The folder for temporary files.
    pub folder: &'a Path,
}
