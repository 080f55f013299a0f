//! Searches the ledger's log lines, or a node's own log.

use serde::Serialize;
use towpath_node::api::Answer;
use towpath_wire::{
    Cause, Name, cause,
    command::{Command, Reply},
    log::{LogLine, LogSearch, Severity},
};
use utoipa::ToSchema;

use super::OrderError;
use crate::{Monitor, access_scope::AccessScope, ledger::LogCursor};

#[derive(Serialize, ToSchema)]
pub(crate) struct FoundLines {
    /// Newest first.
    #[schema(value_type = Vec<Object>)]
    pub(crate) lines: Vec<LogLine>,
    /// Why the node itself could not be asked. Only its warnings and errors are here then.
    #[schema(value_type = Option<String>)]
    pub(crate) unasked: Option<Cause>,
    /// There may be older ones. Ask again with this as `before`.
    pub(crate) before: Option<String>,
}

impl FoundLines {
    fn page(lines: Vec<LogLine>, search: &LogSearch, unasked: Option<Cause>) -> Self {
        let last = lines
            .last()
            .filter(|_| lines.len() >= search.limit as usize);
        let before = last.map(|last| {
            LogCursor {
                at: last.at,
                node: last.node.clone(),
            }
            .to_string()
        });
        Self {
            lines,
            unasked,
            before,
        }
    }
}

impl Monitor {
    /// The ledger has every node's warnings and errors. For lower levels, the one node is asked.
    pub(crate) async fn search_log(
        &self,
        scope: &AccessScope,
        node: Option<&Name>,
        search: &LogSearch,
        before: Option<LogCursor>,
    ) -> Answer<FoundLines> {
        let mut unasked = None;
        let in_scope = node.filter(|node| scope.has_node(node));
        if let Some(node) =
            in_scope.filter(|_| search.level.is_none_or(|level| level < Severity::Warn))
        {
            let until = search
                .until
                .into_iter()
                .chain(before.as_ref().map(|last| last.at))
                .min();
            if *node == self.node.name && scope.organisation().is_some() {
                unasked = Some(cause!(
                    "log-about-all",
                    "The monitor's own log is about all organisations."
                ));
            } else {
                match self
                    .ask_for_log(
                        node,
                        LogSearch {
                            since: search.since.max(scope.has_node_since(node)),
                            until,
                            ..search.clone()
                        },
                    )
                    .await
                {
                    Ok(lines) => return Ok(FoundLines::page(lines, search, None)),
                    Err(unmet) => unasked = Some(unmet.why),
                }
            }
        }
        Ok(FoundLines::page(
            self.ledger.view(scope).log(node, search, before).await?,
            search,
            unasked,
        ))
    }

    async fn ask_for_log(
        &self,
        node: &Name,
        mut search: LogSearch,
    ) -> Result<Vec<LogLine>, OrderError> {
        let mut lines = Vec::new();
        loop {
            let replies = self
                .order(
                    node,
                    Command::Logs {
                        node: None,
                        all: false,
                        search: search.clone(),
                    },
                    None,
                )
                .await?;
            let (is_whole, before) = (replies.last() == Some(&Reply::Done), lines.len());
            lines.extend(replies.into_iter().filter_map(|reply| {
                if let Reply::Line(line) = reply {
                    Some(line)
                } else {
                    None
                }
            }));
            search.limit = search.limit.saturating_sub((lines.len() - before) as u32);
            search.until = lines.last().map(|line| line.at);
            if is_whole || search.limit == 0 || lines.len() == before {
                return Ok(lines);
            }
        }
    }
}
