//! A file that holds several messages.
//!
//! Each message becomes a letter of its own, with an id made from the file's. The file itself is a letter without
//! recipients. All are entered in one commit, and the file leaves OUT only after its messages are in BAK or ERR, so
//! whatever a crash or a lost state leaves undone is made again under the same ids.

use std::{borrow::Cow, collections::BTreeSet, os::unix::fs::FileExt};

use anyhow::{Result, ensure};
use towpath_cargo::{Message, Routes, split};
use towpath_wire::{Cause, cause, command::Wishes, mail::LetterId};

use super::{LetterContent, draft::LetterDraft};
use crate::mailbox::Mailbox;

/// Of all the messages of one file together.
const MOST_COPIES: usize = 100_000;
/// So much of a file that is too large to be looked into shows whether it starts with a message.
const HEAD: usize = 16 << 10;

/// The id of a file's message with this number, from 1.
fn message_id(file: &LetterId, number: usize) -> Result<LetterId> {
    Ok(format!("{file}-{number}").parse()?)
}

impl LetterDraft {
    /// Puts the content in and chooses the recipients, for each message if there are several. It blocks.
    pub(super) fn fill(
        &mut self,
        content: LetterContent,
        mailbox: &Mailbox,
        routes: &Routes,
        wishes: &Wishes,
    ) {
        let bytes = content.bytes.clone();
        let is_too_large = bytes.is_none() && starts_with_message(&content);
        self.fill_as_one(content, &mailbox.config, routes, wishes);
        let outcome = match split(bytes.as_deref().unwrap_or_default()) {
            _ if is_too_large => Err(cause!("over-8-mib", "it is over 8 MiB")),
            Ok(messages) if messages.len() == 1 => Ok(()),
            Ok(messages) => self
                .divide(&messages, mailbox, routes, wishes)
                .map_err(Cause::from),
            Err(problem) => Err(Cause::shown(&problem)),
        };
        if let Err(why) = outcome {
            self.withhold(&why, mailbox, routes);
        }
    }

    fn divide(
        &mut self,
        messages: &[Cow<[u8]>],
        mailbox: &Mailbox,
        routes: &Routes,
        wishes: &Wishes,
    ) -> Result<()> {
        let file = &self.letter;
        let mut drafts = Vec::new();
        let mut copies = 0;
        for (number, bytes) in (1..).zip(messages) {
            let id = message_id(&file.id, number)?;
            let name = file.name.tagged(&number.to_string());
            let mut draft = LetterDraft::new(&mailbox.config, id, name, wishes, file.taken_at);
            draft.letter.part_of = Some(file.id.clone());
            draft.fill_as_one(
                mailbox.service.spool.hold(bytes)?,
                &mailbox.config,
                routes,
                wishes,
            );
            copies += draft.to.len();
            ensure!(
                copies <= MOST_COPIES,
                cause!(
                    "too-many-copies",
                    "its messages have more than {limit} recipients in all",
                    limit = MOST_COPIES
                )
            );
            drafts.push(draft);
        }
        // A file that its sender has addressed travels as it is, unless fixed rules tell its messages apart.
        if !file.named.is_empty() && drafts.iter().all(|draft| draft.to == self.to) {
            return Ok(());
        }
        self.send_to_nobody();
        self.letter.messages = drafts.len();
        self.messages = drafts;
        Ok(())
    }

    /// For a file that cannot be split. Only those whom the sender names for all of it get it, since fixed
    /// rules by type cannot be applied.
    fn withhold(&mut self, why: &Cause, mailbox: &Mailbox, routes: &Routes) {
        let sender = mailbox.config.addresses();
        let is_addressed = !self.letter.named.is_empty();
        if is_addressed && !routes.has_fixed_rule_by_type(&sender) {
            return;
        }
        self.send_to_nobody();
        self.to = Vec::from_iter(BTreeSet::from_iter(self.letter.named.clone()));
        let or_else = if is_addressed {
            Cause::default()
        } else {
            cause!(
                "advice-name-one-recipient",
                ", or name who gets all of it, as by putting it in OUT/<address>/"
            )
        };
        self.letter.fault = Some(cause!(
            "cannot-split",
            "it may hold several messages, and cannot be split safely: {why}; put each in a file of its own{advice}",
            why,
            advice = or_else
        ));
    }

    /// Forgets all that was made of the content, and so makes a letter that is only filed.
    pub(super) fn send_to_nobody(&mut self) {
        self.to.clear();
        self.fixed.clear();
        self.messages.clear();
        self.letter.messages = 0;
        self.letter.enveloped.clear();
        self.letter.awbs.clear();
        self.letter.flight = None;
        self.letter.kind = None;
        self.letter.fault = None;
    }

    /// Why it, or the first of its messages, cannot reach those that it is meant for.
    pub(super) fn fault(&self) -> Option<Cause> {
        let of_message = |(number, message): (usize, &LetterDraft)| {
            Some(cause!(
                "in-message",
                "message {number}: {why}",
                number,
                why = message.letter.fault.as_ref()?
            ))
        };
        self.letter
            .fault
            .clone()
            .or_else(|| (1..).zip(&self.messages).find_map(of_message))
    }
}

fn starts_with_message(content: &LetterContent) -> bool {
    let mut head = vec![0; HEAD];
    let is_read = content
        .file
        .as_ref()
        .is_some_and(|file| file.as_file().read_exact_at(&mut head, 0).is_ok());
    let (message, _) = Message::read_what_can_be(&head);
    is_read && (message.envelope.is_some() || message.format().is_some())
}
