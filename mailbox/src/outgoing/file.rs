//! Moves each letter to BAK or ERR, and lets go of its bytes once nothing more can happen to it.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use chrono::Utc;
use towpath_disk::{Openness, Stat, Tree, hash_file, is_absent};
use towpath_node::lock;
use towpath_store::Batch;
use towpath_wire::{
    Cause, RelPath, cause,
    mail::{FileName, Stage},
};

use super::{
    copies::{DeliveryTable, MailDelivery},
    letters::{LetterTable, OutgoingLetter, StoredLetter},
    note,
    slips::{ManifestEntry, RecoveryManifest},
    spool::MAX_INLINE_SIZE,
};
use crate::{
    mailbox::Mailbox,
    tray::{FilePlacement, StagedBatch},
};

/// With every letter at the most that the database holds, a round is 64 MiB.
const ROUND: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
enum ArchiveFolder {
    Bak,
    Err,
}

struct ArchiveItem {
    record: StoredLetter,
    copies: Vec<MailDelivery>,
    content: Option<Bytes>,
    /// Its file was split, and must stay in OUT until each of its messages is on a slip.
    awaits_messages: bool,
}

impl ArchiveItem {
    /// Where its file must go now. One that is in BAK already goes to ERR too if it then fails.
    fn shelf(&self) -> Option<ArchiveFolder> {
        let is_unposted = |copy: &MailDelivery| copy.is_open() && copy.mark.is_none();
        let has_failed = self.untold_failures().next().is_some();
        match self.record.is_archived {
            true => has_failed.then_some(ArchiveFolder::Err),
            false if self.awaits_messages || self.copies.iter().any(is_unposted) => None,
            false if has_failed || self.record.letter.fault.is_some() => Some(ArchiveFolder::Err),
            false => Some(ArchiveFolder::Bak),
        }
    }

    fn line(&self, place: FilePlacement) -> ManifestEntry {
        let StoredLetter { seq, letter, .. } = &self.record;
        let open = self
            .copies
            .iter()
            .filter(|copy| copy.is_open())
            .map(|copy| copy.recipient.clone())
            .collect();
        let failed = self
            .untold_failures()
            .map(|copy| copy.recipient.clone())
            .collect();
        ManifestEntry {
            seq: *seq,
            letter: letter.clone(),
            open,
            failed,
            place,
        }
    }

    fn untold_failures(&self) -> impl Iterator<Item = &MailDelivery> {
        self.copies
            .iter()
            .filter(|copy| copy.stage == Stage::Failed && !copy.reported)
    }
}

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    drop(mailbox.bak.lock_recovered().await?);
    drop(mailbox.err.lock_recovered().await?);
    mailbox.out.until_recovered().await;
    loop {
        // A letter that cannot be filed is passed over, and then told of by failing.
        let (mut after, mut failure) = (0, None);
        loop {
            let _gate = mailbox.out.gate.read().await;
            let records = mailbox.out.letters.with_news(after, ROUND).await?;
            let Some(last) = records.last() else { break };
            after = last.seq;
            failure = file(&mailbox, records).await?.or(failure);
        }
        mailbox.out.to_review.notify_one();
        failure.map_or(Ok(()), Err)?;
        mailbox.out.to_file.notified().await;
    }
}

/// Returns why some were left for later, if any were.
async fn file(mailbox: &Arc<Mailbox>, records: Vec<StoredLetter>) -> Result<Option<anyhow::Error>> {
    let (out, mut copies) = (&mailbox.out, HashMap::<_, Vec<_>>::new());
    for copy in out
        .deliveries
        .of_letters(records.iter().map(|record| record.seq))
        .await?
    {
        copies.entry(copy.letter).or_default().push(copy);
    }
    let case = |record: StoredLetter| ArchiveItem {
        copies: copies.remove(&record.seq).unwrap_or_default(),
        record,
        content: None,
        awaits_messages: false,
    };
    let mut cases = Vec::from_iter(records.into_iter().map(case));
    for case in cases
        .iter_mut()
        .filter(|case| case.record.letter.messages > 0)
    {
        case.awaits_messages = out
            .letters
            .has_unfiled_messages(&case.record.letter.id)
            .await?;
    }
    let mut failure = None;
    for (shelf, tray) in [
        (ArchiveFolder::Bak, &mailbox.bak),
        (ArchiveFolder::Err, &mailbox.err),
    ] {
        let mut due = Vec::from_iter(cases.extract_if(.., |case| case.shelf() == Some(shelf)));
        if due.is_empty() {
            continue;
        }
        let mut contents: HashMap<_, _> = HashMap::from_iter(
            out.letters
                .contents(due.iter().map(|case| case.record.seq))
                .await?,
        );
        due.iter_mut()
            .for_each(|case| case.content = contents.remove(&case.record.seq));
        let has_split_files = due.iter().any(|case| case.record.letter.part_of.is_some());
        let clerk = mailbox.clone();
        match tray
            .add_files(move |desk| shelve(&clerk, desk, shelf, due))
            .await
        {
            Ok((ended, left)) => {
                discard(mailbox, ended).await;
                failure = left.or(failure);
                if has_split_files {
                    out.to_file.notify_one();
                }
            }
            Err(error) => failure = Some(error),
        }
    }
    if !cases.is_empty() {
        let mut batch = Batch::from([LetterTable::hear(cases.iter().map(|case| &case.record))]);
        let ended = end(&mut batch, &cases);
        mailbox.store().commit(batch).await?;
        discard(mailbox, ended).await;
    }
    Ok(failure)
}

/// Ends those to which nothing more can happen. Returns the ones among them that have a file in the spool.
fn end(batch: &mut Batch, cases: &[ArchiveItem]) -> Vec<i64> {
    let has_ended = |case: &&ArchiveItem| {
        case.record.is_archived && !case.copies.iter().any(MailDelivery::is_open)
    };
    let ended = || cases.iter().filter(has_ended).map(|case| &case.record);
    LetterTable::end(batch, &Vec::from_iter(ended().map(|record| record.seq)));
    ended()
        .filter(|record| record.letter.size > MAX_INLINE_SIZE)
        .map(|record| record.seq)
        .collect()
}

async fn discard(mailbox: &Mailbox, letters: Vec<i64>) {
    for letter in letters {
        // One that stays is removed at the next start.
        let _ = tokio::fs::remove_file(mailbox.service.spool.path(letter)).await;
    }
}

fn shelve(
    mailbox: &Mailbox,
    desk: &mut StagedBatch,
    shelf: ArchiveFolder,
    cases: Vec<ArchiveItem>,
) -> io::Result<(Vec<i64>, Option<anyhow::Error>)> {
    let (mut out, mut done, mut failure) = (mailbox.out_folder.open()?, Vec::new(), None);
    let today = Utc::now()
        .with_timezone(&*lock(&mailbox.service.zone))
        .date_naive();
    desk.folder = RelPath::new(today.to_string())
        .ok()
        .filter(|_| shelf == ArchiveFolder::Bak);
    let mut slip = RecoveryManifest::begin(desk)?;
    for mut case in cases {
        let letter = &case.record.letter;
        let name = if shelf == ArchiveFolder::Err {
            desk.free_name_with_note(&letter.name)
        } else {
            letter.name.clone()
        };
        let line = case.line(desk.place(name));
        let place = match slip.cover(&line, || stage(mailbox, desk, &mut out, &case, &line)) {
            Ok(place) => place,
            Err(error) => {
                let remedy = cause!(
                    "advice-move-letter",
                    "the node's user must be able to move it, and the disk must have room"
                );
                failure = Some(anyhow!(cause!(
                    "cannot-move-letter",
                    "cannot move {name} out of OUT: {why}; {remedy}",
                    name = letter.name,
                    why = error,
                    remedy
                )));
                continue;
            }
        };
        if let Some(place) = place.filter(|_| shelf == ArchiveFolder::Err) {
            desk.put(
                note::name(&place.name),
                note::of_letter(letter, &case.copies).as_bytes(),
            )?;
            let why = letter
                .fault
                .iter()
                .chain(case.untold_failures().flat_map(|copy| &copy.reason))
                .next();
            tracing::warn!(
                "mailbox {}: {} is in ERR: {}",
                mailbox.address(),
                place.name,
                why.map_or("", Cause::as_str)
            );
            case.record.letter.in_err = Some(place);
        }
        case.record.is_archived = true;
        done.push(case);
    }
    desk.batch.push(DeliveryTable::set_reported(
        done.iter()
            .flat_map(ArchiveItem::untold_failures)
            .map(|copy| copy.seq),
    ));
    slip.finish(desk)?;
    desk.batch
        .push(LetterTable::update(done.iter().map(|case| &case.record)));
    let split_files = Vec::from_iter(
        done.iter()
            .filter_map(|case| case.record.letter.part_of.as_ref()),
    );
    if !split_files.is_empty() {
        desk.batch
            .push(mailbox.out.letters.add_news(split_files.into_iter()));
    }
    Ok((end(&mut desk.batch, &done), failure))
}

impl StagedBatch {
    /// One that leaves room for its note beside it.
    pub(crate) fn free_name_with_note(&mut self, name: &FileName) -> FileName {
        let place = self.place(name.clone());
        place
            .names()
            .find(|name| !self.has(name) && !self.has(&note::name(name)))
            .unwrap_or(name.clone())
    }
}

/// Takes its own file if that is still in OUT, and otherwise writes one. `None` if there are no bytes to write.
fn stage(
    mailbox: &Mailbox,
    desk: &mut StagedBatch,
    out: &mut Tree,
    case: &ArchiveItem,
    line: &ManifestEntry,
) -> io::Result<Option<FilePlacement>> {
    let (work, place) = (line.work(), &line.place);
    let StoredLetter {
        seq,
        letter,
        is_archived: is_filed,
        ..
    } = &case.record;
    if !is_filed && let Some(openness) = withdraw(desk, out, letter, &work)? {
        if openness == Openness::Unknown {
            mailbox
                .out
                .late_writes
                .watch(place.clone(), desk.staging.stat(&work)?.stamp);
        }
        return desk.adopt(work, place.clone()).map(Some);
    }
    let write = |mut file: &File| match &case.content {
        Some(bytes) => file.write_all(bytes),
        None => towpath_disk::copy(
            &File::open(mailbox.service.spool.path(*seq))?,
            file,
            letter.size,
        ),
    };
    match desk.fill(place.clone(), write) {
        Err(error) if is_absent(&error) => Ok(None),
        place => place.map(Some),
    }
}

/// Makes the work file of a letter's file. What has taken that file's place is a letter of its own, and stays.
/// So does the file itself if a writer has opened it again. Returns what is known of its writers, if it was taken.
fn withdraw(
    desk: &mut StagedBatch,
    out: &mut Tree,
    letter: &OutgoingLetter,
    work: &str,
) -> io::Result<Option<Openness>> {
    let Some(origin) = &letter.origin else {
        return Ok(None);
    };
    let seems_own =
        |stat: &Stat| stat.stamp.inode == origin.inode && stat.stamp.size == letter.size;
    // A crash may have come after it was taken.
    if desk.staging.stat(work).is_err() {
        if !out.stat(&origin.path)?.as_ref().is_some_and(seems_own) {
            return Ok(None);
        }
        match desk.staging.take(out, &origin.path, work) {
            Err(error) if is_absent(&error) && out.stat(&origin.path)?.is_none() => {
                return Ok(None);
            }
            taken => taken?,
        }
    }
    // Only now can it no longer be written anew. Two quick writes can leave one mtime.
    let taken = desk.staging.stat(work)?.stamp;
    let is_untouched = (taken.size, taken.mtime) == (letter.size, origin.mtime);
    let opened = desk.staging.read(work);
    let openness = opened.as_ref().map_or(Openness::Unknown, |(file, stat)| {
        Openness::of(file, work.as_bytes(), stat)
    });
    let is_own = match (letter.hash, opened) {
        _ if openness == Openness::Open => false,
        (Some(hash), Ok((file, stat))) if letter.size <= MAX_INLINE_SIZE || !is_untouched => {
            hash_file(&file, &stat)? == Some(hash)
        }
        _ => is_untouched,
    };
    if !is_own {
        let (folder, place) = (
            origin.path.folder(),
            desk.place(FileName::new(origin.path.name())),
        );
        desk.staging.give_back(
            work,
            out,
            place
                .names()
                .filter_map(|name| folder.join(name.as_bytes()).ok()),
        )?;
    }
    Ok(is_own.then_some(openness))
}
