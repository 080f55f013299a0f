//! Reads a node's own log through orders, and makes pages of log lines.

use serde::Serialize;
use towpath_ledger::LogCursor;
use towpath_node::Node;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::log::{LogLine, LogSearch};
use towpath_wire::{Cause, Name};
use utoipa::ToSchema;

use super::send::{OrderError, send_order};

/// One page of the log lines that match a search.
#[derive(Serialize, ToSchema)]
#[schema(as = FoundLines)]
pub struct LogLinesPage {
    /// The lines, newest first.
    #[schema(value_type = Vec<Object>)]
    pub lines: Vec<LogLine>,
    /// Why the node's own log could not be read. In that case, `lines` has only its warnings and
    /// errors.
    #[schema(value_type = Option<String>)]
    #[serde(rename = "unasked")]
    pub node_log_error: Option<Cause>,
    /// Set if there may be older lines. To get them, repeat the request with this as `before`.
    pub(crate) before: Option<String>,
}

impl LogLinesPage {
    pub(super) fn new(
        lines: Vec<LogLine>,
        search: &LogSearch,
        node_log_error: Option<Cause>,
    ) -> Self {
        let is_full = lines.len() >= search.limit as usize;
        let before = lines.last().filter(|_| is_full).map(|last| {
            let cursor = LogCursor {
                at: last.at,
                node: last.node.clone(),
            };
            cursor.to_string()
        });
        Self {
            lines,
            node_log_error,
            before,
        }
    }
}

/// Searches a node's own log, newest line first. One report holds only as many lines as fit into a
/// message, so this may take several orders.
pub(super) async fn read_node_log(
    monitor: &Node,
    node: &Name,
    mut search: LogSearch,
) -> Result<Vec<LogLine>, OrderError> {
    let mut lines = Vec::new();
    loop {
        let command = Command::Logs {
            node: None,
            all: false,
            search: search.clone(),
        };
        let replies = send_order(monitor, node, command, None).await?;
        let is_complete = replies.last() == Some(&CommandReply::Done);
        let count_before = lines.len();
        for reply in replies {
            if let CommandReply::LogLine(line) = reply {
                lines.push(line);
            }
        }
        let received = lines.len() - count_before;
        search.limit = search.limit.saturating_sub(received as u32);
        search.until = lines.last().map(|line| line.at);
        if is_complete || search.limit == 0 || received == 0 {
            return Ok(lines);
        }
    }
}
