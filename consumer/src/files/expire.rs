//! `keep_for`: removes what was saved long enough ago. Its record stays, so it is not fetched again.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use tokio::sync::oneshot;
use towpath_disk::{Reason, Staging, Versions};
use towpath_node::every;
use towpath_store::now;
use towpath_wire::{RelPath, cause};

use super::{
    FileFeed, FileFeedInput,
    place::is_as_saved,
    records::{FileRecord, SavedFile},
};

pub(super) async fn run(feed: Arc<FileFeed>) -> Result<()> {
    let Some(age) = feed.into.keep_for else {
        return Ok(());
    };
    let mut ticks = every(
        (age / 10).clamp(Duration::from_secs(1), Duration::from_secs(3600)),
        DateTime::UNIX_EPOCH,
    );
    while ticks.next().await.is_some() {
        let (horizon, mut after, mut failure) = (now() - age.as_millis() as i64, None, Ok(()));
        while let due @ [.., last] = &feed.records.saved_before(horizon, after.as_ref()).await?[..]
        {
            // The feed's own task does it, so that a new version cannot come in between.
            let (done, outcome) = oneshot::channel();
            feed.send(FileFeedInput::Expire(
                due.iter().map(|record| record.path.clone()).collect(),
                horizon,
                done,
            ))
            .await;
            failure = failure.and(outcome.await?);
            after = Some(last.path.clone());
        }
        let remover = feed.clone();
        let versions = feed
            .common
            .scope
            .writing(move || forget_former(&remover, Utc::now() - age));
        failure.and(versions.await).with_context(|| {
            cause!(
                "cannot-remove-old-files",
                "cannot remove old files from {path}",
                path = feed.folder.display()
            )
        })?;
    }
    Ok(())
}

/// What was written or changed in the destination has no age limit.
fn forget_former(feed: &FileFeed, horizon: DateTime<Utc>) -> io::Result<()> {
    let former = feed
        .guard
        .existing()?
        .map(|tree| Versions::of(&tree, Reason::Former));
    let Some(mut former) = former.transpose()?.flatten() else {
        return Ok(());
    };
    former.each(&RelPath::root(), |former, kept| {
        if kept.replaced_at < horizon {
            former.forget(&kept)?;
        }
        Ok(true)
    })
}

/// The inner result is that of the folder. One file that cannot be removed keeps no other.
pub(super) async fn expire(
    feed: &Arc<FileFeed>,
    paths: &[RelPath],
    horizon: i64,
) -> Result<io::Result<()>> {
    let (remover, mut records) = (feed.clone(), feed.records.get(paths).await?);
    // A file stays for as long as `on_saved` has yet to get through with it.
    for call in feed
        .hook_calls
        .with_keys(paths.iter().map(RelPath::key))
        .await?
    {
        records.remove(&call.payload.item.path);
    }
    let (expired, outcome) = feed
        .common
        .scope
        .writing(move || remove_all(&remover, records.into_values(), horizon))
        .await;
    feed.store().commit([feed.records.put(expired)]).await?;
    feed.request_report();
    Ok(outcome)
}

fn remove_all(
    feed: &FileFeed,
    records: impl Iterator<Item = FileRecord>,
    horizon: i64,
) -> (Vec<FileRecord>, io::Result<()>) {
    let (mut expired, mut outcome) = (Vec::new(), Ok(()));
    let flushed = feed.staging().and_then(|mut staging| {
        let mut aside = feed.set_aside(&staging.tree)?;
        for record in records {
            let Some(saved) = record.saved.filter(|saved| saved.at < horizon) else {
                continue;
            };
            let trimmed = aside
                .as_mut()
                .map_or(Ok(()), |aside| aside.trim(&record.path, 0));
            match trimmed.and_then(|()| remove(feed, &mut staging, &record.path, &saved)) {
                Ok(()) => expired.push(FileRecord {
                    saved: Some(SavedFile {
                        expired: true,
                        ..saved
                    }),
                    ..record
                }),
                Err(error) => outcome = Err(error),
            }
        }
        staging.flush_folders()
    });
    (expired, outcome.and(flushed))
}

/// What someone has changed since is theirs. What another subscription has too is left for that one to remove.
fn remove(
    feed: &FileFeed,
    staging: &mut Staging,
    path: &RelPath,
    saved: &SavedFile,
) -> io::Result<()> {
    if staging.tree.stat(path)?.is_some()
        && is_as_saved(&mut staging.tree, path, saved)
        && feed
            .neighbour_with(path, &saved.version.hash, true)?
            .is_none()
    {
        staging.withdraw(path, "expired")?;
        staging.discard("expired")?;
    }
    Ok(())
}
