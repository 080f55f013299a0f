//! Decides what to do with one item. It touches nothing.

use std::cmp::Ordering;

use chrono::{DateTime, Utc};
use towpath_config::Mode;
use towpath_wire::Version;

use super::{Task, records::Record, standing::Standing};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Notice,
    /// A page that this feed asked for. It is the producer's present word, whatever its epoch.
    Answer,
    Repair,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// A later change of this path is known.
    Outdated,
    /// This very change is known.
    Repeat,
    /// Its epoch cannot be set against the record's. Catch-up will tell.
    Defer,
    /// Only the record changes: the folder is right as it is.
    Note,
    /// It is from before `start`.
    Pass,
    /// The producer no longer has it, which a `collect` folder only notes.
    Unlist,
    Save,
    /// Only the permission bits changed, which must not put a collected file back.
    Retouch,
    Remove,
}

pub(super) struct Situation<'a> {
    pub(super) mode: Mode,
    pub(super) since: Option<DateTime<Utc>>,
    pub(super) standing: &'a Standing,
}

pub(super) fn plan(record: Option<&Record>, task: &Task, origin: Origin, situation: &Situation) -> Action {
    let Situation { mode, standing, .. } = *situation;
    let age = match record {
        Some(record) if record.epoch == task.epoch => task.item.seq.cmp(&record.seq),
        Some(_) if origin == Origin::Notice && !standing.has_adopted(&task.epoch) => return Action::Defer,
        // Answers have passed this change without naming its path, so the file has gone since.
        None if origin == Origin::Notice
            && mode == Mode::Mirror
            && standing.covers(&task.epoch, task.item.seq) =>
        {
            Ordering::Less
        }
        _ => Ordering::Greater,
    };
    // A notice shows that the file came after the subscription did, whatever its mtime says.
    let reconsidered =
        origin == Origin::Repair || (origin == Origin::Notice && record.is_some_and(|record| record.passed));
    match (age, task.item.version()) {
        (Ordering::Less, _) => Action::Outdated,
        (Ordering::Equal, _) if !reconsidered => Action::Repeat,
        (_, Some(version)) => plan_put(record, task, version, origin, situation),
        (_, None) if mode == Mode::Collect => Action::Unlist,
        (_, None) if record.is_some_and(|record| record.saved.is_some()) => Action::Remove,
        (_, None) => Action::Note,
    }
}

fn plan_put(
    record: Option<&Record>,
    task: &Task,
    version: Version,
    origin: Origin,
    situation: &Situation,
) -> Action {
    let Situation { mode, since, standing } = *situation;
    let unwanted = match record {
        Some(record) => record.passed && record.listed == Some(version.hash),
        None => {
            let was_there =
                standing.position.as_ref().is_some_and(|position| task.item.seq <= position.began);
            !standing.started && was_there && since.is_some_and(|since| version.mtime < since)
        }
    };
    match record.and_then(|record| record.saved).map(|saved| saved.version) {
        _ if origin == Origin::Answer && unwanted => Action::Pass,
        _ if origin == Origin::Repair => Action::Save,
        Some(saved) if saved == version => Action::Note,
        Some(saved) if mode == Mode::Collect && Version { mode: version.mode, ..saved } == version => {
            Action::Retouch
        }
        _ => Action::Save,
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::{Change, Hash, Item, Position, Put, RelPath};

    use super::{Action::*, Origin::*, *};
    use crate::files::records::Saved;

    fn version(content: &str, second: i64, mode: u32) -> Option<Version> {
        Some(Version {
            hash: Hash::of(content.as_bytes()),
            size: 1,
            mtime: DateTime::from_timestamp(second, 0)?,
            mode,
        })
    }

    fn task(epoch: &str, seq: u64, version: Option<Version>) -> Task {
        let change =
            version.map_or(Change::Remove, |version| Change::Put(Put { version, url: None, content: None }));
        Task {
            epoch: epoch.parse().unwrap(),
            pin: None,
            item: Item { seq, path: RelPath::new("a").unwrap(), change },
        }
    }

    /// The feed has adopted the epoch "now", is at 20 in a first listing that began at 30, and wants
    /// nothing from before second 100.
    #[test]
    fn each_case_has_its_action() {
        let (old, new, chmodded) =
            (version("old", 50, 0o644), version("new", 150, 0o644), version("old", 50, 0o600));
        let wanted = |epoch| Record::told(&task(epoch, 25, old), None);
        let saved = |epoch| {
            Some(Record {
                saved: old.map(|version| Saved { version, stamp: Default::default(), at: 0 }),
                ..wanted(epoch)
            })
        };
        let passed = |epoch| Some(Record { passed: true, ..wanted(epoch) });
        #[rustfmt::skip]
        let cases = [
            // name, record, item, origin, action of a mirror, action of a collect folder
            ("a new file", None, task("now", 26, new), Notice, Save, Save),
            ("a new version", saved("now"), task("now", 26, new), Notice, Save, Save),
            ("an older version", saved("now"), task("now", 24, new), Answer, Outdated, Outdated),
            ("an older removal", saved("now"), task("now", 24, None), Notice, Outdated, Outdated),
            ("a redelivery", saved("now"), task("now", 25, old), Notice, Repeat, Repeat),
            ("a repair", saved("now"), task("now", 25, old), Repair, Save, Save),
            ("a chmod", saved("now"), task("now", 26, chmodded), Notice, Save, Retouch),
            ("a removal", saved("now"), task("now", 26, None), Notice, Remove, Unlist),
            ("a removal of what was never saved", Some(wanted("now")), task("now", 26, None), Notice, Note, Unlist),
            ("a late notice of a file since gone", None, task("now", 19, new), Notice, Outdated, Save),
            ("an unknown epoch, a new path", None, task("next", 1, new), Notice, Save, Save),
            ("an unknown epoch, a known path", saved("now"), task("next", 99, new), Notice, Defer, Defer),
            ("the adopted epoch over another", saved("past"), task("now", 1, new), Notice, Save, Save),
            ("an answer after lost state", saved("past"), task("now", 1, old), Answer, Note, Note),
            ("a file from before the start", None, task("now", 26, old), Answer, Pass, Pass),
            ("an old file that came later", None, task("now", 31, old), Answer, Save, Save),
            ("a passed file, listed again", passed("past"), task("now", 31, old), Answer, Pass, Pass),
            ("a passed file, announced", passed("now"), task("now", 25, old), Notice, Save, Save),
        ];
        let position = Some(Position { epoch: "now".parse().unwrap(), seq: 20, began: 30 });
        let (standing, since) =
            (&Standing { position, ..Standing::default() }, DateTime::from_timestamp(100, 0));
        for (name, record, task, origin, mirror, collect) in cases {
            let action = |mode| plan(record.as_ref(), &task, origin, &Situation { mode, since, standing });
            assert_eq!((action(Mode::Mirror), action(Mode::Collect)), (mirror, collect), "{name}");
        }
    }
}
