//! `[[monitor.contact]]` and `[[monitor.escalation]]`: who is paged, and when.

use std::collections::BTreeMap;
use std::time::Duration;

use towpath_wire::{Name, SharePattern, cause};

use super::AlertLevel;
use super::display_name::read_display_name;
use super::level::read_channels_by_level;
use crate::reader::TomlSection;
use crate::value::duration::Interval;
use crate::{AddressKind, ChannelName, Language};

/// A person or a desk that is paged.
#[derive(Debug, Clone, PartialEq)]
pub struct ContactConfig {
    pub name: String,
    pub addresses: BTreeMap<AddressKind, String>,
    pub language: Option<Language>,
    /// The nodes whose alerts the contact gets. With neither nodes nor shares, the contact gets all
    /// alerts.
    pub nodes: Vec<Name>,
    pub shares: Vec<SharePattern>,
    /// The channels that reach the contact, indexed by level.
    pub channels: [Vec<ChannelName>; 3],
}

/// Says who is paged once an alert has gone unacknowledged for the time `after`.
#[derive(Debug, Clone, PartialEq)]
pub struct EscalationConfig {
    pub after: Duration,
    /// The lowest level of alert that escalates.
    pub level: AlertLevel,
    /// Names of channels and contacts. A contact that an escalation names is not paged any sooner.
    pub to: Vec<String>,
}

impl ContactConfig {
    pub(super) fn read(section: &mut TomlSection) -> Option<Self> {
        let name = read_display_name(
            section,
            cause!(
                "config-give-contact-name",
                "name the person or the desk, as in name = \"harbour office\""
            ),
        );
        let mut addresses = BTreeMap::new();
        for kind in AddressKind::ALL {
            if let Some(written) = section.get::<String>(kind.key())
                && let Some(address) = section.accept(kind.key(), kind.normalize(&written))
            {
                addresses.insert(kind, address);
            }
        }
        let nodes = section.get("nodes").unwrap_or_default();
        let shares = section.get("shares").unwrap_or_default();
        let language = section.get("language");
        let channels = read_channels_by_level(section, &[]);
        Some(Self {
            name: name?,
            addresses,
            language,
            nodes,
            shares,
            channels,
        })
    }
}

impl EscalationConfig {
    /// Two escalations with the same id are duplicates.
    pub fn id(&self) -> String {
        format!("{} {}", self.level, humantime::format_duration(self.after))
    }

    pub(super) fn read(section: &mut TomlSection) -> Option<Self> {
        let after = section.require(
            "after",
            cause!(
                "config-give-after",
                "say how long to wait, as in after = \"15m\""
            ),
        );
        let level = section.get("level").unwrap_or(AlertLevel::Major);
        let to = section.require(
            "to",
            cause!(
                "config-give-to",
                "name contacts or channels, as in to = [\"chief\"]"
            ),
        )?;
        after.map(|Interval(after)| Self { after, level, to })
    }
}
