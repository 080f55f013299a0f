//! What a source of notices can do. Code that would differ by source asks this instead.

use towpath_config::BrokerConfig;
use towpath_store::StoreQuery;
use towpath_wire::Cause;

#[derive(Clone)]
pub(crate) struct SourceCapabilities {
    pub(crate) order: NoticeOrder,
    /// Why the source has no listing of its files, as `towpath verify` explains it.
    pub(crate) why_no_listing: Option<Cause>,
    /// The producer is a Towpath node. Its notices and heads come through the subscription's queue,
    /// and state each file's hash. It also serves content over the broker, and as deltas.
    pub(crate) is_towpath: bool,
    /// The broker of the notices, unless that is the node's own. Allowed hosts depend on it.
    pub(crate) external_broker: Option<BrokerConfig>,
    /// A download is tried at least this often, even if its server says that the file is missing.
    pub(crate) min_download_tries: u32,
    /// For a source with a table of its own: the daily query that trims it, given the feed's id.
    pub(crate) trim_history: Option<fn(i64) -> StoreQuery>,
}

/// How it is known which of two changes of one path is the later.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NoticeOrder {
    /// The producer numbers its changes, and the planner compares the numbers.
    Sequence,
    /// Notices state only when they were published. The source leaves out those that a later one
    /// has overtaken, and numbers the others as they arrive.
    PublishTime,
}

impl SourceCapabilities {
    /// Whether the feed can catch up from a listing, and be verified against it. Without one, what
    /// was announced once is never announced again, and a removal may not be announced at all.
    pub(crate) fn has_listing(&self) -> bool {
        self.why_no_listing.is_none()
    }
}
