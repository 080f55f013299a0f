//! The settings as one [`AccessScope`] sees them. The console has no other way to them.

use std::sync::Arc;

use towpath_config::{Level, WEB};
use towpath_pager::Route;
use towpath_wire::{Name, ShareId};

use super::{EffectiveSettings, Entry, Kind};
use crate::{
    Monitor,
    access_scope::AccessScope,
    alerts::{KnownNames, audience::Roster},
};

pub(crate) struct SettingsView<'a> {
    setup: Arc<EffectiveSettings>,
    scope: &'a AccessScope,
}

impl Monitor {
    pub(crate) fn settings_view<'a>(&self, scope: &'a AccessScope) -> SettingsView<'a> {
        SettingsView {
            setup: self.setup(),
            scope,
        }
    }
}

impl SettingsView<'_> {
    fn organisation(&self) -> Option<&str> {
        self.scope
            .organisation()
            .map(|organisation| organisation.name.as_str())
    }

    /// Without secrets. An organisation gets its own, and of the network's those that bear on its nodes.
    /// `known` are the names in the scope.
    pub(crate) fn entries(&self, known: &KnownNames) -> Vec<Entry> {
        let visible = self.setup.entries.iter().filter_map(|entry| {
            let mut entry = entry.without_secrets();
            match (self.organisation(), entry.organisation.as_deref()) {
                (None, _) => {}
                (own, owner) if own == owner => {}
                (_, None) if entry.kind == Kind::Channel => {
                    entry.values.retain(|key, _| key == "name" || key == "kind")
                }
                (_, None) if self.bears_on_scope(&entry, known) => {}
                _ => return None,
            }
            Some(entry)
        });
        visible.collect()
    }

    fn bears_on_scope(&self, entry: &Entry, known: &KnownNames) -> bool {
        let node = |key| entry.text(key).and_then(|node| node.parse::<Name>().ok());
        match (entry.kind, node("node")) {
            (Kind::Rule, Some(node)) => self.scope.has_node(&node),
            (Kind::Rule, None) => entry
                .text("subject")
                .is_none_or(|subject| known.subjects.contains(subject)),
            (Kind::Expect, _) => {
                let source = || Some(entry.text("share")?.parse::<ShareId>().ok()?.source);
                node("at")
                    .or_else(source)
                    .is_some_and(|node| self.scope.has_node(&node))
            }
            _ => false,
        }
    }

    /// By level: the channels that hear of every alert. They are the network's affair.
    pub(crate) fn notify(&self) -> Vec<Vec<String>> {
        let levels = self
            .setup
            .settings
            .notify
            .iter()
            .filter(|_| self.organisation().is_none());
        levels
            .map(|names| names.iter().map(ToString::to_string).collect())
            .collect()
    }

    /// One route for each of the contact's channels that reaches it. `None` if the scope has no such contact.
    pub(crate) fn routes_to_contact(&self, owner: Option<&str>, name: &str) -> Option<Vec<Route>> {
        let owner = match self.organisation() {
            Some(own) if owner.is_some_and(|owner| owner != own) => return None,
            own => own.or(owner),
        };
        let roster = Roster::of(&self.setup, owner);
        let contact = roster.contact(name)?;
        let mut routes = Vec::from_iter(
            Level::ALL
                .into_iter()
                .flat_map(|level| roster.to_contact(contact, level)),
        );
        routes.retain(|route| route.channel.as_str() != WEB);
        routes.sort_by_key(Route::key);
        routes.dedup();
        Some(routes)
    }

    /// To the channel's own recipients, or else to the first of the network's contacts that it reaches.
    /// `None` if there is no such channel, and for an organisation, which pages only its own contacts.
    pub(crate) fn routes_by_channel(&self, name: &str) -> Option<Vec<Route>> {
        let channel = self
            .setup
            .channel(name)
            .filter(|_| self.organisation().is_none())?;
        let mut routes = Route::all_of(channel);
        if routes.is_empty() {
            routes.extend(
                self.setup
                    .network
                    .contacts
                    .iter()
                    .find_map(|contact| Route::to_contact(channel, contact)),
            );
        }
        Some(routes)
    }
}
