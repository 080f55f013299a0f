//! Orders Sarracenia's notices by their `pubTime`.
//!
//! Notices overtake each other when a producer has several instances, or retries. So the table
//! `sr3_history` keeps the time of the latest notice of each path, and the latest rename or removal
//! of each folder. An entry is committed together with what its notice brought about.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use chrono::{DateTime, Utc};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_store::{StoreQuery, json_rows, now};
use towpath_wire::RelPath;
use towpath_wire::sr3::url_below;

use crate::state::file_state::FileState;

/// How long the entry of a path that has no record is kept, to guard against late notices.
const RETENTION_MS: i64 = 7 * 86_400_000;
/// How far the producer's clock may be from this node's, and still count as right.
const MAX_CLOCK_SKEW_MS: i64 = 300_000;

/// The entries that one round needs, as they will be once it is committed.
pub(crate) struct Sr3History<'a> {
    state: &'a FileState,
    loaded: HashSet<RelPath>,
    entries: HashMap<HistoryKey, HistoryEntry>,
    changed: HashSet<HistoryKey>,
}

impl<'a> Sr3History<'a> {
    /// Reads the entries of these paths, and of the folders above them.
    pub(crate) async fn load(state: &'a FileState, paths: &[RelPath]) -> Result<Self> {
        let mut history = Self {
            state,
            loaded: HashSet::new(),
            entries: HashMap::new(),
            changed: HashSet::new(),
        };
        history.load_more(paths).await?;
        Ok(history)
    }

    async fn load_more(&mut self, paths: &[RelPath]) -> Result<()> {
        let mut wanted = Vec::new();
        for path in paths {
            for path in with_ancestors(path) {
                // The folders above a loaded path are loaded too.
                if !self.loaded.insert(path.clone()) {
                    break;
                }
                wanted.push(path.to_key());
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let sql = "SELECT * FROM sr3_history WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        let query = sqlx::query(sql)
            .bind(self.state.feed.id)
            .bind(json_rows(wanted));
        for row in query.fetch_all(self.state.store.reader()).await? {
            let key = HistoryKey {
                path: RelPath::from_key(row.try_get("path")?)?,
                is_folder: row.try_get("is_folder")?,
            };
            self.entries.insert(key, HistoryEntry::from_row(&row)?);
        }
        Ok(())
    }

    /// Follows a change through the later renames of the folders above it. `None` if a later change
    /// of the path, or a later removal of such a folder, is known.
    pub(crate) async fn resolve(
        &mut self,
        path: RelPath,
        time: Sr3Time,
    ) -> Result<Option<ResolvedPath>> {
        let mut current = ResolvedPath {
            path,
            time,
            renamed: None,
        };
        // Each turn moves on to a later rename, so the loop ends.
        loop {
            self.load_more(std::slice::from_ref(&current.path)).await?;
            let is_later = |entry: &&HistoryEntry| entry.supersedes(current.time, now());
            let next_folder_change = with_ancestors(&current.path)
                .filter_map(|folder| {
                    Some((
                        self.entries
                            .get(&HistoryKey::folder(&folder))
                            .filter(is_later)?,
                        folder,
                    ))
                })
                .filter(|(entry, _)| entry.time.placed > current.time.placed)
                .min_by_key(|(entry, _)| entry.time);
            let later_own = self
                .entries
                .get(&HistoryKey::file(&current.path))
                .filter(is_later);
            let Some((change, folder)) = next_folder_change else {
                return Ok(later_own.is_none().then_some(current));
            };
            // Only a change from before the folder's counts. What came to the path after that is
            // another file.
            if later_own.is_some_and(|own| own.time.placed <= change.time.placed) {
                return Ok(None);
            }
            let renamed = change
                .target
                .as_ref()
                .and_then(|target| target.apply(&folder, &current.path));
            let Some(renamed) = renamed else {
                return Ok(None);
            };
            current = ResolvedPath {
                path: renamed.path.clone(),
                time: Sr3Time {
                    placed: change.time.placed,
                    ..current.time
                },
                renamed: Some(renamed),
            };
        }
    }

    /// The time that a file has after a change of its folder. `None` if the file came after that
    /// change, and so is not affected by it.
    pub(crate) fn time_after_folder_change(
        &self,
        path: &RelPath,
        change: Sr3Time,
    ) -> Option<Sr3Time> {
        match self.entries.get(&HistoryKey::file(path)) {
            Some(own) if own.supersedes(change, now()) => None,
            Some(own) => Some(Sr3Time {
                placed: change.placed,
                published: own.time.published,
            }),
            None => Some(change),
        }
    }

    pub(crate) fn note_file(&mut self, path: &RelPath, time: Sr3Time) {
        self.note(HistoryKey::file(path), time, None);
    }

    /// Notes a folder's rename, or without a `target` its removal, unless a later one is known.
    pub(crate) fn note_folder(
        &mut self,
        path: &RelPath,
        time: Sr3Time,
        target: Option<RenameTarget>,
    ) {
        let key = HistoryKey::folder(path);
        let known = self.entries.get(&key);
        if !known.is_some_and(|known| known.supersedes(time, now())) {
            self.note(key, time, target);
        }
    }

    fn note(&mut self, key: HistoryKey, time: Sr3Time, target: Option<RenameTarget>) {
        self.entries.insert(
            key.clone(),
            HistoryEntry {
                time,
                target,
                noted_at: now(),
            },
        );
        self.changed.insert(key);
    }

    /// The query that writes what was noted.
    pub(crate) fn save(self) -> StoreQuery {
        // Each tuple becomes a JSON array, which the statement reads by position.
        let rows = self.changed.iter().map(|key| {
            let HistoryEntry { time, target, .. } = &self.entries[key];
            let target = target
                .as_ref()
                .map(|target| (target.path.to_key(), &target.url));
            (
                key.path.to_key(),
                key.is_folder,
                time.placed,
                time.published,
                target,
            )
        });
        let sql = "INSERT OR REPLACE INTO sr3_history (feed, noted_at, path, is_folder, placed, published, new_path, new_url)
            SELECT ?1, ?2, value->>0, value->>1, value->>2, value->>3, value->>'$[4][0]', value->>'$[4][1]' FROM jsonb_each(?3)";
        sqlx::query(sql)
            .bind(self.state.feed.id)
            .bind(now())
            .bind(json_rows(rows))
    }
}

/// The query that forgets the old entries of paths that the feed no longer has a record of.
pub(crate) fn trim(feed_id: i64) -> StoreQuery {
    let sql = "DELETE FROM sr3_history WHERE feed = ?1 AND noted_at < ?2
        AND NOT EXISTS (SELECT 1 FROM saved_files WHERE saved_files.feed = ?1 AND saved_files.path = sr3_history.path)";
    sqlx::query(sql).bind(feed_id).bind(now() - RETENTION_MS)
}

/// The path, and then each folder above it.
fn with_ancestors(path: &RelPath) -> impl Iterator<Item = RelPath> + use<> {
    std::iter::successors(Some(path.clone()), |path| Some(path.parent()))
        .take_while(|path| !path.is_root())
}

/// When a change happened by the producer's clock, in microseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sr3Time {
    /// When the file got its path. That is later than `published` if its folder was renamed since.
    placed: i64,
    published: i64,
}

impl Sr3Time {
    pub(crate) fn at(published: DateTime<Utc>) -> Self {
        Self {
            placed: published.timestamp_micros(),
            published: published.timestamp_micros(),
        }
    }
}

/// Where a renamed folder or file is now.
#[derive(Clone)]
pub(crate) struct RenameTarget {
    pub(crate) path: RelPath,
    pub(crate) url: String,
}

impl RenameTarget {
    /// Where `path` is after `folder` was renamed to this. `None` if that is too long for a path.
    pub(crate) fn apply(&self, folder: &RelPath, path: &RelPath) -> Option<Self> {
        match path.as_bytes().strip_prefix(folder.as_bytes())? {
            [b'/', inside @ ..] => Some(Self {
                path: self.path.join(inside).ok()?,
                url: url_below(&self.url, &RelPath::new(inside).ok()?),
            }),
            _ => Some(self.clone()),
        }
    }

    /// The URL to use in place of `old_url`. A URL that does not end in the file's name is a
    /// ticket, which a rename does not change.
    pub(crate) fn url_for(&self, old_url: String) -> String {
        if old_url.rsplit('/').next() == self.url.rsplit('/').next() {
            self.url.clone()
        } else {
            old_url
        }
    }
}

/// Where a change applies, after the renames of folders that have overtaken it.
pub(crate) struct ResolvedPath {
    pub(crate) path: RelPath,
    pub(crate) time: Sr3Time,
    /// Set if there was such a rename.
    pub(crate) renamed: Option<RenameTarget>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct HistoryKey {
    path: RelPath,
    is_folder: bool,
}

impl HistoryKey {
    fn file(path: &RelPath) -> Self {
        Self {
            path: path.clone(),
            is_folder: false,
        }
    }

    fn folder(path: &RelPath) -> Self {
        Self {
            path: path.clone(),
            is_folder: true,
        }
    }
}

struct HistoryEntry {
    time: Sr3Time,
    /// Set for a folder that was renamed. A folder without it was removed.
    target: Option<RenameTarget>,
    /// By this node's clock, in milliseconds since 1970.
    noted_at: i64,
}

impl HistoryEntry {
    fn from_row(row: &SqliteRow) -> Result<Self> {
        let new_path: Option<&str> = row.try_get("new_path")?;
        let new_path = new_path.map(RelPath::from_key).transpose()?;
        let new_url: Option<String> = row.try_get("new_url")?;
        Ok(Self {
            time: Sr3Time {
                placed: row.try_get("placed")?,
                published: row.try_get("published")?,
            },
            target: new_path
                .zip(new_url)
                .map(|(path, url)| RenameTarget { path, url }),
            noted_at: row.try_get("noted_at")?,
        })
    }

    /// Whether this entry makes a change at the `other` time outdated. An entry that was dated in
    /// the future must not shut out the notices that come once the producer's clock is right again.
    fn supersedes(&self, other: Sr3Time, now_ms: i64) -> bool {
        let was_in_future = self.time.placed / 1000 > self.noted_at + MAX_CLOCK_SKEW_MS;
        let since_noted = self.noted_at - MAX_CLOCK_SKEW_MS..=now_ms + MAX_CLOCK_SKEW_MS;
        let other_came_since = since_noted.contains(&(other.placed / 1000));
        self.time > other && !(was_in_future && other_came_since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_from_the_future_gives_way_once_the_clock_is_right() {
        let hour = |hour: i64| Sr3Time {
            placed: hour * 3_600_000_000,
            published: hour * 3_600_000_000,
        };
        // Each entry was noted in hour 100, and it is now hour 101.
        let is_outdated = |known, new| {
            let entry = HistoryEntry {
                time: hour(known),
                target: None,
                noted_at: 100 * 3_600_000,
            };
            entry.supersedes(hour(new), 101 * 3_600_000)
        };
        assert!(is_outdated(99, 98));
        assert!(!is_outdated(99, 99));
        assert!(!is_outdated(500, 101));
        assert!(is_outdated(500, 499));
        assert!(is_outdated(500, 50));
        assert!(!is_outdated(102, 103));
    }
}
