//! The users' programs that write files, letters and rows.

use std::{fs, io, ops::Range, path::Path};

use fastrand::Rng;

use super::record::{Letter, Record};
use crate::harness::*;

pub(super) const TABLES: [&str; 2] = ["gauge", "bulletin"];
const PATHS: u32 = 60;
const KEYS: u32 = 3000;

/// A site as its programs see it.
pub(super) struct Desk {
    pub(super) home: Folder,
    pub(super) address: String,
}

impl Desk {
    pub(super) fn folder(&self, name: &str) -> Folder {
        Folder { path: self.home.at(name) }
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
        if self.put(&self.folder("out").at(path), content).is_ok() {
            note(record, path, content);
        }
    }

    /// Makes, replaces, edits, renames or removes one of a few dozen files.
    pub(super) fn change_a_file(&self, record: &mut Record, rng: &mut Rng) {
        let [path, other] =
            [(); 2].map(|()| rng.u32(..PATHS)).map(|n| format!("area-{}/grid-{n}.bin", n % 4));
        let (out, fresh) = (self.folder("out"), content(rng, MIB..2 * MIB));
        match (rng.u32(..10), fs::read(out.at(&path))) {
            (0, Ok(_)) => out.remove(&path),
            (1, Ok(content)) if fs::rename(out.at(&path), out.at(&other)).is_ok() => {
                note(record, &other, &content)
            }
            (2, Ok(mut content)) => {
                content.splice(content.len() / 2..content.len() / 2, fresh.into_iter().take(KIB));
                self.write_file(record, &path, &content);
            }
            _ => self.write_file(record, &path, &fresh),
        }
    }

    pub(super) fn write_letter(&self, record: &mut Record, from: usize, to: &str, body: &[u8]) {
        let (name, is_misaddressed) = (format!("letter-{}", record.letters.len()), to == NOBODY);
        let content = [body, format!("OSI/{}\r\n", name.to_uppercase()).as_bytes()].concat();
        if self.put(&self.folder("mail/OUT").at(to).join(&name), &content).is_ok() {
            let (hash, beat) = (blake3::hash(&content), record.beats);
            record.letters.push(Letter { name, hash, from, is_misaddressed, beat });
        }
    }
}

const NOBODY: &str = "no-address";

/// A letter of one packet or of several, one that must keep its order, or one for nobody.
pub(super) fn send_a_letter(desks: &[Desk; 2], record: &mut Record, rng: &mut Rng) {
    let from = rng.usize(..2);
    let to = if rng.u32(..20) == 0 { NOBODY } else { &desks[1 - from].address };
    let body = match rng.u32(..3) {
        0 => b"FSU/15\r\n999-10000045PEKTNA/T3K40\r\nRCS/17JUL1605/PEK/T3K40\r\n".to_vec(),
        _ => content(rng, 300 * KIB..700 * KIB),
    };
    desks[from].write_letter(record, from, to, &body);
}

fn note(record: &mut Record, path: &str, content: &[u8]) {
    record.written.insert((path.into(), blake3::hash(content)));
    record.written_at.insert(path.into(), record.beats);
}

fn content(rng: &mut Rng, large: Range<usize>) -> Vec<u8> {
    let sizes = match rng.u32(..20) {
        0 => large,
        1..5 => 20 * KIB..60 * KIB,
        _ => 0..4 * KIB,
    };
    noise(rng.u64(..), rng.usize(sizes))
}

/// The gauge 0 is left for marks.
pub(super) fn schema() -> String {
    let tables = TABLES.map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY, v bigint, note text);"));
    format!("{} INSERT INTO gauge VALUES {}", tables.concat(), rows(0..KEYS, 0, ""))
}

fn rows(ids: Range<u32>, value: u64, note: &str) -> String {
    Vec::from_iter(ids.map(|id| format!("({id}, {value}, '{note}')"))).join(", ")
}

/// One transaction. It may collide with a key that is there, and then changes nothing.
pub(super) fn transaction(rng: &mut Rng) -> String {
    let (first, value) = (rng.u32(1..KEYS), rng.u64(..1 << 62));
    let last = first + rng.u32(..20);
    let (range, replace) =
        (format!("id BETWEEN {first} AND {last}"), |table: &str, ids: Range<u32>, note: &str| {
            let (first, last) = (ids.start, ids.end - 1);
            format!(
                "DELETE FROM {table} WHERE id BETWEEN {first} AND {last}; INSERT INTO {table} VALUES {}",
                rows(ids, value, note)
            )
        });
    let statements = match rng.u32(..30) {
        0 => replace("bulletin", first % 8..first % 8 + 12, &hex::encode(noise(value, 30_000))),
        1..4 => format!("DELETE FROM gauge WHERE {range}"),
        4..7 => format!("UPDATE gauge SET id = {} WHERE id = {first}", KEYS + last % 100),
        7..10 => format!(
            "DELETE FROM gauge WHERE id = {}; {}",
            KEYS + last % 100,
            replace("bulletin", first % 20..first % 20 + 1, "雨")
        ),
        10..20 => replace("gauge", first..last + 1, "new"),
        _ => format!("UPDATE gauge SET v = {value} WHERE {range}"),
    };
    format!("BEGIN; {statements}; COMMIT")
}
