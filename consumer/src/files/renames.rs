//! Turns a rename at the source into one in a mirror, which takes no room and no bytes.
//!
//! A producer announces the new name first, and nothing says that it is not a copy. So the new name is saved
//! as a hard link to its twin: a file with the same content, mtime and permission bits. Mostly the twin is
//! withdrawn next. If it is not, the link is replaced by a copy, so that no two names stay one file.

use std::{
    collections::{HashMap, HashSet},
    io,
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::time::{Instant, timeout};
use towpath_disk::{Staging, Stamp, Stat, copy, is_absent, note_writer, set_attributes};
use towpath_node::lock;
use towpath_store::{Batch, Query, json_rows, now};
use towpath_wire::{INLINE_LIMIT, RelPath, cause};

use super::{
    FileFeed, FileTask,
    commit::FileRound,
    place::{SinkChange, SinkOperation, is_same_file},
    records::SavedFile,
};

/// When a feed that has caught up has seen no sign of a rename for this long, its links are copies.
const QUIET_DELAY: Duration = Duration::from_secs(10);
/// So is a link of this age, however busy the feed.
const MAX_AGE_MS: i64 = 600_000;
/// The work file in which a link's copy is made.
const COPY: &str = "unlinked";

/// A file that a new name is linked to.
pub(super) struct LinkSource {
    pub(super) path: RelPath,
    pub(super) saved: SavedFile,
}

struct HardLink {
    path: RelPath,
    linked_at: i64,
    saved: Option<SavedFile>,
}

/// Makes a step of each of the round's downloads that has a twin.
pub(super) async fn link_twins(feed: &FileFeed, round: &mut FileRound) -> Result<()> {
    let candidates = find_twins(feed, &round.downloads).await?;
    if candidates.is_empty() {
        return Ok(());
    }
    let records = feed.records.get(candidates.values().flatten()).await?;
    let mut taken = HashSet::new();
    let mut links = Vec::new();
    for task in std::mem::take(&mut round.downloads) {
        let path = &task.item.path;
        let twins = candidates
            .get(path)
            .into_iter()
            .flatten()
            .filter(|twin| !taken.contains(*twin));
        let twins = twins.filter_map(|twin| {
            Some(LinkSource {
                path: twin.clone(),
                saved: records.get(twin)?.saved?,
            })
        });
        let twin = twins
            .filter(|twin| twin.path != *path && Some(twin.saved.version) == task.item.version())
            .min_by_key(|twin| twin.path.name() != path.name());
        match twin {
            Some(twin) => {
                taken.insert(twin.path.clone());
                let saved = round.records.get(path).and_then(|record| record.saved);
                links.push((
                    SinkChange::new(task, None, saved),
                    SinkOperation::Link(twin),
                ));
            }
            None => round.downloads.push(task),
        }
    }
    // A removal in this same round must find the new name in place.
    round.steps.splice(..0, links);
    Ok(())
}

/// By a task's path, saved files with its hash and mtime that are no other file's twin yet. Only so many
/// files of one content are looked at, or the work would grow with the square of their number.
async fn find_twins(feed: &FileFeed, tasks: &[FileTask]) -> Result<HashMap<RelPath, Vec<RelPath>>> {
    let wanted = tasks
        .iter()
        .filter_map(|task| Some((task.item.path.key(), task.item.version()?)));
    let wanted = Vec::from_iter(wanted.filter(|(_, version)| version.size > 0));
    let mut twins = HashMap::<_, Vec<_>>::new();
    if wanted.is_empty() {
        return Ok(twins);
    }
    if wanted
        .iter()
        .any(|(_, version)| version.size <= INLINE_LIMIT)
    {
        feed.records.index_contents().await?;
    }
    let sql =
        "SELECT wanted.value->>0, twin.path FROM jsonb_each(?2) AS wanted CROSS JOIN saved_files AS twin
        WHERE twin.feed = ?1 AND twin.path IN (SELECT path FROM saved_files INDEXED BY saved_files_by_content
                WHERE feed = ?1 AND sought_by = substr(wanted.value->>'$[1].hash', 1, 16) LIMIT 64)
            AND twin.mtime = wanted.value->>'$[1].mtime' AND NOT twin.expired
            AND NOT EXISTS (SELECT 1 FROM linked_files AS link INDEXED BY linked_files_by_twin
                WHERE link.feed = ?1 AND link.twin = twin.path AND link.linked_at > 0)";
    let query = sqlx::query_as::<_, (String, String)>(sql)
        .bind(feed.records.feed.id)
        .bind(json_rows(wanted));
    for (path, twin) in query.fetch_all(feed.store().reader()).await? {
        twins
            .entry(RelPath::from_key(&path)?)
            .or_default()
            .push(RelPath::from_key(&twin)?);
    }
    Ok(twins)
}

/// The links that a round is about to make, and those whose twins it removes.
pub(super) struct RoundLinks {
    /// Each path with its twin, as keys.
    links: Vec<(String, String)>,
    removed_twins: Vec<String>,
}

impl RoundLinks {
    /// Also tells each removal of a twin the name that its file lives on under.
    pub(super) async fn among(
        feed: &FileFeed,
        steps: &mut [(SinkChange, SinkOperation)],
    ) -> Result<Self> {
        let links = Vec::from_iter(steps.iter().filter_map(|(step, act)| match act {
            SinkOperation::Link(twin) => Some((step.task.item.path.key(), twin.path.key())),
            _ => None,
        }));
        let mut removals = Vec::from_iter(
            steps
                .iter_mut()
                .filter(|(_, act)| matches!(act, SinkOperation::Remove)),
        );
        let mut earlier = Vec::<(String, String)>::new();
        if !removals.is_empty() && lock(&feed.view).linked_at.is_some() {
            let sql = "SELECT path, twin FROM linked_files INDEXED BY linked_files_by_twin
                WHERE feed = ? AND twin IN (SELECT value FROM jsonb_each(?))";
            let removed = json_rows(removals.iter().map(|(step, _)| step.task.item.path.key()));
            let query = sqlx::query_as(sql).bind(feed.records.feed.id).bind(removed);
            earlier = query.fetch_all(feed.store().reader()).await?;
        }
        let new_names: HashMap<_, _> = earlier
            .iter()
            .chain(&links)
            .map(|(path, twin)| (twin, path))
            .collect();
        let mut removed_twins = Vec::new();
        for (step, _) in &mut removals {
            let key = step.task.item.path.key();
            if let Some(new_name) = new_names.get(&key) {
                step.renamed_to = Some(RelPath::from_key(new_name)?);
                removed_twins.push(key);
            }
        }
        Ok(Self {
            links,
            removed_twins,
        })
    }

    /// Must be committed before the links are made, so that no crash leaves one unknown.
    pub(super) fn intend(&self, feed: &FileFeed, batch: &mut Batch) {
        if !self.links.is_empty() {
            let sql =
                "REPLACE INTO linked_files SELECT ?, value->>0, value->>1, ? FROM jsonb_each(?)";
            batch.push(
                sqlx::query(sql)
                    .bind(feed.records.feed.id)
                    .bind(now())
                    .bind(json_rows(&self.links)),
            );
        }
    }

    /// For the commit that records the round. A slow round's links may have been looked for too early.
    pub(super) fn record(&self, feed: &FileFeed, batch: &mut Batch) {
        self.intend(feed, batch);
        if !self.removed_twins.is_empty() {
            let sql = "UPDATE linked_files INDEXED BY linked_files_by_twin SET linked_at = 0
                WHERE feed = ? AND twin IN (SELECT value FROM jsonb_each(?))";
            batch.push(
                sqlx::query(sql)
                    .bind(feed.records.feed.id)
                    .bind(json_rows(&self.removed_twins)),
            );
        }
    }

    /// After that commit.
    pub(super) fn announce(&self, feed: &FileFeed) {
        if !self.links.is_empty() || !self.removed_twins.is_empty() {
            lock(&feed.view).linked_at = Some(Instant::now());
            feed.has_linked.notify_one();
        }
    }
}

/// Replaces the links that have turned out to be copies, and forgets those that were renames.
pub(super) async fn separate_links(feed: Arc<FileFeed>) -> Result<()> {
    loop {
        let view = lock(&feed.view).clone();
        let position = view
            .checkpoint
            .position
            .as_ref()
            .map_or(0, |position| position.seq);
        let has_caught_up =
            !view.is_catching_up && position >= view.head.max(view.checkpoint.heard);
        let has_no_input = feed.inbox.capacity() == feed.inbox.max_capacity();
        let is_quiet = view.linked_at.is_some_and(|at| at.elapsed() > QUIET_DELAY)
            && has_caught_up
            && has_no_input;
        let due = links_before(
            &feed,
            if is_quiet {
                i64::MAX
            } else {
                now() - MAX_AGE_MS
            },
        )
        .await?;
        if !due.is_empty() {
            lock(&feed.view).linked_at.get_or_insert_with(Instant::now);
            let separator = feed.clone();
            let (batch, outcome) = feed
                .common
                .scope
                .writing(move || separate_all(&separator, due))
                .await;
            feed.store().commit(batch).await?;
            outcome.with_context(|| {
                cause!(
                    "cannot-copy-in",
                    "cannot copy a file in {path}",
                    path = feed.folder.display()
                )
            })?;
            continue;
        }
        let any = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM linked_files WHERE feed = ?)");
        if any
            .bind(feed.records.feed.id)
            .fetch_one(feed.store().reader())
            .await?
        {
            lock(&feed.view).linked_at.get_or_insert_with(Instant::now);
            let _ = timeout(Duration::from_secs(1), feed.has_linked.notified()).await;
        } else {
            lock(&feed.view)
                .linked_at
                .take_if(|at| Some(*at) == view.linked_at);
            feed.request_report();
            feed.has_linked.notified().await;
        }
    }
}

async fn links_before(feed: &FileFeed, time: i64) -> Result<Vec<HardLink>> {
    let sql =
        "SELECT path, linked_at FROM linked_files WHERE feed = ? AND linked_at < ? LIMIT 1000";
    let query = sqlx::query_as::<_, (String, i64)>(sql)
        .bind(feed.records.feed.id)
        .bind(time);
    let mut links = Vec::new();
    for (path, linked_at) in query.fetch_all(feed.store().reader()).await? {
        links.push(HardLink {
            path: RelPath::from_key(&path)?,
            linked_at,
            saved: None,
        });
    }
    if !links.is_empty() {
        let records = feed
            .records
            .get(links.iter().map(|link| &link.path))
            .await?;
        for link in &mut links {
            link.saved = records.get(&link.path).and_then(|record| record.saved);
        }
    }
    Ok(links)
}

/// One file that cannot be copied keeps no other linked.
fn separate_all(feed: &FileFeed, links: Vec<HardLink>) -> (Batch, io::Result<()>) {
    let mut staging = match feed.staging() {
        Ok(staging) => staging,
        Err(error) => return (Batch::default(), Err(error)),
    };
    let mut batch = Batch::default();
    let mut done = Vec::new();
    let mut outcome = Ok(());
    for link in links {
        match separate(feed, &mut staging, &link) {
            Ok(stamp) => {
                done.push((link.path.key(), link.linked_at));
                if let Some(query) = stamp.and_then(|stamp| restamp(feed, &link, stamp)) {
                    batch.push(query);
                }
            }
            Err(error) => outcome = Err(error),
        }
    }
    if let Err(error) = staging.flush_folders() {
        return (Batch::default(), Err(error));
    }
    let forget = "DELETE FROM linked_files WHERE feed = ?
        AND (path, linked_at) IN (SELECT value->>0, value->>1 FROM jsonb_each(?))";
    batch.push(
        sqlx::query(forget)
            .bind(feed.records.feed.id)
            .bind(json_rows(done)),
    );
    (batch, outcome)
}

/// Linking and unlinking change a file's ctime, and each verification would read the file for that.
fn restamp(feed: &FileFeed, link: &HardLink, now: Stamp) -> Option<Query> {
    let before = link.saved?.stamp;
    let sql = "UPDATE saved_files SET stamp = ? WHERE feed = ? AND path = ? AND stamp = ?";
    let query = sqlx::query(sql)
        .bind(now.to_string())
        .bind(feed.records.feed.id)
        .bind(link.path.key());
    (now.unwritten_since(&before) && now.mode == before.mode)
        .then(|| query.bind(before.to_string()))
}

/// Makes the link's path the only name of its file. Returns that file's stamp, if it is still there.
fn separate(feed: &FileFeed, staging: &mut Staging, link: &HardLink) -> io::Result<Option<Stamp>> {
    let (file, stat) = match staging.tree.open_file(&link.path) {
        Err(error) if is_absent(&error) => return Ok(None),
        opened => opened?,
    };
    if file.metadata()?.nlink() == 1 {
        return Ok(Some(stat.stamp));
    }
    let version = stat.version(
        link.saved
            .map(|saved| saved.version.hash)
            .unwrap_or_default(),
    );
    staging.discard(COPY)?;
    let own = staging.file(COPY)?;
    let copied = copy(&file, &own, version.size).and_then(|()| {
        note_writer(&own, &link.path, &version.hash, &feed.writer);
        set_attributes(&own, &version)?;
        own.sync_all()?;
        let _alone = staging.lock_names();
        staging.tree.forget_folders();
        if staging
            .tree
            .stat(&link.path)?
            .is_some_and(|now| is_same_file(&now, &stat))
        {
            return staging.place(COPY, &link.path).map(Some);
        }
        match Stat::of(&file)?.stamp.unwritten_since(&stat.stamp) {
            // The feed has replaced or removed it meanwhile.
            true => Ok(None),
            false => Err(io::Error::other(cause!(
                "being-written-here",
                "{path} is being written to here",
                path = link.path
            ))),
        }
    });
    staging.discard(COPY).and(copied)
}
