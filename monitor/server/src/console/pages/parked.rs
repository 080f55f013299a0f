//! The page of what nodes have parked, with what is being retried and the letters in ERR.

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use chrono::{TimeDelta, Utc};
use futures_util::{StreamExt, stream};
use towpath_node::api::{Answer, Query};
use towpath_wire::{command::Parked, status::MailboxStatus};

use super::{show, view::View};
use crate::{
    console::api::{
        exceptions,
        nodes::{self, Node, OfNode},
        parked as api,
    },
    ledger::{Exception, ExceptionSearch},
};

/// The rows of each of a node's lists.
const MAX_ROWS: usize = 200;
/// The exceptions that are read for all nodes together.
const MAX_EXCEPTIONS: u32 = 5000;
/// The outcome of a retry is shown for so long.
const OUTCOME_FOR: TimeDelta = TimeDelta::minutes(10);
const ASKED_AT_ONCE: usize = 50;

#[derive(Template)]
#[template(path = "parked.html")]
struct Page<'a> {
    v: &'a View,
    q: OfNode,
    sections: Vec<Section>,
}

/// What one node has that needs attention.
struct Section {
    node: String,
    /// Or why the node cannot say.
    parked: Result<Vec<Parked>, String>,
    /// What is tried again, and what an operator's retry has just ended.
    retried: Vec<Exception>,
    letters: Vec<Exception>,
    /// Those with files in ERR.
    mailboxes: Vec<MailboxStatus>,
}

impl Section {
    fn is_empty(&self) -> bool {
        self.parked.as_ref().is_ok_and(Vec::is_empty)
            && self.retried.is_empty()
            && self.letters.is_empty()
            && self.mailboxes.is_empty()
    }
}

pub(super) async fn parked(v: View, asked: Answer<Query<OfNode>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(mut nodes) = nodes::list(v.caller()).await;
        nodes.retain(|node| q.node.is_empty() || node.name == q.node);
        let search = ExceptionSearch {
            node: q.node.parse().ok(),
            since: Some(Utc::now() - OUTCOME_FOR),
            ..Default::default()
        };
        // The nodes can be asked, and their items retried, while the ledger's database is away.
        let exceptions = exceptions::find(&v.caller(), &search, MAX_EXCEPTIONS)
            .await
            .unwrap_or_default();

        let sections = Vec::from_iter(
            nodes
                .into_iter()
                .map(|node| section(&v, node, &exceptions, !q.node.is_empty())),
        );
        let mut sections: Vec<Section> = stream::iter(sections)
            .buffered(ASKED_AT_ONCE)
            .collect()
            .await;
        sections.retain(|section| !section.is_empty());
        Ok(Page { v: &v, q, sections })
    })
    .await
}

/// A node that is not `chosen` is asked only if its health or the ledger tells of a failure.
async fn section(v: &View, node: Node, exceptions: &[Exception], is_chosen: bool) -> Section {
    let own = |kind: &'static str| {
        exceptions
            .iter()
            .filter(|one| one.node == node.name)
            .filter(move |one| one.kind == kind)
    };
    let may_have_some = is_chosen
        || own("transfer").any(|one| one.ended_at.is_none())
        || node.health.subscriptions.iter().any(|one| one.parked > 0)
        || !node.health.problems.is_empty();
    let parked = if !node.is_current() {
        Err(v.n(
            "The node has been silent since {n}.",
            v.time(&node.heard_at),
        ))
    } else if may_have_some {
        let answer = api::parked(v.caller(), Path(node.name.clone())).await;
        answer
            .map(|Json(all)| all)
            .map_err(|refusal| v.cause(&refusal.why))
    } else {
        Ok(Vec::new())
    };
    let is_retried = |one: &&Exception| {
        one.handling == "retrying" || (one.retried_by.is_some() && one.ended_at.is_some())
    };
    Section {
        parked,
        retried: own("transfer").filter(is_retried).cloned().collect(),
        letters: own("letter")
            .filter(|one| one.ended_at.is_none())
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
