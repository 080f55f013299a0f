//! `[[subscribe]]`: a standing order for a share.

use std::{collections::HashSet, ffi::OsString, sync::Arc, time::Duration};

use towpath_wire::{Kind, Name, Queue, ShareId, SharePattern, cause};

use crate::{
    IntoFolder, IntoTables, Sr3Feed, TableShare, Weights,
    amount::ByteRate,
    pattern::TopicPattern,
    section::TomlSection,
    setting::{IntervalOrNever, choices},
    sr3::NoticeFormat,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Subscription {
    pub name: Option<Name>,
    pub from: SharePattern,
    /// The feed that it follows in place of a share.
    pub sr3: Option<Sr3Feed>,
    /// What the owner of a share that needs approval is told.
    pub purpose: String,
    pub into: Destination,
    pub mode: Mode,
    pub verify_every: Option<Duration>,
    /// Whether a scheduled verification mends what it finds.
    pub repair: bool,
    pub compress: bool,
    /// In bytes a second.
    pub bandwidth: Option<u64>,
    pub weights: Arc<Weights>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    Folder(Arc<IntoFolder>),
    Tables(Arc<IntoTables>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Nothing is deleted, and nothing that was taken away is put back.
    Collect,
    Mirror,
}

impl Subscription {
    /// What the command line, receipts and state know it by.
    pub fn id(&self) -> String {
        self.name
            .as_ref()
            .map_or_else(|| self.from.to_string(), Name::to_string)
    }

    pub fn kind(&self) -> Kind {
        if self.to_folder().is_some() {
            Kind::Files
        } else {
            Kind::Rows
        }
    }

    pub fn to_folder(&self) -> Option<&IntoFolder> {
        match &self.into {
            Destination::Folder(folder) => Some(folder),
            Destination::Tables(_) => None,
        }
    }

    /// The queue in which `node` gets its notices. A Sarracenia feed has another.
    pub fn queue(&self, node: &Name) -> Queue {
        let topics = self
            .to_folder()
            .map_or(&[][..], |into| &into.selector.filter().topics);
        let own = Queue::subscription(&self.from, topics, node, self.name.as_ref());
        match (
            self.to_folder().and_then(|into| into.group.as_ref()),
            self.bandwidth,
        ) {
            (Some(group), _) => Queue::group(&self.from, &group.name),
            // The broker sends this many ahead at full speed, and wants them acknowledged in time.
            (None, Some(_)) => Queue { prefetch: 2, ..own },
            (None, None) => own,
        }
    }

    /// The folder or database into which it saves one share, or all. It holds no login.
    pub fn place(&self, share: Option<&ShareId>) -> OsString {
        match (&self.into, share) {
            (Destination::Folder(into), Some(share)) => into.folder(share).into(),
            (Destination::Folder(into), None) => into.path.clone().into(),
            (Destination::Tables(into), _) => into.database.place().into(),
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
            let feed = Sr3Feed::read(section);
            return Some(Self {
                verify_every: None,
                ..Self::read_keys(section, name.map(Sr3Feed::share), Some(feed))?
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

    pub(crate) fn read_keys(
        section: &mut TomlSection,
        from: Option<SharePattern>,
        sr3: Option<Sr3Feed>,
    ) -> Option<Self> {
        let (name, has_tables) = (section.get("name"), section.has("database"));
        let mode = section.get("mode").unwrap_or(if has_tables {
            Mode::Mirror
        } else {
            Mode::Collect
        });
        let into = match has_tables {
            true => IntoTables::read(section, from.as_ref())
                .map(|into| Destination::Tables(into.into())),
            false => {
                // Sarracenia's are the feed's business.
                let topics: Option<Vec<TopicPattern>> = if sr3.is_some() {
                    None
                } else {
                    section.get("topics")
                };
                let topics = topics
                    .into_iter()
                    .flatten()
                    .map(|TopicPattern(topic)| topic)
                    .collect();
                IntoFolder::read(section, from.as_ref(), mode, topics)
                    .map(|into| Destination::Folder(into.into()))
            }
        };
        let verify_every = section.get("verify_every").map_or(
            Some(Duration::from_secs(86_400)),
            |IntervalOrNever(every)| every,
        );
        // No member of a group knows what the others have.
        let verify_every = verify_every.filter(|_| !section.has("group"));
        let (repair, compress) = (
            section.get("repair").unwrap_or(true),
            section.get("compress").unwrap_or(true),
        );
        let bandwidth = section.get("bandwidth").map(|ByteRate(rate)| rate);
        Some(Self {
            name,
            from: from?,
            sr3,
            purpose: String::new(),
            into: into?,
            mode,
            verify_every,
            repair,
            compress,
            bandwidth,
            weights: Arc::default(),
        })
    }
}

/// Notes which shares pass on the rows that which subscriptions save.
pub(crate) fn find_table_relays(
    shares: &[TableShare],
    subscriptions: &mut [(Subscription, TomlSection)],
) {
    for (subscription, _) in subscriptions {
        let Destination::Tables(into) = &mut subscription.into else {
            continue;
        };
        let database = into.database.clone();
        for share in shares
            .iter()
            .filter(|share| share.database.place() == database.place())
        {
            Arc::make_mut(into).shared_again.extend(
                share
                    .tables
                    .iter()
                    .map(|table| (share.name.clone(), table.name.clone())),
            );
        }
    }
}

pub(crate) fn check_names(subscriptions: &[(Subscription, TomlSection)]) {
    let mut ids = HashSet::new();
    for (subscription, section) in subscriptions
        .iter()
        .filter(|(subscription, _)| !ids.insert(subscription.id()))
    {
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

choices!(Mode: "collect" => Self::Collect, "mirror" => Self::Mirror);
