//! Builds a folder share's section of `towpath status`.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use towpath_wire::status::{FolderShareDetails, GroupStatus, ShareDetails, ShareStatus};
use towpath_wire::{Cause, cause};

use super::detect::context::DetectorContext;
use super::groups::WorkGroups;
use super::health::FolderHealth;
use super::serve::content::ContentStore;
use crate::announce::Announcers;
use crate::subscribers;

/// The parts of a share that contribute to its status.
pub(super) struct StatusSources<'a> {
    pub(super) detector: &'a DetectorContext,
    pub(super) contents: &'a ContentStore,
    pub(super) groups: &'a WorkGroups,
    pub(super) announcers: &'a Announcers,
}

pub(super) async fn report(sources: StatusSources<'_>) -> Result<ShareStatus> {
    let root = &sources.detector.root;
    let journal = &root.journal;
    let health = sources.detector.health.get();
    let totals = journal.totals().await?;
    let seq = journal.end();
    let held = journal.held.totals().await?;
    let groups = sources.groups.status(journal).await?;
    let mut notes = Vec::from_iter(health.delays.notes());
    notes.extend(health.skip_notes.iter().cloned());

    Ok(ShareStatus {
        share: root.id.clone(),
        path: root.config.path.display().to_string(),
        state: health.state(),
        problems: problems(&sources, &health, &groups),
        seq,
        backlog: totals.unpublished,
        details: ShareDetails::Files(FolderShareDetails {
            polling: health.polling,
            files: totals.files,
            bytes: totals.bytes,
            pending: health.pending,
            skipped: health.skipped,
            notes,
            hashed: sources.detector.hashed_files.load(Relaxed),
            sent_bytes: sources.contents.sent_bytes(),
            held: held.versions,
            held_bytes: held.bytes,
            groups,
        }),
        subscribers: subscribers::statuses(&root.node.store, &root.id.share, &journal.epoch, seq)
            .await?,
    })
}

/// Lists everything that needs a person's attention.
fn problems(
    sources: &StatusSources<'_>,
    health: &FolderHealth,
    groups: &[GroupStatus],
) -> Vec<Cause> {
    let root = &sources.detector.root;
    let mut problems = Vec::new();
    problems.extend(health.halted.clone());
    problems.extend(health.unreadable.clone());
    problems.extend(health.hidden.clone());
    problems.extend(sources.detector.spool.problem());
    if health.pending > 0
        && let Some((subscription, _)) = root.awaited_subscriptions().next()
    {
        problems.push(cause!(
            "relay-awaits-subscription",
            "the files that the folder began with are passed on when subscription \
             {subscription} has caught up",
            subscription
        ));
    }
    problems.extend(sources.announcers.problems());
    problems.extend(health.delays.problems());
    for group in groups {
        if group.members.is_empty() && group.backlog > 0 {
            problems.push(cause!(
                "group-without-member",
                "group {group} has work and no member; start one, or run `towpath forget \
                 {share} --group {group}`",
                group = group.name,
                share = root.id
            ));
        }
    }
    problems
}
