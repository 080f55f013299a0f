//! `[[channel]]`: a way to page people.
//!
//! This file has the keys that all channels share, and `provider` those of each `kind`.

mod address;
mod name;
mod provider;
mod quota;

use std::time::Duration;

pub use address::AddressKind;
pub use name::{ChannelName, WEB_CHANNEL};
use provider::ProviderKind;
pub use provider::{PagePart, PageTemplate, ProviderConfig};
pub use quota::PageQuota;
use towpath_wire::cause;

use crate::Language;
use crate::reader::{BoundedNumber, TomlSection, reject_duplicates};
use crate::value::duration::Interval;

/// The settings of one channel.
#[derive(Debug, Clone, PartialEq)]
pub struct ChannelConfig {
    pub name: ChannelName,
    pub provider: ProviderConfig,
    /// The recipients of a page that is not meant for a particular contact.
    pub to: Vec<String>,
    pub language: Option<Language>,
    /// Replaces the provider's default limit on the number of pages.
    pub rate: Option<PageQuota>,
    /// Replaces the provider's default limit on the size of a page.
    pub size: Option<usize>,
    /// The channel that gets the pages which this one cannot deliver.
    pub fallback: Option<ChannelName>,
    /// How long one attempt may take, and how long a page may keep failing before it goes to the
    /// fallback.
    pub timeout: Duration,
}

impl ChannelConfig {
    /// Whether a page arrives anywhere without a contact: the channel has a `to`, or posts to a
    /// fixed place.
    pub fn has_recipients(&self) -> bool {
        self.provider.address_kind().is_none() || !self.to.is_empty()
    }

    pub(crate) fn read(section: &mut TomlSection) -> Option<Self> {
        let name: Option<ChannelName> = section.require(
            "name",
            cause!(
                "config-give-channel-name",
                "name the channel, as in name = \"duty\""
            ),
        );
        if name
            .as_ref()
            .is_some_and(|name| name.as_str().eq_ignore_ascii_case(WEB_CHANNEL))
        {
            section.reject(
                "name",
                cause!(
                    "config-channel-named-web",
                    "web is the console, which every monitor has; choose another name"
                ),
            );
        }
        let choices = ProviderConfig::KINDS.join(", ");
        let advice = cause!("config-choose", "choose one of {choices}", choices);
        let Some(ProviderKind(read_provider)) = section.require("kind", advice) else {
            section.ignore_remaining_keys();
            return None;
        };
        let provider = read_provider(section);
        let to: Vec<String> = section.get("to").unwrap_or_default();
        let language = section.get("language");
        let rate = section.get("rate");
        let fallback = section.get("fallback");
        let size = section
            .get("size")
            .map(|BoundedNumber::<6, 1_000_000>(size)| size as usize);
        let timeout = section.get("timeout").map(|Interval(timeout)| timeout);
        if fallback.is_some() && fallback == name {
            section.reject(
                "fallback",
                cause!(
                    "config-own-fallback",
                    "a channel cannot stand in for itself; name another"
                ),
            );
        }
        let provider = provider?;
        let check = |written: &String| match provider.address_kind() {
            Some(address) => address.normalize(written),
            None => Err(cause!(
                "config-channel-without-recipients",
                "this kind of channel posts to its `url`; remove the key"
            )),
        };
        let to = section.accept("to", to.iter().map(check).collect::<Result<_, _>>())?;
        let default = match provider {
            // The modem's daemon looks at its outbox only twice a minute.
            ProviderConfig::Gammu { .. } => Duration::from_secs(120),
            _ => Duration::from_secs(30),
        };
        Some(Self {
            name: name?,
            provider,
            to,
            language,
            rate,
            size,
            fallback,
            timeout: timeout.unwrap_or(default),
        })
    }

    /// Reads every `[[channel]]`, and checks them against each other.
    pub(crate) fn read_all(root: &mut TomlSection) -> Vec<Self> {
        let channels = root.read_each("channel", Self::read);
        // A fallback may be a channel that had a mistake, or on a monitor one that the console
        // adds.
        let knows_all_channels = channels.len() == root.count("channel") && !root.has("monitor");
        if knows_all_channels {
            check_fallbacks(&channels);
        }
        reject_duplicates(channels, "name", |channel| channel.name.to_string())
    }
}

fn check_fallbacks(channels: &[(ChannelConfig, TomlSection)]) {
    let exists = |name: &ChannelName| channels.iter().any(|(other, _)| other.name == *name);
    for (channel, section) in channels {
        if let Some(name) = &channel.fallback
            && !exists(name)
        {
            let why = cause!(
                "config-unknown-fallback",
                "no [[channel]] is named {name}",
                name
            );
            section.reject("fallback", why);
        }
    }
}
