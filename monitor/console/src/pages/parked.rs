//! The page of what nodes have parked, with what is being retried and the letters in ERR.

use anyhow::Result;
use askama::Template;
use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use chrono::{TimeDelta, Utc};
use futures_util::{StreamExt, stream};
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{ExceptionSearch, LedgerException};
use towpath_wire::command::ParkedItem;
use towpath_wire::status::MailboxStatus;
use towpath_words::{Locale, stored_text};

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::nodes::{self, NodeFilter, NodeOverview};
use crate::api::{exceptions, parked as api};

/// Each of a node's lists shows no more rows than this.
const MAX_ROWS: usize = 200;
/// No more exceptions than this are read, for all nodes together.
const MAX_EXCEPTIONS: u32 = 5000;
/// The outcome of a retry is shown for this long.
const RETRY_OUTCOME_WINDOW: TimeDelta = TimeDelta::minutes(10);
/// How many nodes are asked for their parked items at once.
const MAX_CONCURRENT_REQUESTS: usize = 50;

#[derive(Template)]
#[template(path = "parked.html")]
struct ParkedPage<'a> {
    ctx: &'a PageContext,
    query: NodeFilter,
    sections: Vec<ParkedSection>,
}

/// What one node has that needs attention.
struct ParkedSection {
    node: String,
    /// What the node has parked, or why it cannot say.
    parked: Result<Vec<ParkedItem>, String>,
    /// The transfers that are being retried, and those that an operator's retry has just ended.
    retried: Vec<LedgerException>,
    /// The letters that have failed, and are not delivered yet.
    letters: Vec<LedgerException>,
    /// The mailboxes that have files in ERR.
    mailboxes: Vec<MailboxStatus>,
}

impl ParkedSection {
    fn is_empty(&self) -> bool {
        self.parked.as_ref().is_ok_and(Vec::is_empty)
            && self.retried.is_empty()
            && self.letters.is_empty()
            && self.mailboxes.is_empty()
    }
}

pub(super) async fn parked(
    ctx: PageContext,
    query: ApiResult<QueryParameters<NodeFilter>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let Json(mut nodes) = nodes::list(ctx.caller()).await;
        nodes.retain(|node| query.node.is_empty() || node.name == query.node);
        let search = ExceptionSearch {
            node: query.node.parse().ok(),
            since: Some(Utc::now() - RETRY_OUTCOME_WINDOW),
            ..Default::default()
        };
        // An error is ignored, so that the nodes can be asked, and their items retried, while the
        // ledger's database is down.
        let exceptions = exceptions::find(&ctx.caller(), &search, MAX_EXCEPTIONS)
            .await
            .unwrap_or_default();

        let sections = Vec::from_iter(
            nodes
                .into_iter()
                .map(|node| section(&ctx, node, &exceptions, !query.node.is_empty())),
        );
        let mut sections: Vec<ParkedSection> = stream::iter(sections)
            .buffered(MAX_CONCURRENT_REQUESTS)
            .collect()
            .await;
        sections.retain(|section| !section.is_empty());
        Ok(ParkedPage {
            ctx: &ctx,
            query,
            sections,
        })
    })
    .await
}

/// Makes one node's section. A node that the viewer has not chosen is asked for its parked items
/// only if its health report or the ledger shows a failure.
async fn section(
    ctx: &PageContext,
    node: NodeOverview,
    exceptions: &[LedgerException],
    is_chosen: bool,
) -> ParkedSection {
    let own = |kind: &'static str| {
        exceptions
            .iter()
            .filter(|exception| exception.node == node.name)
            .filter(move |exception| exception.kind == kind)
    };
    let may_have_some = is_chosen
        || own("transfer").any(|exception| exception.ended_at.is_none())
        || node.health.subscriptions.iter().any(|feed| feed.parked > 0)
        || !node.health.problems.is_empty();
    let parked = if !node.is_current() {
        Err(ctx.n(
            "The node has been silent since {n}.",
            ctx.time(&node.heard_at),
        ))
    } else if may_have_some {
        let answer = api::parked(ctx.caller(), Path(node.name.clone())).await;
        answer
            .map(|Json(all)| all)
            .map_err(|refusal| ctx.cause(&refusal.cause))
    } else {
        Ok(Vec::new())
    };
    let is_retried = |exception: &&LedgerException| {
        exception.handling == "retrying"
            || (exception.retried_by.is_some() && exception.ended_at.is_some())
    };
    ParkedSection {
        parked,
        retried: own("transfer").filter(is_retried).cloned().collect(),
        letters: own("letter")
            .filter(|exception| exception.ended_at.is_none())
            .cloned()
            .collect(),
        mailboxes: node
            .health
            .mailboxes
            .iter()
            .filter(|mailbox| mailbox.parked > 0)
            .cloned()
            .collect(),
        node: node.name.clone(),
    }
}

/// Translates the name of a parked job's owner, for the template.
fn job_owner(locale: Locale, owner: &str) -> String {
    match owner {
        towpath_pager::JOB_OWNER => locale.say("Pages").to_owned(),
        _ => stored_text::job_owner(locale, owner),
    }
}
