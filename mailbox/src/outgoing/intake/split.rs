//! Splits a file that holds several messages, so that each is routed by itself.
//!
//! Each message becomes a letter whose id is made from the file's. The file itself becomes a letter
//! without recipients. All are recorded in one commit, and the file leaves OUT only after its
//! messages are in BAK or ERR. So whatever a crash or a lost state leaves undone is made again
//! under the same ids.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use towpath_cargo::{CargoMessage, RouteTable, split};
use towpath_config::MailboxConfig;
use towpath_platform::PositionedIo;
use towpath_wire::command::SendOptions;
use towpath_wire::{Cause, cause};

use super::draft::LetterDraft;
use super::routing::route_as_one_message;
use crate::context::MailboxContext;
use crate::spool::LetterContent;

/// The limit on the recipients of all the messages of one file together.
const MAX_DELIVERIES_PER_FILE: usize = 100_000;
/// For a file that is too large to parse, this many bytes show whether it starts with a message.
const HEAD_SIZE: usize = 16 << 10;

/// Puts the content into the draft and chooses the recipients, for each message if there are
/// several. This call blocks.
pub(super) fn fill_draft(
    draft: &mut LetterDraft,
    content: LetterContent,
    mailbox: &MailboxContext,
    routes: &RouteTable,
    options: &SendOptions,
) {
    let bytes = content.bytes.clone();
    let is_too_large_to_split = bytes.is_none() && starts_with_message(&content);
    route_as_one_message(draft, content, &mailbox.config, routes, options);
    let result = if is_too_large_to_split {
        Err(cause!("over-8-mib", "it is over 8 MiB"))
    } else {
        match split(bytes.as_deref().unwrap_or_default()) {
            Ok(messages) if messages.len() == 1 => Ok(()),
            Ok(messages) => {
                route_each_message(draft, &messages, mailbox, routes, options).map_err(Cause::from)
            }
            Err(problem) => Err(Cause::from_display(&problem)),
        }
    };
    if let Err(why) = result {
        restrict_unsplittable(draft, &why, &mailbox.config, routes);
    }
}

fn route_each_message(
    draft: &mut LetterDraft,
    messages: &[Cow<[u8]>],
    mailbox: &MailboxContext,
    routes: &RouteTable,
    options: &SendOptions,
) -> Result<()> {
    let file = &draft.letter;
    let mut message_drafts = Vec::new();
    let mut delivery_count = 0;
    for (number, bytes) in (1usize..).zip(messages) {
        let id = format!("{}-{number}", file.id).parse()?;
        let name = file.name.with_tag(&number.to_string());
        let mut message = LetterDraft::new(&mailbox.config, id, name, options, file.taken_at);
        message.letter.part_of = Some(file.id.clone());
        let content = mailbox.service.spool.copy_bytes(bytes)?;
        route_as_one_message(&mut message, content, &mailbox.config, routes, options);
        delivery_count += message.recipients.len();
        ensure!(
            delivery_count <= MAX_DELIVERIES_PER_FILE,
            cause!(
                "too-many-copies",
                "its messages have more than {limit} recipients in all",
                limit = MAX_DELIVERIES_PER_FILE
            )
        );
        message_drafts.push(message);
    }
    // A file that the user has addressed travels whole, unless fixed rules tell its messages apart.
    let is_addressed = !file.named_recipients.is_empty();
    let have_same_recipients = message_drafts
        .iter()
        .all(|message| message.recipients == draft.recipients);
    if is_addressed && have_same_recipients {
        return Ok(());
    }
    draft.clear_routing();
    draft.letter.message_count = message_drafts.len();
    draft.messages = message_drafts;
    Ok(())
}

/// Handles a file that cannot be split. Only the recipients that the user has named for the whole
/// file get it. The letter also fails, unless it has such recipients and no fixed rule depends on
/// the types of its messages.
fn restrict_unsplittable(
    draft: &mut LetterDraft,
    why: &Cause,
    config: &MailboxConfig,
    routes: &RouteTable,
) {
    let is_addressed = !draft.letter.named_recipients.is_empty();
    if is_addressed && !routes.has_fixed_rule_by_type(&config.addresses()) {
        return;
    }
    draft.clear_routing();
    let distinct = BTreeSet::from_iter(draft.letter.named_recipients.clone());
    draft.recipients = Vec::from_iter(distinct);
    let advice = if is_addressed {
        Cause::default()
    } else {
        cause!(
            "advice-name-one-recipient",
            ", or name who gets all of it, as by putting it in OUT/<address>/"
        )
    };
    draft.letter.fault = Some(cause!(
        "cannot-split",
        "it may hold several messages, and cannot be split safely: {why}; put each in a file of its own{advice}",
        why,
        advice
    ));
}

fn starts_with_message(content: &LetterContent) -> bool {
    let Some(spooled) = &content.draft else {
        return false;
    };
    let mut head = vec![0; HEAD_SIZE];
    if spooled.file.read_exact_at(&mut head, 0).is_err() {
        return false;
    }
    let (message, _) = CargoMessage::read_partial(&head);
    message.envelope.is_some() || message.format().is_some()
}
