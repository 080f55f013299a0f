//! What a page is made of: news about alerts, and the route to one recipient.
//!
//! Pages are stored as the payloads of jobs, and webhooks receive the news as JSON. So the names of
//! these fields are part of the stored state and of the interface.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_config::{AlertLevel, ChannelConfig, ChannelName, ContactConfig, Language, Metric};
use towpath_wire::Name;

/// A message to one recipient about one or more alerts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub route: PageRoute,
    pub news: Vec<AlertUpdate>,
    /// The console's URL, with which the page's link starts.
    pub console: Option<String>,
    /// The channels that have failed to send this page, and why.
    #[serde(default)]
    pub tried: BTreeMap<ChannelName, String>,
}

/// The way to one recipient: a channel, and an address on it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PageRoute {
    pub channel: ChannelName,
    /// The address, or `None` if the channel posts to a fixed place such as a group chat.
    pub to: Option<String>,
    pub language: Option<Language>,
    /// The name of the contact, unless the recipient is one of the channel's own.
    pub contact: Option<String>,
    /// The organisation that the contact belongs to. `None` for the network's own recipients.
    #[serde(default)]
    pub organisation: Option<String>,
    /// All addresses of the contact by kind, so that a fallback channel can find its own.
    pub addresses: BTreeMap<String, String>,
}

/// One thing that has happened to one alert.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertUpdate {
    /// The alert's id. `None` for a test, and for what a node pages about by itself.
    pub alert: Option<i64>,
    pub event: AlertEvent,
    pub level: AlertLevel,
    pub metric: Option<Metric>,
    pub node: Name,
    /// What is wrong, in a few words and in the recipient's language.
    pub text: String,
    /// The cause, in the recipient's language.
    pub detail: String,
    pub at: DateTime<Utc>,
    /// With [`AlertEvent::Recovered`]: the alert closed only because it is no longer watched, so the
    /// fault may still be there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwatched: bool,
}

/// What has happened to an alert.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertEvent {
    Opened,
    /// The alert's level has risen.
    Raised,
    Reminder,
    /// Nobody has acknowledged the alert in time.
    Escalated,
    Recovered,
    Test,
}

/// See [`AlertUpdate::topic`].
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct NewsTopic<'a> {
    alert: Option<i64>,
    metric: Option<Metric>,
    text: Option<&'a str>,
}

impl PageRoute {
    /// The route of a channel that posts to a fixed place.
    pub fn fixed(channel: ChannelName) -> Self {
        Self {
            channel,
            to: None,
            language: None,
            contact: None,
            organisation: None,
            addresses: BTreeMap::new(),
        }
    }

    /// A route to each of the channel's own recipients.
    pub fn to_channel_recipients(channel: &ChannelConfig) -> Vec<Self> {
        let fixed = Self {
            language: channel.language,
            ..Self::fixed(channel.name.clone())
        };
        match channel.provider.address_kind() {
            None => vec![fixed],
            Some(_) => channel
                .to
                .iter()
                .map(|to| Self {
                    to: Some(to.clone()),
                    ..fixed.clone()
                })
                .collect(),
        }
    }

    /// The route to a contact, or `None` if the contact lacks the kind of address that the channel
    /// needs.
    pub fn to_contact(channel: &ChannelConfig, contact: &ContactConfig) -> Option<Self> {
        let addresses = contact
            .addresses
            .iter()
            .map(|(kind, address)| (kind.key().to_owned(), address.clone()));
        let route = Self {
            language: contact.language.or(channel.language),
            contact: Some(contact.name.clone()),
            addresses: addresses.collect(),
            ..Self::fixed(channel.name.clone())
        };
        route.with_channel(channel)
    }

    /// The route to the same person by `channel`, if they have an address for it.
    fn with_channel(&self, channel: &ChannelConfig) -> Option<Self> {
        let to = match channel.provider.address_kind() {
            Some(kind) => Some(self.addresses.get(kind.key())?.clone()),
            None => None,
        };
        Some(Self {
            channel: channel.name.clone(),
            to,
            ..self.clone()
        })
    }

    /// The route to the same person by `fallback`, or else the routes to that channel's own
    /// recipients.
    pub(crate) fn by_fallback(
        &self,
        failed: &ChannelConfig,
        fallback: &ChannelConfig,
    ) -> Vec<Self> {
        let mut known = self.clone();
        // A recipient who is not a contact has only the failed channel's address. That is used if
        // the fallback has no recipients of its own.
        if self.contact.is_none()
            && fallback.to.is_empty()
            && let Some(kind) = failed.provider.address_kind()
            && let Some(to) = &self.to
        {
            known.addresses.insert(kind.key().to_owned(), to.clone());
        }
        match known.with_channel(fallback) {
            Some(route) => vec![route],
            None => Self::to_channel_recipients(fallback),
        }
    }

    /// Identifies the recipient. Only pages whose routes have the same id are merged.
    ///
    /// Contacts who share a chat have different ids, since a fallback reaches each at their own
    /// address. So do organisations, since each reads the pages that went to its contacts.
    pub fn id(&self) -> String {
        let id = match (&self.to, &self.contact) {
            (None, Some(contact)) => format!("{} for {contact}", self.channel),
            _ => self.key(),
        };
        match &self.organisation {
            Some(organisation) => format!("{id}, {organisation}"),
            None => id,
        }
    }

    /// Identifies the destination: routes with the same key end at the same phone or in the same
    /// chat.
    pub fn key(&self) -> String {
        let to = self.to.as_deref().unwrap_or_default();
        format!("{} {to}", self.channel).trim_end().to_owned()
    }
}

impl AlertUpdate {
    /// Identifies this news for all recipients who read `language`. The id is stored, and holds the
    /// `Debug` spelling of the event.
    pub(crate) fn id(&self, language: Language) -> String {
        format!(
            "{} {:?} {} {language}",
            self.alert.unwrap_or(0),
            self.event,
            self.at.timestamp_millis()
        )
    }

    /// What the news is about. Later news with the same topic replaces this. News of a withdrawn
    /// share has no alert, so only its text says which share it is.
    pub(crate) fn topic(&self) -> NewsTopic<'_> {
        let is_withdrawal = (self.alert, self.metric) == (None, Some(Metric::SubscriptionEnded));
        NewsTopic {
            alert: self.alert,
            metric: self.metric,
            text: is_withdrawal.then_some(&self.text),
        }
    }

    pub(crate) fn is_bad(&self) -> bool {
        !matches!(self.event, AlertEvent::Recovered | AlertEvent::Test)
    }
}

impl Page {
    /// A page without a link to the console.
    pub fn new(route: PageRoute, news: Vec<AlertUpdate>) -> Self {
        Self {
            route,
            news,
            console: None,
            tried: BTreeMap::new(),
        }
    }

    /// The highest level among the bad news, or `None` if all news is good.
    pub(crate) fn level(&self) -> Option<AlertLevel> {
        self.news
            .iter()
            .filter(|news| news.is_bad())
            .map(|news| news.level)
            .max()
    }

    /// Describes the page in the log and in `towpath parked list`.
    pub(crate) fn label(&self) -> String {
        let first = self
            .news
            .first()
            .map(|news| format!("{}: {:.100}", news.node, news.text));
        format!("{} about {}", self.route.key(), first.unwrap_or_default())
    }
}
