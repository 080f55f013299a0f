//! A letter that is being put together, and is not yet recorded in the state.

use towpath_config::MailboxConfig;
use towpath_wire::command::SendOptions;
use towpath_wire::mail::{FileName, LetterId};
use towpath_wire::{Address, Cause, cause};

use crate::outgoing::state::letter::OutgoingLetter;
use crate::spool::LetterContent;

pub(crate) struct LetterDraft {
    pub(crate) letter: OutgoingLetter,
    /// `None` if the letter's file could not be read.
    pub(crate) content: Option<LetterContent>,
    pub(crate) recipients: Vec<Address>,
    /// Those of `recipients` that the route table's fixed rules name.
    pub(crate) fixed_recipients: Vec<Address>,
    pub(crate) idempotency_key: Option<String>,
    /// Whether the letter's file is already in BAK or ERR, as it can be for a recovered letter.
    pub(crate) is_archived: bool,
    /// The letters that the content was split into. If there are any, this one has no recipients.
    pub(crate) messages: Vec<LetterDraft>,
}

impl LetterDraft {
    /// Starts a letter that has no content and no recipients yet. `config` supplies the options
    /// that the user has not chosen.
    pub(crate) fn new(
        config: &MailboxConfig,
        id: LetterId,
        name: FileName,
        options: &SendOptions,
        now: i64,
    ) -> Self {
        let time_allowed = options
            .deadline
            .unwrap_or(config.deadline)
            .min(MailboxConfig::MAX_DEADLINE);
        Self::from(OutgoingLetter {
            id,
            name,
            size: 0,
            hash: None,
            out_file: None,
            named_recipients: options.to.clone(),
            envelope_recipients: Vec::new(),
            originator: None,
            priority: options.priority.unwrap_or_default(),
            wants_receipts: options.receipts.unwrap_or(config.receipts),
            taken_at: now,
            deadline: now + time_allowed.as_millis() as i64,
            kind: None,
            flight: None,
            awbs: Vec::new(),
            fault: None,
            err_placement: None,
            message_count: 0,
            part_of: None,
        })
    }

    /// Forgets all that routing and splitting made of the content. Such a letter is only archived.
    pub(super) fn clear_routing(&mut self) {
        self.recipients.clear();
        self.fixed_recipients.clear();
        self.messages.clear();
        self.letter.message_count = 0;
        self.letter.envelope_recipients.clear();
        self.letter.awbs.clear();
        self.letter.flight = None;
        self.letter.kind = None;
        self.letter.fault = None;
    }

    /// The letter's own fault, or else that of the first of its messages that has one.
    pub(super) fn first_fault(&self) -> Option<Cause> {
        if let Some(fault) = &self.letter.fault {
            return Some(fault.clone());
        }
        (1usize..)
            .zip(&self.messages)
            .find_map(|(number, message)| {
                let why = message.letter.fault.as_ref()?;
                Some(cause!("in-message", "message {number}: {why}", number, why))
            })
    }
}

impl From<OutgoingLetter> for LetterDraft {
    fn from(letter: OutgoingLetter) -> Self {
        Self {
            letter,
            content: None,
            recipients: Vec::new(),
            fixed_recipients: Vec::new(),
            idempotency_key: None,
            is_archived: false,
            messages: Vec::new(),
        }
    }
}
