//! Who is to hear of an alert.

use std::collections::BTreeMap;

use towpath_config::{Alerting, ChannelName, Contact, Escalation, Level, Metric, WEB};
use towpath_pager::Route;

use super::{Alert, Time, settings::EffectiveSettings};

/// By the id of their route. The number is how many steps of escalation have reached them.
pub(super) type Audience = BTreeMap<String, (Route, usize)>;

/// The network's people hear of every node, and an organisation's of its own nodes alone.
pub(super) fn of(alert: &Alert, setup: &EffectiveSettings, now: Time) -> Audience {
    let mut audience = Audience::new();
    let concerns = |contact: &Contact| concerns(contact, alert);
    let is_due = |step: &&Escalation| {
        let waited = (now - alert.waiting_since[step.level as usize])
            .to_std()
            .unwrap_or_default();
        alert.acknowledged_by.is_none() && alert.level >= step.level && waited >= step.after
    };
    let owners = setup
        .owners
        .get(&alert.key.node)
        .map(|owner| Roster::of(setup, Some(owner)));
    for roster in [Roster::of(setup, None)].into_iter().chain(owners) {
        for route in roster.first(alert.level, concerns) {
            audience.entry(route.id()).or_insert((route, 0));
        }
        for step in roster.alerting.escalations.iter().filter(is_due) {
            for route in roster.escalated(step, alert.level, concerns) {
                audience.entry(route.id()).or_insert((route, 0)).1 += 1;
            }
        }
    }
    audience
}

fn concerns(contact: &Contact, alert: &Alert) -> bool {
    let (node, metric) = (&alert.key.node, alert.key.metric);
    let is_transfer = matches!(metric, Metric::FailedTransfers | Metric::ParkedTransfers);
    let of_share = |pattern: &towpath_wire::SharePattern| {
        alert
            .share
            .as_ref()
            .is_some_and(|share| pattern.matches(share))
            || (metric == Metric::MissedProbes && pattern.source.as_ref() == Some(node))
    };
    (contact.nodes.is_empty() && contact.shares.is_empty())
        || contact.nodes.contains(node)
        || (is_transfer
            && alert
                .source()
                .is_some_and(|sender| contact.nodes.contains(sender)))
        || contact.shares.iter().any(of_share)
}

/// The contacts and escalation of one organisation, or the network's own. Only the network pages a channel's own
/// recipients.
#[derive(Clone, Copy)]
pub(super) struct Roster<'a> {
    pub(super) setup: &'a EffectiveSettings,
    pub(super) organisation: Option<&'a str>,
    pub(super) alerting: &'a Alerting,
}

impl<'a> Roster<'a> {
    pub(super) fn of(setup: &'a EffectiveSettings, organisation: Option<&'a str>) -> Self {
        Self {
            setup,
            organisation,
            alerting: setup.alerting_of(organisation),
        }
    }

    pub(super) fn contact(&self, name: &str) -> Option<&'a Contact> {
        self.alerting
            .contacts
            .iter()
            .find(|contact| contact.name == name)
    }

    /// Those who are told at once.
    pub(super) fn first(&self, level: Level, concerns: impl Fn(&Contact) -> bool) -> Vec<Route> {
        let waits = |contact: &Contact| {
            self.alerting
                .escalations
                .iter()
                .any(|step| level >= step.level && step.to.contains(&contact.name))
        };
        let contacts = self
            .alerting
            .contacts
            .iter()
            .filter(|contact| concerns(contact) && !waits(contact));
        let notified = &self.setup.settings.notify[level as usize];
        let channels = notified
            .iter()
            .flat_map(|name| self.by_channel(name.as_str()));
        contacts
            .flat_map(|contact| self.to_contact(contact, level))
            .chain(channels)
            .collect()
    }

    pub(super) fn escalated(
        &self,
        step: &Escalation,
        level: Level,
        concerns: impl Fn(&Contact) -> bool,
    ) -> Vec<Route> {
        let routes = step.to.iter().flat_map(|name| match self.contact(name) {
            Some(contact) if concerns(contact) => self.to_contact(contact, level),
            Some(_) => Vec::new(),
            None => self.by_channel(name),
        });
        routes.collect()
    }

    fn by_channel(&self, name: &str) -> Vec<Route> {
        match self.setup.channel(name) {
            _ if self.organisation.is_some() => Vec::new(),
            Some(channel) => Route::all_of(channel),
            None => Vec::from_iter(name.parse().ok().filter(|_| name == WEB).map(Route::fixed)),
        }
    }

    pub(super) fn to_contact(self, contact: &Contact, level: Level) -> Vec<Route> {
        let route = |name: &ChannelName| match self.setup.channel(name.as_str()) {
            Some(channel) => {
                let route = Route::to_contact(channel, contact)?;
                Some(Route {
                    organisation: self.organisation.map(str::to_owned),
                    ..route
                })
            }
            None => (name.as_str() == WEB).then(|| Route::fixed(name.clone())),
        };
        contact.channels[level as usize]
            .iter()
            .filter_map(route)
            .collect()
    }
}
