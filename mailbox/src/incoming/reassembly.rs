//! Joins the parts of a letter that is larger than one packet.
//!
//! Each such letter grows in a work file of IN, in whatever order its parts arrive. The table
//! `mail_parts` records which bytes are still missing, so a restart loses no progress.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use towpath_cargo::MAX_CARGO_BYTES;
use towpath_fs::{Staging, hash_file};
use towpath_platform::{FileStat, PositionedIo};
use towpath_runtime::time;
use towpath_store::{Batch, now};
use towpath_wire::mail::{LetterHeader, LetterId, LetterPart, MissingRanges};
use towpath_wire::{Address, Cause, Hash, cause};

use crate::byte_ranges::ByteRanges;
use crate::context::MailboxContext;
use crate::folders::mail_folder::KEPT_PREFIX;
use crate::inbox::{self, ArrivalContent};

/// The cleanup leaves a work file without a record for this long, since it may belong to a round
/// that is not yet committed.
const MIN_ORPHAN_AGE: Duration = Duration::from_secs(3600);

/// The partial letters that one round has added to.
#[derive(Default)]
pub(super) struct Reassembler {
    /// By sender and id. `None` stands for a letter whose record is to be deleted.
    letters: HashMap<(Address, LetterId), Option<PartialLetter>>,
}

pub(super) enum ReassemblyOutcome {
    Incomplete,
    /// The disk has no room for the whole letter.
    NoRoom(Cause),
    /// All the bytes have arrived, and match the letter's hash.
    Complete(ArrivalContent),
}

impl Reassembler {
    /// Writes a part into its letter's work file. A part whose size or hash differs from the
    /// earlier ones starts the letter again.
    pub(super) async fn add(
        &mut self,
        mailbox: &MailboxContext,
        from: &Address,
        part: LetterPart,
    ) -> Result<ReassemblyOutcome> {
        let header = &part.header;
        let slot = match self.letters.entry((from.clone(), header.id.clone())) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(PartialLetter::load(mailbox, from, &header.id).await?)
            }
        };
        let earlier = slot
            .take()
            .filter(|partial| partial.size == header.size && partial.hash == header.hash);
        let address = mailbox.address().clone();
        let writing = mailbox
            .inbox
            .with_staging(move |staging| write_part(&staging, &address, earlier, &part));
        let (partial, outcome) = writing.await?;
        *slot = partial;
        Ok(outcome)
    }

    /// Adds the round's progress to the batch. Returns the work files, which must be flushed before
    /// the batch is committed.
    pub(super) fn save(self, mailbox: &MailboxContext, batch: &mut Batch) -> Vec<File> {
        let mut unflushed = Vec::new();
        for ((sender, id), partial) in self.letters {
            let query_with_key = |sql| {
                sqlx::query(sql)
                    .bind(mailbox.address().to_string())
                    .bind(sender.to_string())
                    .bind(id.to_string())
            };
            match partial {
                Some(mut partial) => {
                    unflushed.extend(partial.unflushed.take());
                    let json = serde_json::json!(partial).to_string();
                    let query = query_with_key("REPLACE INTO mail_parts VALUES (?, ?, ?, ?, ?)");
                    batch.push(query.bind(json).bind(partial.forget_at));
                }
                None => {
                    let sql = "DELETE FROM mail_parts WHERE mailbox = ? AND sender = ? AND id = ?";
                    batch.push(query_with_key(sql));
                }
            }
        }
        unflushed
    }
}

/// A letter of which some parts have arrived. `mail_parts.part` holds it as JSON.
#[derive(Serialize, Deserialize)]
struct PartialLetter {
    #[serde(rename = "work")]
    work_name: String,
    size: u64,
    hash: Hash,
    #[serde(rename = "lacking")]
    missing: ByteRanges,
    forget_at: i64,
    /// The work file, if this round has written to it.
    #[serde(skip)]
    unflushed: Option<File>,
}

impl PartialLetter {
    fn new(header: &LetterHeader) -> Self {
        Self {
            work_name: format!("{KEPT_PREFIX}{}", uuid::Uuid::new_v4().simple()),
            size: header.size,
            hash: header.hash,
            missing: ByteRanges::all(header.size),
            forget_at: 0,
            unflushed: None,
        }
    }

    async fn load(mailbox: &MailboxContext, from: &Address, id: &LetterId) -> Result<Option<Self>> {
        let sql = "SELECT part FROM mail_parts WHERE mailbox = ? AND sender = ? AND id = ?";
        let query = sqlx::query_scalar(sql)
            .bind(mailbox.address().as_str())
            .bind(from.as_str())
            .bind(id.as_str());
        let json: Option<String> = query.fetch_optional(mailbox.store().reader()).await?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }
}

/// Writes a part to the disk. Also returns the letter's new record, if more parts are to be added
/// to it.
fn write_part(
    staging: &Staging,
    address: &Address,
    earlier: Option<PartialLetter>,
    part: &LetterPart,
) -> io::Result<(Option<PartialLetter>, ReassemblyOutcome)> {
    let header = &part.header;
    if earlier.is_none() && staging.free_bytes()? < header.size {
        let why = cause!(
            "no-room-for-letter",
            "the disk of {address} has no room for {size}; have room made there",
            address,
            size = ByteSize(header.size)
        );
        return Ok((None, ReassemblyOutcome::NoRoom(why)));
    }
    let mut partial = earlier.unwrap_or_else(|| PartialLetter::new(header));
    let file = staging.open_public_work_file(&partial.work_name)?;
    let mut missing = partial.missing.clone();
    missing.remove(part.offset, part.offset + part.bytes.len() as u64);
    // A part that would leave too many gaps is dropped. It is requested again later.
    if missing.0.len() <= ByteRanges::MAX_RANGES {
        file.write_all_at(&part.bytes, part.offset)?;
        partial.missing = missing;
    }
    if partial.missing.is_empty() {
        return Ok((None, verify(staging, address, header, partial, file)?));
    }
    // The parts are useless after the deadline, when the letter would be refused.
    let deadline = header
        .deadline
        .map_or(i64::MAX, |deadline| deadline.timestamp_millis());
    partial.forget_at = deadline.min(inbox::forget_at(header));
    partial.unflushed = Some(file);
    Ok((Some(partial), ReassemblyOutcome::Incomplete))
}

/// Checks the hash of a letter that has all its bytes. A letter that is small enough to be
/// converted is read into memory.
fn verify(
    staging: &Staging,
    address: &Address,
    header: &LetterHeader,
    letter: PartialLetter,
    mut file: File,
) -> io::Result<ReassemblyOutcome> {
    let is_intact = hash_file(&file, &FileStat::of(&file)?)? == Some(letter.hash);
    let work_name = letter.work_name;
    if is_intact && letter.size > MAX_CARGO_BYTES as u64 {
        return Ok(ReassemblyOutcome::Complete(ArrivalContent::WorkFile {
            work_name,
            file,
        }));
    }
    staging.discard(&work_name)?;
    if !is_intact {
        tracing::warn!(
            "mailbox {address}: {} does not match its hash, and will be asked for again",
            header.name
        );
        return Ok(ReassemblyOutcome::Incomplete);
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(ReassemblyOutcome::Complete(ArrivalContent::Bytes(
        bytes.into(),
    )))
}

/// Lists the missing bytes of a sender's partial letters, for the reply to a delivery probe. The
/// list is limited to what fits into one message, and the sender resends any other letter whole.
pub(super) async fn missing_ranges(
    mailbox: &MailboxContext,
    from: &Address,
) -> Result<Vec<MissingRanges>> {
    let sql = "SELECT id, part FROM mail_parts
        WHERE mailbox = ? AND sender = ? AND forget_at > ? LIMIT 100";
    let query = sqlx::query_as(sql)
        .bind(mailbox.address().as_str())
        .bind(from.as_str())
        .bind(now());
    let rows: Vec<(String, String)> = query.fetch_all(mailbox.store().reader()).await?;
    let parse = |(id, json): (String, String)| {
        Ok(MissingRanges {
            id: id.parse()?,
            ranges: serde_json::from_str::<PartialLetter>(&json)?.missing.0,
        })
    };
    rows.into_iter().map(parse).collect()
}

/// Deletes the partial letters whose deadline has passed, and the work files without a record.
pub(crate) async fn forget_old(mailbox: &MailboxContext, now: i64) -> Result<()> {
    let sql = "DELETE FROM mail_parts WHERE mailbox = ? AND forget_at < ?";
    let delete = sqlx::query(sql)
        .bind(mailbox.address().to_string())
        .bind(now);
    mailbox.store().commit([delete]).await?;
    let cutoff = now - time::real(MIN_ORPHAN_AGE).as_millis() as i64;
    remove_orphans(mailbox, cutoff).await
}

/// Removes the work files of IN that have no record, unless they were written after `cutoff`.
pub(super) async fn remove_orphans(mailbox: &MailboxContext, cutoff: i64) -> Result<()> {
    let _locked = mailbox.inbox.lock_recovered().await?;
    let sql = "SELECT part->>'work' FROM mail_parts WHERE mailbox = ?";
    let query = sqlx::query_scalar(sql).bind(mailbox.address().to_string());
    let recorded: Vec<String> = query.fetch_all(mailbox.store().reader()).await?;
    let removal = mailbox.inbox.with_staging(move |staging| {
        staging.retain(|work_name, stat| {
            let is_recent = stat.stamp.modified().timestamp_millis() > cutoff;
            is_recent || recorded.iter().any(|name| name == work_name)
        })
    });
    removal.await
}
