//! What the console has other nodes do.

use std::time::Duration;

use axum::http::StatusCode;
use chrono::Utc;
use serde::Serialize;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{
    Body, Epoch, Name,
    command::{Command, Order, Parked, Reply},
    log::{LogLine, LogSearch, Severity},
};
use utoipa::ToSchema;

use crate::Monitor;

const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Serialize, ToSchema)]
pub(crate) struct FoundLines {
    /// Newest first.
    #[schema(value_type = Vec<Object>)]
    pub(crate) lines: Vec<LogLine>,
    /// Why the node itself could not be asked. Only its warnings and errors are here then.
    pub(crate) unasked: Option<String>,
}

impl Monitor {
    async fn order(&self, node: &Name, command: Command, ticket: Option<String>) -> Answer<Vec<Reply>> {
        let failed = |why| Refusal::new(StatusCode::BAD_GATEWAY, why);
        let answer = self.node.post.ask(node, Body::Order(Order { command, ticket }), PATIENCE).await;
        let Body::Report(report) = answer.map_err(|error| failed(error.to_string()))? else {
            return Err(failed(format!("{node} gave an answer that this release cannot read")));
        };
        let replies = report.replies.into_iter().map(|reply| match reply {
            Reply::Mistaken(why) => Err(Refusal::mistaken(why)),
            Reply::Failed(why) => Err(failed(why)),
            reply => Ok(reply),
        });
        replies.collect()
    }

    /// The oldest, as many as fit into a message.
    pub(crate) async fn parked(&self, node: &Name) -> Answer<Vec<Parked>> {
        let replies = self.order(node, Command::ParkedList, None).await?.into_iter();
        Ok(replies
            .filter_map(|reply| if let Reply::Parked(parked) = reply { Some(parked) } else { None })
            .collect())
    }

    pub(crate) async fn retry(&self, node: &Name, ids: Option<Vec<i64>>, by: &str) -> Answer<u64> {
        let is_meant = |one: &Parked| ids.as_ref().is_some_and(|ids| ids.contains(&one.id));
        let items = match ids {
            Some(_) => Some(Vec::from_iter(
                self.parked(node).await?.into_iter().filter(is_meant).map(|one| one.item),
            )),
            None => None,
        };
        // Noted first, since the receipts that end these exceptions may be quicker than the answer.
        let open = self.ledger.open_exceptions(node, items.as_deref()).await.unwrap_or_default();
        let replies = self.order(node, Command::ParkedRetry { ids }, None).await?;
        if let Err(error) = self.ledger.note_retry(&open, by).await {
            tracing::warn!("the ledger has no note of a retry by {by}: {error:#}");
        }
        Ok(replies.iter().map(|reply| if let Reply::Changed(count) = reply { *count } else { 0 }).sum())
    }

    /// Returns once the node has begun. Its result goes into the ledger.
    pub(crate) async fn verify(
        &self,
        node: &Name,
        subscription: Option<String>,
        repair: bool,
        by: &str,
    ) -> Answer<()> {
        let ticket = Epoch::random().to_string();
        self.ledger
            .begin_verification(&ticket, node, subscription.as_deref(), repair, by, Utc::now())
            .await?;
        let outcome = self.order(node, Command::Verify { subscription, repair }, Some(ticket.clone())).await;
        if let Err(refusal) = &outcome {
            self.ledger.fail_verification(&ticket, &refusal.why).await?;
        }
        outcome.map(drop)
    }

    /// The ledger has every node's warnings and errors. For lower levels, the one node is asked.
    pub(crate) async fn search_log(&self, node: Option<&Name>, search: &LogSearch) -> Answer<FoundLines> {
        let mut unasked = None;
        if let Some(node) = node.filter(|_| search.level.is_none_or(|level| level < Severity::Warn)) {
            match self.ask_for_log(node, search.clone()).await {
                Ok(lines) => return Ok(FoundLines { lines, unasked }),
                Err(refusal) => unasked = Some(refusal.why),
            }
        }
        Ok(FoundLines { lines: self.ledger.log(node, search).await?, unasked })
    }

    async fn ask_for_log(&self, node: &Name, mut search: LogSearch) -> Answer<Vec<LogLine>> {
        let mut lines = Vec::new();
        loop {
            let replies = self
                .order(node, Command::Logs { node: None, all: false, search: search.clone() }, None)
                .await?;
            let (is_whole, before) = (replies.last() == Some(&Reply::Done), lines.len());
            lines.extend(
                replies
                    .into_iter()
                    .filter_map(|reply| if let Reply::Line(line) = reply { Some(line) } else { None }),
            );
            search.limit = search.limit.saturating_sub((lines.len() - before) as u32);
            search.until = lines.last().map(|line| line.at);
            if is_whole || search.limit == 0 || lines.len() == before {
                return Ok(lines);
            }
        }
    }
}
