//! Finds the old name of a renamed file or folder, where no `base_dir` is set.
//!
//! A notice states the old name as a path on the producer's machine. Some suffix of that path is
//! the name within the feed, unless the file came from outside the feed and only shares its name
//! with one here. The producer's web server shows which is the case.

use anyhow::Result;
use towpath_wire::sr3::{Sr3Notice, url_below};
use towpath_wire::{Epoch, InvalidValue, RejectedItem, RelPath, ShareId, cause};

use super::history::RenameTarget;
use crate::feed::malformed::MalformedParking;
use crate::files::router::ContentRouter;
use crate::state::file_records::FileRecords;

/// The feed's folder is assumed to lie no deeper than this on the producer's machine.
const MAX_BASE_DEPTH: usize = 32;
/// How many of a folder's files are looked for under its new name.
const FILES_TRIED: usize = 4;

/// What the old name of a renamed file or folder may be, longest first.
pub(crate) fn candidates(notice: &Sr3Notice) -> Vec<RelPath> {
    let names = Vec::from_iter(notice.renamed_from.iter().flat_map(|path| path.split('/')));
    let suffixes = (0..names.len().min(MAX_BASE_DEPTH))
        .filter_map(|start| RelPath::new(names[start..].join("/")).ok());
    suffixes
        .filter(|suffix| !suffix.is_root() && *suffix != notice.path)
        .collect()
}

pub(crate) struct OldNameFinder<'a> {
    pub(crate) records: &'a FileRecords,
    pub(crate) router: &'a ContentRouter,
    /// A rename that stays unclear is parked here, for an operator.
    pub(crate) malformed: &'a MalformedParking,
    pub(crate) share: &'a ShareId,
    pub(crate) epoch: &'a Epoch,
}

impl OldNameFinder<'_> {
    /// A file's old name is the longest candidate that the feed knows, provided that the server no
    /// longer has a file of that name.
    pub(crate) async fn find_file(&self, notice: &Sr3Notice, url: &str) -> Result<Option<RelPath>> {
        let candidates = candidates(notice);
        let records = self.records.get(&candidates).await?;
        let is_listed = |path: &RelPath| {
            records
                .get(path)
                .is_some_and(|record| record.listed.is_some())
        };
        let Some(old) = candidates.into_iter().find(is_listed) else {
            return Ok(None);
        };
        let is_still_served = match url.strip_suffix(&url_below("", &notice.path)) {
            Some(base) => self.is_served(&url_below(base, &old)).await,
            None => None,
        };
        if is_still_served.is_none() {
            self.park_unclear(notice, &old).await?;
        }
        Ok((is_still_served == Some(false)).then_some(old))
    }

    /// A folder's old name is the longest candidate that has files, provided that the server has
    /// one of those files under the new name.
    pub(crate) async fn find_folder(
        &self,
        notice: &Sr3Notice,
        url: &str,
    ) -> Result<Option<RelPath>> {
        let target = RenameTarget {
            path: notice.path.clone(),
            url: url.to_owned(),
        };
        for folder in candidates(notice) {
            let files = self.records.listed_below(&folder, None).await?;
            if files.is_empty() {
                continue;
            }
            for file in files.iter().take(FILES_TRIED) {
                if let Some(moved) = target.apply(&folder, file)
                    && self.is_served(&moved.url).await == Some(true)
                {
                    return Ok(Some(folder));
                }
            }
            self.park_unclear(notice, &folder).await?;
            return Ok(None);
        }
        Ok(notice.previous_path("/"))
    }

    /// Whether the server has a file at this URL now. `None` if it gives no clear answer.
    async fn is_served(&self, url: &str) -> Option<bool> {
        let fetcher = self.router.http_fetcher(url, self.epoch, None).ok()?;
        fetcher.exists().await
    }

    async fn park_unclear(&self, notice: &Sr3Notice, old: &RelPath) -> Result<()> {
        let why = cause!(
            "rename-in-doubt",
            "it was renamed, but its server does not show that it was {former}; set `base_dir`, and rename or \
            remove that here by hand",
            former = old
        );
        let item = RejectedItem {
            seq: 0,
            path: notice.path.to_string(),
            reason: InvalidValue(why),
        };
        self.malformed
            .park_items(self.share, self.epoch, &[item])
            .await
    }
}
