//! Puts letters and receipt files into IN, and keeps a record of each in the table `mail_in`.
//!
//! The records have two uses. A letter that arrives again is recognised as a duplicate, and the
//! HTTP API can list the files in the order of their arrival.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;

use anyhow::Result;
use bytes::Bytes;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_config::MailboxConfig;
use towpath_fs::Tree;
use towpath_platform::FileStat;
use towpath_runtime::blocking;
use towpath_store::{Batch, json_rows, now};
use towpath_wire::mail::{FileName, LetterHeader, LetterId, LetterReceipt};
use towpath_wire::{Address, RelPath};

use crate::context::MailboxContext;
use crate::folders::placement::FilePlacement;
use crate::retention::RECIPIENT_RETENTION;

/// In IN, the names of receipt files end with this, and the names of letters never do.
pub(crate) const RECEIPT_SUFFIX: &str = ".receipt";

/// A file that is about to enter IN.
pub(crate) struct InboxArrival {
    pub(crate) sender: Address,
    pub(crate) id: LetterId,
    pub(crate) name: FileName,
    pub(crate) content: ArrivalContent,
    /// The receipt that the sender gets. `None` for a file that is itself a receipt.
    pub(crate) receipt: Option<LetterReceipt>,
    /// When the file's record may be deleted.
    pub(crate) forget_at: i64,
}

pub(crate) enum ArrivalContent {
    Bytes(Bytes),
    /// A complete work file of IN, for a letter that is too large to hold in memory.
    WorkFile {
        work_name: String,
        file: File,
    },
}

/// A file that is still in IN.
pub(crate) struct InboxFile {
    /// Rises with each arrival, and is never used twice.
    pub(crate) seq: i64,
    pub(crate) sender: String,
    pub(crate) id: String,
    pub(crate) is_receipt: bool,
    pub(crate) path: RelPath,
    pub(crate) stat: FileStat,
}

/// Puts files into IN, and commits `batch` with their records. The work files in `unflushed` are
/// flushed before the commit.
pub(crate) async fn add(
    mailbox: &MailboxContext,
    arrivals: Vec<InboxArrival>,
    batch: Batch,
    unflushed: Vec<File>,
) -> Result<()> {
    if arrivals.is_empty() && unflushed.is_empty() {
        mailbox.store().commit(batch).await?;
        return Ok(());
    }
    let address = mailbox.address().to_string();
    let adding = mailbox.inbox.add_files(move |staged| {
        for file in unflushed {
            staged.staging.flush_later(file)?;
        }
        let mut rows = Vec::new();
        for arrival in arrivals {
            let placement = match arrival.content {
                ArrivalContent::Bytes(bytes) => staged.add_bytes(arrival.name, &bytes)?,
                ArrivalContent::WorkFile { work_name, file } => {
                    let placement = staged.new_placement(arrival.name);
                    staged.add_written(work_name, placement, file)?
                }
            };
            rows.push((
                arrival.sender,
                arrival.id,
                arrival.receipt,
                placement,
                arrival.forget_at,
            ));
        }
        let sql = "INSERT INTO mail_in (mailbox, sender, id, receipt, file, forget_at)
            SELECT ?, value->>0, value->>1, value->>2, value->>3, value->>4 FROM jsonb_each(?)";
        staged.queries = batch;
        staged
            .queries
            .push(sqlx::query(sql).bind(address).bind(json_rows(rows)));
        Ok(())
    });
    adding.await
}

/// When the record of a letter that arrives now may be deleted. The sender chooses the deadline,
/// so it counts only up to the longest that a config allows.
pub(crate) fn forget_at(header: &LetterHeader) -> i64 {
    let now = now();
    let latest = now + MailboxConfig::MAX_DEADLINE.as_millis() as i64;
    let deadline = header.deadline.map_or(now, |deadline| {
        deadline.timestamp_millis().clamp(now, latest)
    });
    deadline + RECIPIENT_RETENTION
}

/// Finds which of these letters were delivered before. Returns their receipts, by sender and id.
pub(crate) async fn find_delivered(
    mailbox: &MailboxContext,
    ids: &[&LetterId],
) -> Result<HashMap<(Address, LetterId), LetterReceipt>> {
    let sql = "SELECT sender, receipt FROM mail_in INDEXED BY mail_in_by_id
        WHERE receipt IS NOT NULL AND id IN (SELECT value FROM jsonb_each(?)) AND mailbox = ?";
    let query = sqlx::query_as(sql)
        .bind(json_rows(ids))
        .bind(mailbox.address().as_str());
    let rows: Vec<(String, String)> = query.fetch_all(mailbox.store().reader()).await?;
    let mut delivered = HashMap::new();
    for (sender, receipt) in rows {
        let receipt: LetterReceipt = serde_json::from_str(&receipt)?;
        delivered.insert((sender.parse()?, receipt.id.clone()), receipt);
    }
    Ok(delivered)
}

/// Lists up to `limit` of the files in IN whose `seq` is in the range, in the order of arrival.
/// Files that turn out to be gone are marked in the table, and are not looked for again.
pub(crate) async fn list(
    mailbox: &MailboxContext,
    seqs: RangeInclusive<i64>,
    limit: usize,
) -> Result<Vec<InboxFile>> {
    let sql = "SELECT seq, sender, id, receipt IS NULL AS is_receipt, file
        FROM mail_in INDEXED BY mail_in_unread
        WHERE file IS NOT NULL AND mailbox = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT 1000";
    let mut first = *seqs.start();
    let mut files = Vec::new();
    while files.len() < limit {
        // Without the lock, a file that is committed but not yet renamed would seem to be gone.
        let _locked = mailbox.inbox.lock_recovered().await?;
        let query = sqlx::query(sql)
            .bind(mailbox.address().as_str())
            .bind(first)
            .bind(*seqs.end());
        let rows = query.fetch_all(mailbox.store().reader()).await?;
        let Some(last_row) = rows.last() else { break };
        let last_seq: i64 = last_row.try_get("seq")?;

        let folder = mailbox.inbox.folder.clone();
        let wanted = limit - files.len();
        let (present, gone) =
            blocking(move || find_on_disk(&mut folder.open()?, &rows, wanted)).await?;
        if !gone.is_empty() {
            let sql = "UPDATE mail_in SET file = NULL
                WHERE seq IN (SELECT value FROM jsonb_each(?))";
            mailbox
                .store()
                .commit([sqlx::query(sql).bind(json_rows(gone))])
                .await?;
        }
        files.extend(present);
        first = last_seq + 1;
    }
    Ok(files)
}

/// Returns up to `limit` of the rows' files that are in IN, and the `seq` of those found missing.
fn find_on_disk(
    inbox: &mut Tree,
    rows: &[SqliteRow],
    limit: usize,
) -> Result<(Vec<InboxFile>, Vec<i64>)> {
    let mut present = Vec::new();
    let mut gone = Vec::new();
    for row in rows {
        let seq = row.try_get("seq")?;
        let placement: FilePlacement =
            serde_json::from_str(row.try_get("file")?).map_err(io::Error::from)?;
        match placement.find(inbox)? {
            Some(_) if present.len() == limit => break,
            Some((path, stat)) => present.push(InboxFile {
                seq,
                sender: row.try_get("sender")?,
                id: row.try_get("id")?,
                is_receipt: row.try_get("is_receipt")?,
                path,
                stat,
            }),
            None => gone.push(seq),
        }
    }
    Ok((present, gone))
}

/// Deletes the records whose time has come. If the mailbox has an HTTP API, a record stays for as
/// long as its file is in IN, so that the API can still list it.
pub(crate) async fn forget_old(mailbox: &MailboxContext, now: i64) -> Result<()> {
    let has_api = mailbox.config.token.is_some();
    if has_api {
        // Listing every file marks those that are gone.
        let mut first = 0;
        while let Some(last) = list(mailbox, first..=i64::MAX, 1000).await?.last() {
            first = last.seq + 1;
        }
    }
    let sql = "DELETE FROM mail_in WHERE seq IN (SELECT seq FROM mail_in INDEXED BY mail_in_by_age
        WHERE forget_at < ? AND mailbox = ? AND (file IS NULL OR NOT ?) LIMIT ?)";
    let delete = |limit| {
        sqlx::query(sql)
            .bind(now)
            .bind(mailbox.address().to_string())
            .bind(has_api)
            .bind(limit)
    };
    mailbox.store().commit_in_steps(delete).await
}
