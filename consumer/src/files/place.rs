//! The part of a commit that changes the folder. All of it blocks.

use std::{fs::File, io};

use towpath_disk::{Kind, Staging, Stamp, Stat, Tree, hash_file, is_absent, set_attributes};
use towpath_store::{Fault, Job};
use towpath_wire::{Hash, INLINE_LIMIT, RelPath, Version};

use super::{Feed, Task, records::Saved};

pub(super) struct Step {
    pub(super) task: Task,
    /// The job that this step ends, if it came from one.
    pub(super) job: Option<Job<Task>>,
    /// What the feed last saved at the path.
    pub(super) saved: Option<Saved>,
}

pub(super) enum Act {
    /// The content is in the item.
    Write,
    /// The content is in the task's part, and checked.
    Place(File),
    /// The same for a foreign task, whose content has turned out to be this version.
    Learnt(Version, File),
    /// This file, which is in the folder, has the content.
    Adopt(File),
    /// It was put in place before a crash, and not recorded.
    Recover(Stamp),
    Retouch,
    Remove,
}

pub(super) enum Done {
    Saved(Stamp),
    /// The folder was right already.
    Found(Stamp),
    /// With the file's new stamp, if it is still here.
    Retouched(Option<Stamp>),
    Removed,
    Absent,
    /// It is no longer what was saved, so it is not ours to remove.
    Left,
}

/// What is left of a step once all that it needs is on disk.
enum Next {
    Rename,
    Withdraw,
    Nothing(Done),
}

/// Steps that lack only their renames.
pub(super) struct Staged {
    steps: Vec<Step>,
    work: io::Result<(Staging, Vec<io::Result<Next>>)>,
}

impl Staged {
    pub(super) fn new(feed: &Feed, steps: Vec<(Step, Act)>) -> Self {
        let (steps, acts): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
        let work = feed.staging().and_then(|mut staging| {
            let keep = feed.into.keep_versions;
            let next =
                steps.iter().zip(acts).map(|(step, act)| step.stage(&mut staging, act, keep)).collect();
            staging.flush_files().map(|()| (staging, next))
        });
        Self { steps, work }
    }

    pub(super) fn finish(self, feed: &Feed) -> Vec<(Step, Result<Done, Fault>)> {
        let finished = self.work.and_then(|(mut staging, next)| {
            let done: Vec<_> =
                self.steps.iter().zip(next).map(|(step, next)| step.finish(&mut staging, next?)).collect();
            staging.flush_folders().map(|()| done)
        });
        let results: Vec<_> = match finished {
            Ok(done) => {
                done.into_iter().map(|done| done.map_err(|error| feed.cannot_write(&error))).collect()
            }
            Err(error) => self.steps.iter().map(|_| Err(feed.cannot_write(&error))).collect(),
        };
        self.steps.into_iter().zip(results).collect()
    }
}

impl Step {
    fn stage(&self, staging: &mut Staging, act: Act, keep_versions: usize) -> io::Result<Next> {
        let next = match self.task.item.version() {
            Some(version) => self.stage_put(staging, act, &version)?,
            None => self.stage_removal(staging)?,
        };
        if keep_versions > 0 && !matches!(next, Next::Nothing(_)) && !self.keeps_content(&mut staging.tree) {
            staging.keep_version(&self.task.item.path, keep_versions)?;
        }
        Ok(next)
    }

    fn stage_put(&self, staging: &mut Staging, act: Act, version: &Version) -> io::Result<Next> {
        let path = &self.task.item.path;
        let done = match act {
            Act::Write => match identical(&mut staging.tree, path, version, self.saved) {
                Some((file, stat)) if stat.version(version.hash) == *version => {
                    adopt(staging, path, file, version)?
                }
                _ => {
                    let content =
                        self.task.item.put().and_then(|put| put.content.as_deref()).unwrap_or_default();
                    return staging.write(&self.task.part(), content, version).map(|()| Next::Rename);
                }
            },
            Act::Place(file) | Act::Learnt(_, file) => {
                set_attributes(&file, version)?;
                return staging.flush_later(file).map(|()| Next::Rename);
            }
            Act::Adopt(file) => adopt(staging, path, file, version)?,
            Act::Recover(stamp) => {
                staging.changed(path.folder());
                Done::Saved(stamp)
            }
            Act::Retouch | Act::Remove => match staging.tree.open_file(path) {
                Ok((file, stat))
                    if self.saved.is_some_and(|saved| stat.stamp.unwritten_since(&saved.stamp)) =>
                {
                    set_attributes(&file, version)?;
                    Done::Retouched(Some(Stat::of(&file)?.stamp))
                }
                _ => Done::Retouched(None),
            },
        };
        Ok(Next::Nothing(done))
    }

    fn stage_removal(&self, staging: &mut Staging) -> io::Result<Next> {
        let path = &self.task.item.path;
        if staging.tree.stat(path)?.is_none() {
            return Ok(Next::Nothing(Done::Absent));
        }
        let ours = self.saved.is_some_and(|saved| is_as_saved(&mut staging.tree, path, &saved));
        Ok(if ours { Next::Withdraw } else { Next::Nothing(Done::Left) })
    }

    /// Whether only the file's mtime or permission bits are about to change.
    fn keeps_content(&self, tree: &mut Tree) -> bool {
        let same =
            |saved: &Saved| Some(saved.version.hash) == self.task.item.version().map(|version| version.hash);
        self.saved
            .filter(same)
            .is_some_and(|saved| identical(tree, &self.task.item.path, &saved.version, None).is_some())
    }

    fn finish(&self, staging: &mut Staging, next: Next) -> io::Result<Done> {
        let path = &self.task.item.path;
        match next {
            Next::Rename => {
                // In a rotation, what is replaced here is about to be wanted under another name.
                if let Some(saved) = self.saved.filter(|saved| saved.version.size > INLINE_LIMIT) {
                    let _ = staging.link_from_tree(path, &spare(&saved.version.hash));
                }
                staging.place(&self.task.part(), path).map(Done::Saved)
            }
            Next::Withdraw => {
                let hash = self.saved.map(|saved| saved.version.hash).unwrap_or_default();
                staging.withdraw(path, &spare(&hash)).map(|()| Done::Removed)
            }
            Next::Nothing(Done::Absent) => {
                staging.prune(path);
                Ok(Done::Absent)
            }
            Next::Nothing(done) => Ok(done),
        }
    }
}

fn adopt(staging: &mut Staging, path: &RelPath, file: File, version: &Version) -> io::Result<Done> {
    let differs = Stat::of(&file)?.version(version.hash) != *version;
    if differs {
        set_attributes(&file, version)?;
    }
    let stamp = Stat::of(&file)?.stamp;
    staging.changed(path.folder());
    staging.flush_later(file)?;
    Ok(if differs { Done::Saved(stamp) } else { Done::Found(stamp) })
}

/// Whether the path still has what the feed saved there. A file whose mtime has changed is read.
pub(super) fn is_as_saved(tree: &mut Tree, path: &RelPath, saved: &Saved) -> bool {
    let unwritten = |stat: Stat| stat.kind == Kind::File && stat.stamp.unwritten_since(&saved.stamp);
    !saved.expired
        && (tree.stat(path).ok().flatten().is_some_and(unwritten)
            || identical(tree, path, &saved.version, None).is_some())
}

/// The file at `path`, if it has the version's content. It is read unless `saved` shows that it has not.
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

/// The work file into which a content is fetched. A download goes on wherever an earlier one stopped.
pub(super) fn growing(hash: &Hash) -> String {
    format!("growing-{}", hash.short())
}

/// The work file in which a content that has lost its name waits a little, in case it gets another.
pub(super) fn spare(hash: &Hash) -> String {
    format!("spare-{}", hash.short())
}

impl Task {
    /// The work file that is renamed into place.
    pub(super) fn part(&self) -> String {
        let hash = self.item.version().map(|version| version.hash).unwrap_or_default();
        format!("part-{}-{}", Hash::of(self.item.path.as_bytes()).short(), hash.short())
    }

    /// The work file with what had come of an earlier version when this one took its place.
    pub(super) fn remnant(&self) -> String {
        format!("remnant-{}", Hash::of(self.item.path.as_bytes()).short())
    }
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
            _ if is_absent(error) => Fault::Retry(format!("{reason}; move what is in the way")),
            _ => Fault::Retry(reason),
        }
    }
}
