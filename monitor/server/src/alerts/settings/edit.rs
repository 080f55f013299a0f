//! An edit of a setting in the console, and the checks that it must pass. Nothing here changes
//! anything: `settings_editor` stores the result.

use anyhow::Context;
use axum::http::StatusCode;
use chrono::Utc;
use towpath_config::Alerting;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::Name;
use towpath_words::Voice;

use super::{
    effective::EffectiveSettings,
    entry::{Entry, Origin},
    form_errors,
    kind::Kind,
    values::{self, Values},
};
use crate::access_scope::{AccessScope, Organisation};

/// A request to add a setting, or to replace one.
pub(crate) struct Edit {
    pub(crate) target: Target,
    pub(crate) values: Values,
    /// Whether an edit that looks like a mistake is answered with a question, and not saved.
    pub(crate) asks_first: bool,
}

/// Names the setting that is to be edited or removed.
pub(crate) struct Target {
    pub(crate) kind: Kind,
    /// `None` for a setting that is added.
    pub(crate) id: Option<String>,
    /// The owner of the setting. An account of the whole network gives this to reach an
    /// organisation's setting.
    pub(crate) organisation: Option<String>,
    /// The revision that the caller has seen. If it is given, it must still be the current one.
    pub(crate) revision: Option<i64>,
}

/// The result of an edit. Its entries contain no secrets.
pub(crate) struct SavedSetting {
    pub(crate) entry: Entry,
    /// The entry that the edit has replaced.
    pub(crate) old: Option<Entry>,
    pub(crate) changed_keys: Vec<String>,
    /// What looked like a mistake, but was saved.
    pub(crate) warnings: Vec<String>,
}

impl Target {
    /// The organisation that owns the setting, or `None` for the network. An organisation reaches
    /// only its own settings, and cannot have channels.
    pub(in crate::alerts) fn owner<'a>(
        &'a self,
        scope: &'a AccessScope,
        voice: Voice,
    ) -> Answer<Option<&'a str>> {
        let named = self.organisation.as_deref().filter(|name| !name.is_empty());
        let owner = match scope.organisation() {
            Some(own) if named.is_some_and(|named| named != own.name) => {
                return Err(not_found(voice));
            }
            Some(own) => Some(own.name.as_str()),
            None => named,
        };
        if owner.is_some() && self.kind == Kind::Channel {
            let why = voice
                .say("Channels belong to the whole network. Ask an admin who has no organisation.");
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        Ok(owner)
    }

    /// Finds the current entry. Refuses if it comes from the config file, or is no longer as the
    /// caller saw it.
    pub(in crate::alerts) fn find<'a>(
        &self,
        settings: &'a EffectiveSettings,
        owner: Option<&str>,
        voice: Voice,
    ) -> Answer<Option<&'a Entry>> {
        let Some(id) = &self.id else { return Ok(None) };
        match (settings.entry(owner, self.kind, id), self.revision) {
            (Some(entry), _) if entry.origin == Origin::File => Err(set_in_file(entry, voice)),
            (Some(entry), Some(seen)) if entry.revision != seen => {
                Err(edited_meanwhile(entry, voice))
            }
            (None, Some(_)) => {
                let why = voice.say("Somebody else has removed or renamed this meanwhile.");
                Err(conflict(why.into()))
            }
            (entry, _) => Ok(entry),
        }
    }
}

/// Parses the values of an edit, which replaces `old` if that is given. Returns the new entry, and
/// the same setting in its typed form.
pub(in crate::alerts) fn parse_edit(
    kind: Kind,
    mut values: Values,
    owner: Option<&str>,
    old: Option<&Entry>,
    settings: &EffectiveSettings,
    voice: Voice,
) -> Answer<(Entry, Alerting)> {
    values::normalise(kind, &mut values, voice);
    // A secret is never shown, so an edit that leaves it out keeps it, unless the channel gets
    // another provider.
    let same_provider = old.filter(|old| old.values.get("kind") == values.get("kind"));
    for (key, secret) in same_provider.into_iter().flat_map(Entry::secrets) {
        values.entry(key).or_insert(secret.clone());
    }
    let parsed = values::parse(kind, &values, &settings.config.file)
        .map_err(|mistakes| form_errors::refusal(kind, &mistakes, voice))?;
    let identified = Entry::all_of(&parsed, Origin::Console)
        .pop()
        .context("the reader made nothing of it")?;
    let min_revision = old.map_or(0, |old| old.revision + 1);
    let entry = Entry {
        organisation: owner.map(str::to_owned),
        revision: Utc::now().timestamp_millis().max(min_revision),
        values,
        ..identified
    };
    Ok((entry, parsed))
}

/// Refuses a new entry whose id is already taken by another entry than `old`.
pub(in crate::alerts) fn check_id_is_free(
    settings: &EffectiveSettings,
    new: &Entry,
    old: Option<&Entry>,
    confirm_warnings: bool,
    voice: Voice,
) -> Answer<()> {
    // Ids ignore letter case, except those of rules: two mount points may differ in case alone.
    let folded = |id: &str| {
        if new.kind == Kind::Rule {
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
        Some(other) if other.origin == Origin::File => set_in_file(other, voice),
        // A program may set a general rule without knowing which rules are built in.
        Some(other) if other.origin == Origin::Usual && !confirm_warnings => return Ok(()),
        Some(other) => {
            conflict(voice.count("There is {n} already; edit that one.", other.title(voice)))
        }
    };
    Err(refusal.of_field(new.kind.identifying_key()))
}

/// Refuses an organisation's setting that reaches beyond the organisation.
///
/// An organisation may name only its own nodes, and may expect only data that it sends or receives.
/// Another's node or share gets the same answer as one that does not exist.
pub(in crate::alerts) fn check_is_within(
    setting: &Alerting,
    own: &Organisation,
    voice: Voice,
) -> Answer<()> {
    let check_node = |field: &str, node: &Name| {
        if own.nodes.contains(node) {
            return Ok(());
        }
        let why = voice.count("Your organisation has no node {n}.", node);
        Err(Refusal::mistaken(why).of_field(field))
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
            let why = voice.count(
                "Your organisation neither sends nor receives a share {n}.",
                &expectation.share,
            );
            return Err(Refusal::mistaken(why).of_field("share"));
        }
        if expectation.at.is_none() {
            let why = voice.say("Name the node of yours that must have saved it.");
            return Err(Refusal::mistaken(why).of_field("at"));
        }
    }
    Ok(())
}

pub(super) fn conflict(why: String) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, why)
}

pub(in crate::alerts) fn not_found(voice: Voice) -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        voice.say("There is no such setting that was made in the console."),
    )
}

fn set_in_file(entry: &Entry, voice: Voice) -> Refusal {
    conflict(voice.count(
        "The config file sets {n}; change it there.",
        entry.title(voice),
    ))
}

fn edited_meanwhile(entry: &Entry, voice: Voice) -> Refusal {
    conflict(voice.count(
        "Somebody else has changed {n} meanwhile. Look at it again, and then repeat your change.",
        entry.title(voice),
    ))
}
