//! A page: some news, and the way to one recipient.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_config::{Channel, ChannelName, Contact, Language, Level, Metric};
use towpath_wire::Name;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub route: Route,
    pub news: Vec<News>,
    /// What links start with.
    pub console: Option<String>,
    /// The channels that have failed it, and why.
    #[serde(default)]
    pub tried: BTreeMap<ChannelName, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub channel: ChannelName,
    /// `None` if the channel posts to a fixed place.
    pub to: Option<String>,
    pub language: Option<Language>,
    pub contact: Option<String>,
    /// The organisation that the contact belongs to. `None` for the network's own recipients.
    #[serde(default)]
    pub organisation: Option<String>,
    /// All the contact's addresses, for a fallback.
    pub addresses: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct News {
    pub alert: Option<i64>,
    pub event: Event,
    pub level: Level,
    pub metric: Option<Metric>,
    pub node: Name,
    /// What is wrong, in a few words and in the recipient's language.
    pub text: String,
    /// The cause, in the recipient's language.
    pub detail: String,
    pub at: DateTime<Utc>,
    /// With [`Event::Recovered`]: the alert has closed because it is no longer watched, and the fault may last.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwatched: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Opened,
    Raised,
    Reminder,
    /// Nobody has acknowledged it.
    Escalated,
    Recovered,
    Test,
}

impl Route {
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

    /// To each of the channel's own recipients.
    pub fn all_of(channel: &Channel) -> Vec<Self> {
        let fixed = Self {
            language: channel.language,
            ..Self::fixed(channel.name.clone())
        };
        match channel.provider.address() {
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

    /// `None` if the contact lacks the address that the channel needs.
    pub fn to_contact(channel: &Channel, contact: &Contact) -> Option<Self> {
        let addresses = contact
            .addresses
            .iter()
            .map(|(kind, address)| (kind.key().to_owned(), address.clone()));
        let (language, name) = (
            contact.language.or(channel.language),
            Some(contact.name.clone()),
        );
        Self {
            language,
            contact: name,
            addresses: addresses.collect(),
            ..Self::fixed(channel.name.clone())
        }
        .by(channel)
    }

    fn by(&self, channel: &Channel) -> Option<Self> {
        let to = match channel.provider.address() {
            Some(kind) => Some(self.addresses.get(kind.key())?.clone()),
            None => None,
        };
        Some(Self {
            channel: channel.name.clone(),
            to,
            ..self.clone()
        })
    }

    /// The same person by another channel, or else that channel's own recipients.
    pub(crate) fn by_fallback(&self, failed: &Channel, fallback: &Channel) -> Vec<Self> {
        let mut known = self.clone();
        if self.contact.is_none() && fallback.to.is_empty() {
            known.addresses.extend(
                failed
                    .provider
                    .address()
                    .map(|kind| kind.key().to_owned())
                    .zip(self.to.clone()),
            );
        }
        known
            .by(fallback)
            .map_or_else(|| Self::all_of(fallback), |route| vec![route])
    }

    /// Contacts who share a chat are told apart, since a fallback reaches each by their own address.
    /// So are organisations, since each reads the pages that went to its contacts.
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

    /// Two routes with the same end at the same phone, or in the same chat.
    pub fn key(&self) -> String {
        format!(
            "{} {}",
            self.channel,
            self.to.as_deref().unwrap_or_default()
        )
        .trim_end()
        .to_owned()
    }
}

impl News {
    /// The same for every recipient who reads this language.
    pub(crate) fn id(&self, language: Language) -> String {
        format!(
            "{} {:?} {} {language}",
            self.alert.unwrap_or(0),
            self.event,
            self.at.timestamp_millis()
        )
    }

    /// Later news about the same makes this stale. Of a withdrawn share, only the text says which it is.
    pub(crate) fn topic(&self) -> (Option<i64>, Option<Metric>, Option<&str>) {
        let is_withdrawal = (self.alert, self.metric) == (None, Some(Metric::SubscriptionEnded));
        (self.alert, self.metric, is_withdrawal.then_some(&self.text))
    }

    pub(crate) fn is_bad(&self) -> bool {
        !matches!(self.event, Event::Recovered | Event::Test)
    }
}

impl Page {
    /// The highest among the bad news.
    pub(crate) fn level(&self) -> Option<Level> {
        self.news
            .iter()
            .filter(|news| news.is_bad())
            .map(|news| news.level)
            .max()
    }

    pub(crate) fn label(&self) -> String {
        let first = self
            .news
            .first()
            .map(|news| format!("{}: {:.100}", news.node, news.text));
        format!("{} about {}", self.route.key(), first.unwrap_or_default())
    }
}
