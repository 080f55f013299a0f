//! Judges a run by what the users wrote and saw, and by what is on the disks and in the databases.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;

use blake3::Hash;

use super::record::{Letter, Record};
use super::scene::{MONITOR, SOURCE, SUBSCRIBER, Scene, lasting_files};
use super::writers::TABLES;
use crate::harness::*;

pub(super) type Complaints = Vec<String>;

impl Scene {
    /// Stops the users, and waits until there is nothing to complain of. No harm may be left.
    #[track_caller]
    pub(super) fn finish(&mut self) -> Console {
        self.wait_beats(20);
        self.load.stop_writing();
        let console = Console::of(&self.sites[MONITOR]);
        self.wait("all to be right", |scene| {
            scene.assert_undamaged();
            scene.retry_letters();
            let complaints = scene.complaints(&console);
            if complaints.is_empty() {
                Ok(())
            } else {
                Err((
                    complaints.len(),
                    Vec::from_iter(complaints.into_iter().take(20)),
                ))
            }
        });
        self.assert_undamaged();
        assert!(
            self.record().sums > 0,
            "the target's amounts were never summed"
        );
        console
    }

    /// What no amount of waiting can put right.
    #[track_caller]
    pub(super) fn assert_undamaged(&self) {
        let mut damage = damage(&self.record());
        damage.extend(self.lost_files());
        assert!(damage.is_empty(), "{damage:#?}");
    }

    /// Those that the mirror must have at all times, even while their disk at the source is away.
    pub(super) fn lost_files(&self) -> Complaints {
        let mirror = self.load.users.desks[SUBSCRIBER].mirror();
        lasting_files()
            .filter(|path| !mirror.has(path))
            .map(|path| format!("the mirror has lost {path}"))
            .collect()
    }

    /// Those of the first check that has any.
    pub(super) fn complaints(&self, console: &Console) -> Complaints {
        let checks: [&dyn Fn() -> Complaints; 9] = [
            &|| missing_letters(&self.record()),
            &|| missing_reports(&self.record()),
            &|| self.unequal_trees(),
            &|| self.lost_edits(),
            &|| self.unequal_tables(),
            &|| {
                self.unequal_hard_rows()
                    .unwrap_or_else(|error| vec![error.to_string()])
            },
            &|| self.misfiled_letters(),
            &|| self.ledger_errors(console, u64::MAX),
            &|| self.leftovers(),
        ];
        checks
            .iter()
            .map(|check| check())
            .find(|complaints| !complaints.is_empty())
            .unwrap_or_default()
    }

    fn unequal_trees(&self) -> Complaints {
        let [source, mirror] =
            [self.sites[SOURCE].out(), self.sites[SUBSCRIBER].inbox()].map(|folder| files(&folder));
        let record = self.record();
        let wrong = source
            .iter()
            .filter(|(path, file)| mirror.get(*path) != Some(file));
        let extra = mirror.iter().filter(|(path, (hash, _))| {
            !source.contains_key(*path) && !record.disowned.contains(&((*path).clone(), *hash))
        });
        let wrong = wrong.map(|(path, _)| format!("the mirror lacks {path} as the source has it"));
        wrong
            .chain(extra.map(|(path, _)| format!("the mirror still has {path}")))
            .collect()
    }

    fn lost_edits(&self) -> Complaints {
        let is_kept = |(path, hash): &(String, Hash)| {
            let restored = tempfile::tempdir().unwrap();
            let folder = Folder {
                path: restored.path().into(),
            };
            self.sites[SUBSCRIBER].run(&[
                "versions",
                &format!("in/{path}"),
                "--restore",
                folder.path.to_str().unwrap(),
            ]);
            files(&folder).values().any(|(found, _)| found == hash)
        };
        let edits = self.record().edits.clone();
        let lost = edits.iter().filter(|edit| !is_kept(edit));
        lost.map(|(path, _)| format!("`towpath versions` does not bring back the edit of {path}"))
            .collect()
    }

    /// Whether a file that the mirror has set aside is one that it could not know as its own.
    fn is_rightly_displaced(&self, path: &Path) -> bool {
        let hash = fs::read(self.sites[SUBSCRIBER].home.join(path))
            .map(|content| blake3::hash(&content))
            .ok();
        let record = self.record();
        record
            .edits
            .iter()
            .chain(&record.disowned)
            .any(|(_, other)| Some(*other) == hash)
    }

    fn unequal_tables(&self) -> Complaints {
        let differences = |table| {
            let sql = format!("SELECT id, v, md5(note) FROM {table}");
            let [source, target] = self
                .databases
                .each_ref()
                .map(|(database, _)| HashSet::<String>::from_iter(database.run(&sql)));
            let only = |side, rows: &HashSet<String>, others| {
                Vec::from_iter(
                    rows.difference(others)
                        .map(|row| format!("only the {side}'s {table} has the row {row}")),
                )
            };
            [
                only("source", &source, &target),
                only("target", &target, &source),
            ]
            .concat()
        };
        TABLES.into_iter().flat_map(differences).collect()
    }

    fn misfiled_letters(&self) -> Complaints {
        let mut complaints = Vec::new();
        for site in [SOURCE, SUBSCRIBER] {
            let [bak, err] = ["BAK", "ERR"].map(|tray| {
                let mut counts = HashMap::<_, usize>::new();
                files(&self.sites[site].tray(tray))
                    .into_values()
                    .for_each(|(hash, _)| *counts.entry(hash).or_default() += 1);
                counts
            });
            let record = self.record();
            // BAK is cleared by age.
            for letter in record
                .letters
                .iter()
                .filter(|letter| letter.from == site && self.plan.haste.is_none())
            {
                let [in_bak, in_err] =
                    [&bak, &err].map(|counts| counts.get(&letter.hash).copied().unwrap_or(0));
                let (here, there) = if letter.is_misaddressed {
                    (in_err, in_bak)
                } else {
                    (in_bak, in_err)
                };
                let may_be_twice =
                    record.trays[site].life > 0 || record.retried.contains(&letter.name);
                if here == 0 || there > 0 || (here > 1 && !may_be_twice) {
                    complaints.push(format!(
                        "{} is {in_bak} times in BAK, and {in_err} times in ERR",
                        letter.name
                    ));
                }
            }
        }
        complaints
    }

    fn leftovers(&self) -> Complaints {
        let mut complaints = Vec::new();
        for site in &self.sites {
            let all = site.folder("").list(true).unwrap_or_default();
            let is_left = |path: &&std::path::PathBuf| {
                let is_file_in = |folder| path.starts_with(folder) && all[*path].is_some();
                if path.starts_with("in/.towpath-displaced") {
                    return is_file_in("in") && !self.is_rightly_displaced(path);
                }
                let is_in_destination = ["in", "collected", "witness"]
                    .iter()
                    .any(|folder| path.starts_with(folder));
                ["mail/OUT", "state/mail", "state/spool", "collected"]
                    .into_iter()
                    .any(is_file_in)
                    || (is_work(path) && (is_in_destination || is_file_in("mail")))
            };
            complaints.extend(
                all.keys()
                    .filter(is_left)
                    .map(|path| format!("{} has left {path:?}", site.name)),
            );
            complaints.extend(
                site.parked()
                    .iter()
                    .filter(|one| !one.to_string().contains("no-address"))
                    .map(|one| format!("{} has parked {one}", site.name)),
            );
        }
        let source = &self.databases[SOURCE].0;
        for table in source.run(
            "SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'towpath%'",
        ) {
            if table != "towpath_checkpoints"
                && source.run(&format!("SELECT count(*) FROM {table}")) != ["0"]
            {
                complaints.push(format!("changes are left in {table}"));
            }
        }
        // Heads and pulses never stop.
        let backlogs = complaints
            .is_empty()
            .then(|| self.queues(0))
            .into_iter()
            .flatten()
            .filter(|(_, count)| *count > 10);
        complaints
            .extend(backlogs.map(|(queue, count)| format!("{count} messages are left in {queue}")));
        complaints
    }
}

pub(super) fn damage(record: &Record) -> Complaints {
    let unwritten = record
        .seen
        .difference(&record.written)
        .filter(|seen| !record.edits.contains(seen));
    let mut complaints =
        Vec::from_iter(unwritten.map(|(path, hash)| {
            format!("{path} was seen with a content that it never had: {hash}")
        }));
    let in_part = |sum| format!("a transaction was seen in part: the amounts summed to {sum}");
    complaints.extend(record.wrong_sums.iter().map(in_part));
    let is_doubled = |lives: &[usize]| lives.windows(2).any(|pair| pair[0] == pair[1]);
    let reports: HashMap<_, _> = record
        .reports
        .iter()
        .map(|report| (report.hash, &report.path))
        .collect();
    for (hash, lives) in &record.trays[SUBSCRIBER].reports {
        match reports.get(hash) {
            None => complaints.push(format!(
                "`on_saved` got a report that was not finished: {hash}"
            )),
            Some(path) if is_doubled(lives) => {
                complaints.push(format!("{path} was collected twice"))
            }
            Some(_) => {}
        }
    }
    for (site, tray) in record.trays.iter().enumerate() {
        let sent = record
            .letters
            .iter()
            .filter(|letter| letter.from != site && !letter.is_misaddressed);
        let names: HashMap<_, _> = sent.map(|letter| (letter.hash, &letter.name)).collect();
        for (hash, lives) in &tray.letters {
            match names.get(hash) {
                None => complaints.push(format!("a letter came that nobody sent: {hash}")),
                Some(name) if is_doubled(lives) => complaints.push(format!("{name} came twice")),
                Some(_) => {}
            }
        }
        let doubled = tray.receipts.iter().filter(|(_, lives)| is_doubled(lives));
        complaints.extend(doubled.map(|(name, _)| format!("the receipt for {name} came twice")));
    }
    complaints
}

fn missing_reports(record: &Record) -> Complaints {
    record
        .owed_reports()
        .map(|report| format!("{} was never collected", report.path))
        .collect()
}

fn missing_letters(record: &Record) -> Complaints {
    let complain =
        |Letter {
             name, hash, from, ..
         }: &Letter| match record.trays[1 - from].letters.contains_key(hash) {
            false => Some(format!("{name} never came")),
            true => (!record.trays[*from].receipts.contains_key(name))
                .then(|| format!("{name} has no receipt")),
        };
    record
        .letters
        .iter()
        .filter(|letter| !letter.is_misaddressed)
        .filter_map(complain)
        .collect()
}

pub(super) fn files(folder: &Folder) -> BTreeMap<String, (Hash, Stat)> {
    let read = |(path, file): (std::path::PathBuf, Option<_>)| {
        Some((
            path.to_str()?.into(),
            (blake3::hash(&fs::read(folder.at(&path)).ok()?), file?),
        ))
    };
    folder
        .list(false)
        .unwrap_or_default()
        .into_iter()
        .filter_map(read)
        .collect()
}
