//! Who is to hear of an alert, and where nobody would.

use std::collections::BTreeMap;

use towpath_config::{ChannelName, Contact, Escalation, Level, Metric, WEB};
use towpath_pager::Route;
use towpath_wire::Name;
use towpath_words::Voice;

use super::{Alert, Known, Time, names};
use crate::settings::{Gap, Setup};

/// By the id of their route. The number is how many steps of escalation have reached them.
pub(super) type Audience = BTreeMap<String, (Route, usize)>;

pub(super) fn of(alert: &Alert, setup: &Setup, now: Time) -> Audience {
    let (mut audience, concerns) = (Audience::new(), |contact: &Contact| concerns(contact, alert));
    for route in first(setup, alert.level, concerns) {
        audience.entry(route.id()).or_insert((route, 0));
    }
    let is_due = |step: &&Escalation| {
        let waited = (now - alert.waiting_since[step.level as usize]).to_std().unwrap_or_default();
        alert.acknowledged_by.is_none() && alert.level >= step.level && waited >= step.after
    };
    for step in setup.all.escalations.iter().filter(is_due) {
        for route in escalated(setup, step, alert.level, concerns) {
            audience.entry(route.id()).or_insert((route, 0)).1 += 1;
        }
    }
    audience
}

fn concerns(contact: &Contact, alert: &Alert) -> bool {
    let (node, metric) = (&alert.key.node, alert.key.metric);
    let is_transfer = matches!(metric, Metric::FailedTransfers | Metric::ParkedTransfers);
    let of_share = |pattern: &towpath_wire::SharePattern| {
        alert.share.as_ref().is_some_and(|share| pattern.matches(share))
            || (metric == Metric::MissedProbes && pattern.source.as_ref() == Some(node))
    };
    (contact.nodes.is_empty() && contact.shares.is_empty())
        || contact.nodes.contains(node)
        || (is_transfer && alert.source().is_some_and(|sender| contact.nodes.contains(sender)))
        || contact.shares.iter().any(of_share)
}

/// Those who are told at once.
fn first(setup: &Setup, level: Level, concerns: impl Fn(&Contact) -> bool) -> Vec<Route> {
    let waits = |contact: &Contact| {
        setup.all.escalations.iter().any(|step| level >= step.level && step.to.contains(&contact.name))
    };
    let contacts = setup.all.contacts.iter().filter(|contact| concerns(contact) && !waits(contact));
    let channels =
        setup.settings.notify[level as usize].iter().flat_map(|name| by_channel(setup, name.as_str()));
    contacts.flat_map(|contact| to_contact(setup, contact, level)).chain(channels).collect()
}

fn escalated(
    setup: &Setup,
    step: &Escalation,
    level: Level,
    concerns: impl Fn(&Contact) -> bool,
) -> Vec<Route> {
    let routes = step.to.iter().flat_map(|name| match setup.contact(name) {
        Some(contact) if concerns(contact) => to_contact(setup, contact, level),
        Some(_) => Vec::new(),
        None => by_channel(setup, name),
    });
    routes.collect()
}

fn by_channel(setup: &Setup, name: &str) -> Vec<Route> {
    match setup.channel(name) {
        Some(channel) => Route::all_of(channel),
        None => Vec::from_iter(name.parse().ok().filter(|_| name == WEB).map(Route::fixed)),
    }
}

fn to_contact(setup: &Setup, contact: &Contact, level: Level) -> Vec<Route> {
    let route = |name: &ChannelName| match setup.channel(name.as_str()) {
        Some(channel) => Route::to_contact(channel, contact),
        None => by_channel(setup, name.as_str()).pop(),
    };
    contact.channels[level as usize].iter().filter_map(route).collect()
}

pub(crate) fn gaps(setup: &Setup, heard: &BTreeMap<Name, Known>, voice: Voice) -> Vec<Gap> {
    let mut broken = Vec::from_iter(setup.unreadable.iter().cloned());
    let mut unknown = |user: String, name: &str| {
        if name != WEB && setup.channel(name).is_none() {
            broken.push(voice.fill(
                "{user} names {name}, but there is no such channel",
                &[("user", &user), ("name", &name)],
            ));
        }
    };
    for level in Level::ALL {
        setup.settings.notify[level as usize]
            .iter()
            .for_each(|name| unknown(format!("notify.{level}"), name.as_str()));
    }
    for channel in &setup.all.channels {
        channel.fallback.iter().for_each(|name| unknown(format!("{}.fallback", channel.name), name.as_str()));
    }
    for contact in &setup.all.contacts {
        contact.channels.concat().iter().for_each(|name| unknown(contact.name.clone(), name.as_str()));
    }
    for step in &setup.all.escalations {
        let channels = step.to.iter().filter(|name| setup.contact(name).is_none());
        channels.for_each(|name| unknown(format!("escalation \"{}\"", step.id()), name));
    }

    for contact in &setup.all.contacts {
        for channel in contact.channels.concat().iter().filter_map(|name| setup.channel(name.as_str())) {
            if let Some(kind) =
                channel.provider.address().filter(|kind| !contact.addresses.contains_key(kind))
            {
                let values = [
                    ("contact", &contact.name as _),
                    ("channel", &channel.name as _),
                    ("key", &kind.key() as _),
                ];
                broken.push(
                    voice.fill("{contact} cannot be reached by {channel}; set the contact's {key}", &values),
                );
            }
        }
    }
    for channel in setup.settings.notify.concat().iter().filter_map(|name| setup.channel(name.as_str())) {
        if !channel.reaches_somebody() {
            broken.push(voice.count(
                "notify names {n}, which reaches nobody; give the channel a recipient in `to`",
                &channel.name,
            ));
        }
    }
    for step in &setup.all.escalations {
        let levels = Level::ALL.into_iter().filter(|&level| level >= step.level);
        for level in levels.filter(|&level| escalated(setup, step, level, |_| true).is_empty()) {
            let values =
                [("after", &voice.span(step.after.as_secs_f64()) as _), ("level", &voice.level(level) as _)];
            broken.push(voice.fill("{level} alerts reach nobody when they escalate after {after}", &values));
        }
    }
    broken.sort();
    broken.dedup();

    let thin = Level::ALL.into_iter().filter_map(|level| match &first(setup, level, |_| true)[..] {
        [] => Some(
            voice.count("{n} alerts reach nobody; add a channel or a contact for them", voice.level(level)),
        ),
        routes if level > Level::Minor && routes.iter().all(|route| route.channel.as_str() == WEB) => {
            Some(voice.count("{n} alerts reach nobody who is not looking at the console", voice.level(level)))
        }
        _ => None,
    });
    let gap = |is_mistake| move |text| Gap { text, is_mistake };
    broken
        .into_iter()
        .map(gap(true))
        .chain(thin.map(gap(false)))
        .chain(names::unknown(setup, heard, voice))
        .collect()
}
