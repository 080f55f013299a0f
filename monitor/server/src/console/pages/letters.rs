//! The letters' pages.

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use towpath_node::api::{Answer, Query};
use towpath_wire::Address;

use super::{show, view::View};
use crate::{
    console::api::{
        exceptions::{Gaps, gaps_of_page},
        letters::{self as api, LetterQuery},
        nodes,
    },
    ledger::{FoundLetters, Letter, Step},
};

/// Of the recipients of a letter in the list.
const MAX_NAMED: usize = 12;

#[derive(Template)]
#[template(path = "letters.html")]
struct Search<'a> {
    v: &'a View,
    q: LetterQuery,
    found: FoundLetters,
    gaps: Gaps,
    /// Of the mailboxes in the viewer's scope, to be offered.
    addresses: Vec<Address>,
}

/// The recipients that a row names. Those that have the letter are the first to be left out.
fn named(letter: &Letter) -> Vec<&Step> {
    let mut steps = Vec::from_iter(&letter.recipients);
    steps.sort_by_key(|step| (step.stage != "failed", step.stage == "delivered"));
    steps.truncate(MAX_NAMED);
    steps
}

fn how_many_named(v: &View, letter: &Letter) -> String {
    v.voice.fill(
        "{shown} of {all} are shown",
        &[("shown", &MAX_NAMED), ("all", &letter.recipients.len())],
    )
}

pub(super) async fn search(v: View, asked: Answer<Query<LetterQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(found) = api::search(v.caller(), Query(q.clone())).await?;
        let Json(nodes) = nodes::list(v.caller()).await;
        let mailboxes = nodes.into_iter().flat_map(|node| node.health.mailboxes);
        let addresses =
            mailboxes.flat_map(|mailbox| mailbox.aliases.into_iter().chain([mailbox.address]));
        let oldest = found
            .letters
            .last()
            .filter(|_| found.before.is_some())
            .map(|letter| letter.at);
        let gaps = gaps_of_page(&v.caller(), [&q.since, &q.until], oldest).await?;
        Ok(Search {
            v: &v,
            q,
            found,
            gaps,
            addresses: addresses.collect(),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "letter.html")]
struct One<'a> {
    v: &'a View,
    letter: Letter,
}

pub(super) async fn one(v: View, id: Path<String>) -> Response {
    show(&v, async {
        api::one(v.caller(), id)
            .await
            .map(|Json(letter)| One { v: &v, letter })
    })
    .await
}
