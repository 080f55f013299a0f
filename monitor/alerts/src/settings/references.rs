//! Keeps references between settings intact. Contacts, channels and escalation steps refer to
//! channels and contacts by name, so a renaming or a removal could cut somebody off from pages.

use serde_json::Value;
use towpath_http::api::ApiResult;
use towpath_words::Locale;

use super::edit::conflict;
use super::effective::EffectiveSettings;
use super::entry::{SettingEntry, SettingOrigin};
use super::kind::SettingKind;

/// Returns the entries that refer to `old`, changed to refer to `new`. They must be stored together
/// with `new`. Refuses the renaming if the config file refers to `old`.
pub(crate) fn follow_rename(
    settings: &EffectiveSettings,
    old: &SettingEntry,
    new: &SettingEntry,
    locale: Locale,
) -> ApiResult<Vec<SettingEntry>> {
    let mut referrers = renamed_referrers(settings, old, &new.id);
    let is_in_file = |referrer: &SettingEntry| referrer.origin == SettingOrigin::File;
    if is_named_in_notify(settings, old) || referrers.iter().any(is_in_file) {
        let why = locale.count(
            "The config file names {n}, so it must keep its name.",
            old.title(locale),
        );
        return Err(conflict(why).in_field("name"));
    }
    for referrer in &mut referrers {
        referrer.revision = new.revision.max(referrer.revision + 1);
    }
    Ok(referrers)
}

/// Refuses to remove an entry that something still refers to.
pub(crate) fn check_unused(
    settings: &EffectiveSettings,
    entry: &SettingEntry,
    locale: Locale,
) -> ApiResult<()> {
    let referrers = renamed_referrers(settings, entry, "");
    let mut titles = Vec::from_iter(referrers.iter().map(|referrer| referrer.title(locale)));
    if is_named_in_notify(settings, entry) {
        titles.push(locale.say("the config file").to_owned());
    }
    if titles.is_empty() {
        return Ok(());
    }
    let values = [
        ("name", &entry.title(locale) as _),
        ("users", &titles.join(locale.say(", ")) as _),
    ];
    Err(conflict(locale.fill(
        "Pages would be lost without {name}. First take it out of {users}.",
        &values,
    )))
}

/// Returns a copy of each entry that refers to `target`, with those references changed to
/// `new_name`.
fn renamed_referrers(
    settings: &EffectiveSettings,
    target: &SettingEntry,
    new_name: &str,
) -> Vec<SettingEntry> {
    let referrers = settings.entries.iter().filter_map(|entry| {
        let mut renamed = entry.clone();
        let mut refers_to_target = false;
        for key in referring_keys(settings, entry, target) {
            let names = match renamed.values.get_mut(*key) {
                Some(Value::Array(names)) => &mut names[..],
                Some(name) => std::slice::from_mut(name),
                None => continue,
            };
            for name in names.iter_mut().filter(|name| **name == target.id) {
                *name = new_name.into();
                refers_to_target = true;
            }
        }
        refers_to_target.then_some(renamed)
    });
    referrers.collect()
}

/// The keys under which `referrer` may name `target`.
fn referring_keys(
    settings: &EffectiveSettings,
    referrer: &SettingEntry,
    target: &SettingEntry,
) -> &'static [&'static str] {
    match (referrer.kind, target.kind) {
        (SettingKind::Contact, SettingKind::Channel) => &["minor", "major", "critical"],
        (SettingKind::Channel, SettingKind::Channel) => &["fallback"],
        (SettingKind::Escalation, SettingKind::Contact)
            if referrer.organisation == target.organisation =>
        {
            &["to"]
        }
        // In an escalation step, a contact takes precedence over a channel of the same name.
        (SettingKind::Escalation, SettingKind::Channel)
            if referrer.organisation.is_none()
                && settings
                    .entry(None, SettingKind::Contact, &target.id)
                    .is_none() =>
        {
            &["to"]
        }
        _ => &[],
    }
}

/// Whether the entry is a channel that the config's `notify` names.
fn is_named_in_notify(settings: &EffectiveSettings, entry: &SettingEntry) -> bool {
    let mut channels = settings.monitor_config.notify.iter().flatten();
    entry.kind == SettingKind::Channel && channels.any(|name| name.as_str() == entry.id)
}
