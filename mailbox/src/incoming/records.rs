//! The record of what was put into IN. It tells duplicates, and what the API has to list.

use std::{collections::HashMap, fs::File, io};

use anyhow::Result;
use bytes::Bytes;
use towpath_config::Mailbox as Settings;
use towpath_disk::Stat;
use towpath_node::blocking;
use towpath_store::{Batch, json_rows, now};
use towpath_wire::{
    Address, RelPath,
    mail::{FileName, Heading, LetterId, LetterReceipt},
};

use super::parts::Reassembler;
use crate::{mailbox::Mailbox, retention::RECIPIENT_RETENTION, tray::FilePlacement};

/// A file on its way into IN.
pub(crate) struct InboxArrival {
    pub(super) sender: Address,
    pub(super) id: LetterId,
    pub(super) name: FileName,
    pub(super) source: ArrivalContent,
    /// What its sender is told. A file that is itself a receipt has none.
    pub(super) receipt: Option<LetterReceipt>,
    pub(super) forget_at: i64,
}

pub(super) enum ArrivalContent {
    Bytes(Bytes),
    /// A finished work file, and its name.
    Work(String, File),
}

impl InboxArrival {
    pub(crate) fn receipt(
        sender: Address,
        id: LetterId,
        name: FileName,
        bytes: Bytes,
        now: i64,
    ) -> Self {
        Self {
            sender,
            id,
            name,
            source: ArrivalContent::Bytes(bytes),
            receipt: None,
            forget_at: now,
        }
    }
}

/// A file that is still in IN.
pub(crate) struct InboxFile {
    pub(crate) seq: i64,
    pub(crate) sender: String,
    pub(crate) id: String,
    pub(crate) is_receipt: bool,
    pub(crate) path: RelPath,
    pub(crate) stat: Stat,
}

pub(super) fn forget_at(heading: &Heading) -> i64 {
    let (now, longest) = (now(), Settings::LONGEST_DEADLINE.as_millis() as i64);
    heading.deadline.map_or(now, |deadline| {
        deadline.timestamp_millis().clamp(now, now + longest)
    }) + RECIPIENT_RETENTION
}

/// The receipts of those letters with these ids that were delivered, by sender and id.
pub(super) async fn delivered(
    mailbox: &Mailbox,
    ids: &[&LetterId],
) -> Result<HashMap<(Address, LetterId), LetterReceipt>> {
    let sql = "SELECT sender, receipt FROM mail_in INDEXED BY mail_in_by_id
        WHERE receipt IS NOT NULL AND id IN (SELECT value FROM jsonb_each(?)) AND mailbox = ?";
    let query = sqlx::query_as(sql)
        .bind(json_rows(ids))
        .bind(mailbox.address().as_str());
    let read = |(sender, receipt): (String, String)| {
        let receipt: LetterReceipt = serde_json::from_str(&receipt)?;
        Ok(((sender.parse()?, receipt.id.clone()), receipt))
    };
    query
        .fetch_all(mailbox.store().reader())
        .await?
        .into_iter()
        .map(read)
        .collect()
}

impl Mailbox {
    /// Puts files into IN. `batch` is committed with them, after `unflushed` work files are flushed.
    pub(crate) async fn put_in(
        &self,
        arrivals: Vec<InboxArrival>,
        batch: Batch,
        unflushed: Vec<File>,
    ) -> Result<()> {
        if arrivals.is_empty() && unflushed.is_empty() {
            return self.store().commit(batch).await.map(drop);
        }
        let address = self.address().to_string();
        let staging = self.inbox.add_files(move |desk| {
            unflushed
                .into_iter()
                .try_for_each(|file| desk.staging.flush_later(file))?;
            let mut rows = Vec::new();
            for InboxArrival {
                sender,
                id,
                name,
                source,
                receipt,
                forget_at,
            } in arrivals
            {
                let place = match source {
                    ArrivalContent::Bytes(bytes) => desk.put(name, &bytes)?,
                    ArrivalContent::Work(work, file) => {
                        let place = desk.place(name);
                        desk.finish(work, place, file)?
                    }
                };
                rows.push((sender, id, receipt, place, forget_at));
            }
            let sql = "INSERT INTO mail_in (mailbox, sender, id, receipt, file, forget_at)
                SELECT ?, value->>0, value->>1, value->>2, value->>3, value->>4 FROM jsonb_each(?)";
            desk.batch = batch;
            desk.batch
                .push(sqlx::query(sql).bind(address).bind(json_rows(rows)));
            Ok(())
        });
        staging.await
    }

    /// Up to `limit` of the files with a `seq` in this range, in the order in which they came.
    pub(crate) async fn unread(
        &self,
        [mut first, last]: [i64; 2],
        limit: usize,
    ) -> Result<Vec<InboxFile>> {
        let sql =
            "SELECT seq, sender, id, receipt IS NULL, file FROM mail_in INDEXED BY mail_in_unread
            WHERE file IS NOT NULL AND mailbox = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT 1000";
        let mut unread = Vec::new();
        while unread.len() < limit {
            let _level = self.inbox.lock_recovered().await?;
            let query = sqlx::query_as(sql)
                .bind(self.address().as_str())
                .bind(first)
                .bind(last);
            let rows: Vec<(i64, String, String, bool, String)> =
                query.fetch_all(self.store().reader()).await?;
            let Some(&(end, ..)) = rows.last() else { break };
            let (tray, room) = (self.inbox.folder.clone(), limit - unread.len());
            let looking = blocking(move || {
                let (mut tray, mut there, mut gone) = (tray.open()?, Vec::new(), Vec::new());
                for (seq, sender, id, is_receipt, file) in rows {
                    match serde_json::from_str::<FilePlacement>(&file)?.find(&mut tray)? {
                        Some(_) if there.len() == room => break,
                        Some((path, stat)) => there.push(InboxFile {
                            seq,
                            sender,
                            id,
                            is_receipt,
                            path,
                            stat,
                        }),
                        None => gone.push(seq),
                    }
                }
                io::Result::Ok((there, gone))
            });
            let (there, gone) = looking.await?;
            if !gone.is_empty() {
                let sql =
                    "UPDATE mail_in SET file = NULL WHERE seq IN (SELECT value FROM jsonb_each(?))";
                self.store()
                    .commit([sqlx::query(sql).bind(json_rows(gone))])
                    .await?;
            }
            unread.extend(there);
            first = end + 1;
        }
        Ok(unread)
    }
}

/// With the API open, a file is remembered for as long as it is in IN.
pub(crate) async fn forget_old(mailbox: &Mailbox, now: i64) -> Result<()> {
    let has_api = mailbox.config.token.is_some();
    let mut first = 0;
    while has_api && let [.., last] = &mailbox.unread([first, i64::MAX], 1000).await?[..] {
        first = last.seq + 1;
    }
    let sql = "DELETE FROM mail_in WHERE seq IN (SELECT seq FROM mail_in INDEXED BY mail_in_by_age
        WHERE forget_at < ? AND mailbox = ? AND (file IS NULL OR NOT ?) LIMIT ?)";
    let forget = |limit| {
        sqlx::query(sql)
            .bind(now)
            .bind(mailbox.address().to_string())
            .bind(has_api)
            .bind(limit)
    };
    mailbox.store().commit_in_steps(forget).await?;
    Reassembler::forget_old(mailbox, now).await
}
