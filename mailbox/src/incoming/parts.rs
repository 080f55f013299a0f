//! Letters that come in several packets. Each grows in a work file, in whatever order its packets come.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::File,
    io::Read,
    os::unix::fs::FileExt,
};

use anyhow::Result;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use towpath_cargo::LARGEST;
use towpath_disk::{Stat, hash_file};
use towpath_store::{Batch, now};
use towpath_wire::{
    Address, Cause, Hash, cause,
    mail::{Lacking, LetterId, Piece},
};

use super::records::{ArrivalContent, forget_at};
use crate::{mailbox::Mailbox, ranges::ByteRanges, tray::KEPT_PREFIX};

#[derive(Serialize, Deserialize)]
struct PartialLetter {
    work: String,
    size: u64,
    hash: Hash,
    lacking: ByteRanges,
    forget_at: i64,
    /// Its work file, if that was written in this round.
    #[serde(skip)]
    unflushed: Option<File>,
}

/// Those that one round has added to, by sender and id. One that is no longer in parts is `None`.
#[derive(Default)]
pub(super) struct Reassembler(HashMap<(Address, LetterId), Option<PartialLetter>>);

pub(super) enum ReassemblyOutcome {
    Wanting,
    NoRoom(Cause),
    Whole(ArrivalContent),
}

impl Reassembler {
    pub(super) async fn add(
        &mut self,
        mailbox: &Mailbox,
        from: &Address,
        piece: Piece,
    ) -> Result<ReassemblyOutcome> {
        let heading = piece.heading;
        let slot = match self.0.entry((from.clone(), heading.id.clone())) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(PartialLetter::stored(mailbox, from, &heading.id).await?)
            }
        };
        let known = slot
            .take()
            .filter(|part| (part.size, part.hash) == (heading.size, heading.hash));
        let address = mailbox.address().clone();
        let writing = mailbox.inbox.with_staging(move |staging| {
            if known.is_none() && staging.free_bytes()? < heading.size {
                let why = cause!(
                    "no-room-for-letter",
                    "the disk of {address} has no room for {size}; have room made there",
                    address,
                    size = ByteSize(heading.size)
                );
                return Ok((None, ReassemblyOutcome::NoRoom(why)));
            }
            let mut part = known.unwrap_or_else(|| PartialLetter {
                work: format!("{KEPT_PREFIX}{}", uuid::Uuid::new_v4().simple()),
                size: heading.size,
                hash: heading.hash,
                lacking: ByteRanges::all(heading.size),
                forget_at: 0,
                unflushed: None,
            });
            let (mut file, mut lacking) = (staging.plain_file(&part.work)?, part.lacking.clone());
            lacking.remove(piece.offset, piece.offset + piece.bytes.len() as u64);
            // A packet that would leave too many gaps is dropped, and asked for when some are filled.
            if lacking.0.len() <= ByteRanges::MAX_RANGES {
                file.write_all_at(&piece.bytes, piece.offset)?;
                part.lacking = lacking;
            }
            part.forget_at = heading.deadline.map_or(forget_at(&heading), |deadline| {
                deadline.timestamp_millis().min(forget_at(&heading))
            });
            if !part.lacking.is_empty() {
                return Ok((
                    Some(PartialLetter {
                        unflushed: Some(file),
                        ..part
                    }),
                    ReassemblyOutcome::Wanting,
                ));
            }
            let is_sound = hash_file(&file, &Stat::of(&file)?)? == Some(part.hash);
            if is_sound && part.size > LARGEST as u64 {
                return Ok((
                    None,
                    ReassemblyOutcome::Whole(ArrivalContent::Work(part.work, file)),
                ));
            }
            staging.discard(&part.work)?;
            if !is_sound {
                tracing::warn!(
                    "mailbox {address}: {} does not match its hash, and will be asked for again",
                    heading.name
                );
                return Ok((None, ReassemblyOutcome::Wanting));
            }
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map(|_| {
                (
                    None,
                    ReassemblyOutcome::Whole(ArrivalContent::Bytes(bytes.into())),
                )
            })
        });
        let added;
        (*slot, added) = writing.await?;
        Ok(added)
    }

    /// Returns the files that must be flushed before the batch is committed.
    pub(super) fn record(self, mailbox: &Mailbox, batch: &mut Batch) -> Vec<File> {
        let mut files = Vec::new();
        for ((sender, id), slot) in self.0 {
            let keyed = |sql| {
                sqlx::query(sql)
                    .bind(mailbox.address().to_string())
                    .bind(sender.to_string())
                    .bind(id.to_string())
            };
            batch.push(match slot {
                Some(mut part) => {
                    files.extend(part.unflushed.take());
                    let json = serde_json::json!(part).to_string();
                    keyed("REPLACE INTO mail_parts VALUES (?, ?, ?, ?, ?)")
                        .bind(json)
                        .bind(part.forget_at)
                }
                None => keyed("DELETE FROM mail_parts WHERE mailbox = ? AND sender = ? AND id = ?"),
            });
        }
        files
    }

    /// As many as fit into a message. The sender posts any other whole.
    pub(super) async fn lacking(mailbox: &Mailbox, from: &Address) -> Result<Vec<Lacking>> {
        let sql = "SELECT id, part FROM mail_parts WHERE mailbox = ? AND sender = ? AND forget_at > ? LIMIT 100";
        let query = sqlx::query_as(sql)
            .bind(mailbox.address().as_str())
            .bind(from.as_str())
            .bind(now());
        let rows: Vec<(String, String)> = query.fetch_all(mailbox.store().reader()).await?;
        let read = |(id, part): (String, String)| {
            Ok(Lacking {
                id: id.parse()?,
                ranges: serde_json::from_str::<PartialLetter>(&part)?.lacking.0,
            })
        };
        rows.into_iter().map(read).collect()
    }

    /// Drops those whose letter's deadline has passed, and the work files that belong to none.
    pub(super) async fn forget_old(mailbox: &Mailbox, now: i64) -> Result<()> {
        let sql = "DELETE FROM mail_parts WHERE mailbox = ? AND forget_at < ?";
        mailbox
            .store()
            .commit([sqlx::query(sql)
                .bind(mailbox.address().to_string())
                .bind(now)])
            .await?;
        // A fresh one may belong to a round that is not yet committed.
        Self::remove_strays(mailbox, now - 3_600_000).await
    }

    /// Removes the work files that belong to none, unless they were written after a time.
    pub(super) async fn remove_strays(mailbox: &Mailbox, upto: i64) -> Result<()> {
        let (store, address) = (mailbox.store(), mailbox.address().to_string());
        let _level = mailbox.inbox.lock_recovered().await?;
        let query = sqlx::query_scalar("SELECT part->>'work' FROM mail_parts WHERE mailbox = ?")
            .bind(address);
        let wanted: Vec<String> = query.fetch_all(store.reader()).await?;
        let is_fresh = move |stat: &Stat| stat.stamp.modified().timestamp_millis() > upto;
        mailbox
            .inbox
            .with_staging(move |staging| {
                staging.retain(|work, stat| is_fresh(stat) || wanted.iter().any(|one| one == work))
            })
            .await
    }
}

impl PartialLetter {
    async fn stored(mailbox: &Mailbox, from: &Address, id: &LetterId) -> Result<Option<Self>> {
        let query = sqlx::query_scalar(
            "SELECT part FROM mail_parts WHERE mailbox = ? AND sender = ? AND id = ?",
        );
        let query = query
            .bind(mailbox.address().as_str())
            .bind(from.as_str())
            .bind(id.as_str());
        let json: Option<String> = query.fetch_optional(mailbox.store().reader()).await?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }
}
