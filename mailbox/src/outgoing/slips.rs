//! Lets a sender that has lost its state, or had it restored, finish the letters that have left OUT.
//!
//! Each round of filing writes a slip among the tray's work files, with a line for each letter. It goes when all
//! of them have ended. A letter on a slip that the state does not know is entered again, under its old id.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufRead, BufReader, Seek, Write},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use towpath_disk::Staging;
use towpath_store::{Batch, now};
use towpath_wire::Address;

use super::{LetterContent, draft::LetterDraft, letters::OutgoingLetter, moved};
use crate::{
    mailbox::Mailbox,
    retention::SENDER_RETENTION,
    tray::{FilePlacement, KEPT_PREFIX, MailFolder, StagedBatch},
};

const SLIP: &str = "kept-slip-";

#[derive(Serialize, Deserialize)]
pub(super) struct ManifestEntry {
    pub(super) seq: i64,
    pub(super) letter: OutgoingLetter,
    /// Its recipients that have sent no receipt, and those for whom it has failed.
    pub(super) open: Vec<Address>,
    pub(super) failed: Vec<Address>,
    pub(super) place: FilePlacement,
}

pub(super) struct RecoveryManifest(File);

impl RecoveryManifest {
    pub(super) fn begin(desk: &StagedBatch) -> io::Result<Self> {
        desk.staging
            .plain_file(&format!("{SLIP}{}", uuid::Uuid::new_v4().simple()))
            .map(Self)
    }

    pub(super) fn finish(self, desk: &mut StagedBatch) -> io::Result<()> {
        desk.staging.flush_later(self.0)
    }

    /// The line comes before the move, and is taken back if that fails.
    pub(super) fn cover<T>(
        &mut self,
        line: &ManifestEntry,
        moving: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let (start, text) = (
            self.0.stream_position()?,
            serde_json::to_string(line)? + "\n",
        );
        self.0
            .write_all(text.as_bytes())
            .and_then(|()| moving())
            .or_else(|error| {
                self.0
                    .set_len(start)
                    .and_then(|()| self.0.seek(io::SeekFrom::Start(start)))
                    .and(Err(error))
            })
    }
}

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    moved::recognise_files(&mailbox).await?;
    let recovery = recover_all(&mailbox).await;
    mailbox.out.has_recovered.send_replace(true);
    recovery?;
    loop {
        let began = Instant::now();
        for tray in [&mailbox.bak, &mailbox.err] {
            for slip in list(tray).await? {
                discard_if_ended(&mailbox, tray, slip).await?;
            }
        }
        sleep((began.elapsed() * 20).clamp(Duration::from_secs(1), Duration::from_secs(20))).await;
        mailbox.out.to_review.notified().await;
    }
}

/// Those whose rounds have ended.
async fn list(tray: &MailFolder) -> Result<Vec<String>> {
    let _level = tray.lock_recovered().await?;
    tray.with_staging(|staging| {
        let mut slips = Vec::new();
        staging.retain(|name, _| {
            slips.extend(name.starts_with(SLIP).then(|| name.to_owned()));
            true
        })?;
        Ok(slips)
    })
    .await
}

/// Each line, and whether its letter has ended. That is `None` if the state does not know it.
async fn read(
    mailbox: &Mailbox,
    tray: &MailFolder,
    slip: String,
) -> Result<Vec<(Option<bool>, ManifestEntry)>> {
    // A crash may have cut the last line short, before its file was moved.
    let read = move |staging: Staging| {
        let texts: Vec<_> = BufReader::new(staging.read(&slip)?.0)
            .split(b'\n')
            .collect::<io::Result<_>>()?;
        Ok(Vec::<ManifestEntry>::from_iter(
            texts
                .iter()
                .filter_map(|text| serde_json::from_slice(text).ok()),
        ))
    };
    let lines = tray.with_staging(read).await?;
    let known = mailbox
        .out
        .letters
        .tries(lines.iter().map(|line| &line.letter.id))
        .await?;
    Ok(lines
        .into_iter()
        .map(|line| (known.get(&line.key()).copied(), line))
        .collect())
}

async fn discard_if_ended(mailbox: &Mailbox, tray: &MailFolder, slip: String) -> Result<()> {
    let lines = read(mailbox, tray, slip.clone()).await?;
    if lines.iter().any(|(has_ended, _)| *has_ended == Some(false)) {
        return Ok(());
    }
    // A receipt or a file that is committed may yet have to be placed.
    drop(mailbox.inbox.lock_recovered().await?);
    let (_level, names) = (
        tray.lock_recovered().await?,
        lines.into_iter().map(|(_, line)| line.work()),
    );
    tray.with_staging(move |staging| {
        names
            .chain([slip])
            .try_for_each(|name| staging.discard(&name))
    })
    .await
}

/// In the order in which they were taken, which is the one that their recipients will keep.
async fn recover_all(mailbox: &Arc<Mailbox>) -> Result<()> {
    let (mut forgotten, mut entered) = (Vec::new(), HashSet::new());
    for tray in [&mailbox.bak, &mailbox.err] {
        for slip in list(tray).await? {
            let lines = read(mailbox, tray, slip).await?.into_iter();
            forgotten.extend(
                lines
                    .filter(|(state, _)| state.is_none())
                    .map(|(_, line)| (tray, line)),
            );
        }
    }
    forgotten.retain(|(_, line)| line.letter.deadline + SENDER_RETENTION > now());
    forgotten.sort_by_key(|(_, line)| (line.letter.taken_at, line.seq));
    for (tray, line) in forgotten {
        let key = line.key();
        if !entered.contains(&key) && recover(mailbox, tray, line).await? {
            entered.insert(key);
        }
    }
    Ok(())
}

/// Returns whether the letter has been entered.
async fn recover(mailbox: &Arc<Mailbox>, tray: &MailFolder, line: ManifestEntry) -> Result<bool> {
    let clerk = mailbox.clone();
    let Some(draft) = tray
        .with_staging(move |staging| line.draft(&clerk, staging))
        .await?
    else {
        return Ok(false);
    };
    tracing::info!(
        "mailbox {}: {} is not in the state, and is taken up again",
        mailbox.address(),
        draft.letter.name
    );
    let _gate = mailbox.out.gate.write().await;
    mailbox
        .enter(vec![draft], Batch::default())
        .await
        .map(|()| true)
}

impl ManifestEntry {
    /// It tells one try at a letter from others.
    fn key(&self) -> (String, i64) {
        (self.letter.id.to_string(), self.letter.taken_at)
    }

    /// Its file's name on the way from OUT to its place.
    pub(super) fn work(&self) -> String {
        format!("{KEPT_PREFIX}{}-{}", self.seq, self.letter.id)
    }

    fn draft(self, mailbox: &Mailbox, mut staging: Staging) -> io::Result<Option<LetterDraft>> {
        let (
            work,
            Self {
                mut letter,
                open: mut to,
                failed,
                place,
                ..
            },
        ) = (self.work(), self);
        let (origin, own) = (letter.origin.take(), |file: File| {
            let content = mailbox.service.spool.copy(&file, letter.size)?;
            io::Result::Ok(
                Some(content).filter(|content: &LetterContent| Some(content.hash) == letter.hash),
            )
        });
        let is_filed = staging.stat(&work).is_err();
        let content = if is_filed {
            let mut files = place
                .paths()
                .filter(|_| !to.is_empty())
                .filter_map(|path| staging.tree.open_file(&path).ok());
            files
                .find_map(|(file, _)| own(file).transpose())
                .transpose()?
        } else {
            to.extend(failed);
            staging
                .read(&work)
                .map_or(Ok(None), |(file, _)| own(file))?
        };
        match (&content, origin) {
            (None, Some(origin)) if !is_filed => {
                let (mut out, folder) = (mailbox.out_folder.open()?, origin.path.folder());
                staging.give_back(
                    &work,
                    &mut out,
                    place
                        .names()
                        .filter_map(|name| folder.join(name.as_bytes()).ok()),
                )?;
            }
            (None, _) if !to.is_empty() => tracing::warn!(
                "mailbox {}: {} may have had no receipt, and is neither in the state nor as it was filed; ask {} whether it came",
                mailbox.address(),
                letter.name,
                to[0]
            ),
            _ => {}
        }
        Ok(content.map(|content| LetterDraft {
            letter,
            content: Some(content),
            to,
            fixed: Vec::new(),
            key: None,
            is_filed,
            messages: Vec::new(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line that cannot be read is skipped, so a change of format would lose letters in silence.
    #[test]
    fn a_line_of_the_first_format_is_read() {
        let text = r#"{
            "letter": {
                "id": "c0ffee", "name": "a.txt", "size": 0, "hash": null,
                "origin": { "path": "TERMINAL/a.txt", "inode": 7, "mtime": 1 },
                "named": ["CARGO-------TERMINAL"], "enveloped": [], "originator": null, "priority": "urgent",
                "wants_receipts": true, "taken_at": 2, "deadline": 3, "kind": "FSU", "flight": null,
                "awbs": ["999-10000045"], "fault": null, "in_err": null
            },
            "open": ["CARGO-------TERMINAL"], "failed": [], "seq": 1,
            "place": { "name": "a.txt", "folder": { "path": "2026-01-31" }, "at": 4, "mtime": 5 }
        }"#;
        let ManifestEntry {
            letter,
            open,
            place,
            ..
        } = serde_json::from_str(text).unwrap();
        assert_eq!(
            (letter.id.as_str(), letter.deadline, open),
            ("c0ffee", 3, letter.named)
        );
        assert_eq!(
            place.paths().next().unwrap().to_string(),
            "2026-01-31/a.txt"
        );
    }
}
