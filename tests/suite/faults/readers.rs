//! The users' programs that read the mirror, and empty IN.

use std::{collections::HashMap, fs, path::PathBuf};

use serde_json::Value;

use super::{record::Tray, writers::Desk};

/// Reads every file that has appeared or changed since the last look.
#[derive(Default)]
pub(super) struct Onlooker(HashMap<PathBuf, (u64, i64, i64, u32)>);

impl Onlooker {
    pub(super) fn look(&mut self, desk: &Desk) -> Vec<(String, blake3::Hash)> {
        let mirror = desk.folder("in");
        let files =
            mirror.list(false).unwrap_or_default().into_iter().filter_map(|(path, file)| Some((path, file?)));
        let fresh = files.filter(|(path, file)| self.0.insert(path.clone(), *file) != Some(*file));
        let read = |(path, _): (PathBuf, _)| {
            Some((path.to_str()?.into(), blake3::hash(&fs::read(mirror.at(&path)).ok()?)))
        };
        fresh.filter_map(read).collect()
    }
}

pub(super) fn empty_in(desk: &Desk, tray: &mut Tray) {
    for entry in fs::read_dir(desk.home.at("mail/IN")).into_iter().flatten() {
        let path = entry.unwrap().path();
        let content = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        let receipt = serde_json::from_slice::<Value>(&content).ok();
        match receipt.filter(|_| path.extension().is_some_and(|ending| ending == "receipt")) {
            Some(receipt) if receipt["outcome"] == "delivered" => {
                tray.receipts.entry(receipt["name"].as_str().unwrap().into()).or_default().push(tray.life)
            }
            Some(_) => {}
            None => tray.letters.entry(blake3::hash(&content)).or_default().push(tray.life),
        }
    }
}
