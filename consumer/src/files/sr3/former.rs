//! Finds the old name of a renamed file or folder, where no `base_dir` is set.
//!
//! A notice tells the old name as a path on its producer's machine. Some end of that path is the name in the feed, unless
//! the file came from outside the feed and only has a namesake here. The feed's file server shows which is so.

use anyhow::Result;
use towpath_wire::{
    Invalid, Rejected, RelPath, cause,
    sr3::{Notice, url_below},
};

use super::{Sr3Runner, folders::listed_below, history::RenameTarget};
use crate::files::fetch::is_served;

/// The feed's folder is looked for no deeper than this on its producer's machine.
const MAX_BASE_DEPTH: usize = 32;
/// So many of a folder's files are asked for under its new name.
const FILES_TRIED: usize = 4;

/// What the old name of a renamed file or folder may be, longest first.
pub(super) fn candidates(notice: &Notice) -> Vec<RelPath> {
    let told = Vec::from_iter(notice.renamed_from.iter().flat_map(|path| path.split('/')));
    let ends = (0..told.len().min(MAX_BASE_DEPTH))
        .filter_map(|start| RelPath::new(told[start..].join("/")).ok());
    ends.filter(|end| !end.is_root() && *end != notice.path)
        .collect()
}

impl Sr3Runner {
    /// A file's old name is the longest candidate that the feed knows, provided that the server no longer has a file of that name.
    pub(super) async fn find_former_file(
        &self,
        notice: &Notice,
        url: &str,
    ) -> Result<Option<RelPath>> {
        let candidates = candidates(notice);
        let records = self.feed.records.get(&candidates).await?;
        let is_listed = |path: &RelPath| {
            records
                .get(path)
                .is_some_and(|record| record.listed.is_some())
        };
        let Some(former) = candidates.into_iter().find(is_listed) else {
            return Ok(None);
        };
        let is_there = match url.strip_suffix(&url_below("", &notice.path)) {
            Some(base) => {
                is_served(
                    &self.feed,
                    &self.position.epoch,
                    former.clone(),
                    &url_below(base, &former),
                )
                .await
            }
            None => None,
        };
        if is_there.is_none() {
            self.park_doubt(notice, &former).await?;
        }
        Ok((is_there == Some(false)).then_some(former))
    }

    /// A folder's old name is the longest candidate that has files, provided that the server has one of them under the new name.
    pub(super) async fn find_former_folder(
        &self,
        notice: &Notice,
        url: &str,
    ) -> Result<Option<RelPath>> {
        let new_name = RenameTarget {
            path: notice.path.clone(),
            url: url.to_owned(),
        };
        for folder in candidates(notice) {
            let files = listed_below(&self.feed, &folder, None).await?;
            if files.is_empty() {
                continue;
            }
            for moved in files
                .iter()
                .take(FILES_TRIED)
                .filter_map(|file| new_name.of(&folder, file))
            {
                if is_served(&self.feed, &self.position.epoch, moved.path, &moved.url).await
                    == Some(true)
                {
                    return Ok(Some(folder));
                }
            }
            self.park_doubt(notice, &folder).await?;
            return Ok(None);
        }
        Ok(notice.former("/"))
    }

    async fn park_doubt(&self, notice: &Notice, former: &RelPath) -> Result<()> {
        let why = cause!(
            "rename-in-doubt",
            "it was renamed, but its server does not show that it was {former}; set `base_dir`, and rename or \
            remove that here by hand",
            former
        );
        let doubt = Rejected {
            seq: 0,
            path: notice.path.to_string(),
            reason: Invalid(why),
        };
        self.feed
            .common
            .malformed
            .park_items(&self.feed.share, &self.position.epoch, &[doubt])
            .await
    }
}
