//! An edit of a setting in the console, and the checks that it must pass. Nothing here changes
//! anything: `settings_editor` stores the result.

use anyhow::Context;
use axum::http::StatusCode;
use chrono::Utc;
use towpath_access::{AccessScope, OrganisationScope};
use towpath_config::AlertingConfig;
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::Name;
use towpath_words::Locale;

use super::effective::EffectiveSettings;
use super::entry::{SettingEntry, SettingOrigin};
use super::form_errors;
use super::kind::SettingKind;
use super::values::{self, SettingValues};

/// A request to add a setting, or to replace one.
pub struct SettingEdit {
    pub target: SettingTarget,
    pub values: SettingValues,
    /// Whether an edit that looks like a mistake is answered with a question, and not saved.
    pub confirm_warnings: bool,
}

/// Names the setting that is to be edited or removed.
pub struct SettingTarget {
    pub kind: SettingKind,
    /// `None` for a setting that is added.
    pub id: Option<String>,
    /// The owner of the setting. An account of the whole network gives this to reach an
    /// organisation's setting.
    pub organisation: Option<String>,
    /// The revision that the caller has seen. If it is given, it must still be the current one.
    pub revision: Option<i64>,
}

/// The result of an edit. Its entries contain no secrets.
pub struct SavedSetting {
    pub entry: SettingEntry,
    /// The entry that the edit has replaced.
    pub old: Option<SettingEntry>,
    pub changed_keys: Vec<String>,
    /// What looked like a mistake, but was saved.
    pub warnings: Vec<String>,
}

impl SettingTarget {
    /// The organisation that owns the setting, or `None` for the network. An organisation reaches
    /// only its own settings, and cannot have channels.
    pub(crate) fn owner<'a>(
        &'a self,
        scope: &'a AccessScope,
        locale: Locale,
    ) -> ApiResult<Option<&'a str>> {
        let named = self.organisation.as_deref().filter(|name| !name.is_empty());
        let owner = match scope.organisation() {
            Some(own) if named.is_some_and(|named| named != own.name) => {
                return Err(not_found(locale));
            }
            Some(own) => Some(own.name.as_str()),
            None => named,
        };
        if owner.is_some() && self.kind == SettingKind::Channel {
            let why = locale
                .say("Channels belong to the whole network. Ask an admin who has no organisation.");
            return Err(ApiError::new(StatusCode::FORBIDDEN, why));
        }
        Ok(owner)
    }

    /// Finds the current entry. Refuses if it comes from the config file, or is no longer as the
    /// caller saw it.
    pub(crate) fn find<'a>(
        &self,
        settings: &'a EffectiveSettings,
        owner: Option<&str>,
        locale: Locale,
    ) -> ApiResult<Option<&'a SettingEntry>> {
        let Some(id) = &self.id else { return Ok(None) };
        match (settings.entry(owner, self.kind, id), self.revision) {
            (Some(entry), _) if entry.origin == SettingOrigin::File => {
                Err(set_in_file(entry, locale))
            }
            (Some(entry), Some(seen)) if entry.revision != seen => {
                Err(edited_meanwhile(entry, locale))
            }
            (None, Some(_)) => {
                let why = locale.say("Somebody else has removed or renamed this meanwhile.");
                Err(conflict(why.into()))
            }
            (entry, _) => Ok(entry),
        }
    }
}

/// Parses the values of an edit, which replaces `old` if that is given. Returns the new entry, and
/// the same setting in its typed form.
pub(crate) fn parse_edit(
    kind: SettingKind,
    mut values: SettingValues,
    owner: Option<&str>,
    old: Option<&SettingEntry>,
    settings: &EffectiveSettings,
    locale: Locale,
) -> ApiResult<(SettingEntry, AlertingConfig)> {
    values::normalise(kind, &mut values, locale);
    // A secret is never shown, so an edit that leaves it out keeps it, unless the channel gets
    // another provider.
    let same_provider = old.filter(|old| old.values.get("kind") == values.get("kind"));
    for (key, secret) in same_provider.into_iter().flat_map(SettingEntry::secrets) {
        values.entry(key).or_insert(secret.clone());
    }
    let parsed = values::parse(kind, &values, &settings.config.file)
        .map_err(|mistakes| form_errors::refusal(kind, &mistakes, locale))?;
    let identified = SettingEntry::all_of(&parsed, SettingOrigin::Console)
        .pop()
        .context("the reader made nothing of it")?;
    let min_revision = old.map_or(0, |old| old.revision + 1);
    let entry = SettingEntry {
        organisation: owner.map(str::to_owned),
        revision: Utc::now().timestamp_millis().max(min_revision),
        values,
        ..identified
    };
    Ok((entry, parsed))
}

/// Refuses a new entry whose id is already taken by another entry than `old`.
pub(crate) fn check_id_is_free(
    settings: &EffectiveSettings,
    new: &SettingEntry,
    old: Option<&SettingEntry>,
    confirm_warnings: bool,
    locale: Locale,
) -> ApiResult<()> {
    // Ids ignore letter case, except those of rules: two mount points may differ in case alone.
    let folded = |id: &str| {
        if new.kind == SettingKind::Rule {
            id.to_owned()
        } else {
            id.to_lowercase()
        }
    };
    if old.is_some_and(|old| old.id == new.id) {
        return Ok(());
    }
    let mut others = settings.entries_of(new.organisation.as_deref(), new.kind);
    let taken = others.find(|other| {
        folded(&other.id) == folded(&new.id) && old.is_none_or(|old| old.id != other.id)
    });
    let refusal = match taken {
        None => return Ok(()),
        Some(other) if other.origin == SettingOrigin::File => set_in_file(other, locale),
        // A program may set a general rule without knowing which rules are built in.
        Some(other) if other.origin == SettingOrigin::BuiltIn && !confirm_warnings => return Ok(()),
        Some(other) => {
            conflict(locale.count("There is {n} already; edit that one.", other.title(locale)))
        }
    };
    Err(refusal.in_field(new.kind.identifying_key()))
}

/// Refuses an organisation's setting that reaches beyond the organisation.
///
/// An organisation may name only its own nodes, and may expect only data that it sends or receives.
/// Another's node or share gets the same answer as one that does not exist.
pub(crate) fn check_is_within(
    setting: &AlertingConfig,
    own: &OrganisationScope,
    locale: Locale,
) -> ApiResult<()> {
    let check_node = |field: &str, node: &Name| {
        if own.nodes.contains(node) {
            return Ok(());
        }
        let why = locale.count("Your organisation has no node {n}.", node);
        Err(ApiError::bad_request(why).in_field(field))
    };
    for node in setting.rules.iter().flat_map(|rule| &rule.node) {
        check_node("node", node)?;
    }
    for node in setting
        .expectations
        .iter()
        .flat_map(|expectation| &expectation.at)
    {
        check_node("at", node)?;
    }
    for node in setting.contacts.iter().flat_map(|contact| &contact.nodes) {
        check_node("nodes", node)?;
    }
    for expectation in &setting.expectations {
        if own.nodes.contains(&expectation.share.source) {
            continue;
        }
        if !own.subscribed.contains(&expectation.share) {
            let why = locale.count(
                "Your organisation neither sends nor receives a share {n}.",
                &expectation.share,
            );
            return Err(ApiError::bad_request(why).in_field("share"));
        }
        if expectation.at.is_none() {
            let why = locale.say("Name the node of yours that must have saved it.");
            return Err(ApiError::bad_request(why).in_field("at"));
        }
    }
    Ok(())
}

pub(super) fn conflict(why: String) -> ApiError {
    ApiError::new(StatusCode::CONFLICT, why)
}

pub(crate) fn not_found(locale: Locale) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        locale.say("There is no such setting that was made in the console."),
    )
}

fn set_in_file(entry: &SettingEntry, locale: Locale) -> ApiError {
    conflict(locale.count(
        "The config file sets {n}; change it there.",
        entry.title(locale),
    ))
}

fn edited_meanwhile(entry: &SettingEntry, locale: Locale) -> ApiError {
    conflict(locale.count(
        "Somebody else has changed {n} meanwhile. Look at it again, and then repeat your change.",
        entry.title(locale),
    ))
}
