//! `[[share]]`: a folder that this node publishes.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use toml::de::DeValue;
use towpath_wire::{Name, Selector};

use crate::{
    section::{Section, Source},
    setting::{Every, Fault, Setting, choice, selector},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Share {
    pub name: Name,
    pub path: PathBuf,
    pub selector: Selector,
    pub recursive: bool,
    pub watch: Watch,
    /// Set by hand, it applies even to a file that was seen to be closed.
    pub settle: Option<Duration>,
    pub scan_every: Option<Duration>,
    pub skip_temporary: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    Auto,
    Events,
    Poll,
}

impl Share {
    pub(crate) fn read(section: &mut Section) -> Option<Self> {
        let name = section.require("name", "name the share, as in name = \"grid\"");
        let path = section.require("path", "give the folder to share, as in path = \"products\"");
        let selector = selector(section, Vec::new());
        let recursive = section.get("recursive").unwrap_or(true);
        let watch = section.get("watch").unwrap_or(Watch::Auto);
        let settle = section.get("settle");
        let scan_every = section.get("scan_every").and_then(|Every(every)| {
            every.or_else(|| {
                section
                    .refuse("scan_every", "scans find what events miss and cannot be turned off; try '7d'");
                None
            })
        });
        let skip_temporary = section.get("skip_temporary").unwrap_or(true);
        Some(Self {
            name: name?,
            path: path?,
            selector: selector?,
            recursive,
            watch,
            settle,
            scan_every,
            skip_temporary,
        })
    }
}

pub(crate) fn check_names(shares: &[(Share, Section)]) {
    let mut names = HashSet::new();
    for (share, section) in shares.iter().filter(|(share, _)| !names.insert(&share.name)) {
        section.refuse("name", format!("an earlier share is named {} too; rename one", share.name));
    }
}

impl Setting for Watch {
    fn read(value: &DeValue, _: &Source) -> Result<Self, Fault> {
        choice(value, &[("auto", Self::Auto), ("events", Self::Events), ("poll", Self::Poll)])
    }
}
