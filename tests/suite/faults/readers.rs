//! The users' programs that read the mirrors, empty IN, and clear reports away.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::record::{Record, Tray};
use super::scene::SUBSCRIBER;
use super::writers::Desk;
use crate::harness::*;

/// Reads every file that has appeared or changed since the last look.
#[derive(Default)]
pub(super) struct Onlooker(HashMap<PathBuf, (u64, i64, i64, u32)>);

impl Onlooker {
    pub(super) fn look(&mut self, desk: &Desk) -> Vec<(String, blake3::Hash)> {
        [desk.mirror(), desk.folder("witness")]
            .iter()
            .flat_map(|mirror| self.look_at(mirror))
            .collect()
    }

    fn look_at(&mut self, mirror: &Folder) -> Vec<(String, blake3::Hash)> {
        let files = mirror
            .list(false)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|(path, file)| Some((path, file?)));
        let fresh = files.filter(|(path, file)| self.0.insert(path.clone(), *file) != Some(*file));
        let read = |(path, _): (PathBuf, _)| {
            Some((
                path.to_str()?.into(),
                blake3::hash(&fs::read(mirror.at(&path)).ok()?),
            ))
        };
        fresh.filter_map(read).collect()
    }
}

pub(super) fn empty_in(desk: &Desk, tray: &mut Tray) {
    for entry in fs::read_dir(desk.tray("IN").path).into_iter().flatten() {
        let path = entry.unwrap().path();
        let content = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        let receipt = serde_json::from_slice::<Value>(&content).ok();
        match receipt.filter(|_| path.extension().is_some_and(|ending| ending == "receipt")) {
            Some(receipt) if receipt["outcome"] == "delivered" => tray
                .receipts
                .entry(receipt["name"].as_str().unwrap().into())
                .or_default()
                .push(tray.life),
            Some(_) => {}
            None => tray
                .letters
                .entry(blake3::hash(&content))
                .or_default()
                .push(tray.life),
        }
    }
}

/// The collector's `on_saved`. A call that is repeated after a crash finds no file.
pub(super) const TAKE: &str = r#"test ! -e "$1" || mv "$1" taken/$$"#;

/// Does what `on_saved` has yet to do. A node that has lost its state does not run it for files that are there already.
pub(super) fn sweep_collected(desk: &Desk) {
    let collected = desk.folder("collected");
    for (number, name) in eventually("the collected files", || collected.try_names())
        .iter()
        .enumerate()
    {
        let _ = fs::rename(
            collected.at(name),
            desk.folder("taken").at(format!("swept-{number}")),
        );
    }
}

pub(super) fn empty_taken(desk: &Desk, tray: &mut Tray) {
    let taken = desk.folder("taken");
    for name in taken.names() {
        tray.reports
            .entry(blake3::hash(&taken.read(&name)))
            .or_default()
            .push(tray.life);
        taken.remove(&name);
    }
}

/// A held report goes as soon as the witness shows that it was announced, and any other when it has been collected.
pub(super) fn remove_reports(desk: &Desk, record: &mut Record) {
    for report in record
        .reports
        .iter_mut()
        .filter(|report| !report.is_removed)
    {
        let is_announced = record.seen.contains(&(report.path.clone(), report.hash));
        if (report.is_held && is_announced)
            || record.trays[SUBSCRIBER].reports.contains_key(&report.hash)
        {
            let path = desk.reports().at(&report.path);
            fs::remove_file(&path).unwrap();
            // Its folder goes with the last report.
            let _ = fs::remove_dir(path.parent().unwrap());
            report.is_removed = true;
        }
    }
}
