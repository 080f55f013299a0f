//! Records summaries as items, and receipts as their deliveries.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_wire::{Body, FileSummary, Message, Outcome, Receipt, Receipts};

use super::{
    Delivery, Entries, Time, cut,
    db::{Db, Param, Sql, row, sql},
    exceptions::{self, Fault},
    totals::Amount,
};

/// An item is known by its share, its `seq` and its path. Its epoch changes when the producer restarts.
type ItemKey = (String, u64, String);

struct Recorder<'a> {
    db: &'a Db,
    entries: &'a mut Entries,
    /// With their ids, and their hashes where a summary has told them.
    items: HashMap<ItemKey, (i64, Option<String>)>,
    new_items: Vec<Vec<Param>>,
    updates: Vec<Sql>,
    /// The id and time of the newest item.
    last: (i64, Time),
    deliveries: HashMap<(i64, String, String), Delivery>,
    changed: BTreeSet<(i64, String, String)>,
}

/// The share that a summary or receipts are about, and the `seq`s that they name.
fn about(message: &Message) -> Option<(String, Vec<u64>)> {
    match &message.body {
        Body::Summary(summary) => {
            let seqs = summary
                .files
                .iter()
                .map(|file| file.seq)
                .chain(summary.batches.iter().map(|batch| batch.seq));
            Some((format!("{}.{}", message.source, summary.share), seqs.collect()))
        }
        Body::Receipts(receipts) => {
            let seqs =
                receipts.items.iter().filter(|receipt| receipt.path.is_some()).map(|receipt| receipt.seq);
            Some((format!("{}.{}", message.to.as_ref()?, receipts.share), seqs.collect()))
        }
        _ => None,
    }
}

pub(super) async fn record(db: &Db, messages: &[Message], entries: &mut Entries) -> Result<()> {
    let mut seqs = BTreeMap::<String, BTreeSet<u64>>::new();
    for (share, some) in messages.iter().filter_map(about) {
        seqs.entry(share).or_default().extend(some);
    }
    if seqs.is_empty() {
        return Ok(());
    }
    let mut recorder = Recorder::load(db, seqs, entries).await?;
    for message in messages {
        let Some((share, _)) = about(message) else { continue };
        match &message.body {
            Body::Summary(summary) => {
                for file in &summary.files {
                    recorder.file(&share, file, message.sent_at);
                }
                for batch in &summary.batches {
                    let key = (share.clone(), batch.seq, cut(&batch.table, 200));
                    if !recorder.items.contains_key(&key) {
                        recorder.add(key, "rows", batch.rows, None, message.sent_at);
                    }
                }
            }
            Body::Receipts(receipts) => {
                receipts.items.iter().for_each(|receipt| recorder.receipt(&share, message, receipts, receipt))
            }
            _ => {}
        }
    }
    recorder.finish();
    Ok(())
}

impl Delivery {
    async fn of_items(db: &Db, ids: impl ExactSizeIterator<Item = i64>) -> Result<Vec<Self>> {
        if ids.len() == 0 {
            return Ok(Vec::new());
        }
        db.rows(
            sql!("SELECT * FROM deliveries WHERE item IN")
                .then([Sql::list(ids), sql!("ORDER BY item, node")]),
        )
        .await
    }
}

impl<'a> Recorder<'a> {
    async fn load(
        db: &'a Db,
        seqs: BTreeMap<String, BTreeSet<u64>>,
        entries: &'a mut Entries,
    ) -> Result<Self> {
        #[derive(Deserialize)]
        struct Known {
            id: i64,
            seq: u64,
            path: String,
            blake3: Option<String>,
        }
        let (mut items, mut deliveries) = (HashMap::new(), HashMap::new());
        for (share, seqs) in seqs {
            for some in Vec::from_iter(seqs).chunks(500) {
                let find = sql!("SELECT id, seq, path, blake3 FROM items").then(db.using("items_by_seq"));
                let find = find.then([
                    sql!("WHERE share = ? AND seq IN", &share),
                    Sql::list(some.iter().copied()),
                    sql!("ORDER BY id"),
                ]);
                let known: Vec<Known> = db.rows(find).await?;
                let found = Delivery::of_items(db, known.iter().map(|item| item.id)).await?.into_iter();
                deliveries
                    .extend(found.map(|one| ((one.item, one.node.clone(), one.subscription.clone()), one)));
                items.extend(
                    known
                        .into_iter()
                        .map(|item| ((share.clone(), item.seq, item.path), (item.id, item.blake3))),
                );
            }
        }
        let id = db.number(sql!("SELECT max(id) FROM items")).await?.unwrap_or(0);
        let at = db
            .number(sql!("SELECT at FROM items WHERE id = ?", id))
            .await?
            .and_then(DateTime::from_timestamp_millis);
        let last = (id, at.unwrap_or_default().min(Utc::now()));
        Ok(Self {
            db,
            entries,
            items,
            new_items: Vec::new(),
            updates: Vec::new(),
            last,
            deliveries,
            changed: BTreeSet::new(),
        })
    }

    fn add(
        &mut self,
        key: ItemKey,
        op: &'static str,
        size: u64,
        file: Option<&FileSummary>,
        at: Time,
    ) -> i64 {
        self.last = (self.last.0 + 1, self.last.1.max(at));
        let ((id, at), (share, seq, path)) = (self.last, &key);
        let (lower, hash) =
            (path.to_lowercase(), file.and_then(|file| file.blake3).map(|hash| hash.to_string()));
        let (name, mtime) =
            (cut(lower.rsplit('/').next().unwrap_or_default(), 100), file.and_then(|file| file.mtime));
        self.new_items.push(row![
            id,
            at,
            share,
            *seq,
            op,
            path,
            cut(&lower, 100),
            name,
            size,
            mtime,
            hash.clone()
        ]);
        let amount = match op {
            "put" => Amount { files: 1, bytes: size, ..Amount::default() },
            "rows" => Amount { records: size, ..Amount::default() },
            _ => Amount::default(),
        };
        self.entries.totals.add(share, "", at, amount);
        self.items.insert(key, (id, hash));
        id
    }

    fn file(&mut self, share: &str, file: &FileSummary, at: Time) {
        let (key, hash) =
            ((share.to_owned(), file.seq, file.path.to_string()), file.blake3.map(|hash| hash.to_string()));
        match self.items.get_mut(&key) {
            Some((_, known)) if *known == hash => {}
            Some((id, known @ None)) => {
                self.updates.push(sql!(
                    "UPDATE items SET mtime = ?, blake3 = ? WHERE id = ?",
                    file.mtime,
                    hash.clone(),
                    *id
                ));
                *known = hash;
            }
            // If it is known with other content, the producer has lost its state and counts from the start.
            _ => drop(self.add(
                key,
                if file.size.is_some() { "put" } else { "remove" },
                file.size.unwrap_or(0),
                Some(file),
                at,
            )),
        }
    }

    fn receipt(&mut self, share: &str, message: &Message, receipts: &Receipts, receipt: &Receipt) {
        let (at, node, subscription) =
            (message.sent_at, message.source.to_string(), cut(&receipts.subscription, 121));
        let has_failed = matches!(receipt.outcome, Outcome::Retrying | Outcome::Parked);
        let (outcome, reason) =
            (receipt.outcome.to_string(), receipt.reason.as_deref().map(|why| cut(why, 2000)));
        let fault =
            Fault { kind: "transfer", node: &node, share, subscription: &subscription, item: None, at };
        let Some(path) = receipt.path.as_ref().map(ToString::to_string) else {
            if let Some(reason) = reason.filter(|_| has_failed) {
                let subject = receipt.rows.map_or(String::new(), |rows| format!("{rows} rows"));
                let id = super::id(&[&node, &share, &subscription, &receipt.seq, &reason]);
                self.entries
                    .statements
                    .extend(exceptions::begin(self.db, &id, &fault, &subject, &reason, &outcome));
            }
            return;
        };
        if receipt.outcome == Outcome::Unknown || receipt.declined {
            return;
        }
        let key = (share.to_owned(), receipt.seq, path.clone());
        let item = match self.items.get(&key) {
            Some((id, _)) => *id,
            None => self.add(
                key,
                if receipt.size.is_some() { "put" } else { "remove" },
                receipt.size.unwrap_or(0),
                None,
                at,
            ),
        };
        let key = (item, node.clone(), subscription.clone());
        let before = self.deliveries.get(&key);
        let is_news = before.is_none_or(|before| match (has_failed, before.has_failed()) {
            (true, true) => {
                at > before.at || (at == before.at && before.outcome == "retrying" && outcome == "parked")
            }
            (true, false) => at > before.at,
            (false, true) => at >= before.at,
            (false, false) => outcome == "saved" && before.outcome != "saved",
        });
        if !is_news {
            return;
        }

        let (failures, failed_at) = before.map_or((0, None), |before| (before.failures, before.failed_at));
        let id = super::id(&[&item, &node, &subscription]);
        if has_failed {
            let (fault, cause) = (Fault { item: Some(item), ..fault }, reason.as_deref().unwrap_or_default());
            self.entries.statements.extend(exceptions::begin(self.db, &id, &fault, &path, cause, &outcome));
        } else if failures > 0 {
            self.entries.statements.push(exceptions::end(&id, &outcome, at));
        }
        // A tally counts what was saved, and also makes up for receipts that are lost.
        let is_counted = receipt.outcome == Outcome::Saved && receipts.tally.is_none();
        let (files, bytes) = receipt.size.filter(|_| is_counted).map_or((0, 0), |size| (1, size));
        self.entries.totals.add(
            share,
            &node,
            at,
            Amount { files, bytes, records: 0, failures: (has_failed && failures == 0).into() },
        );
        let reason = reason.or(before.and_then(|before| before.reason.clone()));
        let (failures, failed_at) =
            (failures + u64::from(has_failed), failed_at.or(has_failed.then_some(at)));
        self.deliveries.insert(
            key.clone(),
            Delivery { item, node, subscription, outcome, at, failures, failed_at, reason },
        );
        self.changed.insert(key);
    }

    fn finish(self) {
        let changed = self.changed.iter().filter_map(|key| self.deliveries.get(key)).map(|one| {
            row![
                one.item,
                &one.node,
                &one.subscription,
                &one.outcome,
                one.at,
                one.failures,
                one.failed_at,
                one.reason.as_ref()
            ]
        });
        self.entries.statements.extend(sql!("INSERT INTO items").values(self.new_items));
        self.entries.statements.extend(self.updates);
        self.entries.statements.extend(sql!("REPLACE INTO deliveries").values(changed));
    }
}
