//! What the console can have a node do: verify, list and retry parked jobs, and search its log.

use std::sync::Arc;

use chrono::Utc;
use towpath_access::AccessScope;
use towpath_http::api::ApiResult;
use towpath_ledger::{Ledger, LogCursor, VerificationTask};
use towpath_node::Node;
use towpath_wire::command::{Command, CommandReply, ParkedItem};
use towpath_wire::log::{LogLine, LogSearch, Severity};
use towpath_wire::{Cause, Epoch, Name, cause};
use towpath_words::Locale;

use super::logs::{LogLinesPage, read_node_log};
use super::send::send_order;

/// Sends orders to nodes, and records them in the ledger.
pub struct OrderService {
    /// The node that the monitor runs on.
    monitor: Arc<Node>,
    ledger: Arc<Ledger>,
}

impl OrderService {
    pub fn new(monitor: Arc<Node>, ledger: Arc<Ledger>) -> Self {
        Self { monitor, ledger }
    }

    /// Has a node verify a subscription, and returns once the node has begun. The result goes into
    /// the ledger later. `subscription` names the task's subscription as the node expects it.
    pub(crate) async fn start_verification(
        &self,
        task: &VerificationTask<'_>,
        subscription: Option<String>,
        locale: Locale,
    ) -> ApiResult<()> {
        let ticket = Epoch::random().to_string();
        self.ledger
            .begin_verification(&ticket, task, Utc::now())
            .await?;
        let command = Command::Verify {
            subscription,
            repair: task.repair,
        };
        let outcome = send_order(&self.monitor, task.node, command, Some(ticket.clone())).await;
        if let Err(error) = outcome {
            self.ledger.fail_verification(&ticket, &error.why).await?;
            return Err(error.to_refusal(locale));
        }
        Ok(())
    }

    /// Lists a node's oldest parked jobs, as many as fit into one message.
    pub(crate) async fn list_parked(
        &self,
        scope: &AccessScope,
        node: &Name,
        locale: Locale,
    ) -> ApiResult<Vec<ParkedItem>> {
        let outcome = send_order(&self.monitor, node, Command::ParkedList, None).await;
        let replies = outcome.map_err(|error| error.to_refusal(locale))?;
        let hides_pages = self.hides_monitor_data(scope, node);
        let visible = replies.into_iter().filter_map(|reply| match reply {
            CommandReply::Parked(job) if hides_pages && job.owner == towpath_pager::JOB_OWNER => {
                None
            }
            CommandReply::Parked(job) => Some(job),
            _ => None,
        });
        Ok(visible.collect())
    }

    /// Has a node retry the parked jobs with these ids, or all that are in the scope. Returns how
    /// many it retries. The ledger records the name `by` as having ordered it.
    pub(crate) async fn retry_parked(
        &self,
        scope: &AccessScope,
        node: &Name,
        mut ids: Option<Vec<i64>>,
        by: &str,
        locale: Locale,
    ) -> ApiResult<u64> {
        let hides_pages = self.hides_monitor_data(scope, node);
        let mut items = None;
        if ids.is_some() || hides_pages {
            let mut selected = self.list_parked(scope, node, locale).await?;
            selected.retain(|job| ids.as_ref().is_none_or(|ids| ids.contains(&job.id)));
            if hides_pages {
                ids = Some(selected.iter().map(|job| job.id).collect());
            }
            items = Some(Vec::from_iter(selected.into_iter().map(|job| job.item)));
        }
        // The open exceptions are read before the order is sent, because the receipts that end them
        // may arrive before the node's report.
        let open_exceptions = self
            .ledger
            .view(scope)
            .parked_exception_ids(node, items.as_deref())
            .await
            .unwrap_or_default();
        let outcome = send_order(&self.monitor, node, Command::ParkedRetry { ids }, None).await;
        let replies = outcome.map_err(|error| error.to_refusal(locale))?;
        if let Err(error) = self.ledger.record_retry(&open_exceptions, by).await {
            tracing::warn!("the ledger has no note of who ordered a retry: {error:#}");
        }
        let counts = replies.iter().map(|reply| match reply {
            CommandReply::Changed(count) => *count,
            _ => 0,
        });
        Ok(counts.sum())
    }

    /// Searches log lines. The ledger has the warnings and errors of every node. A search for lower
    /// levels on one node goes to that node, and falls back to the ledger if that fails.
    pub async fn search_log(
        &self,
        scope: &AccessScope,
        node: Option<&Name>,
        search: &LogSearch,
        before: Option<LogCursor>,
    ) -> ApiResult<LogLinesPage> {
        let wants_lower_levels = search.level.is_none_or(|level| level < Severity::Warn);
        let mut node_log_error = None;
        if let Some(node) = node
            && wants_lower_levels
            && scope.has_node(node)
        {
            match self
                .search_node_log(scope, node, search, before.as_ref())
                .await
            {
                Ok(lines) => return Ok(LogLinesPage::new(lines, search, None)),
                Err(why) => node_log_error = Some(why),
            }
        }
        let lines = self
            .ledger
            .view(scope)
            .search_log(node, search, before)
            .await?;
        Ok(LogLinesPage::new(lines, search, node_log_error))
    }

    async fn search_node_log(
        &self,
        scope: &AccessScope,
        node: &Name,
        search: &LogSearch,
        before: Option<&LogCursor>,
    ) -> Result<Vec<LogLine>, Cause> {
        if self.hides_monitor_data(scope, node) {
            return Err(cause!(
                "log-about-all",
                "The monitor's own log is about all organisations."
            ));
        }
        let cursor_time = before.map(|cursor| cursor.at);
        let search = LogSearch {
            since: search.since.max(scope.owned_since(node)),
            until: search.until.into_iter().chain(cursor_time).min(),
            ..search.clone()
        };
        read_node_log(&self.monitor, node, search)
            .await
            .map_err(|error| error.why)
    }

    /// Whether the node's log and parked pages are outside the scope. Those of the monitor's node
    /// concern all organisations, so no single organisation may see them.
    fn hides_monitor_data(&self, scope: &AccessScope, node: &Name) -> bool {
        scope.organisation().is_some() && *node == self.monitor.name
    }
}
