//! Decides what to do with one item. It touches nothing.

use std::cmp::Ordering;

use chrono::{DateTime, Utc};
use towpath_config::Mode;
use towpath_wire::{Put, ShareId, Version};

use super::{
    FileFeed, FileTask,
    records::{FileRecord, SavedFile},
    standing::FileCheckpoint,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ItemOrigin {
    Notice,
    /// A page that this feed asked for. It is the producer's present word, whatever its epoch.
    Listing,
    Repair,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FileAction {
    /// A later change of this path is known.
    Outdated,
    /// This very change is known.
    Repeat,
    /// It cannot be placed among the path's other changes. Catch-up will bring it again.
    Defer,
    /// The file is unfinished, and only its finished versions are wanted.
    AwaitFinished,
    /// Only the record changes: the folder is right as it is.
    RecordOnly,
    /// It is from before `start`, or it set out from here and a ring of relays has brought it back.
    Skip,
    /// The producer no longer has it, which a `collect` folder only notes.
    Unlist,
    Save,
    /// Only the permission bits changed, which must not put a collected file back.
    SetAttributes,
    Remove,
}

pub(super) struct PlanContext<'a> {
    pub(super) mode: Mode,
    pub(super) follows_growing: bool,
    pub(super) since: Option<DateTime<Utc>>,
    pub(super) checkpoint: &'a FileCheckpoint,
    /// The shares of this node that pass on what the feed saves.
    pub(super) relays: Vec<ShareId>,
}

impl<'a> PlanContext<'a> {
    pub(super) fn of(feed: &FileFeed, standing: &'a FileCheckpoint) -> Self {
        let (settings, node) = (&feed.common.settings, &feed.common.node.name);
        let relays = feed.into.relayed_by.iter().map(|share| ShareId {
            source: node.clone(),
            share: share.clone(),
        });
        // A group's start is applied by its producer.
        let since = feed.common.since.filter(|_| feed.into.group.is_none());
        Self {
            mode: settings.mode,
            follows_growing: feed.into.growing,
            since,
            checkpoint: standing,
            relays: relays.collect(),
        }
    }
}

pub(super) fn plan(
    record: Option<&FileRecord>,
    task: &FileTask,
    origin: ItemOrigin,
    situation: &PlanContext,
) -> FileAction {
    let (
        PlanContext {
            mode,
            checkpoint: standing,
            ..
        },
        is_notice,
    ) = (situation, origin == ItemOrigin::Notice);
    let age = match record {
        Some(record) if record.epoch == task.epoch => task.item.seq.cmp(&record.seq),
        // Another epoch's word counts as newer only where it is about the present.
        Some(record)
            if task.item.put().is_some_and(|put| put.former) && task.item.seq <= record.seq =>
        {
            Ordering::Less
        }
        Some(_) if is_notice && !standing.has_adopted(&task.epoch) => return FileAction::Defer,
        // The position has passed this change without word of its path, so the file has gone since.
        None if is_notice
            && *mode == Mode::Mirror
            && standing.covers(&task.epoch, task.item.seq) =>
        {
            Ordering::Less
        }
        _ => Ordering::Greater,
    };
    let reconsidered =
        origin == ItemOrigin::Repair || (is_notice && record.is_some_and(|record| record.skipped));
    match (age, task.item.put()) {
        (Ordering::Less, _) => FileAction::Outdated,
        (Ordering::Equal, _) if !reconsidered => FileAction::Repeat,
        (_, Some(put)) if put.growing && !situation.follows_growing => FileAction::AwaitFinished,
        (_, Some(put)) if is_notice && skips_a_held_version(record, task, put, situation) => {
            FileAction::Defer
        }
        (_, Some(put))
            if put
                .trail
                .iter()
                .any(|share| situation.relays.contains(share)) =>
        {
            FileAction::Skip
        }
        (_, Some(_)) if origin == ItemOrigin::Repair => FileAction::Save,
        (_, Some(put)) if is_before_start(record, task, put, origin, situation) => FileAction::Skip,
        (_, Some(put)) => plan_put(record.and_then(|record| record.saved), put, *mode),
        (_, None) if *mode == Mode::Collect => FileAction::Unlist,
        (_, None) if record.is_some_and(|record| record.saved.is_some()) => FileAction::Remove,
        (_, None) => FileAction::RecordOnly,
    }
}

/// Saving this now would make it too late for the version before it, whose notice was lost.
fn skips_a_held_version(
    record: Option<&FileRecord>,
    task: &FileTask,
    put: &Put,
    situation: &PlanContext,
) -> bool {
    let is_unheard = |seq| {
        record.is_none_or(|record| record.seq < seq)
            && !situation.checkpoint.covers(&task.epoch, seq)
    };
    situation.mode == Mode::Collect
        && situation.checkpoint.terms.group.is_none()
        && put.follows.is_some_and(is_unheard)
}

/// A notice shows that a file came after the subscription did, whatever its mtime says, unless it
/// is one that its share began with.
fn is_before_start(
    record: Option<&FileRecord>,
    task: &FileTask,
    put: &Put,
    origin: ItemOrigin,
    situation: &PlanContext,
) -> bool {
    let (
        PlanContext {
            since,
            checkpoint: standing,
            ..
        },
        is_answer,
    ) = (situation, origin == ItemOrigin::Listing);
    let was_listed = !standing.started
        && standing
            .position
            .as_ref()
            .is_some_and(|position| task.item.seq <= position.began);
    let is_old = since.is_some_and(|since| put.version.mtime < since);
    match record {
        Some(record) => {
            record.skipped
                && record.listed == Some(put.version.hash)
                && (is_answer || put.initial)
                && since.is_some()
        }
        None => is_old && (put.initial || (is_answer && was_listed)),
    }
}

fn plan_put(saved: Option<SavedFile>, put: &Put, mode: Mode) -> FileAction {
    let version = put.version;
    match saved {
        Some(saved) if saved.growing && !put.growing => FileAction::Save,
        Some(saved) if saved.version == version => FileAction::RecordOnly,
        Some(saved)
            if (mode == Mode::Collect || saved.expired)
                && Version {
                    mode: version.mode,
                    ..saved.version
                } == version =>
        {
            FileAction::SetAttributes
        }
        _ => FileAction::Save,
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::{Change, Hash, Item, Position, RelPath};

    use super::{FileAction::*, ItemOrigin::*, *};

    fn version(content: &str, second: i64, mode: u32) -> Option<Version> {
        Some(Version {
            hash: Hash::of(content.as_bytes()),
            size: 1,
            mtime: DateTime::from_timestamp(second, 0)?,
            mode,
        })
    }

    fn task(epoch: &str, seq: u64, version: Option<Version>) -> FileTask {
        let change = version.map_or(Change::Remove, |version| Change::Put(version.into()));
        FileTask {
            epoch: epoch.parse().unwrap(),
            pin: None,
            foreign: None,
            overtakes: false,
            item: Item {
                seq,
                path: RelPath::new("a").unwrap(),
                change,
            },
        }
    }

    /// The feed has adopted the epoch "now", is at 20 in a first listing that began at 30, and wants
    /// nothing from before second 100.
    #[test]
    fn each_case_has_its_action() {
        let (old, new, chmodded) = (
            version("old", 50, 0o644),
            version("new", 150, 0o644),
            version("old", 50, 0o600),
        );
        let wanted = |epoch| FileRecord::announced(&task(epoch, 25, old), None);
        let saved = |epoch| {
            Some(FileRecord {
                saved: old.map(|version| SavedFile {
                    version,
                    stamp: Default::default(),
                    at: 0,
                    expired: false,
                    growing: false,
                }),
                ..wanted(epoch)
            })
        };
        let passed = |epoch| {
            Some(FileRecord {
                skipped: true,
                ..wanted(epoch)
            })
        };
        let expired = saved("now").map(|record| FileRecord {
            saved: record.saved.map(|saved| SavedFile {
                expired: true,
                ..saved
            }),
            ..record
        });
        let unfinished = saved("now").map(|record| FileRecord {
            saved: record.saved.map(|saved| SavedFile {
                growing: true,
                ..saved
            }),
            ..record
        });
        let with = |mut task: FileTask, change: fn(&mut Put)| {
            if let Change::Put(put) = &mut task.item.change {
                change(put);
            }
            task
        };
        let initial = |put: &mut Put| put.initial = true;
        let own = |put: &mut Put| put.trail = vec!["here.grid".parse().unwrap()];
        #[rustfmt::skip]
        let cases = [
            // name, record, item, origin, action of a mirror, action of a collect folder
            ("a new file", None, task("now", 26, new), Notice, Save, Save),
            ("a new version", saved("now"), task("now", 26, new), Notice, Save, Save),
            ("an older version", saved("now"), task("now", 24, new), Listing, Outdated, Outdated),
            ("an older removal", saved("now"), task("now", 24, None), Notice, Outdated, Outdated),
            ("a redelivery", saved("now"), task("now", 25, old), Notice, Repeat, Repeat),
            ("a repair", saved("now"), task("now", 25, old), Repair, Save, Save),
            ("a chmod", saved("now"), task("now", 26, chmodded), Notice, Save, SetAttributes),
            ("a removal", saved("now"), task("now", 26, None), Notice, Remove, Unlist),
            ("a removal of what was never saved", Some(wanted("now")), task("now", 26, None), Notice, RecordOnly, Unlist),
            ("a late notice of a file since gone", None, task("now", 19, new), Notice, Outdated, Save),
            ("an unknown epoch, a new path", None, task("next", 1, new), Notice, Save, Save),
            ("an unknown epoch, a known path", saved("now"), task("next", 99, new), Notice, Defer, Defer),
            ("the adopted epoch over another", saved("past"), task("now", 1, new), Notice, Save, Save),
            ("an answer after lost state", saved("past"), task("now", 1, old), Listing, RecordOnly, RecordOnly),
            ("a file from before the start", None, task("now", 26, old), Listing, Skip, Skip),
            ("an old file that came later", None, task("now", 31, old), Listing, Save, Save),
            ("a passed file, listed again", passed("past"), task("now", 31, old), Listing, Skip, Skip),
            ("an old file that the share began with", None, with(task("now", 31, old), initial), Notice, Skip, Skip),
            ("a fresh one", None, with(task("now", 31, new), initial), Notice, Save, Save),
            ("this node's own file, come round", saved("now"), with(task("now", 26, new), own), Repair, Skip, Skip),
            ("an expired file, listed again", expired.clone(), task("next", 1, old), Listing, RecordOnly, RecordOnly),
            ("a chmod of an expired file", expired, task("now", 26, chmodded), Notice, SetAttributes, SetAttributes),
            ("a former version after a restart", saved("past"), with(task("now", 24, new), |put| put.former = true), Listing, Outdated, Outdated),
            ("the next held version", saved("now"), with(task("now", 28, new), |put| put.follows = Some(25)), Notice, Save, Save),
            ("a held version after a gap", saved("now"), with(task("now", 28, new), |put| put.follows = Some(27)), Notice, Save, Defer),
            ("a growing file", saved("now"), with(task("now", 26, new), |put| put.growing = true), Repair, Save, AwaitFinished),
            ("a growing file, closed as it was", unfinished, task("now", 26, old), Notice, Save, Save),
            ("a passed file, announced", passed("now"), task("now", 25, old), Notice, Save, Save),
        ];
        let position = Some(Position {
            epoch: "now".parse().unwrap(),
            seq: 20,
            began: 30,
        });
        let (standing, since) = (
            &FileCheckpoint {
                position,
                ..FileCheckpoint::default()
            },
            DateTime::from_timestamp(100, 0),
        );
        for (name, record, task, origin, mirror, collect) in cases {
            let action = |mode| {
                plan(
                    record.as_ref(),
                    &task,
                    origin,
                    &PlanContext {
                        mode,
                        follows_growing: mode == Mode::Mirror,
                        since,
                        checkpoint: standing,
                        relays: vec!["here.grid".parse().unwrap()],
                    },
                )
            };
            assert_eq!(
                (action(Mode::Mirror), action(Mode::Collect)),
                (mirror, collect),
                "{name}"
            );
        }
    }
}
