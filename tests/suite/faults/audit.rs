//! Compares the ledger with the disks and the databases, in both directions.
//!
//! All that has arrived must have its receipt in the ledger, unless the source or the subscriber has lost its state since.
//! Nothing may have a receipt before it has arrived.

use std::collections::{HashMap, HashSet};

use blake3::Hash;
use serde_json::Value;

use super::check::{Complaints, files};
use super::lateness::Flow;
use super::record::{Letter, Record};
use super::scene::{MONITOR, SOURCE, SUBSCRIBER, Scene};
use crate::harness::*;

/// One item of the ledger.
struct Entry(Value);

impl Entry {
    fn is_of(&self, flow: Flow) -> bool {
        text(&self.0["share"]).split('.').nth(1) == flow.share()
    }

    fn version(&self) -> Option<(String, Hash)> {
        Some((
            text(&self.0["path"]),
            self.0["blake3"].as_str()?.parse().ok()?,
        ))
    }

    /// Those of all subscriptions but the witness.
    fn outcomes(&self) -> impl Iterator<Item = &Value> {
        let deliveries = self.0["deliveries"].as_array().unwrap().iter();
        deliveries
            .filter(|one| one["subscription"] != "witness")
            .map(|one| &one["outcome"])
    }

    fn has_arrived(&self) -> bool {
        self.outcomes()
            .any(|outcome| outcome == "saved" || outcome == "unchanged")
    }
}

/// The versions that the ledger shows as arrived in a flow.
fn arrived(entries: &[Entry], flow: Flow) -> HashSet<(String, Hash)> {
    entries
        .iter()
        .filter(|entry| entry.is_of(flow) && entry.has_arrived())
        .filter_map(Entry::version)
        .collect()
}

impl Scene {
    /// Waits for the ledger to have what is written so far, while the users write on. No harm may be left.
    #[track_caller]
    pub(super) fn audit_ledger(&mut self) {
        let (console, now) = (Console::of(&self.sites[MONITOR]), self.record().beats);
        self.wait("the ledger to agree", |scene| {
            scene.retry_letters();
            let mut complaints = scene.ledger_errors(&console, now);
            complaints.truncate(20);
            if complaints.is_empty() {
                Ok(())
            } else {
                Err(complaints)
            }
        });
        self.evidence
            .tell(("the ledger agrees", self.record().ledger_since..now));
    }

    /// Fails if the ledger has a receipt for something that has not arrived. It is for the midst of a fault, since all
    /// arrives in the end. The monitor must be able to answer.
    #[track_caller]
    pub(super) fn assert_no_receipt_is_early(&mut self) {
        self.wait_until_up(MONITOR);
        let newest = Console::of(&self.sites[MONITOR]).get("/transfers?limit=1000")["items"].take();
        let entries = Vec::from_iter(newest.as_array().unwrap().iter().cloned().map(Entry));
        let early = self.early_receipts(&entries);
        assert!(early.is_empty(), "{early:#?}");
    }

    /// The disks and the database are read after the ledger was, so they can only have come further.
    fn early_receipts(&self, entries: &[Entry]) -> Complaints {
        let position = self.target_position();
        self.lateness(Flow::Mirror);
        let record = self.record();
        // These files are only ever replaced whole. So the mirror has had a version if it shows that or a later one.
        let is_plain = |path: &str| {
            path.starts_with("area-") && record.edits.iter().all(|(edited, _)| edited != path)
        };
        let is_awaited = |(path, hash): &&(String, Hash)| {
            record
                .awaited
                .get(path)
                .is_some_and(|changes| changes.iter().any(|change| change.hash == Some(*hash)))
        };
        let mirrored = arrived(entries, Flow::Mirror);
        let files = mirrored
            .iter()
            .filter(|version| is_plain(&version.0) && !record.rewritten.contains(version));
        let files = files.filter(is_awaited).map(|(path, _)| path.clone());
        let batches = streamed(entries, &record).filter(|entry| entry.has_arrived());
        let batches =
            batches.filter(|entry| position.is_some() && entry.0["seq"].as_u64() > position);
        let early = files.chain(batches.map(|entry| format!("the batch {}", entry.0["seq"])));
        early
            .map(|what| {
                format!("the ledger shows {what} as saved, and the subscriber does not have it")
            })
            .collect()
    }

    /// The `seq` at which the target database stands. `None` if that cannot be read now.
    fn target_position(&self) -> Option<u64> {
        let marks = self
            .read_without_waiting(SUBSCRIBER, "SELECT mark FROM towpath_positions")
            .ok()?;
        marks.first()?.rsplit_once(':')?.1.parse().ok()
    }

    /// From now on each batch must have its receipt, until a fault has the tables loaded or compared.
    pub(super) fn hold_batches_to_receipts(&mut self) {
        let newest =
            Console::of(&self.sites[MONITOR]).get("/transfers?limit=1")["items"][0]["id"].as_i64();
        let position = self.target_position();
        let mut record = self.record();
        record.streamed_after = record.streamed_after.or(newest.zip(position));
    }

    /// What is written from the beat `end` on need not be in it yet.
    pub(super) fn ledger_errors(&self, console: &Console, end: u64) -> Complaints {
        let entries = Vec::from_iter(pages(console, "transfers", "items").into_iter().map(Entry));
        let letters = pages(console, "letters", "letters");
        let early = self.early_receipts(&entries);
        assert!(early.is_empty(), "{early:#?}");

        let shared = files(&self.sites[SOURCE].out());
        let record = self.record();
        let due = record.ledger_since..end;
        let versions = entries.iter().filter_map(Entry::version);
        let made_up = versions.filter(|version| !record.written.contains(version));
        let mut complaints =
            Vec::from_iter(made_up.map(|version| format!("the ledger has made up {version:?}")));

        let announced = entries
            .iter()
            .filter(|entry| entry.0["is_announced"] == true);
        let announced: HashSet<_> = announced.filter_map(Entry::version).collect();
        let mirrored = arrived(&entries, Flow::Mirror);
        for (path, (hash, _)) in shared
            .into_iter()
            .filter(|(path, _)| due.contains(&record.written_at[path]))
        {
            let version = (path, hash);
            if !announced.contains(&version) {
                complaints.push(format!("the ledger lacks {}", version.0));
            } else if !mirrored.contains(&version) {
                complaints.push(format!("the ledger has no receipt for {}", version.0));
            }
        }
        complaints.extend(report_errors(&entries, &record, end));
        complaints.extend(letter_errors(&letters, &record, end));
        let has_forgotten = record.trays.iter().any(|tray| tray.life > 0);
        drop(record);

        let gaps = console.get("/gaps");
        if !has_forgotten && gaps["lost"][0].is_object() {
            complaints.push(format!(
                "the ledger shows a gap, and no state was lost: {gaps}"
            ));
        }
        if end == u64::MAX {
            complaints.extend(self.final_errors(console, &entries, &letters));
        }
        complaints
    }

    /// For when the users have stopped, and all has arrived.
    fn final_errors(&self, console: &Console, entries: &[Entry], letters: &[Value]) -> Complaints {
        let record = self.record();
        let unreceipted = streamed(entries, &record).filter(|entry| !entry.has_arrived());
        let mut complaints = Vec::from_iter(
            unreceipted.map(|entry| format!("the ledger has no receipt for {}", entry.0)),
        );
        if !entries
            .iter()
            .any(|entry| entry.0["op"] == "rows" && entry.has_arrived())
        {
            complaints.push("the ledger has no rows".into());
        }
        // The soak's ledger keeps its totals for whole days, and so for longer than its items.
        if self.plan.haste.is_none() {
            complaints.extend(total_errors(console, entries, letters));
        }
        // The witness mirrors a folder that is mostly empty. So what it has forgotten is most of what it has, and
        // waits for an operator. So does a letter that is addressed to nobody.
        let has_forgotten = record.trays[SUBSCRIBER].life > 0;
        let is_excused = |one: &&Value| {
            (has_forgotten && one["kind"] == "verification" && one["subscription"] == "witness")
                || one["kind"] == "letter"
        };
        let open = console.get("/exceptions?open=true&limit=10000");
        let open = open
            .as_array()
            .unwrap()
            .iter()
            .filter(|one| !is_excused(one));
        complaints.extend(open.map(|one| format!("the ledger has left open {one}")));
        complaints
    }
}

/// The batches that were announced since the subscription has had only its stream to follow.
fn streamed<'a>(
    entries: &'a [Entry],
    record: &Record,
) -> impl Iterator<Item = &'a Entry> + use<'a> {
    let after = record.streamed_after;
    entries.iter().filter(move |Entry(item)| {
        item["op"] == "rows"
            && after.is_some_and(|(id, seq)| {
                item["id"].as_i64() > Some(id) && item["seq"].as_u64() > Some(seq)
            })
    })
}

/// A report is saved in the ledger if, and only if, `on_saved` has had it.
fn report_errors(entries: &[Entry], record: &Record, end: u64) -> Complaints {
    let saved = arrived(entries, Flow::Collector);
    let errors = record.reports.iter().filter_map(|report| {
        let is_collected = record.trays[SUBSCRIBER].reports.contains_key(&report.hash);
        match (
            is_collected,
            saved.contains(&(report.path.clone(), report.hash)),
        ) {
            (true, false) if (record.ledger_since..end).contains(&report.beat) => {
                Some(("has no receipt for", report))
            }
            (false, true) if report.beat < end => {
                Some(("has a receipt for the uncollected", report))
            }
            _ => None,
        }
    });
    errors
        .map(|(error, report)| format!("the ledger {error} {}", report.path))
        .collect()
}

/// A letter is delivered in the ledger if, and only if, it has come into its recipient's IN.
fn letter_errors(letters: &[Value], record: &Record, end: u64) -> Complaints {
    let is_delivered = |letter: &&Value| {
        letter["recipients"]
            .as_array()
            .unwrap()
            .iter()
            .any(|step| step["stage"] == "delivered")
    };
    let delivered: HashSet<_> = letters
        .iter()
        .filter(is_delivered)
        .map(|letter| text(&letter["name"]))
        .collect();
    let errors = record.letters.iter().filter(
        |Letter {
             name,
             hash,
             from,
             is_misaddressed,
             beat,
             ..
         }| match delivered.contains(name) {
            true => *beat < end && !record.trays[1 - from].letters.contains_key(hash),
            false => !is_misaddressed && (record.ledger_since..end).contains(beat),
        },
    );
    errors
        .map(|letter| format!("the ledger is wrong about the delivery of {}", letter.name))
        .collect()
}

/// The totals are the sums of the items, the letters and their receipts.
fn total_errors(console: &Console, entries: &[Entry], letters: &[Value]) -> Complaints {
    let totals = console.get("/totals?since=2000-01-01&until=3000-01-01");
    let totals = totals.as_array().unwrap();
    [
        file_total_error(totals, entries),
        row_total_error(totals, entries),
        letter_total_error(totals, letters),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn file_total_error(totals: &[Value], entries: &[Entry]) -> Option<String> {
    let mut expected = HashMap::<(String, String), [u64; 2]>::new();
    for Entry(item) in entries.iter().filter(|entry| entry.0["op"] == "put") {
        let saved = item["deliveries"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|one| one["outcome"] == "saved");
        for node in saved
            .map(|one| text(&one["node"]))
            .chain((item["is_announced"] == true).then(String::new))
        {
            let [files, bytes] = expected.entry((text(&item["share"]), node)).or_default();
            *files += 1;
            *bytes += item["size"].as_u64().unwrap();
        }
    }
    let mut found = HashMap::<(String, String), [u64; 2]>::new();
    for total in totals.iter().filter(|total| total["files"] != 0) {
        let [files, bytes] = found
            .entry((text(&total["share"]), text(&total["node"])))
            .or_default();
        *files += total["files"].as_u64().unwrap();
        *bytes += total["bytes"].as_u64().unwrap();
    }
    (found != expected)
        .then(|| format!("the ledger's totals are {found:?}, and its entries sum to {expected:?}"))
}

/// The sum of one field over the totals of what nodes have saved.
fn saved(totals: &[Value], field: &str) -> u64 {
    let totals = totals.iter().filter(|total| total["node"] != "");
    totals.map(|total| total[field].as_u64().unwrap()).sum()
}

/// The rows of a load that the target had already are in its `rows_saved`, and in no total.
fn row_total_error(totals: &[Value], entries: &[Entry]) -> Option<String> {
    let mut least = 0;
    let mut most = 0;
    for Entry(item) in entries {
        for delivery in item["deliveries"].as_array().unwrap() {
            let rows = delivery["rows_saved"].as_u64().unwrap_or(0);
            least += if item["op"] == "rows" && delivery["outcome"] == "saved" {
                rows
            } else {
                0
            };
            most += if delivery["outcome"] == "unchanged" {
                0
            } else {
                rows
            };
        }
    }
    let found = saved(totals, "rows");
    (!(least..=most).contains(&found)).then(|| {
        format!("the ledger's totals have {found} saved rows, and its entries {least} to {most}")
    })
}

fn letter_total_error(totals: &[Value], letters: &[Value]) -> Option<String> {
    let steps = letters
        .iter()
        .flat_map(|letter| letter["recipients"].as_array().unwrap());
    let expected = steps.filter(|step| step["stage"] == "delivered").count() as u64;
    let found = saved(totals, "letters");
    (found != expected).then(|| {
        format!("the ledger's totals have {found} delivered letters, and its trails {expected}")
    })
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// All that a search without conditions finds, newest first.
fn pages(console: &Console, route: &str, field: &str) -> Vec<Value> {
    let (mut all, mut before) = (Vec::new(), String::new());
    loop {
        let mut page = console.get(&format!("/{route}?limit=1000{before}"));
        all.append(page[field].as_array_mut().unwrap());
        if page["before"].is_null() {
            return all;
        }
        before = format!("&before={}", page["before"].to_string().trim_matches('"'));
    }
}
