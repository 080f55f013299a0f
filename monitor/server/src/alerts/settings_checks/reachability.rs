//! Finds the places where the settings would let an alert reach nobody.

use towpath_config::{Alerting, Contact, Escalation, Level, WEB};
use towpath_words::Voice;

use super::problem::Flaw;
use crate::alerts::recipients::Roster;

/// Finds the channels and contacts that `alerting` names, and that do not exist or cannot be used.
pub(super) fn unknown_recipients(roster: Roster, alerting: &Alerting, voice: Voice) -> Vec<Flaw> {
    let mut problems = Vec::new();
    for channel in &alerting.channels {
        if let Some(fallback) = &channel.fallback {
            let referrer = voice.count("the fallback of {n}", &channel.name);
            problems.extend(unknown_channel(roster, &referrer, fallback.as_str(), voice));
        }
    }
    for contact in &alerting.contacts {
        problems.extend(unusable_contact_channels(roster, contact, voice));
    }
    for step in &alerting.escalations {
        problems.extend(unknown_escalation_targets(roster, step, voice));
    }
    problems.sort();
    problems.dedup();
    problems
}

/// Finds a contact's channels that do not exist, or for which the contact has no address.
fn unusable_contact_channels(roster: Roster, contact: &Contact, voice: Voice) -> Vec<Flaw> {
    let mut problems = Vec::new();
    for name in contact.channels.iter().flatten() {
        problems.extend(unknown_channel(roster, &contact.name, name.as_str(), voice));
        let address_kind = roster
            .settings
            .channel(name.as_str())
            .and_then(|channel| channel.provider.address());
        if let Some(kind) = address_kind.filter(|kind| !contact.addresses.contains_key(kind)) {
            let values = [
                ("contact", &contact.name as _),
                ("channel", name as _),
                ("key", &voice.say(kind.key()) as _),
            ];
            let text = voice.fill(
                "{contact} cannot be reached by {channel}; set the contact's {key}",
                &values,
            );
            problems.push(Flaw::mistake(text));
        }
    }
    problems
}

/// Finds the names in an escalation step that do not exist. An organisation's step can name only
/// contacts.
fn unknown_escalation_targets(roster: Roster, step: &Escalation, voice: Voice) -> Vec<Flaw> {
    let mut problems = Vec::new();
    let referrer = voice.count(
        "the escalation after {n}",
        voice.span(step.after.as_secs_f64()),
    );
    for name in step.to.iter().filter(|name| roster.contact(name).is_none()) {
        let values = [("user", &referrer as _), ("name", name as _)];
        if roster.organisation.is_some() {
            problems.push(Flaw::mistake(
                voice.fill("{user} names {name}, but there is no such contact", &values),
            ));
        } else if unknown_channel(roster, &referrer, name, voice).is_some() {
            problems.push(Flaw::mistake(voice.fill(
                "{user} names {name}, but there is no such channel or contact",
                &values,
            )));
        }
    }
    problems
}

/// Checks that a channel exists. `referrer` describes the setting that names it.
fn unknown_channel(roster: Roster, referrer: &str, name: &str, voice: Voice) -> Option<Flaw> {
    let is_known = name == WEB || roster.settings.channel(name).is_some();
    let text = voice.fill(
        "{user} names {name}, but there is no such channel",
        &[("user", &referrer), ("name", &name)],
    );
    (!is_known).then(|| Flaw::mistake(text))
}

/// Finds the channels in the config's `notify` that do not exist, or have no recipient.
pub(super) fn unusable_notify_channels(roster: Roster, voice: Voice) -> Vec<Flaw> {
    let mut problems = Vec::new();
    for level in Level::ALL {
        let referrer = format!("notify.{level}");
        for name in &roster.settings.settings.notify[level as usize] {
            problems.extend(unknown_channel(roster, &referrer, name.as_str(), voice));
            let channel = roster.settings.channel(name.as_str());
            if channel.is_some_and(|channel| !channel.reaches_somebody()) {
                let text = voice.count(
                    "notify names {n}, which reaches nobody; give the channel a recipient in `to`",
                    name,
                );
                problems.push(Flaw::mistake(text));
            }
        }
    }
    problems
}

/// Finds the escalation steps that page nobody at one of their levels.
pub(super) fn escalations_without_recipients(roster: Roster, voice: Voice) -> Vec<Flaw> {
    let mut problems = Vec::new();
    for step in &roster.alerting.escalations {
        let levels = Level::ALL.into_iter().filter(|&level| level >= step.level);
        for level in
            levels.filter(|&level| roster.escalation_routes(step, level, |_| true).is_empty())
        {
            let values = [
                ("after", &voice.span(step.after.as_secs_f64()) as _),
                ("level", &voice.level(level) as _),
            ];
            problems.push(Flaw::mistake(voice.fill(
                "{level} alerts reach nobody when they escalate after {after}",
                &values,
            )));
        }
    }
    problems
}

/// Warns of each level whose alerts page nobody. Above the minor level, the console alone is not
/// enough.
pub(super) fn levels_without_recipients(roster: Roster, voice: Voice) -> Vec<Flaw> {
    let mut warnings = Vec::new();
    for level in Level::ALL {
        let routes = roster.immediate_routes(level, |_| true);
        let reaches_only_console = routes.iter().all(|route| route.channel.as_str() == WEB);
        let text = if routes.is_empty() {
            voice.count(
                "{n} alerts reach nobody; add a channel or a contact for them",
                voice.level(level),
            )
        } else if level > Level::Minor && reaches_only_console {
            voice.count(
                "{n} alerts reach nobody who is not looking at the console",
                voice.level(level),
            )
        } else {
            continue;
        };
        warnings.push(Flaw::warning(text));
    }
    warnings
}
