//! Asks a node what it has parked, and has it try that again.

use towpath_node::api::Answer;
use towpath_wire::{
    Name,
    command::{Command, Parked, Reply},
};

use crate::{Monitor, access_scope::AccessScope};

impl Monitor {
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
        let open = self
            .ledger
            .view(&AccessScope::Network)
            .open_exceptions(node, items.as_deref())
            .await
            .unwrap_or_default();
        let replies = self.order(node, Command::ParkedRetry { ids }, None).await?;
        if let Err(error) = self.ledger.note_retry(&open, by).await {
            tracing::warn!("the ledger has no note of a retry by {by}: {error:#}");
        }
        Ok(replies.iter().map(|reply| if let Reply::Changed(count) = reply { *count } else { 0 }).sum())
    }
}
