//! Turns a rename at the source into a rename in a mirror, which takes no space and no transfer.
//!
//! A producer announces the new name first, and nothing shows that it is not a copy. So the new
//! name is saved as a hard link to its *twin*: a saved file with the same content, mtime and
//! permission bits. Usually the twin is removed next. If it is not, the link is replaced by a copy,
//! so that no two names stay one file. The `linked_files` table has the links that are undecided.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use towpath_platform::FileStamp;
use towpath_runtime::time::{Instant, timeout};
use towpath_store::{Batch, StoreQuery, json_rows, now};
use towpath_wire::{MAX_INLINE_BYTES, RelPath, cause};

use super::input::FileInbox;
use super::round::FileRound;
use super::view::{FileFeedView, SharedFileView};
use crate::sink::file_sink::{LinkSource, SinkChange, SinkOperation};
use crate::sink::folder::hard_links;
use crate::sink::folder::root::FolderRoot;
use crate::state::file_records::SavedFile;
use crate::state::file_state::FileState;
use crate::state::file_task::FileTask;

/// When a feed has caught up and has seen no sign of a rename for this long, its links are copies.
const QUIET_DELAY: Duration = Duration::from_secs(10);
/// A link of this age is a copy, however busy the feed is.
const MAX_LINK_AGE_MS: i64 = 600_000;

/// Replaces each of the round's downloads that has a twin by a change that links to the twin.
pub(crate) async fn link_renamed(state: &FileState, round: &mut FileRound) -> Result<()> {
    let candidates = find_twins(state, &round.downloads).await?;
    if candidates.is_empty() {
        return Ok(());
    }
    let records = state.records.get(candidates.values().flatten()).await?;
    let mut taken = HashSet::new();
    let mut links = Vec::new();
    for task in std::mem::take(&mut round.downloads) {
        let path = task.path();
        let free = candidates
            .get(path)
            .into_iter()
            .flatten()
            .filter(|twin| *twin != path && !taken.contains(*twin));
        let twins = free.filter_map(|twin| {
            Some(LinkSource {
                path: twin.clone(),
                saved: records.get(twin)?.saved?,
            })
        });
        // When a folder is renamed, the right twin is the one with the same file name.
        let twin = twins
            .filter(|twin| Some(twin.saved.version) == task.item.version())
            .min_by_key(|twin| twin.path.name() != path.name());
        match twin {
            Some(twin) => {
                taken.insert(twin.path.clone());
                let saved = round.saved_at(path);
                links.push((
                    SinkChange::new(task, None, saved),
                    SinkOperation::Link(twin),
                ));
            }
            None => round.downloads.push(task),
        }
    }
    // The links come first, so that a removal in this same round finds the new name in place.
    round.changes.splice(..0, links);
    Ok(())
}

/// For each task's path, the saved files with its hash and mtime that are no other file's twin yet.
/// Only 64 files of one content are considered, or the work would grow with their number squared.
async fn find_twins(
    state: &FileState,
    tasks: &[FileTask],
) -> Result<HashMap<RelPath, Vec<RelPath>>> {
    let wanted: Vec<_> = tasks
        .iter()
        .filter(|task| task.size() > 0)
        .filter_map(|task| Some((task.path().to_key(), task.item.version()?)))
        .collect();
    let mut twins = HashMap::<_, Vec<_>>::new();
    if wanted.is_empty() {
        return Ok(twins);
    }
    if wanted
        .iter()
        .any(|(_, version)| version.size <= MAX_INLINE_BYTES)
    {
        state.records.index_contents().await?;
    }
    let sql = "SELECT wanted.value->>0, twin.path FROM jsonb_each(?2) AS wanted CROSS JOIN saved_files AS twin
        WHERE twin.feed = ?1 AND twin.path IN (SELECT path FROM saved_files INDEXED BY saved_files_by_content
                WHERE feed = ?1 AND sought_by = substr(wanted.value->>'$[1].hash', 1, 16) LIMIT 64)
            AND twin.mtime = wanted.value->>'$[1].mtime' AND NOT twin.expired
            AND NOT EXISTS (SELECT 1 FROM linked_files AS link INDEXED BY linked_files_by_twin
                WHERE link.feed = ?1 AND link.twin = twin.path AND link.linked_at > 0)";
    let query = sqlx::query_as::<_, (String, String)>(sql)
        .bind(state.feed.id)
        .bind(json_rows(wanted));
    for (path, twin) in query.fetch_all(state.store.reader()).await? {
        twins
            .entry(RelPath::from_key(&path)?)
            .or_default()
            .push(RelPath::from_key(&twin)?);
    }
    Ok(twins)
}

/// The links that a round is about to make, and the twins that it removes.
pub(crate) struct RoundLinks {
    /// The key of each new name, with the key of its twin.
    links: Vec<(String, String)>,
    removed_twins: Vec<String>,
}

impl RoundLinks {
    /// Also sets [`SinkChange::renamed_to`] in each removal of a twin.
    pub(crate) async fn find(
        state: &FileState,
        view: &SharedFileView,
        changes: &mut [(SinkChange, SinkOperation)],
    ) -> Result<Self> {
        let mut links = Vec::new();
        let mut removals = Vec::new();
        for (change, operation) in changes {
            match operation {
                SinkOperation::Link(twin) => {
                    links.push((change.path().to_key(), twin.path.to_key()))
                }
                SinkOperation::Remove => removals.push(change),
                _ => {}
            }
        }
        let mut earlier_links = Vec::<(String, String)>::new();
        if !removals.is_empty() && view.lock().linked_at.is_some() {
            let sql = "SELECT path, twin FROM linked_files INDEXED BY linked_files_by_twin
                WHERE feed = ? AND twin IN (SELECT value FROM jsonb_each(?))";
            let removed = json_rows(removals.iter().map(|change| change.path().to_key()));
            let query = sqlx::query_as(sql).bind(state.feed.id).bind(removed);
            earlier_links = query.fetch_all(state.store.reader()).await?;
        }
        let new_names: HashMap<_, _> = earlier_links
            .iter()
            .chain(&links)
            .map(|(path, twin)| (twin, path))
            .collect();
        let mut removed_twins = Vec::new();
        for change in removals {
            let key = change.path().to_key();
            if let Some(new_name) = new_names.get(&key) {
                change.renamed_to = Some(RelPath::from_key(new_name)?);
                removed_twins.push(key);
            }
        }
        Ok(Self {
            links,
            removed_twins,
        })
    }

    /// This must be committed before the links are made, so that no crash leaves a link unknown.
    pub(crate) fn add_to_intent(&self, state: &FileState, batch: &mut Batch) {
        if !self.links.is_empty() {
            let sql =
                "REPLACE INTO linked_files SELECT ?, value->>0, value->>1, ? FROM jsonb_each(?)";
            batch.push(
                sqlx::query(sql)
                    .bind(state.feed.id)
                    .bind(now())
                    .bind(json_rows(&self.links)),
            );
        }
    }

    /// For the transaction that ends the round. It enters the links again, because during a slow
    /// round the [`LinkSeparator`] may have looked for them before they existed, and dropped them.
    pub(crate) fn record(&self, state: &FileState, batch: &mut Batch) {
        self.add_to_intent(state, batch);
        if !self.removed_twins.is_empty() {
            let sql = "UPDATE linked_files INDEXED BY linked_files_by_twin SET linked_at = 0
                WHERE feed = ? AND twin IN (SELECT value FROM jsonb_each(?))";
            batch.push(
                sqlx::query(sql)
                    .bind(state.feed.id)
                    .bind(json_rows(&self.removed_twins)),
            );
        }
    }

    /// Wakes the [`LinkSeparator`]. Call this after the round is committed.
    pub(crate) fn notify(&self, view: &SharedFileView) {
        if !self.links.is_empty() || !self.removed_twins.is_empty() {
            view.lock().linked_at = Some(Instant::now());
            view.links_changed.notify_one();
        }
    }
}

/// The task that replaces the links that were copies, and forgets those that were renames.
pub(crate) struct LinkSeparator {
    pub(crate) state: Arc<FileState>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) inbox: FileInbox,
    pub(crate) folder: Arc<FolderRoot>,
}

/// A row of `linked_files`.
struct HardLink {
    path: RelPath,
    /// 0 once the twin has been removed.
    linked_at: i64,
    saved: Option<SavedFile>,
}

impl LinkSeparator {
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        loop {
            let snapshot = self.view.lock().clone();
            let horizon = if self.is_quiet(&snapshot) {
                i64::MAX
            } else {
                now() - MAX_LINK_AGE_MS
            };
            let due = self.links_before(horizon).await?;
            if !due.is_empty() {
                self.view.lock().linked_at.get_or_insert_with(Instant::now);
                self.separate(due).await?;
            } else if self.has_links().await? {
                self.view.lock().linked_at.get_or_insert_with(Instant::now);
                let _ = timeout(Duration::from_secs(1), self.view.links_changed.notified()).await;
            } else {
                // If the time has changed, a round has made links since the snapshot.
                self.view
                    .lock()
                    .linked_at
                    .take_if(|at| Some(*at) == snapshot.linked_at);
                self.view.request_report();
                self.view.links_changed.notified().await;
            }
        }
    }

    /// Whether no removal of a twin can still be on its way.
    fn is_quiet(&self, view: &FileFeedView) -> bool {
        let has_caught_up = !view.is_catching_up && view.checkpoint.seq() >= view.known_head();
        has_caught_up
            && self.inbox.is_empty()
            && view.linked_at.is_some_and(|at| at.elapsed() > QUIET_DELAY)
    }

    async fn has_links(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM linked_files WHERE feed = ?)";
        let query = sqlx::query_scalar(sql).bind(self.state.feed.id);
        Ok(query.fetch_one(self.state.store.reader()).await?)
    }

    async fn links_before(&self, time: i64) -> Result<Vec<HardLink>> {
        let sql =
            "SELECT path, linked_at FROM linked_files WHERE feed = ? AND linked_at < ? LIMIT 1000";
        let query = sqlx::query_as::<_, (String, i64)>(sql)
            .bind(self.state.feed.id)
            .bind(time);
        let mut links = Vec::new();
        for (path, linked_at) in query.fetch_all(self.state.store.reader()).await? {
            links.push(HardLink {
                path: RelPath::from_key(&path)?,
                linked_at,
                saved: None,
            });
        }
        if !links.is_empty() {
            let records = self
                .state
                .records
                .get(links.iter().map(|link| &link.path))
                .await?;
            for link in &mut links {
                link.saved = records.get(&link.path).and_then(|record| record.saved);
            }
        }
        Ok(links)
    }

    async fn separate(&self, links: Vec<HardLink>) -> Result<()> {
        let feed_id = self.state.feed.id;
        let (batch, outcome) = self
            .folder
            .writing(move |root| separate_all(root, feed_id, links))
            .await;
        self.state.store.commit(batch).await?;
        outcome.with_context(|| {
            cause!(
                "cannot-copy-in",
                "cannot copy a file in {path}",
                path = self.folder.path.display()
            )
        })
    }
}

/// Returns the queries that record the links which were dealt with, and the error of any other.
/// One file that cannot be copied keeps no other linked. Blocks.
fn separate_all(root: &FolderRoot, feed_id: i64, links: Vec<HardLink>) -> (Batch, io::Result<()>) {
    let mut staging = match root.staging() {
        Ok(staging) => staging,
        Err(error) => return (Batch::default(), Err(error)),
    };
    let mut batch = Batch::default();
    let mut done = Vec::new();
    let mut outcome = Ok(());
    for link in links {
        let hash = link
            .saved
            .map(|saved| saved.version.hash)
            .unwrap_or_default();
        match hard_links::separate(root, &mut staging, &link.path, hash) {
            Ok(stamp) => {
                done.push((link.path.to_key(), link.linked_at));
                if let Some(query) = stamp.and_then(|stamp| update_stamp(feed_id, &link, stamp)) {
                    batch.push(query);
                }
            }
            Err(error) => outcome = Err(error),
        }
    }
    if let Err(error) = staging.flush_folders() {
        return (Batch::default(), Err(error));
    }
    let sql = "DELETE FROM linked_files WHERE feed = ?
        AND (path, linked_at) IN (SELECT value->>0, value->>1 FROM jsonb_each(?))";
    batch.push(sqlx::query(sql).bind(feed_id).bind(json_rows(done)));
    (batch, outcome)
}

/// Records the file's new stamp, unless the file was changed. Linking and unlinking change a file's
/// ctime, and with the old stamp every verification would read the file.
fn update_stamp(feed_id: i64, link: &HardLink, stamp: FileStamp) -> Option<StoreQuery> {
    let before = link.saved?.stamp;
    if !stamp.unwritten_since(&before) || stamp.mode != before.mode {
        return None;
    }
    let sql = "UPDATE saved_files SET stamp = ? WHERE feed = ? AND path = ? AND stamp = ?";
    Some(
        sqlx::query(sql)
            .bind(stamp.to_string())
            .bind(feed_id)
            .bind(link.path.to_key())
            .bind(before.to_string()),
    )
}
