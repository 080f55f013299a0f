//! Looks at a feed's destination for `status`: whether its disks are there, and what it keeps out of sight.

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use towpath_config::Mode;
use towpath_disk::{Kept, Reason, Tree, Versions, is_disk_away};
use towpath_node::lock;
use towpath_wire::{Cause, RelPath, cause};

use super::FileFeed;

/// Kept files are counted up to this number.
const MAX_COUNTED: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct SinkHealth {
    /// Why nothing can be written.
    pub(super) disk_away: Option<Cause>,
    pub(super) problems: Vec<Cause>,
    pub(super) notes: Vec<Cause>,
    /// The files that were set aside, and whose names are free again.
    vacant: Vec<RelPath>,
}

impl FileFeed {
    pub(super) async fn survey(self: &Arc<Self>) {
        let feed = self.clone();
        let survey = match self.common.scope.writing(move || look(&feed)).await {
            Ok(survey) => survey,
            Err(error) if is_disk_away(&error) => SinkHealth {
                disk_away: Some(error.into()),
                ..SinkHealth::default()
            },
            Err(error) => {
                let problems = vec![cause!(
                    "cannot-look-into",
                    "cannot look into {path}: {why}",
                    path = self.folder.display(),
                    why = error
                )];
                SinkHealth {
                    problems,
                    ..SinkHealth::default()
                }
            }
        };
        let before = std::mem::replace(&mut lock(&self.view).survey, survey.clone());
        if let Some(why) = survey
            .disk_away
            .as_ref()
            .filter(|_| before.disk_away != survey.disk_away)
        {
            tracing::warn!("{}: {why}", self.name());
        }
        // The disk that is there now may lack files.
        let is_back = before.disk_away.is_some() && survey.disk_away.is_none();
        if is_back || (!survey.vacant.is_empty() && survey.vacant != before.vacant) {
            self.verification_needed.notify_one();
        }
    }

    /// Verifies a mirror whenever a survey suggests that it lacks files.
    pub(super) async fn verify_when_in_doubt(self: Arc<Self>) -> Result<()> {
        while self.common.settings.mode == Mode::Mirror && self.common.settings.sr3.is_none() {
            self.verification_needed.notified().await;
            self.verify_until_done(Duration::from_secs(10)).await?;
        }
        Ok(())
    }

    /// Fails while the destination's disks are not there.
    pub(super) async fn require_disk(self: &Arc<Self>) -> io::Result<()> {
        let feed = self.clone();
        self.common
            .scope
            .writing(move || feed.guard.existing().map(drop))
            .await
    }
}

fn look(feed: &FileFeed) -> io::Result<SinkHealth> {
    let mut survey = SinkHealth::default();
    let Some(mut tree) = feed.guard.existing()? else {
        return Ok(survey);
    };
    let reasons = Vec::from_iter(
        Reason::all_in(&tree)?
            .into_iter()
            .filter(|reason| *reason != Reason::Former),
    );
    for reason in reasons {
        let kept = some_of(&tree, reason.clone())?;
        let Some(latest) = kept.iter().max_by_key(|kept| kept.replaced_at) else {
            continue;
        };
        let more = if kept.len() == MAX_COUNTED {
            cause!("or-more", " or more")
        } else {
            Cause::default()
        };
        let some = cause!(
            "count-such-as",
            "{count}{more}, such as {example}",
            count = kept.len(),
            more,
            example = latest.path
        );
        match &reason {
            Reason::Clash(writer) if *writer == feed.writer => {
                survey.problems.push(cause!("files-clash", "files that clash with a newer file of another subscription in this folder: {files}. They are \
                    kept, and `towpath versions` brings them back; give each subscription its own folder, or \
                    exclude those names from one. If the other is no more, remove its file", files = some));
                let paths = kept.into_iter().map(|kept| kept.path);
                survey.vacant = paths.filter(|path| matches!(tree.stat(path), Ok(None))).collect();
            }
            Reason::Clash(writer) => survey.notes.push(format!(
                "files of {} that clash with a newer file in this folder, and are kept: {some}",
                writer.replacen('@', " on the node ", 1)).into()),
            Reason::Finished => survey.notes.push(format!(
                "files that are being written anew at the source, and are not finished: {some}. `towpath versions` \
                brings back the last finished version of each").into()),
            _ => survey.notes.push(format!(
                "files that were written or changed here, and were kept when they were replaced: {some}. \
                `towpath versions` brings them back; they stay until you remove them from {}",
                feed.folder.join(reason.folder()).display()).into()),
        }
    }
    Ok(survey)
}

fn some_of(tree: &Tree, reason: Reason) -> io::Result<Vec<Kept>> {
    let mut found = Vec::new();
    if let Some(mut versions) = Versions::of(tree, reason)? {
        versions.each(&RelPath::root(), |_, kept| {
            found.push(kept);
            Ok(found.len() < MAX_COUNTED)
        })?;
    }
    Ok(found)
}
