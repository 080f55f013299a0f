//! The settings of one feed of files. They do not change while the feed runs.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use towpath_config::{FolderDestinationConfig, SubscriptionConfig, SubscriptionMode};
use towpath_wire::ShareId;

use crate::feed::context::SubscriptionContext;
use crate::notices::capabilities::SourceCapabilities;
use crate::state::feed_record::feed_name;

pub(crate) struct FileFeedSettings {
    /// What logs call the feed.
    pub(crate) name: String,
    pub(crate) share: ShareId,
    pub(crate) subscription: Arc<SubscriptionConfig>,
    pub(crate) into: Arc<FolderDestinationConfig>,
    pub(crate) source: SourceCapabilities,
    /// Files from before this time are not wanted, because of `start`.
    pub(crate) since: Option<DateTime<Utc>>,
    /// The shares of this node that pass on what the feed saves.
    pub(crate) relays: Vec<ShareId>,
}

impl FileFeedSettings {
    pub(crate) fn new(
        context: &SubscriptionContext,
        into: Arc<FolderDestinationConfig>,
        share: ShareId,
    ) -> Self {
        let relays = into.relayed_by.iter().map(|relay| ShareId {
            source: context.node.name.clone(),
            share: relay.clone(),
        });
        Self {
            name: feed_name(&context.settings.id(), &share),
            share,
            subscription: context.settings.clone(),
            source: context.source.clone(),
            since: context.since,
            relays: relays.collect(),
            into,
        }
    }

    pub(crate) fn mode(&self) -> SubscriptionMode {
        self.subscription.mode
    }

    /// Whether the feed is a mirror, and its source has a listing to compare that with.
    pub(crate) fn is_verifiable_mirror(&self) -> bool {
        self.mode() == SubscriptionMode::Mirror && self.source.has_listing()
    }

    /// Whether the feed is one member of a group, among which the producer divides the files.
    pub(crate) fn is_in_group(&self) -> bool {
        self.into.group.is_some()
    }

    /// Whether a share's `hold` waits for this feed by name. A group is waited for as a whole.
    pub(crate) fn is_collector(&self) -> bool {
        self.mode() == SubscriptionMode::Collect && !self.is_in_group()
    }
}
