//! `[[share]]`: a folder, or a set of tables, that this node publishes.
//!
//! `folder` and `tables` read the two kinds, and `publication` the keys that both have.

mod capture;
mod file_priority;
mod folder;
mod publication;
mod tables;

use std::collections::BTreeMap;

pub use capture::{CaptureConfig, ChangeTableConfig, CursorConfig};
pub use file_priority::FilePriority;
pub use folder::{HoldConfig, ShareConfig, WatchMode};
pub use publication::PublicationConfig;
pub use tables::{SharedTableConfig, TableShareConfig};
use towpath_wire::{Name, cause};

use crate::reader::TomlSection;

/// Every `[[share]]` of a config.
#[derive(Default)]
pub(crate) struct DeclaredShares<'a> {
    /// Each folder keeps its section, for the checks that compare folders.
    pub(crate) folders: Vec<(ShareConfig, TomlSection<'a>)>,
    pub(crate) tables: Vec<TableShareConfig>,
    /// The publication of each share of either kind.
    pub(crate) publications: BTreeMap<Name, PublicationConfig>,
}

/// What one `[[share]]` publishes.
enum DeclaredContent {
    Folder(Box<ShareConfig>),
    Tables(Box<TableShareConfig>),
}

impl<'a> DeclaredShares<'a> {
    pub(crate) fn read(root: &mut TomlSection<'a>) -> Self {
        let mut shares = Self::default();
        for ((publication, content), section) in root.read_each("share", read_share) {
            let name = match &content {
                DeclaredContent::Folder(share) => &share.name,
                DeclaredContent::Tables(share) => &share.name,
            };
            let earlier = shares.publications.insert(name.clone(), publication);
            if earlier.is_some() {
                let why = cause!(
                    "config-share-twice",
                    "an earlier share is named {name} too; rename one",
                    name
                );
                section.reject("name", why);
            }
            match content {
                DeclaredContent::Folder(share) => shares.folders.push((*share, section)),
                DeclaredContent::Tables(share) => shares.tables.push(*share),
            }
        }
        shares
    }
}

fn read_share(section: &mut TomlSection) -> Option<(PublicationConfig, DeclaredContent)> {
    let publication = PublicationConfig::read(section);
    let content = if section.has("database") || section.has("tables") {
        DeclaredContent::Tables(TableShareConfig::read(section)?.into())
    } else {
        DeclaredContent::Folder(ShareConfig::read(section)?.into())
    };
    Some((publication, content))
}
