//! Orders Sarracenia's notices by their `pubTime`.
//!
//! Notices overtake each other when a producer has several instances, or retries. So the time of the latest one is
//! kept for each path, and committed together with what that notice brought about.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use chrono::{DateTime, Utc};
use sqlx::{Row, sqlite::SqliteRow};
use towpath_store::{Query, json_rows, now};
use towpath_wire::{RelPath, sr3::url_below};

use crate::files::FileFeed;

/// How long the entry of a path that has no record guards against late notices.
const KEEP_MS: i64 = 7 * 86_400_000;
/// How far the producer's clock may be from this node's and still count as right.
const CLOCK_SLACK_MS: i64 = 300_000;

/// A change's place in time, in microseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sr3Time {
    /// When the file got its path. That is later than `published` if its folder has been renamed since.
    pub(super) placed: i64,
    pub(super) published: i64,
}

impl Sr3Time {
    pub(super) fn at(published: DateTime<Utc>) -> Self {
        Self {
            placed: published.timestamp_micros(),
            published: published.timestamp_micros(),
        }
    }
}

/// Where a renamed folder is now.
#[derive(Clone)]
pub(super) struct RenameTarget {
    pub(super) path: RelPath,
    pub(super) url: String,
}

impl RenameTarget {
    /// Where `path` is after this rename of `folder`. `None` if that is too long for a path.
    pub(super) fn of(&self, folder: &RelPath, path: &RelPath) -> Option<Self> {
        match path.as_bytes().strip_prefix(folder.as_bytes())? {
            [b'/', inside @ ..] => Some(Self {
                path: self.path.join(inside).ok()?,
                url: url_below(&self.url, &RelPath::new(inside).ok()?),
            }),
            _ => Some(self.clone()),
        }
    }

    /// The URL in place of `former`. One that does not end in the file's name is a ticket, which no rename changes.
    pub(super) fn url_for(&self, former: String) -> String {
        if former.rsplit('/').next() == self.url.rsplit('/').next() {
            self.url.clone()
        } else {
            former
        }
    }
}

/// Where a change applies, after the renames of folders that have overtaken it.
pub(super) struct ResolvedPath {
    pub(super) path: RelPath,
    pub(super) order: Sr3Time,
    /// Set if there was such a rename.
    pub(super) renamed: Option<RenameTarget>,
}

#[derive(Clone)]
struct HistoryEntry {
    order: Sr3Time,
    /// Only of a folder. Without it, the folder was removed.
    new_name: Option<RenameTarget>,
    noted_at: i64,
}

impl HistoryEntry {
    fn from_row(row: &SqliteRow) -> Result<Self> {
        let new_path = row
            .try_get::<Option<&str>, _>("new_path")?
            .map(RelPath::from_key)
            .transpose()?;
        let new_url: Option<String> = row.try_get("new_url")?;
        Ok(Self {
            order: Sr3Time {
                placed: row.try_get("placed")?,
                published: row.try_get("published")?,
            },
            new_name: new_path
                .zip(new_url)
                .map(|(path, url)| RenameTarget { path, url }),
            noted_at: row.try_get("noted_at")?,
        })
    }

    /// One notice that is dated in the future must not shut out all that come once the producer's clock is right again.
    fn supersedes(&self, other: Sr3Time, now_ms: i64) -> bool {
        let was_ahead = self.order.placed / 1000 > self.noted_at + CLOCK_SLACK_MS;
        let came_since = (self.noted_at - CLOCK_SLACK_MS..=now_ms + CLOCK_SLACK_MS)
            .contains(&(other.placed / 1000));
        self.order > other && !(was_ahead && came_since)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct HistoryKey {
    path: RelPath,
    is_folder: bool,
}

/// The entries that one round needs, as they will be when it is committed.
pub(super) struct Sr3History<'a> {
    feed: &'a FileFeed,
    loaded: HashSet<RelPath>,
    entries: HashMap<HistoryKey, HistoryEntry>,
    changed: HashSet<HistoryKey>,
}

impl<'a> Sr3History<'a> {
    pub(super) async fn of(feed: &'a FileFeed, paths: &[RelPath]) -> Result<Self> {
        let mut history = Self {
            feed,
            loaded: HashSet::new(),
            entries: HashMap::new(),
            changed: HashSet::new(),
        };
        history.load(paths).await.map(|()| history)
    }

    /// Reads the entries of these paths, and of the folders above them.
    async fn load(&mut self, paths: &[RelPath]) -> Result<()> {
        let mut wanted = Vec::new();
        for path in paths {
            let unread = with_folders(path).take_while(|path| self.loaded.insert(path.clone()));
            wanted.extend(unread.map(|path| path.key()));
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let sql = "SELECT * FROM sr3_history WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        for row in query(self.feed, sql)
            .bind(json_rows(wanted))
            .fetch_all(self.feed.store().reader())
            .await?
        {
            let key = HistoryKey {
                path: RelPath::from_key(row.try_get("path")?)?,
                is_folder: row.try_get("is_folder")?,
            };
            self.entries.insert(key, HistoryEntry::from_row(&row)?);
        }
        Ok(())
    }

    fn entry(&self, path: &RelPath, is_folder: bool) -> Option<&HistoryEntry> {
        self.entries.get(&HistoryKey {
            path: path.clone(),
            is_folder,
        })
    }

    /// `None` if a later change of the path, or a later removal of a folder above it, is known.
    pub(super) async fn locate(
        &mut self,
        path: RelPath,
        order: Sr3Time,
    ) -> Result<Option<ResolvedPath>> {
        let mut place = ResolvedPath {
            path,
            order,
            renamed: None,
        };
        // Each turn moves on to a later rename, so it ends.
        loop {
            self.load(std::slice::from_ref(&place.path)).await?;
            let is_later = |entry: &&HistoryEntry| entry.supersedes(place.order, now());
            let folders = with_folders(&place.path)
                .filter_map(|folder| Some((self.entry(&folder, true).filter(is_later)?, folder)));
            let next = folders
                .filter(|(entry, _)| entry.order.placed > place.order.placed)
                .min_by_key(|(entry, _)| entry.order);
            let own = self.entry(&place.path, false).filter(is_later);
            let Some((entry, folder)) = next else {
                return Ok(own.is_none().then_some(place));
            };
            // What came to the path after the folder's rename is another file.
            let is_outdated = own.is_some_and(|own| own.order.placed <= entry.order.placed);
            let renamed = entry
                .new_name
                .as_ref()
                .and_then(|new_name| new_name.of(&folder, &place.path));
            let Some(renamed) = renamed.filter(|_| !is_outdated) else {
                return Ok(None);
            };
            let order = Sr3Time {
                placed: entry.order.placed,
                ..place.order
            };
            place = ResolvedPath {
                path: renamed.path.clone(),
                order,
                renamed: Some(renamed),
            };
        }
    }

    /// The order that a file has after a change of its folder. `None` if the file came after that change.
    pub(super) fn carried_by(&self, path: &RelPath, change: Sr3Time) -> Option<Sr3Time> {
        match self.entry(path, false) {
            Some(own) if own.supersedes(change, now()) => None,
            Some(own) => Some(Sr3Time {
                placed: change.placed,
                published: own.order.published,
            }),
            None => Some(change),
        }
    }

    pub(super) fn note_file(&mut self, path: &RelPath, order: Sr3Time) {
        self.note(
            HistoryKey {
                path: path.clone(),
                is_folder: false,
            },
            order,
            None,
        );
    }

    /// Notes a folder's rename, or without a new name its removal, unless a later one is known.
    pub(super) fn note_folder(
        &mut self,
        path: &RelPath,
        order: Sr3Time,
        new_name: Option<RenameTarget>,
    ) {
        if !self
            .entry(path, true)
            .is_some_and(|known| known.supersedes(order, now()))
        {
            self.note(
                HistoryKey {
                    path: path.clone(),
                    is_folder: true,
                },
                order,
                new_name,
            );
        }
    }

    fn note(&mut self, key: HistoryKey, order: Sr3Time, new_name: Option<RenameTarget>) {
        self.entries.insert(
            key.clone(),
            HistoryEntry {
                order,
                new_name,
                noted_at: now(),
            },
        );
        self.changed.insert(key);
    }

    /// Writes what was noted.
    pub(super) fn save(self) -> Query {
        let rows = self.changed.iter().map(|key| {
            let HistoryEntry {
                order, new_name, ..
            } = &self.entries[key];
            let new_name = new_name
                .as_ref()
                .map(|new_name| (new_name.path.key(), &new_name.url));
            (
                key.path.key(),
                key.is_folder,
                order.placed,
                order.published,
                new_name,
            )
        });
        let sql = "INSERT OR REPLACE INTO sr3_history (feed, noted_at, path, is_folder, placed, published, new_path, new_url)
            SELECT ?1, ?2, value->>0, value->>1, value->>2, value->>3, value->>'$[4][0]', value->>'$[4][1]' FROM jsonb_each(?3)";
        query(self.feed, sql).bind(now()).bind(json_rows(rows))
    }
}

/// Forgets the old entries of paths that the feed no longer has a record of.
pub(super) fn trim(feed: &FileFeed) -> Query {
    let sql = "DELETE FROM sr3_history WHERE feed = ?1 AND noted_at < ?2
        AND NOT EXISTS (SELECT 1 FROM saved_files WHERE saved_files.feed = ?1 AND saved_files.path = sr3_history.path)";
    query(feed, sql).bind(now() - KEEP_MS)
}

/// A query whose first parameter is the feed.
pub(super) fn query(feed: &FileFeed, sql: &'static str) -> Query {
    sqlx::query(sql).bind(feed.records.feed.id)
}

/// The path, and then each folder above it.
fn with_folders(path: &RelPath) -> impl Iterator<Item = RelPath> + use<> {
    std::iter::successors(Some(path.clone()), |path| Some(path.folder()))
        .take_while(|path| !path.is_root())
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
        for (known, new, is_outdated) in [
            (99, 98, true),
            (99, 99, false),
            (500, 101, false),
            (500, 499, true),
            (500, 50, true),
            (102, 103, false),
        ] {
            let entry = HistoryEntry {
                order: hour(known),
                new_name: None,
                noted_at: 100 * 3_600_000,
            };
            assert_eq!(
                entry.supersedes(hour(new), 101 * 3_600_000),
                is_outdated,
                "{known} {new}"
            );
        }
    }
}
