//! Decides what to do with one announced change of a file.
//!
//! [`plan`] takes values and returns a value. It reads no disk, state or clock, so the table in
//! this file's tests is the whole specification.

use std::cmp::Ordering;

use chrono::{DateTime, Utc};
use towpath_config::SubscriptionMode;
use towpath_wire::{Put, ShareId, Version};

use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_records::{FileRecord, SavedFile};
use crate::state::file_task::FileTask;

/// Returns the action for `task`, given the `record` of its path if there is one.
pub(crate) fn plan(
    record: Option<&FileRecord>,
    task: &FileTask,
    origin: ItemOrigin,
    context: &PlanContext,
) -> FileAction {
    // A repair, and a notice of a skipped file, decide again about a change that is known.
    let is_reconsidered = origin == ItemOrigin::Repair
        || (origin == ItemOrigin::Notice && record.is_some_and(|record| record.skipped));
    match compare_with_record(record, task, origin, context) {
        None => FileAction::Defer,
        Some(Ordering::Less) => FileAction::Outdated,
        Some(Ordering::Equal) if !is_reconsidered => FileAction::Repeat,
        Some(_) => match task.item.put() {
            Some(put) => plan_put(record, task, put, origin, context),
            None => plan_removal(record, context.mode),
        },
    }
}

/// How an item has reached the feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ItemOrigin {
    Notice,
    /// A page that the feed requested. It shows the producer's present state, whatever its epoch.
    Listing,
    /// A verification, or the end of a listing, has found that the destination differs.
    Repair,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileAction {
    /// A later change of this path is known.
    Outdated,
    /// This very change is known.
    Repeat,
    /// The change cannot be ordered among the path's other changes. Catch-up will bring it again.
    Defer,
    /// The file is unfinished, and only finished versions are wanted.
    AwaitFinished,
    /// The destination is right as it is, so only the record changes.
    RecordOnly,
    /// The file is older than `start`, or it came from this node and a ring of relays returned it.
    Skip,
    /// The producer no longer has the file. A `collect` subscription only records that.
    Unlist,
    Save,
    /// Only the permission bits changed, which must not bring back a collected or expired file.
    SetAttributes,
    Remove,
}

/// The settings and the progress of the feed that an item is planned for.
pub(crate) struct PlanContext<'a> {
    pub(crate) mode: SubscriptionMode,
    /// The subscription has `growing = true`.
    pub(crate) follows_growing: bool,
    /// Files from before this time are not wanted.
    pub(crate) since: Option<DateTime<Utc>>,
    pub(crate) checkpoint: &'a FileCheckpoint,
    /// The shares of this node that pass on what the feed saves.
    pub(crate) relays: &'a [ShareId],
}

/// Whether the change is older than what the feed knows of its path (`Less`), the same, or newer.
/// `None` if only the producer can say.
fn compare_with_record(
    record: Option<&FileRecord>,
    task: &FileTask,
    origin: ItemOrigin,
    context: &PlanContext,
) -> Option<Ordering> {
    let is_notice = origin == ItemOrigin::Notice;
    let seq = task.item.seq;
    let Some(record) = record else {
        // The offset has passed this change, and no listing named its path. So the file has been
        // removed since.
        let is_gone = is_notice
            && context.mode == SubscriptionMode::Mirror
            && context.checkpoint.covers(&task.epoch, seq);
        return Some(if is_gone {
            Ordering::Less
        } else {
            Ordering::Greater
        });
    };
    if record.epoch == task.epoch {
        return Some(seq.cmp(&record.seq));
    }
    // An item of another epoch counts as newer only if it describes the present, which a held
    // earlier version does not.
    let is_earlier_version = task.item.put().is_some_and(|put| put.superseded);
    if is_earlier_version && seq <= record.seq {
        return Some(Ordering::Less);
    }
    if is_notice && !context.checkpoint.has_adopted(&task.epoch) {
        return None;
    }
    Some(Ordering::Greater)
}

fn plan_put(
    record: Option<&FileRecord>,
    task: &FileTask,
    put: &Put,
    origin: ItemOrigin,
    context: &PlanContext,
) -> FileAction {
    if put.growing && !context.follows_growing {
        return FileAction::AwaitFinished;
    }
    if origin == ItemOrigin::Notice && follows_missed_version(record, task, put, context) {
        return FileAction::Defer;
    }
    let has_come_round = put
        .relay_path
        .iter()
        .any(|share| context.relays.contains(share));
    if has_come_round {
        return FileAction::Skip;
    }
    if origin == ItemOrigin::Repair {
        return FileAction::Save;
    }
    if is_before_start(record, task, put, origin, context) {
        return FileAction::Skip;
    }
    match record.and_then(|record| record.saved) {
        Some(saved) => plan_replacement(saved, put, context.mode),
        None => FileAction::Save,
    }
}

fn plan_replacement(saved: SavedFile, put: &Put, mode: SubscriptionMode) -> FileAction {
    if saved.growing && !put.growing {
        return FileAction::Save;
    }
    if saved.version == put.version {
        return FileAction::RecordOnly;
    }
    let saved_with_new_mode = Version {
        mode: put.version.mode,
        ..saved.version
    };
    let may_be_absent = mode == SubscriptionMode::Collect || saved.expired;
    if may_be_absent && saved_with_new_mode == put.version {
        FileAction::SetAttributes
    } else {
        FileAction::Save
    }
}

fn plan_removal(record: Option<&FileRecord>, mode: SubscriptionMode) -> FileAction {
    if mode == SubscriptionMode::Collect {
        FileAction::Unlist
    } else if record.is_some_and(|record| record.saved.is_some()) {
        FileAction::Remove
    } else {
        FileAction::RecordOnly
    }
}

/// Whether the notice of the held version before this one was lost. A collector that saved this
/// version now would later reject that one as outdated.
fn follows_missed_version(
    record: Option<&FileRecord>,
    task: &FileTask,
    put: &Put,
    context: &PlanContext,
) -> bool {
    let checkpoint = context.checkpoint;
    let is_missed =
        |seq| record.is_none_or(|record| record.seq < seq) && !checkpoint.covers(&task.epoch, seq);
    context.mode == SubscriptionMode::Collect
        && checkpoint.terms.group.is_none()
        && put.previous_seq.is_some_and(is_missed)
}

/// Whether `start` excludes the file. A notice shows that a file came after the subscription did,
/// whatever its mtime says, unless the file is one that its share began with.
fn is_before_start(
    record: Option<&FileRecord>,
    task: &FileTask,
    put: &Put,
    origin: ItemOrigin,
    context: &PlanContext,
) -> bool {
    let Some(since) = context.since else {
        return false;
    };
    let is_listing = origin == ItemOrigin::Listing;
    if let Some(record) = record {
        let was_skipped = record.skipped && record.listed == Some(put.version.hash);
        return was_skipped && (is_listing || put.initial);
    }
    let checkpoint = context.checkpoint;
    let predates_first_listing = !checkpoint.first_listing_done
        && checkpoint
            .offset
            .as_ref()
            .is_some_and(|offset| task.item.seq <= offset.listing_start_seq);
    put.version.mtime < since && (put.initial || (is_listing && predates_first_listing))
}

#[cfg(test)]
mod tests {
    use towpath_wire::{Change, Hash, Item, JournalOffset, RelPath};

    use super::FileAction::*;
    use super::ItemOrigin::*;
    use super::*;

    fn version(content: &str, second: i64, mode: u32) -> Option<Version> {
        Some(Version {
            hash: Hash::of(content.as_bytes()),
            size: 1,
            mtime: DateTime::from_timestamp(second, 0)?,
            mode,
        })
    }

    /// A change of the path "a". Without a version, it is a removal.
    fn task(epoch: &str, seq: u64, version: Option<Version>) -> FileTask {
        let change = version.map_or(Change::Remove, |version| Change::Put(version.into()));
        let path = RelPath::new("a").unwrap();
        FileTask::new(epoch.parse().unwrap(), None, Item { seq, path, change })
    }

    fn with(mut task: FileTask, edit: fn(&mut Put)) -> FileTask {
        if let Change::Put(put) = &mut task.item.change {
            edit(put);
        }
        task
    }

    /// The feed has adopted the epoch "now", is at 20 in a first listing that began at 30, and
    /// wants nothing from before second 100. Only the mirror follows growing files.
    #[test]
    fn each_case_has_its_action() {
        let old = version("old", 50, 0o644);
        let new = version("new", 150, 0o644);
        let chmodded = version("old", 50, 0o600);

        let wanted = |epoch| FileRecord::announced(&task(epoch, 25, old), None);
        let old_file = SavedFile {
            version: old.unwrap(),
            stamp: Default::default(),
            at: 0,
            expired: false,
            growing: false,
        };
        let saved_as = |epoch, file| {
            Some(FileRecord {
                saved: Some(file),
                ..wanted(epoch)
            })
        };
        let saved = |epoch| saved_as(epoch, old_file);
        let skipped = |epoch| {
            Some(FileRecord {
                skipped: true,
                ..wanted(epoch)
            })
        };
        let expired = saved_as(
            "now",
            SavedFile {
                expired: true,
                ..old_file
            },
        );
        let unfinished = saved_as(
            "now",
            SavedFile {
                growing: true,
                ..old_file
            },
        );
        let initial = |put: &mut Put| put.initial = true;
        let own = |put: &mut Put| put.relay_path = vec!["here.grid".parse().unwrap()];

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
            ("a skipped file, listed again", skipped("past"), task("now", 31, old), Listing, Skip, Skip),
            ("an old file that the share began with", None, with(task("now", 31, old), initial), Notice, Skip, Skip),
            ("a fresh one", None, with(task("now", 31, new), initial), Notice, Save, Save),
            ("this node's own file, come round", saved("now"), with(task("now", 26, new), own), Repair, Skip, Skip),
            ("an expired file, listed again", expired.clone(), task("next", 1, old), Listing, RecordOnly, RecordOnly),
            ("a chmod of an expired file", expired, task("now", 26, chmodded), Notice, SetAttributes, SetAttributes),
            ("a former version after a restart", saved("past"), with(task("now", 24, new), |put| put.superseded = true), Listing, Outdated, Outdated),
            ("the next held version", saved("now"), with(task("now", 28, new), |put| put.previous_seq = Some(25)), Notice, Save, Save),
            ("a held version after a gap", saved("now"), with(task("now", 28, new), |put| put.previous_seq = Some(27)), Notice, Save, Defer),
            ("a growing file", saved("now"), with(task("now", 26, new), |put| put.growing = true), Repair, Save, AwaitFinished),
            ("a growing file, closed as it was", unfinished, task("now", 26, old), Notice, Save, Save),
            ("a skipped file, announced", skipped("now"), task("now", 25, old), Notice, Save, Save),
            ("a skipped file, listed with other content", skipped("past"), task("now", 31, new), Listing, Save, Save),
            ("a late listing of a file without a record", None, task("now", 19, new), Listing, Save, Save),
            ("a removal of an unknown path", None, task("now", 26, None), Notice, RecordOnly, Unlist),
            ("a repair of a file from before the start", None, task("now", 26, old), Repair, Save, Save),
            ("a repair of an outdated version", saved("now"), task("now", 24, new), Repair, Outdated, Outdated),
            ("a held version after a gap, listed", saved("now"), with(task("now", 28, new), |put| put.previous_seq = Some(27)), Listing, Save, Save),
            ("a held version whose predecessor the offset covers", None, with(task("now", 28, new), |put| put.previous_seq = Some(20)), Notice, Save, Save),
        ];

        let offset = JournalOffset {
            epoch: "now".parse().unwrap(),
            seq: 20,
            listing_start_seq: 30,
        };
        let checkpoint = FileCheckpoint {
            offset: Some(offset),
            ..FileCheckpoint::default()
        };
        let relays = ["here.grid".parse().unwrap()];
        for (name, record, task, origin, mirror, collect) in cases {
            let action = |mode| {
                let context = PlanContext {
                    mode,
                    follows_growing: mode == SubscriptionMode::Mirror,
                    since: DateTime::from_timestamp(100, 0),
                    checkpoint: &checkpoint,
                    relays: &relays,
                };
                plan(record.as_ref(), &task, origin, &context)
            };
            assert_eq!(action(SubscriptionMode::Mirror), mirror, "mirror: {name}");
            assert_eq!(
                action(SubscriptionMode::Collect),
                collect,
                "collect: {name}"
            );
        }
    }
}
