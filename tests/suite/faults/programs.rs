//! The users' programs that write in place, or follow a schedule. Each is one way in which real programs write.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::record::Record;
use super::scene::SOURCE;
use super::writers::{Desk, content};
use crate::harness::*;

/// A mirror may show an unfinished file once it has been open for 30 s. This is a little less.
const MAY_BE_FOLLOWED: Duration = Duration::from_secs(25);
const LOG: &str = "station.log";
const LOOPED: &str = "current.txt";
const PAUSED: &str = "slow.txt";
/// They look temporary, and are not.
const GRIB_NAMES: [&str; 4] = [
    "gfs.t00z.TMP",
    "gfs.TMP/f003.grb2",
    "tmp.2026010100",
    ".rain.202601",
];

#[derive(PartialEq)]
enum Purpose {
    /// A file of the mirrored share, by its path there.
    Product(&'static str),
    /// A file of the share with `hold`, by its path there.
    Report(String),
    Letter {
        from: usize,
        name: String,
    },
}

/// When a writer adds its lines. It closes the file with the last.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// The first line comes at once, and each further one so many beats later.
    Steady { lines: usize, beats: u64 },
    /// The file stays empty for so many beats, and then gets its only line.
    CreateThenWrite { beats: u64 },
    /// The second and last line comes when the fault that has paused the writer is mended.
    Paused,
}

/// A file that is open for writing.
struct Draft {
    purpose: Purpose,
    pace: Pace,
    path: PathBuf,
    file: File,
    content: Vec<u8>,
    opened_at: Instant,
    first_beat: u64,
}

#[derive(Default)]
pub(super) struct Programs {
    drafts: Vec<Draft>,
    reports: u64,
}

impl Programs {
    /// Does what is due at this beat.
    pub(super) fn work(&mut self, desks: &[Desk; 2], record: &mut Record, rng: &mut Rng) {
        self.write_on(desks, record, rng);
        self.begin_drafts(desks, record, rng);
        let source = &desks[SOURCE];
        if record.beats % 50 < 15 {
            source.write_file(record, "latest.png", &noise(rng.u64(..), 2 * KIB));
        }
        if record.beats.is_multiple_of(15) {
            file_a_run(source, record, rng);
        }
        match rng.u32(..20) {
            0 | 1 => append_to_tally(source, record, rng),
            2 => source.write_file(record, rng.choice(GRIB_NAMES).unwrap(), &line(rng)),
            // The scene shifts a node's clock but not the times of its files, which then seem long quiet.
            3 if !record.has_skewed_clock => append_a_letter(desks, record, rng),
            _ => {}
        }
    }

    /// Closes every file as it stands.
    pub(super) fn stop(self, desks: &[Desk; 2], record: &mut Record, rng: &mut Rng) {
        for mut draft in self.drafts {
            let written = draft.add_line(rng);
            draft.close(written, desks, record);
        }
    }

    fn write_on(&mut self, desks: &[Desk; 2], record: &mut Record, rng: &mut Rng) {
        for mut draft in std::mem::take(&mut self.drafts) {
            draft.allow_following(record);
            let age = record.beats - draft.first_beat;
            let (is_due, lines) = match draft.pace {
                Pace::Steady { lines, beats } => (age.is_multiple_of(beats), lines),
                Pace::CreateThenWrite { beats } => (age == beats, 1),
                Pace::Paused => (record.paused_sender.is_none(), 2),
            };
            let written = if is_due { draft.add_line(rng) } else { Ok(()) };
            if written.is_err() || draft.content.len() == lines * LINE {
                draft.close(written, desks, record);
            } else {
                draft.allow_following(record);
                self.drafts.push(draft);
            }
        }
    }

    fn begin_drafts(&mut self, desks: &[Desk; 2], record: &mut Record, rng: &mut Rng) {
        // Each writer rests now and then. A file that is never closed for long would be late for ever, and what
        // `status` says of it would stand in for every other delay of the mirror.
        let mut wanted = Vec::new();
        if record.beats.is_multiple_of(225) {
            wanted.push((
                Purpose::Product(LOG),
                Pace::Steady {
                    lines: 40,
                    beats: 5,
                },
            ));
        }
        if record.beats.is_multiple_of(55) {
            wanted.push((Purpose::Product(PAUSED), any_pace(rng)));
        }
        // `while true; do generate > file; done`
        if record.beats % 40 < 25 {
            wanted.push((
                Purpose::Product(LOOPED),
                Pace::Steady { lines: 2, beats: 1 },
            ));
        }
        if record.beats.is_multiple_of(8) {
            wanted.push((self.next_report(), any_pace(rng)));
        }
        if record.beats.is_multiple_of(10) {
            wanted.push((
                Purpose::Letter {
                    from: rng.usize(..2),
                    name: record.name_letter(),
                },
                any_pace(rng),
            ));
        }
        if let Some(from) = record.paused_sender
            && self.drafts.iter().all(|draft| draft.pace != Pace::Paused)
        {
            record.report_open_since = Some(Instant::now());
            wanted.push((self.next_report(), Pace::Paused));
            wanted.push((
                Purpose::Letter {
                    from,
                    name: record.name_letter(),
                },
                Pace::Paused,
            ));
        }
        for (purpose, pace) in wanted {
            if self.drafts.iter().all(|draft| draft.purpose != purpose) {
                self.drafts
                    .extend(Draft::open(purpose, pace, desks, record, rng));
            }
        }
    }

    /// Every third is in a new folder.
    fn next_report(&mut self) -> Purpose {
        self.reports += 1;
        Purpose::Report(format!(
            "2026/{:04}/report-{}.txt",
            self.reports / 3,
            self.reports
        ))
    }
}

impl Draft {
    /// `None` if the disk is full.
    fn open(
        purpose: Purpose,
        pace: Pace,
        desks: &[Desk; 2],
        record: &mut Record,
        rng: &mut Rng,
    ) -> Option<Self> {
        let path = match &purpose {
            Purpose::Product(path) => {
                // The ledger need not know it until it is closed.
                record.written_at.insert((*path).into(), u64::MAX);
                desks[SOURCE].shared().at(path)
            }
            Purpose::Report(path) => desks[SOURCE].reports().at(path),
            Purpose::Letter { from, name } => desks[*from].outgoing(&desks[1 - from].address, name),
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = File::create(&path).unwrap();
        let mut draft = Self {
            purpose,
            pace,
            path,
            file,
            content: Vec::new(),
            opened_at: Instant::now(),
            first_beat: record.beats,
        };
        let written = if matches!(pace, Pace::CreateThenWrite { .. }) {
            Ok(())
        } else {
            draft.add_line(rng)
        };
        if written.is_err() {
            draft.close(written, desks, record);
            return None;
        }
        Some(draft)
    }

    fn add_line(&mut self, rng: &mut Rng) -> io::Result<()> {
        let line = line(rng);
        self.file.write_all(&line)?;
        self.content.extend(line);
        Ok(())
    }

    /// Notes what the file holds as a content that a mirror may show, if it has been open for long enough.
    fn allow_following(&self, record: &mut Record) {
        let path = match &self.purpose {
            Purpose::Product(path) => path,
            Purpose::Report(path) => path.as_str(),
            Purpose::Letter { .. } => return,
        };
        if self.opened_at.elapsed() >= MAY_BE_FOLLOWED {
            let hash = blake3::hash(&self.content);
            let is_new = record.written.insert((path.into(), hash));
            if is_new && matches!(self.purpose, Purpose::Product(_)) {
                record.await_change(path, Some(hash));
            }
        }
    }

    /// After a failed write, a product stays as it is. A report or letter is removed before it is closed.
    fn close(self, written: io::Result<()>, desks: &[Desk; 2], record: &mut Record) {
        if written.is_err() && !matches!(self.purpose, Purpose::Product(_)) {
            fs::remove_file(&self.path).unwrap();
            return;
        }
        drop(self.file);
        match self.purpose {
            Purpose::Product(path) => {
                record.note_file(path, &self.content);
                if path == LOG {
                    desks[SOURCE].rename_file(record, LOG, "station.log.1");
                }
            }
            Purpose::Report(path) => {
                record
                    .report_open_since
                    .take_if(|_| self.pace == Pace::Paused);
                record.note_report(path, &self.content);
            }
            Purpose::Letter { from, name } => record.note_letter(name, from, &self.content),
        }
    }
}

/// Most pauses are longer than `settle`.
fn any_pace(rng: &mut Rng) -> Pace {
    match rng.u32(..3) {
        0 => Pace::CreateThenWrite {
            beats: rng.u64(1..20),
        },
        1 => Pace::Steady {
            lines: 2,
            beats: rng.u64(12..40),
        },
        _ => Pace::Steady { lines: 5, beats: 1 },
    }
}

/// Lines of this length never cross a page, so a reader sees each whole or not at all, and so does a full disk.
const LINE: usize = 64;

fn line(rng: &mut Rng) -> Vec<u8> {
    format!("{:063}\n", rng.u128(..)).into_bytes()
}

/// As `>>` does.
fn append(path: &Path, piece: &[u8]) -> io::Result<()> {
    File::options()
        .create(true)
        .append(true)
        .open(path)?
        .write_all(piece)
}

/// Each piece is closed, so each makes a version.
fn append_to_tally(desk: &Desk, record: &mut Record, rng: &mut Rng) {
    let path = desk.shared().at("tally.csv");
    let _ = append(&path, &line(rng));
    let content = fs::read(&path).unwrap();
    record.note_file("tally.csv", &content);
    if content.len() >= 20 * LINE {
        desk.remove_file(record, "tally.csv");
    }
}

/// `touch`, and then three times `>>`. That must make one letter.
fn append_a_letter(desks: &[Desk; 2], record: &mut Record, rng: &mut Rng) {
    let from = rng.usize(..2);
    let name = record.name_letter();
    let path = desks[from].outgoing(&desks[1 - from].address, &name);
    let pieces = [Vec::new(), line(rng), line(rng), line(rng)];
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let written = pieces.iter().try_for_each(|piece| {
        thread::sleep(Duration::from_millis(20));
        append(&path, piece)
    });
    match written {
        Ok(()) => record.note_letter(name, from, &pieces.concat()),
        Err(_) => fs::remove_file(path).unwrap(),
    }
}

/// Makes a new dated folder, renames the one before it, and removes an older one.
fn file_a_run(desk: &Desk, record: &mut Record, rng: &mut Rng) {
    const FILES: [&str; 2] = ["f000.grb2", "surface/t2m.TMP"];
    let run = 2_026_010_100 + record.beats / 15;
    for file in FILES {
        desk.write_file(
            record,
            &format!("runs/{run}/{file}"),
            &content(rng, 100 * KIB..200 * KIB),
        );
    }
    let shared = desk.shared();
    let from = format!("runs/{}", run - 2);
    let to = format!("archive-{}", run - 2);
    if fs::rename(shared.at(&from), shared.at(&to)).is_ok() {
        for file in FILES {
            desk.note_rename(record, &format!("{from}/{file}"), &format!("{to}/{file}"));
        }
    }
    let old = format!("archive-{}", run - 4);
    if fs::remove_dir_all(shared.at(&old)).is_ok() {
        FILES
            .iter()
            .for_each(|file| record.await_change(&format!("{old}/{file}"), None));
    }
}
