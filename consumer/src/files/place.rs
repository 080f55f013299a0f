//! The part of a commit that changes the folder. All of it blocks.

use std::{fs::File, io};

use towpath_disk::{Kind, Staging, Stamp, Stat, Tree, hash_file, is_absent, set_attributes};
use towpath_store::{Fault, Job};
use towpath_wire::{Hash, RelPath, Version};

use super::{Feed, Task, records::Saved};

pub(super) struct Step {
    pub(super) task: Task,
    pub(super) act: Act,
    /// The job that this step ends, if it came from one.
    pub(super) job: Option<Job<Task>>,
}

pub(super) enum Act {
    /// The content is in the item.
    Write,
    /// The content is in the task's part, and checked.
    Place(File),
    /// The file in the folder has this content. If `ours`, a crash kept that from being recorded.
    Adopt {
        file: File,
        ours: bool,
    },
    Retouch,
    Remove,
}

pub(super) enum Done {
    Saved(Stamp),
    /// The folder was right already.
    Found(Stamp),
    Removed,
    Absent,
    /// It is no longer what was saved, so it is not ours to remove.
    Left,
}

/// A step whose file is on disk but not yet in place, or that needs no such thing.
pub(super) enum Staged {
    Part,
    Remove,
    Done(Done),
}

impl Task {
    /// The name of its work file. A download goes on wherever an earlier one of the same content stopped.
    pub(super) fn part(&self) -> Option<String> {
        let hash = self.item.version()?.hash;
        Some(format!("part-{}-{}", Hash::of(self.item.path.as_bytes()).short(), hash.short()))
    }
}

/// The name under which a removed file waits a little, in case it was only renamed.
pub(super) fn spare(hash: &Hash) -> String {
    format!("spare-{}", hash.short())
}

pub(super) fn stage(
    staging: &mut Staging,
    task: &Task,
    act: Act,
    saved: Option<Saved>,
) -> io::Result<Staged> {
    let (Some(put), Some(part), path) = (task.item.put(), task.part(), &task.item.path) else {
        return Ok(Staged::Remove);
    };
    let version = &put.version;
    match act {
        Act::Write => match identical(&mut staging.tree, path, version, saved) {
            Some((file, stat)) if stat.version(version.hash) == *version => {
                adopt(staging, path, file, version, false)
            }
            _ => staging
                .write(&part, put.content.as_deref().unwrap_or_default(), version)
                .map(|()| Staged::Part),
        },
        Act::Place(file) => {
            set_attributes(&file, version)?;
            staging.flush_later(file).map(|()| Staged::Part)
        }
        Act::Adopt { file, ours } => adopt(staging, path, file, version, ours),
        Act::Retouch => match staging.tree.open_file(path) {
            Ok((file, stat)) if saved.is_some_and(|saved| stat.stamp.unwritten_since(&saved.stamp)) => {
                set_attributes(&file, version)?;
                Ok(Staged::Done(Done::Found(Stat::of(&file)?.stamp)))
            }
            _ => Ok(Staged::Done(Done::Found(Stamp::default()))),
        },
        Act::Remove => Ok(Staged::Remove),
    }
}

fn adopt(
    staging: &mut Staging,
    path: &RelPath,
    file: File,
    version: &Version,
    ours: bool,
) -> io::Result<Staged> {
    let differs = Stat::of(&file)?.version(version.hash) != *version;
    if differs {
        set_attributes(&file, version)?;
    }
    let stamp = Stat::of(&file)?.stamp;
    staging.changed(path.folder());
    staging.flush_later(file)?;
    Ok(Staged::Done(if differs || ours { Done::Saved(stamp) } else { Done::Found(stamp) }))
}

pub(super) fn finish(
    staging: &mut Staging,
    task: &Task,
    staged: Staged,
    saved: Option<Saved>,
) -> io::Result<Done> {
    let path = &task.item.path;
    match staged {
        Staged::Done(done) => Ok(done),
        Staged::Part => staging.place(&task.part().unwrap_or_default(), path).map(Done::Saved),
        Staged::Remove => match (staging.tree.stat(path)?, saved) {
            (Some(stat), Some(saved))
                if stat.kind == Kind::File && stat.stamp.unwritten_since(&saved.stamp) =>
            {
                staging.withdraw(path, &spare(&saved.version.hash)).map(|()| Done::Removed)
            }
            (Some(_), _) => Ok(Done::Left),
            (None, _) => {
                staging.prune(path);
                Ok(Done::Absent)
            }
        },
    }
}

/// The file at `path`, if it has the version's content. A stamp saves reading it only when it shows that it has not.
pub(super) fn identical(
    tree: &mut Tree,
    path: &RelPath,
    version: &Version,
    saved: Option<Saved>,
) -> Option<(File, Stat)> {
    let (file, stat) = tree.open_file(path).ok()?;
    let known_to_differ =
        saved.is_some_and(|saved| saved.stamp == stat.stamp && saved.version.hash != version.hash);
    let same = stat.stamp.size == version.size
        && !known_to_differ
        && hash_file(&file, &stat).ok()? == Some(version.hash);
    same.then_some((file, stat))
}

impl Feed {
    pub(super) fn staging(&self) -> io::Result<Staging> {
        Staging::open(&self.folder, &self.label)
    }

    /// Classes an error of the destination.
    pub(super) fn cannot_write(&self, error: &io::Error) -> Fault {
        let reason = format!("cannot write in {}: {error}", self.folder.display());
        match error.kind() {
            io::ErrorKind::InvalidFilename => {
                Fault::Park(format!("{reason}; this filesystem does not take that name"))
            }
            io::ErrorKind::PermissionDenied => {
                Fault::Retry(format!("{reason}; let the node's user write there"))
            }
            _ if is_absent(error) => Fault::Retry(format!("{reason}; see what is in the way")),
            _ => Fault::Retry(reason),
        }
    }
}
