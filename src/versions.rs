//! `towpath versions`. It reads the folders alone, so it works with no node running and no state.

use std::{
    num::NonZeroUsize,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_config::{Config, Mistakes, real_path};
use towpath_disk::{Kept, Reason, Tree, Versions, is_absent};
use towpath_wire::RelPath;

use crate::output::{Output, UsageError, print_error};

#[derive(Serialize)]
struct VersionEntry {
    file: String,
    number: usize,
    replaced_at: DateTime<Utc>,
    mtime: DateTime<Utc>,
    size: u64,
    /// For a file that made way for another writer's: `local`, or `<source>.<share>@<node>`.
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
    let config = Config::load(file).or_else(Mistakes::overlook_unset_variables)?;
    let number = number
        .or(restore.map(|_| NonZeroUsize::MIN))
        .map(NonZeroUsize::get);
    let path = path
        .map(|path| std::path::absolute(path).map(|path| real_path(&path)))
        .transpose()?;
    let (mut lines, mut all_well) = (Vec::new(), true);
    for (destination, below) in destinations(&config, path.as_deref())? {
        let (mut all, kept) = list(&destination, &below)?;
        // What was asked for keeps its own name, as with `cp -r`.
        let start = path.as_deref().unwrap_or(&destination);
        let numbered = kept
            .chunk_by(|(_, a), (_, b)| a.path == b.path)
            .flat_map(|of_file| (1..).zip(of_file));
        for (number, (index, kept)) in
            numbered.filter(|(this, _)| number.is_none_or(|number| number == *this))
        {
            let (reason, versions) = &mut all[*index];
            let file = destination.join(kept.path.as_path());
            let copied = restore.map(|into| {
                copy(
                    versions,
                    kept,
                    file.strip_prefix(start.parent().unwrap_or(start))?,
                    into,
                )
            });
            let restored_to = copied.and_then(|copied| copied.inspect_err(print_error).ok());
            all_well &= restore.is_none() || restored_to.is_some();
            lines.push(VersionEntry {
                file: file.display().to_string(),
                number,
                replaced_at: kept.replaced_at,
                mtime: kept.stat.stamp.modified(),
                size: kept.stat.stamp.size,
                written_by: match reason {
                    Reason::Former | Reason::Finished => None,
                    Reason::Local => Some("local".into()),
                    Reason::Clash(writer) => Some(writer.clone()),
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
    Ok(all_well && (restore.is_none() || !lines.is_empty()))
}

/// A destination's folders of versions, and versions that each have the index of their folder.
type KeptVersions = (Vec<(Reason, Versions)>, Vec<(usize, Kept)>);

/// All that is kept at and below a path, file by file and newest first.
fn list(destination: &Path, below: &RelPath) -> Result<KeptVersions> {
    let tree = match Tree::open(destination) {
        Err(error) if is_absent(&error) => return Ok(KeptVersions::default()),
        tree => tree?,
    };
    let mut all = Vec::new();
    let mut found = Vec::new();
    for reason in Reason::all_in(&tree)? {
        let Some(mut versions) = Versions::of(&tree, reason.clone())? else {
            continue;
        };
        versions.each(below, |_, kept| {
            found.push((all.len(), kept));
            Ok(true)
        })?;
        all.push((reason, versions));
    }
    found.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path).then(b.replaced_at.cmp(&a.replaced_at)));
    Ok((all, found))
}

/// The folders that subscriptions save in and that `path` concerns, each with the part of it that is meant.
fn destinations(config: &Config, path: Option<&Path>) -> Result<Vec<(PathBuf, RelPath)>> {
    let mut found = Vec::new();
    for destination in config
        .subscriptions
        .iter()
        .filter_map(|subscription| subscription.to_folder())
        .flat_map(|into| into.existing_folders())
    {
        let destination = real_path(&destination);
        let below = match path.map(|path| {
            (
                path.strip_prefix(&destination),
                destination.starts_with(path),
            )
        }) {
            None | Some((_, true)) => RelPath::root(),
            Some((Ok(below), _)) => RelPath::new(below.as_os_str().as_bytes())
                .map_err(|why| UsageError(why.to_string()))?,
            Some(_) => continue,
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

fn copy(versions: &mut Versions, kept: &Kept, name: &Path, into: &Path) -> Result<String> {
    let (target, name) = (
        into.join(name).display().to_string(),
        RelPath::new(name.as_os_str().as_bytes())?,
    );
    let copied = std::path::absolute(into)
        .and_then(|into| versions.restore(kept, &mut Tree::create(&into)?, &name));
    copied
        .with_context(|| format!("cannot restore {target}"))
        .map(|()| target)
}

impl VersionEntry {
    fn describe(&self) -> String {
        let (time, size) = (
            self.replaced_at.format("%Y-%m-%d %H:%M:%SZ"),
            ByteSize(self.size).to_string(),
        );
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
