//! Chooses the recipients of one message, and explains it when there are none.

use towpath_cargo::{CargoMessage, ChosenBy, RouteTable, RoutingFacts};
use towpath_config::MailboxConfig;
use towpath_wire::command::SendOptions;
use towpath_wire::{Cause, cause};

use super::draft::LetterDraft;
use crate::outgoing::state::letter::OutgoingLetter;
use crate::spool::LetterContent;

/// Only this many of a manifest's air waybills are kept in order, or can be searched for.
const MAX_AWBS: usize = 5000;
const MAX_RECIPIENTS: usize = 1000;

/// Puts the content into the draft and routes it, as a single message or as bytes that are no cargo
/// message at all. A letter that cannot be routed gets a fault.
pub(super) fn route_as_one_message(
    draft: &mut LetterDraft,
    content: LetterContent,
    config: &MailboxConfig,
    routes: &RouteTable,
    options: &SendOptions,
) {
    let bytes = content.bytes.as_deref().unwrap_or_default();
    let (message, parse_problem) = CargoMessage::read_partial(bytes);
    let facts = message.facts();
    let letter = &mut draft.letter;
    letter.size = content.size;
    letter.hash = Some(content.hash);
    copy_message_details(letter, &message, &facts, options);

    let choice = routes.choose(&message, &config.addresses(), &letter.named_recipients);
    let is_addressed = choice
        .as_ref()
        .is_some_and(|choice| choice.by != ChosenBy::System);
    if let Some(choice) = choice {
        draft.recipients = choice.to;
        draft.fixed_recipients = choice.fixed;
    }
    // The envelope does not count if the user has named the recipients.
    let misspelt = if letter.named_recipients.is_empty() {
        misspelt_address(&message)
    } else {
        None
    };
    letter.fault = if let Some(problem) = parse_problem
        && !is_addressed
    {
        Some(cause!(
            "letter-unroutable",
            "it cannot be read, and so not routed: {why}; fix it, or {advice}",
            why = problem,
            advice = name_a_recipient()
        ))
    } else if draft.recipients.is_empty() {
        misspelt.or_else(|| Some(no_route(&facts, message.format().is_some(), config)))
    } else if draft.recipients.len() > MAX_RECIPIENTS {
        draft.recipients = Vec::new();
        letter.envelope_recipients = Vec::new();
        Some(cause!(
            "too-many-recipients",
            "it has more than {limit} recipients; send it to fewer at a time",
            limit = MAX_RECIPIENTS
        ))
    } else {
        misspelt
    };
    draft.content = Some(content);
}

/// Copies what the message says about itself into the letter. A priority that the user has chosen
/// wins over the envelope's.
fn copy_message_details(
    letter: &mut OutgoingLetter,
    message: &CargoMessage,
    facts: &RoutingFacts,
    options: &SendOptions,
) {
    if let Some(envelope) = message.envelope.clone() {
        let envelope_priority = envelope.priority.and_then(|code| code.parse().ok());
        letter.priority = options.priority.or(envelope_priority).unwrap_or_default();
        letter.envelope_recipients = envelope.to;
        letter.originator = envelope.from;
    }
    let truncated = |text: &str| format!("{text:.20}");
    letter.awbs = facts
        .awbs
        .iter()
        .take(MAX_AWBS)
        .map(|awb| truncated(awb))
        .collect();
    letter.kind = facts.family().map(truncated);
    letter.flight = facts.normalized_flight();
}

fn misspelt_address(message: &CargoMessage) -> Option<Cause> {
    let word = message.envelope.as_ref()?.misspelt.first()?;
    Some(cause!(
        "envelope-misspelt",
        "{word} in its envelope is not an address; fix it, or move it to OUT/<the right address>/",
        word
    ))
}

fn no_route(facts: &RoutingFacts, is_cargo: bool, config: &MailboxConfig) -> Cause {
    let why = match route_table_name(config) {
        _ if !is_cargo => cause!(
            "not-cargo",
            "it is no FFM, FWB, FHL or FSU; add a fixed rule,"
        ),
        None => cause!(
            "no-route-table",
            "the mailbox has no route table; set `routes`,"
        ),
        Some(table) => cause!(
            "no-rule-matches",
            "no rule matches {facts}; add one to {table},",
            facts = describe_facts(facts),
            table
        ),
    };
    cause!(
        "no-route",
        "no route: it names no recipient, and {why} or {advice}",
        why,
        advice = name_a_recipient()
    )
}

fn route_table_name(config: &MailboxConfig) -> Option<Cause> {
    if let Some(file) = &config.routes {
        return Some(file.display().to_string().into());
    }
    let name = config.central_routes.as_ref()?;
    Some(cause!(
        "central-route-table",
        "the monitor's table {name}",
        name
    ))
}

/// Lists the facts that a rule could match, under the names of the route table's columns.
fn describe_facts(facts: &RoutingFacts) -> String {
    let columns = [
        ("type", &facts.kind),
        ("origin", &facts.origin),
        ("carrier", &facts.carrier),
        ("flight", &facts.flight),
        ("final", &facts.destination),
    ];
    let known = columns
        .iter()
        .filter_map(|(column, fact)| Some(format!("{column} {:.20}", fact.as_ref()?)));
    Vec::from_iter(known).join(", ")
}

fn name_a_recipient() -> Cause {
    cause!(
        "name-a-recipient",
        "name a recipient, as by putting it in OUT/<address>/"
    )
}
