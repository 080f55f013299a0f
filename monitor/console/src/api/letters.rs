//! The API for letters: where each one is, and who has received it.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use towpath_http::api::{ApiError, ApiResult, QueryParameters};
use towpath_ledger::{FoundLetters, LedgerLetter, LetterSearch, LetterTerm};
use towpath_wire::status::MailboxStatus;
use towpath_wire::{Address, Cause, TextPattern};
use towpath_words::{Locale, half_width};
use utoipa::IntoParams;

use super::nodes::{self, NodeOverview};
use crate::access::ViewerCaller;
use crate::filters;
use crate::request::{self, JsonReply};

/// An air waybill's number has a prefix of 3 digits and a serial of 8.
const AWB_DIGITS: usize = 11;

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct LetterQuery {
    /// Any part of the file's name, in any letter case. `*` matches anything.
    pub(crate) text: String,
    /// The address or an alias of the sender or of a recipient, or a part of an address.
    pub(crate) address: String,
    /// The number of an air waybill, or a part of it such as the serial.
    pub(crate) awb: String,
    /// A flight number with its carrier, such as `FM9374`.
    pub(crate) flight: String,
    /// Only letters that have failed for a recipient at some time.
    pub(crate) failed: bool,
    pub(crate) since: String,
    /// The end of the period. If it is a day, all of that day is included.
    pub(crate) until: String,
    /// The `before` of the previous page.
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// Finds letters with their trails, newest first.
#[utoipa::path(get, path = "/letters", operation_id = "letters", params(LetterQuery), responses((status = OK, body = FoundLetters)))]
pub(crate) async fn search(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<LetterQuery>,
) -> JsonReply<FoundLetters> {
    let locale = caller.locale;
    let Json(nodes) = nodes::list(caller.clone()).await;
    let mut search = LetterSearch {
        name: filters::text(&query.text, locale)?
            .as_deref()
            .map(TextPattern::new),
        since: filters::since(&query.since, locale)?,
        until: filters::until(&query.until, locale)?,
        before: filters::cursor(query.before.as_deref(), locale)?,
        ..LetterSearch::default()
    };
    add_awb(&mut search, &query.awb, locale)?;
    if query.failed {
        search.terms.push(vec![LetterTerm::failed()]);
    }
    let flight = half_width(&query.flight).replace([' ', '-'], "");
    if !flight.is_empty() {
        search.terms.push(vec![LetterTerm::flight(&flight)]);
    }
    add_address(&mut search, &query.address, &nodes, &caller).await?;

    let ledger = caller.ledger();
    let mut found = ledger
        .search_letters(&search, request::limit(query.limit).min(1000) as usize)
        .await?;
    for letter in &mut found.letters {
        explain_waits(letter, &nodes, locale);
    }
    Ok(Json(found))
}

/// Returns one letter with its trail.
#[utoipa::path(get, path = "/letters/{id}", operation_id = "letter", responses((status = OK, body = LedgerLetter)))]
pub(crate) async fn one(caller: ViewerCaller, Path(id): Path<String>) -> JsonReply<LedgerLetter> {
    let unknown = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            caller.locale.say("The ledger has no such letter."),
        )
    };
    let mut letter = caller.ledger().letter(&id).await?.ok_or_else(unknown)?;
    let Json(nodes) = nodes::list(caller.clone()).await;
    explain_waits(&mut letter, &nodes, caller.locale);
    Ok(Json(letter))
}

/// Adds an air waybill to the search. A whole number is looked up as a term, and a part is searched
/// for.
fn add_awb(search: &mut LetterSearch, typed: &str, locale: Locale) -> ApiResult<()> {
    let number = half_width(typed).trim().replace([' ', '-'], "");
    if number.len() > 2 * AWB_DIGITS || !number.chars().all(|c| c.is_ascii_digit() || c == '*') {
        let why = locale.say("Write a waybill's number, such as 999-12345675, or a part of it.");
        return Err(filters::field_refusal("awb", why));
    }
    if number.len() == AWB_DIGITS && !number.contains('*') {
        search.terms.push(vec![LetterTerm::awb(&number)]);
    } else if !number.is_empty() {
        search.part_of_awb = Some(number);
    }
    Ok(())
}

/// Adds an address to the search. A mailbox is found under all its names. A text that names no
/// mailbox is taken for a part of an address.
async fn add_address(
    search: &mut LetterSearch,
    typed: &str,
    nodes: &[NodeOverview],
    caller: &ViewerCaller,
) -> ApiResult<()> {
    let text = half_width(typed).trim().to_uppercase().replace(' ', "");
    if text.len() > 40
        || !text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-*".contains(c))
    {
        let why = caller.locale.fill(
            "“{text}” is not an address. Write its letters, digits and hyphens, or a part of them.",
            &[("text", &filters::excerpt(typed))],
        );
        return Err(filters::field_refusal("address", why));
    }
    let ledger = caller.ledger();
    // People also write a Type B address with hyphens, as in TNA-FF-XH.
    let spellings = [text.parse::<Address>(), text.replace('-', "").parse()];
    for address in spellings.into_iter().flatten() {
        let mut names = registered_names(&address, caller);
        if let Some((_, mailbox)) = mailbox(nodes, address.as_str()) {
            names.extend(names_of(mailbox).cloned());
        }
        if !names.is_empty()
            || !address.is_alias()
            || ledger.is_term_used(&LetterTerm::address(&address)).await?
        {
            names.insert(address);
            search
                .terms
                .push(names.iter().map(LetterTerm::address).collect());
            return Ok(());
        }
    }
    search.part_of_address = Some(text).filter(|text| !text.is_empty());
    Ok(())
}

/// Returns all names of the mailbox with this address, as far as the directory shows them. It lists
/// a node's addresses together, so it shows a mailbox's aliases only if the node has just one
/// mailbox.
fn registered_names(address: &Address, caller: &ViewerCaller) -> BTreeSet<Address> {
    let view = caller.services.node.trust.view();
    let member = view
        .owner(address)
        .and_then(|owner| view.directory.members.get(owner));
    let addresses = member
        .map(|member| member.addresses.clone())
        .unwrap_or_default();
    let mailboxes = addresses
        .iter()
        .filter(|address| !address.is_alias())
        .count();
    if mailboxes == 1 {
        addresses
    } else {
        BTreeSet::new()
    }
}

fn names_of(mailbox: &MailboxStatus) -> impl Iterator<Item = &Address> {
    mailbox.aliases.iter().chain([&mailbox.address])
}

/// Finds the mailbox that has this address or alias, and its node.
fn mailbox<'a>(
    nodes: &'a [NodeOverview],
    address: &str,
) -> Option<(&'a NodeOverview, &'a MailboxStatus)> {
    let mut all = nodes.iter().flat_map(|node| {
        node.health
            .mailboxes
            .iter()
            .map(move |mailbox| (node, mailbox))
    });
    all.find(|(_, mailbox)| names_of(mailbox).any(|name| name.as_str() == address))
}

/// Adds a reason to each recipient for which the broker still keeps the letter.
fn explain_waits(letter: &mut LedgerLetter, nodes: &[NodeOverview], locale: Locale) {
    for step in letter
        .recipients
        .iter_mut()
        .filter(|step| step.stage == "posted" && step.reason.is_none())
    {
        step.reason = Some(match mailbox(nodes, &step.recipient) {
            Some((node, _)) if node.state == nodes::SILENT => locale
                .fill(
                    "The broker keeps it for {node}, which has been silent since {time}.",
                    &[("node", &node.name), ("time", &locale.time(node.heard_at))],
                )
                .into(),
            Some((_, MailboxStatus { problems, .. })) if !problems.is_empty() => {
                Cause::joined("; ", problems)
            }
            _ => locale
                .say(
                    "The broker has it. The recipient has sent no receipt yet, and may be stopped.",
                )
                .into(),
        });
    }
}
