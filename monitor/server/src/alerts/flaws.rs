//! Finds where the settings would let an alert reach nobody.

use serde::Serialize;
use towpath_config::{Alerting, Level, WEB};
use towpath_words::Voice;
use utoipa::ToSchema;

use super::{audience::Roster, names::Network};

/// A place where an alert would reach nobody.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct Flaw {
    pub text: String,
    /// Something is set, and cannot work.
    pub is_mistake: bool,
}

impl Flaw {
    pub(super) fn mistake(text: String) -> Self {
        Self {
            text,
            is_mistake: true,
        }
    }
}

/// Those of one organisation's settings, or of the network's own. `network` is what that party knows to exist.
pub(super) fn all(roster: Roster, network: &Network, voice: Voice) -> Vec<Flaw> {
    let mut flaws = unknown_recipients(roster, roster.alerting, voice);
    flaws.extend(dead_escalations(roster, voice));
    match roster.organisation {
        None => flaws.extend(of_notify(roster, voice)),
        Some(organisation) => flaws.extend(lapsed_expectations(roster, organisation, voice)),
    }
    let unreadable = roster
        .setup
        .unreadable
        .iter()
        .filter(|(owner, _)| owner.as_deref() == roster.organisation);
    flaws.extend(unreadable.map(|(_, why)| Flaw::mistake(voice.cause(why))));
    flaws.sort();
    flaws.dedup();
    if roster.organisation.is_none() {
        flaws.extend(unheard_levels(roster, voice));
    }
    flaws.extend(network.unknown_names(roster.alerting));
    flaws
}

fn unknown_channel(roster: Roster, user: &str, name: &str, voice: Voice) -> Option<Flaw> {
    let is_known = name == WEB || roster.setup.channel(name).is_some();
    let text = voice.fill(
        "{user} names {name}, but there is no such channel",
        &[("user", &user), ("name", &name)],
    );
    (!is_known).then(|| Flaw::mistake(text))
}

/// The channels and contacts that `alerting` names, and that do not exist or cannot be used.
pub(super) fn unknown_recipients(roster: Roster, alerting: &Alerting, voice: Voice) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for channel in &alerting.channels {
        let user = voice.count("the fallback of {n}", &channel.name);
        flaws.extend(
            channel
                .fallback
                .iter()
                .filter_map(|name| unknown_channel(roster, &user, name.as_str(), voice)),
        );
    }
    for contact in &alerting.contacts {
        for name in contact.channels.iter().flatten() {
            flaws.extend(unknown_channel(roster, &contact.name, name.as_str(), voice));
            let needed = roster
                .setup
                .channel(name.as_str())
                .and_then(|channel| channel.provider.address());
            if let Some(kind) = needed.filter(|kind| !contact.addresses.contains_key(kind)) {
                let values = [
                    ("contact", &contact.name as _),
                    ("channel", name as _),
                    ("key", &voice.say(kind.key()) as _),
                ];
                let text = voice.fill(
                    "{contact} cannot be reached by {channel}; set the contact's {key}",
                    &values,
                );
                flaws.push(Flaw::mistake(text));
            }
        }
    }
    for step in &alerting.escalations {
        let user = voice.count(
            "the escalation after {n}",
            voice.span(step.after.as_secs_f64()),
        );
        for name in step.to.iter().filter(|name| roster.contact(name).is_none()) {
            let values = [("user", &user as _), ("name", name as _)];
            if roster.organisation.is_some() {
                flaws.push(Flaw::mistake(voice.fill(
                    "{user} names {name}, but there is no such contact",
                    &values,
                )));
            } else if unknown_channel(roster, &user, name, voice).is_some() {
                flaws.push(Flaw::mistake(voice.fill(
                    "{user} names {name}, but there is no such channel or contact",
                    &values,
                )));
            }
        }
    }
    flaws.sort();
    flaws.dedup();
    flaws
}

fn of_notify(roster: Roster, voice: Voice) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for level in Level::ALL {
        for name in &roster.setup.settings.notify[level as usize] {
            flaws.extend(unknown_channel(
                roster,
                &format!("notify.{level}"),
                name.as_str(),
                voice,
            ));
            if roster
                .setup
                .channel(name.as_str())
                .is_some_and(|channel| !channel.reaches_somebody())
            {
                let text = voice.count(
                    "notify names {n}, which reaches nobody; give the channel a recipient in `to`",
                    name,
                );
                flaws.push(Flaw::mistake(text));
            }
        }
    }
    flaws
}

fn dead_escalations(roster: Roster, voice: Voice) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for step in &roster.alerting.escalations {
        let levels = Level::ALL.into_iter().filter(|&level| level >= step.level);
        for level in levels.filter(|&level| roster.escalated(step, level, |_| true).is_empty()) {
            let values = [
                ("after", &voice.span(step.after.as_secs_f64()) as _),
                ("level", &voice.level(level) as _),
            ];
            flaws.push(Flaw::mistake(voice.fill(
                "{level} alerts reach nobody when they escalate after {after}",
                &values,
            )));
        }
    }
    flaws
}

fn lapsed_expectations(roster: Roster, organisation: &str, voice: Voice) -> Vec<Flaw> {
    let lapsed = roster
        .alerting
        .expectations
        .iter()
        .filter(|one| !roster.setup.is_in_force(one, organisation));
    let text = |name| {
        voice.count(
            "{n} is not watched, since its node is no longer your organisation's",
            name,
        )
    };
    lapsed.map(|one| Flaw::mistake(text(&one.name))).collect()
}

fn unheard_levels(roster: Roster, voice: Voice) -> Vec<Flaw> {
    let texts =
        Level::ALL
            .into_iter()
            .filter_map(|level| match &roster.first(level, |_| true)[..] {
                [] => Some(voice.count(
                    "{n} alerts reach nobody; add a channel or a contact for them",
                    voice.level(level),
                )),
                routes
                    if level > Level::Minor
                        && routes.iter().all(|route| route.channel.as_str() == WEB) =>
                {
                    Some(voice.count(
                        "{n} alerts reach nobody who is not looking at the console",
                        voice.level(level),
                    ))
                }
                _ => None,
            });
    texts
        .map(|text| Flaw {
            text,
            is_mistake: false,
        })
        .collect()
}
