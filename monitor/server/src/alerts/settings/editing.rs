//! Adds, edits and removes the settings that are made in the console.

use anyhow::Context;
use axum::http::StatusCode;
use chrono::Utc;
use serde_json::Value;
use towpath_config::{Alerting, Metric, Unit};
use towpath_node::api::{Answer, Refusal};
use towpath_store::Batch;
use towpath_words::Voice;

use super::{EffectiveSettings, Entry, Kind, Origin, Values, form_errors, parse, threshold_checks};
use crate::{
    Monitor,
    access_scope::{AccessScope, Organisation},
    alerts::{audience::Roster, flaws, names::Network},
};

/// The entry that an edit or a removal is meant for.
pub(crate) struct Target {
    pub(crate) kind: Kind,
    /// `None` when one is added.
    pub(crate) id: Option<String>,
    /// An account without an organisation names the owner of an organisation's entry.
    pub(crate) organisation: Option<String>,
    /// The revision that the caller has seen, if it says.
    pub(crate) revision: Option<i64>,
}

pub(crate) struct Edit {
    pub(crate) target: Target,
    pub(crate) values: Values,
    /// Whether what looks like a slip is answered with a question, instead of being saved.
    pub(crate) asks_first: bool,
}

/// Its entries have no secrets.
pub(crate) struct SavedSetting {
    pub(crate) entry: Entry,
    /// What an edit has replaced, and the keys that it has changed.
    pub(crate) old: Option<Entry>,
    pub(crate) changed_keys: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

pub(super) fn conflict(why: String) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, why)
}

fn not_found(voice: Voice) -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        voice.say("There is no such setting that was made in the console."),
    )
}

impl Target {
    /// Whose entry it is. An organisation reaches only its own, and channels are the network's.
    fn owner<'a>(&'a self, scope: &'a AccessScope, voice: Voice) -> Answer<Option<&'a str>> {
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

    /// The entry as it is now, provided that this is as the caller saw it.
    fn find<'a>(
        &self,
        setup: &'a EffectiveSettings,
        owner: Option<&str>,
        voice: Voice,
    ) -> Answer<Option<&'a Entry>> {
        let Some(id) = &self.id else { return Ok(None) };
        match (setup.entry(owner, self.kind, id), self.revision) {
            (Some(entry), _) if entry.origin == Origin::File => Err(set_in_file(entry, voice)),
            (Some(entry), Some(seen)) if entry.revision != seen => Err(conflict(voice.count(
                "Somebody else has changed {n} meanwhile. Look at it again, and then repeat your change.",
                entry.title(voice),
            ))),
            (None, Some(_)) => {
                Err(conflict(voice.say("Somebody else has removed or renamed this meanwhile.").into()))
            }
            (entry, _) => Ok(entry),
        }
    }
}

fn set_in_file(entry: &Entry, voice: Voice) -> Refusal {
    conflict(voice.count(
        "The config file sets {n}; change it there.",
        entry.title(voice),
    ))
}

/// The field that tells one entry of this kind from another.
fn identifying_field(kind: Kind) -> &'static str {
    match kind {
        Kind::Rule => "metric",
        Kind::Escalation => "after",
        _ => "name",
    }
}

/// Refuses an entry that would take the place of another than `old`.
fn check_is_free(
    setup: &EffectiveSettings,
    new: &Entry,
    old: Option<&Entry>,
    asks_first: bool,
    voice: Voice,
) -> Answer<()> {
    // Two mount points may differ in their letter case alone.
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
    let mut others = setup.entries_of(new.organisation.as_deref(), new.kind);
    let taken = others.find(|other| {
        folded(&other.id) == folded(&new.id) && old.is_none_or(|old| old.id != other.id)
    });
    let refusal = match taken {
        None => return Ok(()),
        Some(other) if other.origin == Origin::File => set_in_file(other, voice),
        // A program may set a general rule without knowing which are built in.
        Some(other) if other.origin == Origin::Usual && !asks_first => return Ok(()),
        Some(other) => {
            conflict(voice.count("There is {n} already; edit that one.", other.title(voice)))
        }
    };
    Err(refusal.of_field(identifying_field(new.kind)))
}

/// An organisation names only its own nodes, and expects only what it sends or receives. Another's node or share
/// gets the same answer as one that does not exist.
fn check_is_within(one: &Alerting, own: &Organisation, voice: Voice) -> Answer<()> {
    let nodes = (one
        .rules
        .iter()
        .flat_map(|rule| &rule.node)
        .map(|node| ("node", node)))
    .chain(
        one.expectations
            .iter()
            .flat_map(|one| &one.at)
            .map(|node| ("at", node)),
    )
    .chain(
        one.contacts
            .iter()
            .flat_map(|contact| &contact.nodes)
            .map(|node| ("nodes", node)),
    );
    for (field, node) in nodes {
        if !own.nodes.contains(node) {
            return Err(
                Refusal::mistaken(voice.count("Your organisation has no node {n}.", node))
                    .of_field(field),
            );
        }
    }
    for expectation in one
        .expectations
        .iter()
        .filter(|one| !own.nodes.contains(&one.share.source))
    {
        if !own.subscribed.contains(&expectation.share) {
            let why = voice.count(
                "Your organisation neither sends nor receives a share {n}.",
                &expectation.share,
            );
            return Err(Refusal::mistaken(why).of_field("share"));
        }
        if expectation.at.is_none() {
            return Err(Refusal::mistaken(
                voice.say("Name the node of yours that must have saved it."),
            )
            .of_field("at"));
        }
    }
    Ok(())
}

/// Writes lengths of time that were typed in Chinese as the reader takes them, and drops empty values.
fn normalise(kind: Kind, values: &mut Values, voice: Voice) {
    values.retain(|_, value| !value.is_null() && value != "");
    let metric = values
        .get("metric")
        .and_then(|metric| metric.as_str()?.parse::<Metric>().ok());
    let has_times =
        kind == Kind::Rule && metric.is_some_and(|metric| metric.unit() == Unit::Seconds);
    let in_english =
        |text: &str| Some(humantime::format_duration(voice.duration(text).ok()?).to_string());
    for (key, value) in values {
        let Some(text) = value
            .as_str()
            .filter(|text| !text.is_ascii())
            .map(towpath_words::half_width)
        else {
            continue;
        };
        let read = match key.as_str() {
            "for" | "after" | "every" | "timeout" => in_english(&text),
            "minor" | "major" | "critical" | "margin" if has_times => {
                in_english(&text).or(Some(text))
            }
            "minor" | "major" | "critical" | "margin" if kind == Kind::Rule => Some(text),
            "phone" | "by" => Some(text),
            "rate" => text.split_once('/').and_then(|(pages, per)| {
                Some(format!(
                    "{pages}/{}",
                    in_english(per).or_else(|| in_english(&format!("1{per}")))?
                ))
            }),
            _ => None,
        };
        if let Some(read) = read {
            *value = Value::String(read);
        }
    }
}

impl Monitor {
    /// Adds a setting, or puts it in the place of the one that the edit names.
    pub(crate) async fn set(
        &self,
        scope: &AccessScope,
        edit: Edit,
        voice: Voice,
    ) -> Answer<SavedSetting> {
        let Edit {
            target,
            mut values,
            asks_first,
        } = edit;
        let kind = target.kind;
        let _editing = self.editing.lock().await;
        let setup = self.setup();
        let owner = target.owner(scope, voice)?;
        let old = target.find(&setup, owner, voice)?;
        if scope.organisation().is_none() && owner.is_some() && old.is_none() {
            return Err(not_found(voice));
        }

        normalise(kind, &mut values, voice);
        // A secret is never shown, so an edit that leaves it out keeps it.
        let same_provider = old.filter(|old| old.values.get("kind") == values.get("kind"));
        for (key, secret) in same_provider.into_iter().flat_map(Entry::secrets) {
            values.entry(key).or_insert(secret.clone());
        }
        let one = parse(kind, &values, &setup.config.file)
            .map_err(|mistakes| form_errors::refusal(kind, &mistakes, voice))?;
        let entry = Entry {
            organisation: owner.map(str::to_owned),
            revision: Utc::now()
                .timestamp_millis()
                .max(old.map_or(0, |old| old.revision + 1)),
            values,
            ..Entry::all_of(&one, Origin::Console)
                .pop()
                .context("the reader made nothing of it")?
        };
        let owners_scope = owner.map_or(AccessScope::Network, |owner| {
            self.directory.register().scope_of(owner)
        });
        if let Some(organisation) = owners_scope.organisation() {
            check_is_within(&one, organisation, voice)?;
        }
        check_is_free(&setup, &entry, old, asks_first, voice)?;
        let renamed = old.filter(|old| old.id != entry.id);
        let followers = renamed
            .map(|old| setup.follow_rename(old, &entry, voice))
            .transpose()?
            .unwrap_or_default();
        let warnings = self.warnings(&setup, &one, &owners_scope, voice).await;
        if asks_first && !warnings.is_empty() {
            let question = format!(
                "{}\n\n{}",
                warnings.join("\n"),
                voice.say("Save it all the same?")
            );
            return Err(Refusal::new(StatusCode::PRECONDITION_REQUIRED, question));
        }

        let mut batch = Batch::default();
        let insertions = followers.iter().chain([&entry]).map(Entry::insertion);
        for query in old.map(Entry::removal).into_iter().chain(insertions) {
            batch.push(query);
        }
        self.node.store.commit(batch).await?;
        let new_setup = self.load_setup(&setup.config).await?;
        let mut board = self.board.lock().await;
        if let Some((old, channel)) = renamed.zip(one.channels.first()) {
            board.rename_channel(&old.id, &channel.name);
        }
        self.put_in_force(new_setup, &mut board).await?;
        Ok(SavedSetting {
            old: old.map(Entry::without_secrets),
            changed_keys: old
                .map(|old| entry.keys_changed_from(old))
                .unwrap_or_default(),
            entry: entry.without_secrets(),
            warnings,
        })
    }

    /// What looks like a slip in one setting, as its owner can tell.
    async fn warnings(
        &self,
        setup: &EffectiveSettings,
        one: &Alerting,
        scope: &AccessScope,
        voice: Voice,
    ) -> Vec<String> {
        let roster = Roster::of(setup, scope.organisation().map(|own| own.name.as_str()));
        let board = self.board.lock().await;
        let mut flaws = Network::new(&setup.config, &board.nodes, scope, voice).unknown_names(one);
        flaws.extend(flaws::unknown_recipients(roster, one, voice));
        let threshold_checks = one
            .rules
            .iter()
            .filter_map(|rule| threshold_checks::of_rule(rule, voice))
            .map(str::to_owned);
        flaws
            .into_iter()
            .map(|flaw| flaw.text)
            .chain(threshold_checks)
            .collect()
    }

    /// Returns what was removed.
    pub(crate) async fn unset(
        &self,
        scope: &AccessScope,
        target: Target,
        voice: Voice,
    ) -> Answer<Entry> {
        let _editing = self.editing.lock().await;
        let setup = self.setup();
        let found = target.find(&setup, target.owner(scope, voice)?, voice)?;
        let entry = found
            .filter(|entry| entry.origin == Origin::Console)
            .ok_or_else(|| not_found(voice))?;
        setup.check_unused(entry, voice)?;
        self.node.store.commit([entry.removal()]).await?;
        self.reload(&setup.config).await?;
        Ok(entry.without_secrets())
    }
}
