//! Finds the places where the settings would let an alert reach nobody.

use towpath_config::{AlertLevel, AlertingConfig, ContactConfig, EscalationConfig, WEB_CHANNEL};
use towpath_words::Locale;

use super::problem::SettingsProblem;
use crate::recipients::Roster;

/// Finds the channels and contacts that `alerting` names, and that do not exist or cannot be used.
pub(super) fn unknown_recipients(
    roster: Roster,
    alerting: &AlertingConfig,
    locale: Locale,
) -> Vec<SettingsProblem> {
    let mut problems = Vec::new();
    for channel in &alerting.channels {
        if let Some(fallback) = &channel.fallback {
            let referrer = locale.count("the fallback of {n}", &channel.name);
            problems.extend(unknown_channel(
                roster,
                &referrer,
                fallback.as_str(),
                locale,
            ));
        }
    }
    for contact in &alerting.contacts {
        problems.extend(unusable_contact_channels(roster, contact, locale));
    }
    for step in &alerting.escalations {
        problems.extend(unknown_escalation_targets(roster, step, locale));
    }
    problems.sort();
    problems.dedup();
    problems
}

/// Finds a contact's channels that do not exist, or for which the contact has no address.
fn unusable_contact_channels(
    roster: Roster,
    contact: &ContactConfig,
    locale: Locale,
) -> Vec<SettingsProblem> {
    let mut problems = Vec::new();
    for name in contact.channels.iter().flatten() {
        problems.extend(unknown_channel(
            roster,
            &contact.name,
            name.as_str(),
            locale,
        ));
        let address_kind = roster
            .settings
            .channel(name.as_str())
            .and_then(|channel| channel.provider.address_kind());
        if let Some(kind) = address_kind.filter(|kind| !contact.addresses.contains_key(kind)) {
            let values = [
                ("contact", &contact.name as _),
                ("channel", name as _),
                ("key", &locale.say(kind.key()) as _),
            ];
            let text = locale.fill(
                "{contact} cannot be reached by {channel}; set the contact's {key}",
                &values,
            );
            problems.push(SettingsProblem::mistake(text));
        }
    }
    problems
}

/// Finds the names in an escalation step that do not exist. An organisation's step can name only
/// contacts.
fn unknown_escalation_targets(
    roster: Roster,
    step: &EscalationConfig,
    locale: Locale,
) -> Vec<SettingsProblem> {
    let mut problems = Vec::new();
    let referrer = locale.count(
        "the escalation after {n}",
        locale.format_duration(step.after.as_secs_f64()),
    );
    for name in step.to.iter().filter(|name| roster.contact(name).is_none()) {
        let values = [("user", &referrer as _), ("name", name as _)];
        if roster.organisation.is_some() {
            problems.push(SettingsProblem::mistake(
                locale.fill("{user} names {name}, but there is no such contact", &values),
            ));
        } else if unknown_channel(roster, &referrer, name, locale).is_some() {
            problems.push(SettingsProblem::mistake(locale.fill(
                "{user} names {name}, but there is no such channel or contact",
                &values,
            )));
        }
    }
    problems
}

/// Checks that a channel exists. `referrer` describes the setting that names it.
fn unknown_channel(
    roster: Roster,
    referrer: &str,
    name: &str,
    locale: Locale,
) -> Option<SettingsProblem> {
    let is_known = name == WEB_CHANNEL || roster.settings.channel(name).is_some();
    let text = locale.fill(
        "{user} names {name}, but there is no such channel",
        &[("user", &referrer), ("name", &name)],
    );
    (!is_known).then(|| SettingsProblem::mistake(text))
}

/// Finds the channels in the config's `notify` that do not exist, or have no recipient.
pub(super) fn unusable_notify_channels(roster: Roster, locale: Locale) -> Vec<SettingsProblem> {
    let mut problems = Vec::new();
    for level in AlertLevel::ALL {
        let referrer = format!("notify.{level}");
        for name in &roster.settings.monitor_config.notify[level as usize] {
            problems.extend(unknown_channel(roster, &referrer, name.as_str(), locale));
            let channel = roster.settings.channel(name.as_str());
            if channel.is_some_and(|channel| !channel.has_recipients()) {
                let text = locale.count(
                    "notify names {n}, which reaches nobody; give the channel a recipient in `to`",
                    name,
                );
                problems.push(SettingsProblem::mistake(text));
            }
        }
    }
    problems
}

/// Finds the escalation steps that page nobody at one of their levels.
pub(super) fn escalations_without_recipients(
    roster: Roster,
    locale: Locale,
) -> Vec<SettingsProblem> {
    let mut problems = Vec::new();
    for step in &roster.alerting.escalations {
        let levels = AlertLevel::ALL
            .into_iter()
            .filter(|&level| level >= step.level);
        for level in
            levels.filter(|&level| roster.escalation_routes(step, level, |_| true).is_empty())
        {
            let values = [
                (
                    "after",
                    &locale.format_duration(step.after.as_secs_f64()) as _,
                ),
                ("level", &locale.level(level) as _),
            ];
            problems.push(SettingsProblem::mistake(locale.fill(
                "{level} alerts reach nobody when they escalate after {after}",
                &values,
            )));
        }
    }
    problems
}

/// Warns of each level whose alerts page nobody. Above the minor level, the console alone is not
/// enough.
pub(super) fn levels_without_recipients(roster: Roster, locale: Locale) -> Vec<SettingsProblem> {
    let mut warnings = Vec::new();
    for level in AlertLevel::ALL {
        let routes = roster.immediate_routes(level, |_| true);
        let reaches_only_console = routes
            .iter()
            .all(|route| route.channel.as_str() == WEB_CHANNEL);
        let text = if routes.is_empty() {
            locale.count(
                "{n} alerts reach nobody; add a channel or a contact for them",
                locale.level(level),
            )
        } else if level > AlertLevel::Minor && reaches_only_console {
            locale.count(
                "{n} alerts reach nobody who is not looking at the console",
                locale.level(level),
            )
        } else {
            continue;
        };
        warnings.push(SettingsProblem::warning(text));
    }
    warnings
}
