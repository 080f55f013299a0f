//! Names a file in IN, BAK or ERR without replacing another, and finds that file again later.

use std::io;

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use towpath_fs::Tree;
use towpath_platform::FileStat;
use towpath_wire::RelPath;
use towpath_wire::mail::FileName;

/// Where a file goes. A placement is committed before the rename, when nobody knows yet which name
/// will be free. So it stands for a short list of candidate names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FilePlacement {
    #[serde(flatten)]
    pub(crate) name: FileName,
    #[serde(rename = "folder", default, skip_serializing_if = "Option::is_none")]
    pub(super) subfolder: Option<RelPath>,
    /// In microseconds since 1970. Each file of a batch has a later time than the one before.
    #[serde(rename = "at")]
    pub(super) staged_at: i64,
    /// The file's mtime in nanoseconds, which tells it from other files that have had its name.
    pub(crate) mtime: i64,
}

impl FilePlacement {
    /// The names to try, in order: the file's own, that name with a timestamp in it, and a plain
    /// name that any filesystem allows. The last two are built only if they are needed.
    pub(crate) fn candidate_names(&self) -> impl Iterator<Item = FileName> {
        std::iter::once(self.name.clone())
            .chain(std::iter::once_with(|| {
                self.name.with_tag(&self.timestamp())
            }))
            .chain(std::iter::once_with(|| self.plain_name()))
    }

    /// The candidate names as paths within the mail folder.
    pub(crate) fn candidate_paths(&self) -> impl Iterator<Item = RelPath> {
        self.candidate_paths_in(self.subfolder.clone().unwrap_or_else(RelPath::root))
    }

    /// The candidate names as paths below `folder`.
    pub(crate) fn candidate_paths_in(&self, folder: RelPath) -> impl Iterator<Item = RelPath> {
        self.candidate_names()
            .filter_map(move |name| folder.join(name.as_bytes()).ok())
    }

    /// Finds the file in its mail folder. Returns `None` if it has been taken away.
    pub(crate) fn find(&self, folder: &mut Tree) -> io::Result<Option<(RelPath, FileStat)>> {
        // No other file has the names with the timestamp, so those are tried first.
        for path in Vec::from_iter(self.candidate_paths()).into_iter().rev() {
            if let Some(stat) = folder.stat(&path)?
                && stat.stamp.mtime == self.mtime
            {
                return Ok(Some((path, stat)));
            }
        }
        Ok(None)
    }

    fn timestamp(&self) -> String {
        let time = DateTime::from_timestamp_micros(self.staged_at).unwrap_or_default();
        time.format("%Y%m%d-%H%M%S-%6f").to_string()
    }

    /// The timestamp, followed by the ASCII letters, digits and dots of the extension.
    fn plain_name(&self) -> FileName {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'.';
        let mut name = self.timestamp().into_bytes();
        name.extend(self.name.extension().iter().copied().filter(is_plain));
        FileName::new(&name)
    }
}
