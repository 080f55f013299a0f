//! The page that searches for letters, and the page of one letter with its trail.

use askama::Template;
use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{FoundLetters, LedgerLetter, LedgerLetterStep};
use towpath_wire::Address;

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::exceptions::{LedgerGaps, gaps_of_page};
use crate::api::letters::LetterQuery;
use crate::api::{letters as api, nodes};

/// A row of the search's results lists no more recipients than this.
const MAX_LISTED: usize = 12;

#[derive(Template)]
#[template(path = "letters.html")]
struct LettersPage<'a> {
    ctx: &'a PageContext,
    query: LetterQuery,
    found: FoundLetters,
    gaps: LedgerGaps,
    /// The addresses of the mailboxes in the viewer's scope, which the form suggests.
    addresses: Vec<Address>,
}

/// Returns the recipients that a row lists. Failures come first, and those that have the letter are
/// the first to be left out.
fn listed_recipients(letter: &LedgerLetter) -> Vec<&LedgerLetterStep> {
    let mut steps = Vec::from_iter(&letter.recipients);
    steps.sort_by_key(|step| (step.stage != "failed", step.stage == "delivered"));
    steps.truncate(MAX_LISTED);
    steps
}

fn listed_count_text(ctx: &PageContext, letter: &LedgerLetter) -> String {
    ctx.locale.fill(
        "{shown} of {all} are shown",
        &[("shown", &MAX_LISTED), ("all", &letter.recipients.len())],
    )
}

pub(super) async fn search(
    ctx: PageContext,
    query: ApiResult<QueryParameters<LetterQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let Json(found) = api::search(ctx.caller(), QueryParameters(query.clone())).await?;
        let Json(nodes) = nodes::list(ctx.caller()).await;
        let mailboxes = nodes.into_iter().flat_map(|node| node.health.mailboxes);
        let addresses =
            mailboxes.flat_map(|mailbox| mailbox.aliases.into_iter().chain([mailbox.address]));
        let oldest = found
            .letters
            .last()
            .filter(|_| found.before.is_some())
            .map(|letter| letter.at);
        let gaps = gaps_of_page(&ctx.caller(), [&query.since, &query.until], oldest).await?;
        Ok(LettersPage {
            ctx: &ctx,
            query,
            found,
            gaps,
            addresses: addresses.collect(),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "letter.html")]
struct LetterPage<'a> {
    ctx: &'a PageContext,
    letter: LedgerLetter,
}

pub(super) async fn one(ctx: PageContext, id: Path<String>) -> Response {
    render_or_error(&ctx, async {
        api::one(ctx.caller(), id)
            .await
            .map(|Json(letter)| LetterPage { ctx: &ctx, letter })
    })
    .await
}
