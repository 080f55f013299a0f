//! Makes a letter of some bytes: reads what it can of them, and chooses the recipients.

use std::time::Duration;

use bytesize::ByteSize;
use chrono::TimeDelta;
use towpath_cargo::{By, Facts, Message, Routes};
use towpath_config::{Claim, Mailbox};
use towpath_wire::{
    Address, Cause, cause,
    command::Wishes,
    mail::{FileName, LetterId},
};

use super::{LetterContent, letters::OutgoingLetter};

/// No more of a manifest's air waybills are kept in order, or can be searched for.
const MAX_AWBS: usize = 5000;
const MAX_RECIPIENTS: usize = 1000;

pub(super) struct LetterDraft {
    pub(super) letter: OutgoingLetter,
    pub(super) content: Option<LetterContent>,
    pub(super) to: Vec<Address>,
    /// Those of them whom fixed rules name.
    pub(super) fixed: Vec<Address>,
    /// The caller's idempotency key.
    pub(super) key: Option<String>,
    /// Its file is in BAK or ERR already.
    pub(super) is_filed: bool,
    /// The letters that its content was split into. It then has no recipients itself.
    pub(super) messages: Vec<Draft>,
}

impl LetterDraft {
    /// A letter with nothing in it yet.
    pub(super) fn new(
        mailbox: &Mailbox,
        id: LetterId,
        name: FileName,
        wishes: &Wishes,
        now: i64,
    ) -> Self {
        let allowed: Duration = wishes
            .deadline
            .unwrap_or(mailbox.deadline)
            .min(Mailbox::LONGEST_DEADLINE);
        let letter = OutgoingLetter {
            id,
            name,
            size: 0,
            hash: None,
            origin: None,
            named: wishes.to.clone(),
            enveloped: Vec::new(),
            originator: None,
            priority: wishes.priority.unwrap_or_default(),
            wants_receipts: wishes.receipts.unwrap_or(mailbox.receipts),
            taken_at: now,
            deadline: now + allowed.as_millis() as i64,
            kind: None,
            flight: None,
            awbs: Vec::new(),
            fault: None,
            in_err: None,
            messages: 0,
            part_of: None,
        };
        Self {
            letter,
            content: None,
            to: Vec::new(),
            fixed: Vec::new(),
            key: None,
            is_filed: false,
            messages: Vec::new(),
        }
    }

    /// Takes the content for one message, or for none.
    pub(super) fn fill_as_one(
        &mut self,
        content: LetterContent,
        mailbox: &Mailbox,
        routes: &Routes,
        wishes: &Wishes,
    ) {
        let (message, problem) =
            Message::read_what_can_be(content.bytes.as_deref().unwrap_or_default());
        let (letter, facts) = (&mut self.letter, message.facts());
        (letter.size, letter.hash) = (content.size, Some(content.hash));
        if let Some(envelope) = message.envelope.clone() {
            let stated = envelope.priority.and_then(|code| code.parse().ok());
            letter.priority = wishes.priority.or(stated).unwrap_or_default();
            (letter.enveloped, letter.originator) = (envelope.to, envelope.from);
        }
        let short = |text: &str| format!("{text:.20}");
        letter.awbs = facts
            .awbs
            .iter()
            .take(MAX_AWBS)
            .map(|awb| short(awb))
            .collect();
        (letter.kind, letter.flight) = (facts.family().map(short), facts.plain_flight());

        let choice = routes.choose(&message, &mailbox.addresses(), &letter.named);
        let is_addressed = choice
            .as_ref()
            .is_some_and(|choice| choice.by != By::System);
        (self.to, self.fixed) = choice
            .map(|choice| (choice.to, choice.fixed))
            .unwrap_or_default();
        let envelope = message
            .envelope
            .as_ref()
            .filter(|_| letter.named.is_empty());
        let misspelt = envelope.and_then(|envelope| envelope.misspelt.first()).map(|word| {
            cause!(
                "envelope-misspelt",
                "{word} in its envelope is not an address; mend it, or move it to OUT/<the right address>/",
                word
            )
        });
        letter.fault = match problem.filter(|_| !is_addressed) {
            Some(problem) => Some(cause!(
                "letter-unroutable",
                "it cannot be read, and so not routed: {why}; mend it, or {advice}",
                why = problem,
                advice = name_one()
            )),
            None if self.to.is_empty() => {
                misspelt.or_else(|| Some(no_route(&facts, message.format().is_some(), mailbox)))
            }
            None if self.to.len() > MAX_RECIPIENTS => {
                (self.to, letter.enveloped) = Default::default();
                Some(cause!(
                    "too-many-recipients",
                    "it has more than {limit} recipients; send it to fewer at a time",
                    limit = MAX_RECIPIENTS
                ))
            }
            None => misspelt,
        };
        self.content = Some(content);
    }
}

fn name_one() -> Cause {
    cause!(
        "name-a-recipient",
        "name a recipient, as by putting it in OUT/<address>/"
    )
}

fn no_route(facts: &Facts, is_cargo: bool, mailbox: &Mailbox) -> Cause {
    let stated = [
        ("type", &facts.kind),
        ("origin", &facts.origin),
        ("carrier", &facts.carrier),
        ("flight", &facts.flight),
        ("final", &facts.destination),
    ];
    let stated = stated
        .iter()
        .filter_map(|(name, fact)| Some(format!("{name} {:.20}", fact.as_ref()?)));
    let central = mailbox
        .central_routes
        .as_ref()
        .map(|name| cause!("central-route-table", "the monitor's table {name}", name));
    let why = match mailbox
        .routes
        .as_ref()
        .map(|file| file.display().to_string().into())
        .or(central)
    {
        _ if !is_cargo => cause!(
            "not-cargo",
            "it is no FFM, FWB, FHL or FSU; add a fixed rule,"
        ),
        None => cause!(
            "no-route-table",
            "the mailbox has no route table; set `routes`,"
        ),
        Some(table) => {
            cause!(
                "no-rule-matches",
                "no rule matches {facts}; add one to {table},",
                facts = Vec::from_iter(stated).join(", "),
                table
            )
        }
    };
    cause!(
        "no-route",
        "no route: it names no recipient, and {why} or {advice}",
        why,
        advice = name_one()
    )
}

pub(crate) fn too_large(mailbox: &Mailbox) -> Cause {
    let (address, most) = (&mailbox.address, ByteSize(mailbox.max_size));
    cause!(
        "letter-too-large",
        "it is too large: the mailbox {address} takes up to {limit}; split it, or have its `max_size` raised",
        address,
        limit = most
    )
}

impl OutgoingLetter {
    /// Its turn as of now, and whether it takes the urgent queue.
    pub(super) fn standing(&self, mailbox: &Mailbox, now: i64) -> (i64, bool) {
        let senders = [&mailbox.address]
            .into_iter()
            .chain(&mailbox.aliases)
            .chain(&self.originator);
        let claim = Claim {
            stated: self.priority,
            kind: self.kind.as_deref(),
            senders: &Vec::from_iter(senders.map(Address::as_str)),
            wants_receipt: self.wants_receipts,
            time_left: Some(TimeDelta::milliseconds(self.deadline - now)),
        };
        (
            self.taken_at - mailbox.weights.head_start(&claim).num_milliseconds(),
            mailbox.weights.is_urgent(&claim),
        )
    }
}
