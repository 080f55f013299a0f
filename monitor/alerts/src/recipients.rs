//! Who is paged about an alert, and by which route.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use towpath_config::{
    AlertLevel, AlertingConfig, ChannelName, ContactConfig, EscalationConfig, Metric, WEB_CHANNEL,
};
use towpath_pager::PageRoute;
use towpath_wire::SharePattern;

use crate::alert::Alert;
use crate::escalation;
use crate::settings::EffectiveSettings;

/// One route on which an alert should be paged.
pub(crate) struct AlertRecipient {
    pub(crate) route: PageRoute,
    /// How many escalation steps have reached this route.
    pub(crate) escalations: usize,
}

/// Finds everybody who should know of the alert by now, by the id of the route.
///
/// The network's recipients are paged about every node. An organisation's are paged only about its
/// own nodes.
pub(crate) fn recipients_of(
    alert: &Alert,
    settings: &EffectiveSettings,
    now: DateTime<Utc>,
) -> BTreeMap<String, AlertRecipient> {
    let mut recipients = BTreeMap::new();
    let mut add = |route: PageRoute, escalations| {
        let recipient = recipients.entry(route.id()).or_insert(AlertRecipient {
            route,
            escalations: 0,
        });
        recipient.escalations += escalations;
    };
    let is_concerned = |contact: &ContactConfig| is_concerned(contact, alert);
    let network_roster = Roster::of(settings, None);
    let owner = settings.owners.get(&alert.key.node);
    let owner_roster = owner.map(|owner| Roster::of(settings, Some(owner)));
    for roster in [network_roster].into_iter().chain(owner_roster) {
        for route in roster.immediate_routes(alert.level, is_concerned) {
            add(route, 0);
        }
        let steps = roster.alerting.escalations.iter();
        for step in steps.filter(|step| escalation::is_due(step, alert, now)) {
            for route in roster.escalation_routes(step, alert.level, is_concerned) {
                add(route, 1);
            }
        }
    }
    recipients
}

/// Whether the alert matches the contact's `nodes` or `shares`. A contact with neither is concerned
/// by every alert.
fn is_concerned(contact: &ContactConfig, alert: &Alert) -> bool {
    let node = &alert.key.node;
    let metric = alert.key.metric;
    if contact.nodes.is_empty() && contact.shares.is_empty() {
        return true;
    }
    // A failed transfer concerns the sending node too.
    let is_transfer = matches!(metric, Metric::FailedTransfers | Metric::ParkedTransfers);
    let sender = alert.remote_producer().filter(|_| is_transfer);
    let matches_node =
        contact.nodes.contains(node) || sender.is_some_and(|sender| contact.nodes.contains(sender));
    // A silent producer concerns all of its shares.
    let matches_share = |pattern: &SharePattern| {
        alert
            .share
            .as_ref()
            .is_some_and(|share| pattern.matches(share))
            || (metric == Metric::MissedProbes && pattern.source.as_ref() == Some(node))
    };
    matches_node || contact.shares.iter().any(matches_share)
}

/// The contacts and escalation steps of one organisation, or those of the network. Only the
/// network's roster pages a channel's own recipients.
#[derive(Clone, Copy)]
pub(crate) struct Roster<'a> {
    pub(crate) settings: &'a EffectiveSettings,
    /// `None` for the network.
    pub(crate) organisation: Option<&'a str>,
    pub(crate) alerting: &'a AlertingConfig,
}

impl<'a> Roster<'a> {
    pub(crate) fn of(settings: &'a EffectiveSettings, organisation: Option<&'a str>) -> Self {
        Self {
            settings,
            organisation,
            alerting: settings.alerting_of(organisation),
        }
    }

    pub(crate) fn contact(&self, name: &str) -> Option<&'a ContactConfig> {
        self.alerting
            .contacts
            .iter()
            .find(|contact| contact.name == name)
    }

    /// The routes that are paged as soon as an alert of this level opens.
    pub(crate) fn immediate_routes(
        &self,
        level: AlertLevel,
        is_concerned: impl Fn(&ContactConfig) -> bool,
    ) -> Vec<PageRoute> {
        let steps = &self.alerting.escalations;
        let contacts = self.alerting.contacts.iter().filter(|contact| {
            is_concerned(contact) && !escalation::is_escalation_contact(steps, contact, level)
        });
        let to_contacts = contacts.flat_map(|contact| self.contact_routes(contact, level));
        let channels = &self.settings.monitor_config.notify[level as usize];
        let to_channels = channels
            .iter()
            .flat_map(|name| self.channel_routes(name.as_str()));
        to_contacts.chain(to_channels).collect()
    }

    /// The routes that an escalation step pages. A name in the step is a contact's if there is such
    /// a contact, and otherwise a channel's.
    pub(crate) fn escalation_routes(
        &self,
        step: &EscalationConfig,
        level: AlertLevel,
        is_concerned: impl Fn(&ContactConfig) -> bool,
    ) -> Vec<PageRoute> {
        let routes = step.to.iter().flat_map(|name| match self.contact(name) {
            Some(contact) if is_concerned(contact) => self.contact_routes(contact, level),
            Some(_) => Vec::new(),
            None => self.channel_routes(name),
        });
        routes.collect()
    }

    /// The routes to a channel's own recipients.
    fn channel_routes(&self, name: &str) -> Vec<PageRoute> {
        if self.organisation.is_some() {
            return Vec::new();
        }
        match self.settings.channel(name) {
            Some(channel) => PageRoute::to_channel_recipients(channel),
            None if name == WEB_CHANNEL => Vec::from_iter(name.parse().ok().map(PageRoute::fixed)),
            None => Vec::new(),
        }
    }

    /// The routes to a contact, by the channels that it has chosen for this level.
    pub(crate) fn contact_routes(
        &self,
        contact: &ContactConfig,
        level: AlertLevel,
    ) -> Vec<PageRoute> {
        let route = |name: &ChannelName| match self.settings.channel(name.as_str()) {
            Some(channel) => {
                let route = PageRoute::to_contact(channel, contact)?;
                Some(PageRoute {
                    organisation: self.organisation.map(str::to_owned),
                    ..route
                })
            }
            None => (name.as_str() == WEB_CHANNEL).then(|| PageRoute::fixed(name.clone())),
        };
        contact.channels[level as usize]
            .iter()
            .filter_map(route)
            .collect()
    }
}
