//! The users' programs that rename finished files and letters into place, and write rows.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use fastrand::Rng;

use super::record::Record;
use super::tables::hard_change;
use crate::harness::*;

pub(super) const TABLES: [&str; 2] = ["gauge", "bulletin"];
const PATHS: u32 = 60;
const KEYS: u32 = 3000;

/// A site as its programs see it.
pub(super) struct Desk {
    pub(super) home: Folder,
    /// Where the site's disks are, whether or not the node has them mounted.
    pub(super) disks: Folder,
    pub(super) address: String,
}

impl Desk {
    pub(super) fn folder(&self, name: &str) -> Folder {
        Folder {
            path: self.home.at(name),
        }
    }

    pub(super) fn shared(&self) -> Folder {
        self.folder("out")
    }

    pub(super) fn reports(&self) -> Folder {
        self.folder("reports")
    }

    pub(super) fn mirror(&self) -> Folder {
        Folder {
            path: self.disks.at("in"),
        }
    }

    pub(super) fn tray(&self, name: &str) -> Folder {
        Folder {
            path: self.disks.at("mail").join(name),
        }
    }

    pub(super) fn outgoing(&self, to: &str, name: &str) -> PathBuf {
        self.tray("OUT").at(to).join(name)
    }

    /// On a full disk, it fails and leaves nothing.
    fn put(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = self.home.at("draft");
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(&draft, content)
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    pub(super) fn write_file(&self, record: &mut Record, path: &str, content: &[u8]) {
        if self.put(&self.shared().at(path), content).is_ok() {
            record.note_file(path, content);
        }
    }

    pub(super) fn remove_file(&self, record: &mut Record, path: &str) {
        self.shared().remove(path);
        record.await_change(path, None);
    }

    /// It does nothing if the new folder is missing.
    pub(super) fn rename_file(&self, record: &mut Record, from: &str, to: &str) {
        if fs::rename(self.shared().at(from), self.shared().at(to)).is_ok() {
            self.note_rename(record, from, to);
        }
    }

    pub(super) fn note_rename(&self, record: &mut Record, from: &str, to: &str) {
        if let Ok(content) = fs::read(self.shared().at(to)) {
            record.await_change(from, None);
            record.note_file(to, &content);
        }
    }

    /// Returns its hash, unless the disk is full.
    pub(super) fn write_report(&self, record: &mut Record, path: String) -> Option<blake3::Hash> {
        let content = path.clone().into_bytes();
        self.put(&self.reports().at(&path), &content).ok()?;
        record.note_report(path, &content);
        Some(blake3::hash(&content))
    }

    /// Makes, replaces, edits, renames or removes one of a few dozen files.
    pub(super) fn change_a_file(&self, record: &mut Record, rng: &mut Rng) {
        let [path, other] = [(); 2]
            .map(|()| rng.u32(..PATHS))
            .map(|n| format!("area-{}/grid-{n}.bin", n % 4));
        let (out, fresh) = (self.shared(), content(rng, MIB..2 * MIB));
        match (rng.u32(..10), fs::read(out.at(&path))) {
            (0, Ok(_)) => self.remove_file(record, &path),
            (1, Ok(_)) => self.rename_file(record, &path, &other),
            (2, Ok(mut content)) => {
                content.splice(
                    content.len() / 2..content.len() / 2,
                    fresh.into_iter().take(KIB),
                );
                self.write_file(record, &path, &content);
            }
            _ => self.write_file(record, &path, &fresh),
        }
    }

    pub(super) fn write_letter(&self, record: &mut Record, from: usize, to: &str, body: &[u8]) {
        let name = record.name_letter();
        let content = [body, format!("OSI/{}\r\n", name.to_uppercase()).as_bytes()].concat();
        if self.put(&self.outgoing(to, &name), &content).is_ok() {
            record.note_letter(name, from, &content);
            record.letters.last_mut().unwrap().is_misaddressed = to == NOBODY;
        }
    }
}

const NOBODY: &str = "no-address";

/// A letter of one packet or of several, one that must keep its order, or one for nobody.
pub(super) fn send_a_letter(desks: &[Desk; 2], record: &mut Record, rng: &mut Rng) {
    let from = rng.usize(..2);
    let to = if rng.u32(..20) == 0 {
        NOBODY
    } else {
        &desks[1 - from].address
    };
    let body = match rng.u32(..3) {
        0 => b"FSU/15\r\n999-10000045PEKTNA/T3K40\r\nRCS/17JUL1605/PEK/T3K40\r\n".to_vec(),
        _ => content(rng, 300 * KIB..700 * KIB),
    };
    desks[from].write_letter(record, from, to, &body);
}

pub(super) fn content(rng: &mut Rng, large: Range<usize>) -> Vec<u8> {
    let sizes = match rng.u32(..20) {
        0 => large,
        1..5 => 20 * KIB..60 * KIB,
        _ => 0..4 * KIB,
    };
    noise(rng.u64(..), rng.usize(sizes))
}

/// The gauge 0 is left for marks, and -1 for the number of the last transaction.
pub(super) fn schema() -> String {
    let tables = TABLES
        .map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY, v bigint, note text);"));
    format!(
        "{} INSERT INTO gauge VALUES (-1, 0, ''), {}",
        tables.concat(),
        rows(0..KEYS, 0, "")
    )
}

fn rows(ids: Range<u32>, value: u64, note: &str) -> String {
    Vec::from_iter(ids.map(|id| format!("({id}, {value}, '{note}')"))).join(", ")
}

/// One transaction. It may collide with a key that is there, and then changes nothing.
pub(super) fn transaction(engine: Engine, number: usize, rng: &mut Rng) -> String {
    let (first, value) = (rng.u32(1..KEYS), rng.u64(..1 << 62));
    let last = first + rng.u32(..20);
    let (range, replace) = (
        format!("id BETWEEN {first} AND {last}"),
        |table: &str, ids: Range<u32>, note: &str| {
            let (first, last) = (ids.start, ids.end - 1);
            format!(
                "DELETE FROM {table} WHERE id BETWEEN {first} AND {last}; INSERT INTO {table} VALUES {}",
                rows(ids, value, note)
            )
        },
    );
    let statements = match rng.u32(..45) {
        0 => replace(
            "bulletin",
            first % 8..first % 8 + 12,
            &hex::encode(noise(value, 30_000)),
        ),
        1..4 => format!("DELETE FROM gauge WHERE {range}"),
        4..7 => format!(
            "UPDATE gauge SET id = {} WHERE id = {first}",
            KEYS + last % 100
        ),
        7..10 => format!(
            "DELETE FROM gauge WHERE id = {}; {}",
            KEYS + last % 100,
            replace("bulletin", first % 20..first % 20 + 1, "雨")
        ),
        10..20 => replace("gauge", first..last + 1, "new"),
        20..30 => format!("UPDATE gauge SET v = {value} WHERE {range}"),
        _ => hard_change(engine, rng),
    };
    format!("BEGIN; {statements}; UPDATE gauge SET v = {number} WHERE id = -1; COMMIT")
}
