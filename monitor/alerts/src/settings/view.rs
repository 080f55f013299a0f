//! The settings as one [`AccessScope`] sees them. The console has no other way to read them.

use std::collections::BTreeSet;
use std::sync::Arc;

use towpath_access::AccessScope;
use towpath_config::{AlertLevel, WEB_CHANNEL};
use towpath_pager::PageRoute;
use towpath_wire::{Name, ShareId};

use super::effective::EffectiveSettings;
use super::entry::SettingEntry;
use super::kind::SettingKind;
use crate::recipients::Roster;

/// Reads the settings in one scope, without their secrets.
pub struct SettingsView<'a> {
    settings: Arc<EffectiveSettings>,
    scope: &'a AccessScope,
}

/// The names that exist in a scope, which a form can offer.
#[derive(Default)]
pub struct KnownNames {
    pub shares: BTreeSet<String>,
    /// Disks, processes, shares, subscriptions, mailboxes and expectations.
    pub subjects: BTreeSet<String>,
}

impl<'a> SettingsView<'a> {
    pub(crate) fn new(settings: Arc<EffectiveSettings>, scope: &'a AccessScope) -> Self {
        Self { settings, scope }
    }

    /// Lists the settings. `known` are the names that exist in the scope.
    ///
    /// An organisation gets its own settings, the network's rules and expectations that apply to
    /// its nodes, and only the name and kind of each channel.
    pub fn entries(&self, known: &KnownNames) -> Vec<SettingEntry> {
        let visible = self.settings.entries.iter().filter_map(|entry| {
            let mut entry = entry.without_secrets();
            match (
                self.scope.organisation_name(),
                entry.organisation.as_deref(),
            ) {
                (None, _) => {}
                (own, owner) if own == owner => {}
                (_, None) if entry.kind == SettingKind::Channel => {
                    entry.values.retain(|key, _| key == "name" || key == "kind")
                }
                (_, None) if self.applies_to_scope(&entry, known) => {}
                _ => return None,
            }
            Some(entry)
        });
        visible.collect()
    }

    fn applies_to_scope(&self, entry: &SettingEntry, known: &KnownNames) -> bool {
        let node = |key| entry.text(key).and_then(|node| node.parse::<Name>().ok());
        match (entry.kind, node("node")) {
            (SettingKind::Rule, Some(node)) => self.scope.has_node(&node),
            (SettingKind::Rule, None) => entry
                .text("subject")
                .is_none_or(|subject| known.subjects.contains(subject)),
            (SettingKind::Expect, _) => {
                let source = || Some(entry.text("share")?.parse::<ShareId>().ok()?.source);
                node("at")
                    .or_else(source)
                    .is_some_and(|node| self.scope.has_node(&node))
            }
            _ => false,
        }
    }

    /// For each level: the channels that are paged about every alert. An organisation gets an empty
    /// list, because these channels are the network's.
    pub fn notify(&self) -> Vec<Vec<String>> {
        if self.scope.organisation().is_some() {
            return Vec::new();
        }
        let levels = self.settings.monitor_config.notify.iter();
        levels
            .map(|names| names.iter().map(ToString::to_string).collect())
            .collect()
    }

    /// The routes for a test page to a contact: one for each of its channels that can reach it.
    /// Returns `None` if the scope has no such contact.
    pub fn routes_to_contact(&self, owner: Option<&str>, name: &str) -> Option<Vec<PageRoute>> {
        let owner = match self.scope.organisation_name() {
            Some(own) if owner.is_some_and(|owner| owner != own) => return None,
            own => own.or(owner),
        };
        let roster = Roster::of(&self.settings, owner);
        let contact = roster.contact(name)?;
        let mut routes = Vec::from_iter(
            AlertLevel::ALL
                .into_iter()
                .flat_map(|level| roster.contact_routes(contact, level)),
        );
        routes.retain(|route| route.channel.as_str() != WEB_CHANNEL);
        routes.sort_by_key(PageRoute::key);
        routes.dedup();
        Some(routes)
    }

    /// The routes for a test page by a channel: to its own recipients, or else to the first of the
    /// network's contacts that it can reach.
    ///
    /// Returns `None` if there is no such channel. An organisation always gets `None`, because it
    /// may page only its own contacts.
    pub fn routes_by_channel(&self, name: &str) -> Option<Vec<PageRoute>> {
        if self.scope.organisation().is_some() {
            return None;
        }
        let channel = self.settings.channel(name)?;
        let mut routes = PageRoute::to_channel_recipients(channel);
        if routes.is_empty() {
            let mut contacts = self.settings.alerting_of(None).contacts.iter();
            routes.extend(contacts.find_map(|contact| PageRoute::to_contact(channel, contact)));
        }
        Some(routes)
    }
}
