//! Checks the folder for `towpath status`: whether its disks are mounted, and which files are kept
//! out of sight in it.

use std::io;

use towpath_fs::{Tree, is_disk_away};
use towpath_wire::{Cause, RelPath, cause};

use super::root::FolderRoot;
use super::version_store::{KeepReason, KeptVersion, KeptVersions};
use crate::sink::file_sink::SinkHealth;

/// Kept files are counted up to this number.
const MAX_COUNTED: usize = 1000;

pub(crate) fn check(root: &FolderRoot) -> SinkHealth {
    match report_kept_files(root) {
        Ok(health) => health,
        Err(error) if is_disk_away(&error) => SinkHealth {
            unavailable: Some(error.into()),
            ..SinkHealth::default()
        },
        Err(error) => SinkHealth {
            problems: vec![cause!(
                "cannot-look-into",
                "cannot look into {path}: {why}",
                path = root.path.display(),
                why = error
            )],
            ..SinkHealth::default()
        },
    }
}

fn report_kept_files(root: &FolderRoot) -> io::Result<SinkHealth> {
    let mut health = SinkHealth::default();
    let Some(mut tree) = root.guard.open_existing()? else {
        return Ok(health);
    };
    for reason in KeepReason::all_in(&tree)? {
        // The user has asked for previous versions, so they need no mention.
        if reason == KeepReason::Replaced {
            continue;
        }
        let kept = first_kept(&tree, reason.clone())?;
        let Some(summary) = summarize(&kept) else {
            continue;
        };
        if matches!(&reason, KeepReason::Clash(writer) if *writer == root.writer) {
            health.problems.push(clash_problem(summary));
            health.vacant = kept
                .into_iter()
                .map(|kept| kept.path)
                .filter(|path| matches!(tree.stat(path), Ok(None)))
                .collect();
        } else {
            health.notes.push(note(root, &reason, &summary).into());
        }
    }
    Ok(health)
}

/// Up to [`MAX_COUNTED`] of the files that are kept for this reason.
fn first_kept(tree: &Tree, reason: KeepReason) -> io::Result<Vec<KeptVersion>> {
    let mut found = Vec::new();
    if let Some(mut versions) = KeptVersions::of(tree, reason)? {
        versions.for_each(&RelPath::root(), |_, kept| {
            found.push(kept);
            Ok(found.len() < MAX_COUNTED)
        })?;
    }
    Ok(found)
}

/// The number of the files, and the latest as an example. `None` if there are none.
fn summarize(kept: &[KeptVersion]) -> Option<Cause> {
    let latest = kept.iter().max_by_key(|kept| kept.replaced_at)?;
    let more = if kept.len() == MAX_COUNTED {
        cause!("or-more", " or more")
    } else {
        Cause::default()
    };
    Some(cause!(
        "count-such-as",
        "{count}{more}, such as {example}",
        count = kept.len(),
        more,
        example = latest.path
    ))
}

fn clash_problem(files: Cause) -> Cause {
    cause!(
        "files-clash",
        "files that clash with a newer file of another subscription in this folder: {files}. They are \
        kept, and `towpath versions` brings them back; give each subscription its own folder, or \
        exclude those names from one. If the other is no more, remove its file",
        files
    )
}

fn note(root: &FolderRoot, reason: &KeepReason, files: &Cause) -> String {
    match reason {
        KeepReason::Clash(writer) => format!(
            "files of {} that clash with a newer file in this folder, and are kept: {files}",
            writer.replacen('@', " on the node ", 1)
        ),
        KeepReason::Finished => format!(
            "files that are being written anew at the source, and are not finished: {files}. \
            `towpath versions` brings back the last finished version of each"
        ),
        _ => format!(
            "files that were written or changed here, and were kept when they were replaced: \
            {files}. `towpath versions` brings them back; they stay until you remove them from {}",
            root.path.join(reason.folder()).display()
        ),
    }
}
