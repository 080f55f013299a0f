//! `[[subscribe]]`: the keys that every subscription has, whatever its destination.

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use towpath_wire::{Name, Queue, ShareId, ShareKind, SharePattern, cause};

use super::{FolderDestinationConfig, GroupConfig, SubscriptionMode, TableDestinationConfig};
use crate::reader::TomlSection;
use crate::sr3::NoticeFormat;
use crate::value::amount::ByteRate;
use crate::value::duration::IntervalOrNever;
use crate::value::topic::TopicPattern;
use crate::{PriorityConfig, Sr3FeedConfig};

/// The settings of one subscription.
#[derive(Debug, Clone, PartialEq)]
pub struct SubscriptionConfig {
    pub name: Option<Name>,
    pub from: SharePattern,
    /// The Sarracenia feed that is followed instead of a share.
    pub sr3: Option<Sr3FeedConfig>,
    /// Why the share is wanted. The owner of a share that needs approval sees this.
    pub purpose: String,
    pub destination: DestinationConfig,
    pub mode: SubscriptionMode,
    /// The interval between scheduled verifications. `None` is never.
    pub verify_every: Option<Duration>,
    /// Whether a scheduled verification fixes what it finds.
    pub repair: bool,
    pub compress: bool,
    /// The limit for downloads, in bytes a second.
    pub bandwidth: Option<u64>,
    pub weights: Arc<PriorityConfig>,
}

/// Where a subscription saves what it receives.
#[derive(Debug, Clone, PartialEq)]
pub enum DestinationConfig {
    Folder(Arc<FolderDestinationConfig>),
    Tables(Arc<TableDestinationConfig>),
}

impl SubscriptionConfig {
    /// The id by which the command line, receipts and the state know the subscription: its `name`,
    /// or else its `from`.
    pub fn id(&self) -> String {
        self.name
            .as_ref()
            .map_or_else(|| self.from.to_string(), Name::to_string)
    }

    pub fn kind(&self) -> ShareKind {
        if self.folder_destination().is_some() {
            ShareKind::Files
        } else {
            ShareKind::Rows
        }
    }

    pub fn folder_destination(&self) -> Option<&FolderDestinationConfig> {
        match &self.destination {
            DestinationConfig::Folder(folder) => Some(folder),
            DestinationConfig::Tables(_) => None,
        }
    }

    /// Returns the queue in which `node` gets the subscription's notices. This does not apply to a
    /// Sarracenia feed.
    pub fn queue(&self, node: &Name) -> Queue {
        if let Some(group) = self.group() {
            return Queue::group(&self.from, &group.name);
        }
        let topics = self
            .folder_destination()
            .map_or(&[][..], |folder| &folder.selector.filter().topics);
        let mut queue = Queue::subscription(&self.from, topics, node, self.name.as_ref());
        if self.bandwidth.is_some() {
            // The broker sends prefetched messages at full speed, whatever the limit, and expects
            // them to be acknowledged in time.
            queue.prefetch = 2;
        }
        queue
    }

    /// The group that the subscription is a member of, if any.
    pub(crate) fn group(&self) -> Option<&GroupConfig> {
        self.folder_destination()?.group.as_ref()
    }

    /// Returns the folder or database into which one share is saved, or without a share all of
    /// them. It holds no login.
    pub fn location(&self, share: Option<&ShareId>) -> OsString {
        match (&self.destination, share) {
            (DestinationConfig::Folder(into), Some(share)) => into.folder(share).into(),
            (DestinationConfig::Folder(into), None) => into.path.clone().into(),
            (DestinationConfig::Tables(into), _) => into.database.location().into(),
        }
    }

    pub(crate) fn read(section: &mut TomlSection) -> Option<Self> {
        if section.get("format") == Some(NoticeFormat::Sr3) {
            let name = section.require(
                "name",
                cause!(
                    "config-give-feed-name",
                    "name the feed, as in name = \"radar\""
                ),
            );
            let feed = Sr3FeedConfig::read(section);
            return Some(Self {
                verify_every: None,
                ..Self::read_keys(section, name.map(Sr3FeedConfig::share), Some(feed))?
            });
        }
        let from = section.require(
            "from",
            cause!(
                "config-give-from",
                "name the share, as in from = \"centre.grid\""
            ),
        );
        let purpose: String = section.get("purpose").unwrap_or_default();
        if purpose.chars().count() > 1000 {
            section.reject(
                "purpose",
                cause!("config-purpose-too-long", "the limit is 1,000 characters"),
            );
        }
        Some(Self {
            purpose,
            ..Self::read_keys(section, from, None)?
        })
    }

    /// Reads the keys that subscriptions, Sarracenia feeds and offers have in common. `from` is
    /// `None` if it had a mistake.
    pub(crate) fn read_keys(
        section: &mut TomlSection,
        from: Option<SharePattern>,
        sr3: Option<Sr3FeedConfig>,
    ) -> Option<Self> {
        let name = section.get("name");
        let has_tables = section.has("database");
        let default_mode = if has_tables {
            SubscriptionMode::Mirror
        } else {
            SubscriptionMode::Collect
        };
        let mode = section.get("mode").unwrap_or(default_mode);
        let into = if has_tables {
            TableDestinationConfig::read(section, from.as_ref())
                .map(|tables| DestinationConfig::Tables(tables.into()))
        } else {
            // A Sarracenia feed has read `topics` itself, as patterns for whole routing keys.
            let topics: Vec<TopicPattern> = match sr3 {
                Some(_) => Vec::new(),
                None => section.get("topics").unwrap_or_default(),
            };
            let topics = topics
                .into_iter()
                .map(|TopicPattern(topic)| topic)
                .collect();
            FolderDestinationConfig::read(section, from.as_ref(), mode, topics)
                .map(|folder| DestinationConfig::Folder(folder.into()))
        };
        let verify_every = section.get("verify_every").map_or(
            Some(Duration::from_secs(86_400)),
            |IntervalOrNever(every)| every,
        );
        // A member of a group cannot verify on a schedule: it does not know what the others have.
        let verify_every = verify_every.filter(|_| !section.has("group"));
        let repair = section.get("repair").unwrap_or(true);
        let compress = section.get("compress").unwrap_or(true);
        let bandwidth = section.get("bandwidth").map(|ByteRate(rate)| rate);
        Some(Self {
            name,
            from: from?,
            sr3,
            purpose: String::new(),
            destination: into?,
            mode,
            verify_every,
            repair,
            compress,
            bandwidth,
            weights: Arc::default(),
        })
    }
}

/// Rejects a subscription that has the same id as an earlier one.
pub(crate) fn check_distinct_subscriptions(subscriptions: &[(SubscriptionConfig, TomlSection)]) {
    let mut ids = HashSet::new();
    for (subscription, section) in subscriptions {
        let is_new = ids.insert(subscription.id());
        if is_new {
            continue;
        }
        match &subscription.name {
            Some(name) => section.reject(
                "name",
                cause!(
                    "config-subscription-twice",
                    "an earlier subscription is named {name} too; rename one",
                    name
                ),
            ),
            None => section.reject(
                "from",
                cause!(
                    "config-subscription-needs-name",
                    "an earlier subscription follows the same; give this one a `name`"
                ),
            ),
        }
    }
}
