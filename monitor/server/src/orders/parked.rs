//! Asks a node what it has parked, and has it try that again.

use towpath_node::api::Answer;
use towpath_wire::{
    Name,
    command::{Command, Parked, Reply},
};
use towpath_words::Voice;

use crate::{Monitor, access_scope::AccessScope};

impl Monitor {
    /// Whether the node's parked pages are outside the scope. The monitor's are about all organisations.
    fn hides_pages(&self, scope: &AccessScope, node: &Name) -> bool {
        scope.organisation().is_some() && *node == self.node.name
    }

    /// The oldest, as many as fit into a message.
    pub(crate) async fn parked(
        &self,
        scope: &AccessScope,
        node: &Name,
        voice: Voice,
    ) -> Answer<Vec<Parked>> {
        let answer = self.order(node, Command::ParkedList, None).await;
        let replies = answer.map_err(|unmet| unmet.refusal(voice))?.into_iter();
        let all = replies.filter_map(|reply| {
            if let Reply::Parked(one) = reply {
                Some(one)
            } else {
                None
            }
        });
        let hides_pages = self.hides_pages(scope, node);
        Ok(all
            .filter(|one| !(hides_pages && one.owner == towpath_pager::JOB_OWNER))
            .collect())
    }

    /// Retries these, or all that are in the scope. Returns how many that were.
    pub(crate) async fn retry(
        &self,
        scope: &AccessScope,
        node: &Name,
        mut ids: Option<Vec<i64>>,
        by: &str,
        voice: Voice,
    ) -> Answer<u64> {
        let mut items = None;
        if ids.is_some() || self.hides_pages(scope, node) {
            let mut meant = self.parked(scope, node, voice).await?;
            meant.retain(|one| ids.as_ref().is_none_or(|ids| ids.contains(&one.id)));
            if self.hides_pages(scope, node) {
                ids = Some(meant.iter().map(|one| one.id).collect());
            }
            items = Some(Vec::from_iter(meant.into_iter().map(|one| one.item)));
        }
        // Read first, since the receipts that end these exceptions may be quicker than the answer.
        let open = self
            .ledger
            .view(scope)
            .open_exceptions(node, items.as_deref())
            .await
            .unwrap_or_default();
        let answer = self.order(node, Command::ParkedRetry { ids }, None).await;
        let replies = answer.map_err(|unmet| unmet.refusal(voice))?;
        if let Err(error) = self.ledger.note_retry(&open, by).await {
            tracing::warn!("the ledger has no note of who ordered a retry: {error:#}");
        }
        Ok(replies
            .iter()
            .map(|reply| {
                if let Reply::Changed(count) = reply {
                    *count
                } else {
                    0
                }
            })
            .sum())
    }
}
