//! The resources that all feeds of one subscription share.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::Semaphore;
use towpath_config::SubscriptionConfig;
use towpath_node::Node;
use towpath_runtime::Scope;

use super::malformed::MalformedParking;
use crate::fetch::address_guard::GuardedClients;
use crate::fetch::rate_limiter::RateLimiter;
use crate::notices::capabilities::SourceCapabilities;
use crate::sink::database::pool::ConnectionPool;
use crate::sink::folder::neighbours::FolderWriters;

/// So many downloads may run at once, so that a few stalled producers cannot take all the slots.
const MAX_DOWNLOADS: usize = 256;

/// A feed takes from this, when it starts, what each of its parts needs.
pub(crate) struct SubscriptionContext {
    pub(crate) node: Arc<Node>,
    /// The feeds' tasks run in this scope, and stop with it.
    pub(crate) scope: Scope,
    pub(crate) settings: Arc<SubscriptionConfig>,
    /// What the source of the subscription's notices can do.
    pub(crate) source: SourceCapabilities,
    /// Files from before this time are not wanted, because of `start`.
    pub(crate) since: Option<DateTime<Utc>>,
    pub(crate) limiter: Arc<RateLimiter>,
    pub(crate) download_slots: Arc<Semaphore>,
    pub(crate) http_clients: Arc<GuardedClients>,
    /// The connections to the target database, for feeds of rows.
    pub(crate) pool: Arc<ConnectionPool>,
    pub(crate) malformed: Arc<MalformedParking>,
    /// This one is shared by all subscriptions of the node.
    pub(crate) folder_writers: Arc<FolderWriters>,
}

impl SubscriptionContext {
    /// Also starts the task of the [`MalformedParking`].
    pub(crate) fn start(
        node: &Arc<Node>,
        scope: &Scope,
        settings: &Arc<SubscriptionConfig>,
        source: SourceCapabilities,
        since: Option<DateTime<Utc>>,
        folder_writers: &Arc<FolderWriters>,
    ) -> Self {
        Self {
            node: node.clone(),
            scope: scope.clone(),
            settings: settings.clone(),
            source,
            since,
            limiter: Arc::new(RateLimiter::new(settings.bandwidth)),
            download_slots: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
            http_clients: Arc::default(),
            pool: Arc::default(),
            malformed: MalformedParking::start(&node.store, settings.clone(), scope),
            folder_writers: folder_writers.clone(),
        }
    }
}
