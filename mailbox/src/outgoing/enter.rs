//! Records new letters, each with a copy for every recipient. From then on they cannot be lost.

use std::{collections::HashSet, sync::atomic::Ordering::SeqCst};

use anyhow::{Context, Result};
use towpath_node::crash;
use towpath_store::Batch;
use towpath_wire::{cause, mail::Stage};

use super::{
    copies::MailDelivery,
    draft::LetterDraft,
    letters::{LetterTable, StoredLetter},
};
use crate::mailbox::Mailbox;

impl Mailbox {
    /// The caller holds the gate. `batch` is committed with them.
    pub(super) async fn enter(&self, drafts: Vec<LetterDraft>, mut batch: Batch) -> Result<()> {
        let (out, spool) = (&self.out, &self.service.spool);
        let with_messages = |mut draft: LetterDraft| {
            std::mem::take(&mut draft.messages)
                .into_iter()
                .chain([draft])
        };
        let drafts = Vec::from_iter(drafts.into_iter().flat_map(with_messages));
        // A retry leaves out those who have the letter.
        let served: HashSet<_> = HashSet::from_iter(
            out.deliveries
                .served(drafts.iter().map(|draft| &draft.letter.id))
                .await?,
        );
        let (mut records, mut small, mut files) = (Vec::new(), Vec::new(), Vec::new());
        for LetterDraft {
            letter,
            content,
            mut to,
            key,
            is_filed,
            ..
        } in drafts
        {
            let seq = spool.next_seq();
            match content.map(|content| (content.file, content.bytes)) {
                Some((Some(file), _)) => files.push((seq, file)),
                Some((_, Some(bytes))) => small.push((seq, bytes)),
                _ => {}
            }
            to.retain(|recipient| {
                served.is_empty()
                    || !served.contains(&(letter.id.to_string(), recipient.to_string()))
            });
            records.push((
                StoredLetter {
                    seq,
                    letter,
                    is_archived: is_filed,
                    pending_changes: to.is_empty().into(),
                },
                to,
                key,
            ));
        }
        let copies = Vec::from_iter(records.iter().flat_map(
            |(StoredLetter { seq, letter, .. }, to, _)| {
                let (turn, urgent) = letter.standing(&self.config, letter.taken_at);
                let subjects =
                    Vec::from_iter(letter.awbs.iter().chain(&letter.flight).map(String::as_str));
                to.iter().map(move |recipient| {
                    let copy = MailDelivery {
                        seq: spool.next_seq(),
                        letter: *seq,
                        recipient: recipient.clone(),
                        address: recipient.clone(),
                        id: letter.id.clone(),
                        urgent,
                        turn,
                        taken_at: letter.taken_at,
                        deadline: letter.deadline,
                        stage: Stage::Waiting,
                        at: letter.taken_at,
                        unsent: None,
                        mark: None,
                        reason: None,
                        reported: false,
                    };
                    (copy, subjects.clone())
                })
            },
        ));
        if !files.is_empty() {
            let office = self.service.clone();
            self.scope
                .writing(move || office.spool.keep(files))
                .await
                .with_context(|| {
                    cause!("cannot-write-in-state", "cannot write in the state folder")
                })?;
            crash::point("letters-spooled");
        }
        batch.push(
            out.letters.add(
                records
                    .iter()
                    .map(|(record, _, key)| (record, key.as_deref())),
            ),
        );
        batch.push(LetterTable::add_contents(&small));
        out.deliveries.add(&mut batch, &copies);
        self.add_trails(
            &mut batch,
            records.iter().map(|(record, ..)| record),
            copies.iter().map(|(copy, _)| copy),
        );
        self.store().commit(batch).await?;
        crash::point("letters-taken");
        let first_deadline = copies.iter().map(|(copy, _)| copy.deadline).min();
        out.first_deadline
            .fetch_min(first_deadline.unwrap_or(i64::MAX), SeqCst);
        out.to_post.notify_one();
        if records
            .iter()
            .any(|(record, ..)| record.pending_changes > 0)
        {
            out.to_file.notify_one();
        }
        Ok(())
    }
}
