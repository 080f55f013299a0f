//! Holds the ledger to what the users have done: nothing made up, and nothing missing since it last had an excuse.

use std::collections::{HashMap, HashSet};

use blake3::Hash;
use serde_json::Value;

use super::{
    check::{Complaints, files},
    record::Letter,
    scene::{MONITOR, SOURCE, SUBSCRIBER, Scene},
};
use crate::harness::*;

impl Scene {
    /// Waits for the ledger to have what is written so far, while the users write on. No harm may be left.
    #[track_caller]
    pub(super) fn audit_ledger(&mut self) {
        let (console, now) = (Console::of(&self.sites[MONITOR]), self.record().beats);
        self.wait("the ledger to agree", |scene| {
            scene.retry_letters();
            let mut complaints = scene.ledger_errors(&console, now);
            complaints.truncate(20);
            if complaints.is_empty() { Ok(()) } else { Err(complaints) }
        });
        self.evidence.tell(("the ledger agrees", self.record().ledger_since..now));
    }

    /// What is written from the beat `end` on need not be in it yet.
    pub(super) fn ledger_errors(&self, console: &Console, end: u64) -> Complaints {
        let (items, letters) = (pages(console, "transfers", "items"), pages(console, "letters", "letters"));
        let shared = files(&self.sites[SOURCE].out());
        let versions = items
            .iter()
            .filter_map(|item| Some(((text(&item["path"]), item["blake3"].as_str()?.parse().ok()?), item)));
        let versions: HashMap<(String, Hash), &Value> = versions.rev().collect();
        let is_delivered = |letter: &&Value| {
            letter["recipients"].as_array().unwrap().iter().any(|step| step["stage"] == "delivered")
        };
        let delivered: HashSet<_> =
            letters.iter().filter(is_delivered).map(|letter| text(&letter["name"])).collect();

        let record = self.record();
        let (due, mut arrived) = (record.ledger_since..end, Vec::new());
        let made_up = versions.keys().filter(|version| !record.written.contains(version));
        let mut complaints =
            Vec::from_iter(made_up.map(|version| format!("the ledger has made up {version:?}")));
        for (path, (hash, _)) in shared.into_iter().filter(|(path, _)| due.contains(&record.written_at[path]))
        {
            match versions.get(&(path.clone(), hash)) {
                None => complaints.push(format!("the ledger lacks {path}")),
                Some(item) => arrived.push(*item),
            }
        }
        for Letter { name, is_misaddressed, beat, .. } in &record.letters {
            if delivered.contains(name) == *is_misaddressed && (*is_misaddressed || due.contains(beat)) {
                complaints.push(format!("the ledger is wrong about the delivery of {name}"));
            }
        }
        drop(record);

        if end == u64::MAX {
            let last_rows = items.iter().find(|item| item["op"] == "rows");
            complaints.extend(last_rows.is_none().then(|| "the ledger has no rows".into()));
            arrived.extend(last_rows);
            let open = console.get("/exceptions?open=true");
            // The witness mirrors a folder that is mostly empty. So what it has forgotten is most of what it has, and
            // waits for an operator.
            let has_forgotten = self.record().trays[SUBSCRIBER].life > 0;
            let is_excused = |one: &&Value| {
                has_forgotten && one["kind"] == "verification" && one["subscription"] == "witness"
            };
            let open = open.as_array().unwrap().iter().filter(|one| !is_excused(one));
            complaints.extend(open.map(|one| format!("the ledger has left open {one}")));
        }
        for transfer in arrived.iter().map(|item| console.get(&format!("/transfers/{}", item["id"]))) {
            let is_saved = ["saved", "unchanged"].contains(&&*text(&transfer["deliveries"][0]["outcome"]));
            if !is_saved && transfer["lacking"][0]["is_settled"] != true {
                complaints.push(format!("the ledger does not show that the subscriber has {transfer}"));
            }
        }
        complaints
    }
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
