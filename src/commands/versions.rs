//! `towpath versions`: lists or restores the earlier versions of files that subscriptions have
//! kept. It reads only their folders, so it needs no running node and no state.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_config::{Config, ConfigMistakes, real_path};
use towpath_consumer::{KeepReason, KeptVersion, KeptVersions};
use towpath_fs::{Tree, is_absent};
use towpath_platform::LocalPath;
use towpath_platform::paths::to_bytes;
use towpath_wire::RelPath;

use crate::output::{Output, UsageError, print_error};

/// One kept version, as it is printed.
#[derive(Serialize)]
struct VersionEntry {
    file: String,
    /// The version's number among those of its file. The newest is 1.
    number: usize,
    replaced_at: DateTime<Utc>,
    mtime: DateTime<Utc>,
    size: u64,
    /// Set for a file that was replaced by another writer's: `local`, or `<source>.<share>@<node>`.
    written_by: Option<String>,
    restored_to: Option<String>,
}

pub(crate) fn versions(
    file: &Path,
    path: Option<&Path>,
    restore: Option<&Path>,
    number: Option<NonZeroUsize>,
    out: Output,
) -> Result<bool> {
    let config = Config::load(file).or_else(ConfigMistakes::ignore_unset_variables)?;
    // Without a number, a listing shows all versions, and a restore takes the newest.
    let number = number
        .or(restore.map(|_| NonZeroUsize::MIN))
        .map(NonZeroUsize::get);
    let path = path
        .map(|path| std::path::absolute(path).map(|path| real_path(&path)))
        .transpose()?;
    let mut lines = Vec::new();
    let mut all_restored = true;
    for (destination, below) in destinations(&config, path.as_deref())? {
        let DestinationVersions {
            mut folders,
            versions,
        } = list(&destination, &below)?;
        // A restored file or folder keeps its own name, as with `cp -r`.
        let requested = path.as_deref().unwrap_or(&destination);
        let base = requested.parent().unwrap_or(requested);
        let selected = versions
            .chunk_by(|(_, a), (_, b)| a.path == b.path)
            .flat_map(|of_file| (1..).zip(of_file))
            .filter(|(own_number, _)| number.is_none_or(|number| number == *own_number));
        for (number, (index, kept)) in selected {
            let (reason, folder) = &mut folders[*index];
            let file = destination.join(kept.path.as_path());
            let mut restored_to = None;
            if let Some(into) = restore {
                match restore_version(folder, kept, &file, base, into) {
                    Ok(target) => restored_to = Some(target),
                    Err(error) => {
                        print_error(&error);
                        all_restored = false;
                    }
                }
            }
            lines.push(VersionEntry {
                file: file.display().to_string(),
                number,
                replaced_at: kept.replaced_at,
                mtime: kept.stat.stamp.modified(),
                size: kept.stat.stamp.size,
                written_by: match reason {
                    KeepReason::Replaced | KeepReason::Finished => None,
                    KeepReason::Local => Some("local".into()),
                    KeepReason::Clash(writer) => Some(writer.clone()),
                },
                restored_to,
            });
        }
    }
    lines.sort_by(|a, b| (&a.file, a.number).cmp(&(&b.file, b.number)));
    let none = lines
        .is_empty()
        .then(|| "no such version is kept".to_owned());
    out.report(&lines, || {
        lines.iter().map(VersionEntry::describe).chain(none)
    })?;
    Ok(all_restored && (restore.is_none() || !lines.is_empty()))
}

/// The versions that are kept in one destination.
#[derive(Default)]
struct DestinationVersions {
    /// The folders of versions, one for each reason to keep them.
    folders: Vec<(KeepReason, KeptVersions)>,
    /// Each version with the index of its folder, sorted by file and then newest first.
    versions: Vec<(usize, KeptVersion)>,
}

/// Lists the versions that are kept at and below the path `below`.
fn list(destination: &Path, below: &RelPath) -> Result<DestinationVersions> {
    let tree = match Tree::open(destination) {
        Err(error) if is_absent(&error) => return Ok(DestinationVersions::default()),
        tree => tree?,
    };
    let mut all = Vec::new();
    let mut found = Vec::new();
    for reason in KeepReason::all_in(&tree)? {
        let Some(mut versions) = KeptVersions::of(&tree, reason.clone())? else {
            continue;
        };
        versions.for_each(below, |_, kept| {
            found.push((all.len(), kept));
            Ok(true)
        })?;
        all.push((reason, versions));
    }
    found.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path).then(b.replaced_at.cmp(&a.replaced_at)));
    Ok(DestinationVersions {
        folders: all,
        versions: found,
    })
}

/// Returns the subscriptions' folders that overlap with `path`, each with the part of it that
/// `path` covers. Without a path, that is all of every folder.
fn destinations(config: &Config, path: Option<&Path>) -> Result<Vec<(PathBuf, RelPath)>> {
    let mut found = Vec::new();
    for destination in config
        .subscriptions
        .iter()
        .filter_map(|subscription| subscription.folder_destination())
        .flat_map(|into| into.existing_folders())
    {
        let destination = real_path(&destination);
        let below = match path {
            Some(path) if !destination.starts_with(path) => {
                let Ok(below) = path.strip_prefix(&destination) else {
                    continue;
                };
                RelPath::new(to_bytes(below)).map_err(|why| UsageError(why.to_string()))?
            }
            _ => RelPath::root(),
        };
        found.push((destination, below));
    }
    found.sort();
    found.dedup();
    match path {
        Some(path) if found.is_empty() => {
            Err(UsageError(format!("{} is in no subscription's folder", path.display())).into())
        }
        _ => Ok(found),
    }
}

/// Copies a kept version of `file` into the folder `into`, under the file's path below `base`.
/// Returns the path of the copy.
fn restore_version(
    versions: &mut KeptVersions,
    kept: &KeptVersion,
    file: &Path,
    base: &Path,
    into: &Path,
) -> Result<String> {
    let name = file.strip_prefix(base)?;
    let target = into.join(name).display().to_string();
    let name = RelPath::new(to_bytes(name))?;
    let copied = std::path::absolute(into)
        .and_then(|into| versions.restore(kept, &mut Tree::create(&into)?, &name));
    copied
        .with_context(|| format!("cannot restore {target}"))
        .map(|()| target)
}

impl VersionEntry {
    fn describe(&self) -> String {
        let time = self.replaced_at.format("%Y-%m-%d %H:%M:%SZ");
        let size = ByteSize(self.size).to_string();
        let restored = self
            .restored_to
            .as_ref()
            .map(|target| format!(" -> {target}"))
            .unwrap_or_default();
        let writer = match self.written_by.as_deref() {
            None => String::new(),
            Some("local") => " (written or changed here)".into(),
            Some(writer) => format!(" (of {writer})"),
        };
        format!(
            "{:>3}  until {time}  {size:>10}  {}{writer}{restored}",
            self.number, self.file
        )
    }
}
