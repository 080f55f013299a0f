//! How the catalogue shows shares: their descriptions, and the tree of categories.

use std::collections::BTreeMap;

use towpath_node::api::{Answer, Refusal};
use towpath_wire::{ShareId, trust::Category};

use super::{conflict, missing};
use crate::directory::{
    change::AboutShare,
    register::{RegistryDraft, ShareRecord},
    to_strings,
};

impl RegistryDraft {
    pub(super) fn share(&mut self, id: &ShareId) -> Answer<&mut ShareRecord> {
        let why = self.by.voice.count(
            "there is no share {n} in the catalogue; its node must have joined, and have run since",
            id,
        );
        self.register.shares.get_mut(id).ok_or_else(|| missing(why))
    }

    pub(super) fn describe_share(&mut self, id: &ShareId, about: AboutShare) -> Answer<()> {
        self.require_operator_of(&id.source)?;
        let voice = self.by.voice;
        let read = self.fields();
        let before = self.share(id)?.clone();
        let mut share = before.clone();
        let edits = &mut share.edits;
        if let Some(title) = about.title {
            edits.title = read.text("title", &title, 200)?;
        }
        if let Some(description) = about.description {
            edits.description = read.text("description", &description, 4000)?;
        }
        let present = before.about().category.map(|category| category.to_string());
        if let Some(text) = about.category.filter(|text| Some(text) != present.as_ref()) {
            let is_named = !text.trim().is_empty();
            edits.category = is_named
                .then(|| read.new_category("category", &text))
                .transpose()?;
        }
        if let Some(lines) = about.metadata {
            let mistaken = |why: &str| Refusal::mistaken(why).of_field("metadata");
            edits.metadata =
                pairs(&lines).ok_or_else(|| mistaken(voice.say("write metadata as name=value")))?;
            let too_much = voice.say("the limit is 50 names of 60 characters, with values of 500");
            edits.check().map_err(|_| mistaken(too_much))?;
        }
        if let Some(groups) = about.groups {
            share.groups = read.groups(&groups)?;
        }
        share.drop_edits_that_equal_the_config();

        let changes = changes(&before, &share);
        if !changes.is_empty() {
            share.updated_at = self.now;
            self.note("share described", Some(id), None, changes.join("; "));
        }
        *self.share(id)? = share;
        Ok(())
    }

    pub(super) fn add_category(&mut self, text: &str) -> Answer<()> {
        self.require_network_admin()?;
        let category = self.fields().new_category("category", text)?;
        self.register.categories.extend(category.line());
        self.note("category added", None, None, category);
        Ok(())
    }

    pub(super) fn move_category(&mut self, from: &str, to: &str) -> Answer<()> {
        let from = self.existing_category(from)?;
        let to = self.fields().new_category("to", to)?;
        let too_deep = self.by.voice.say("a category lies at most 5 deep");
        let moved = |category: &Category| {
            category
                .moved(&from, &to)
                .map_err(|_| Refusal::mistaken(too_deep).of_field("to"))
        };
        let register = &mut self.register;
        for share in register
            .shares
            .values_mut()
            .filter(|share| share.withdrawn_at.is_none())
        {
            if let Some(category) = share
                .about()
                .category
                .filter(|category| category.is_within(&from))
            {
                share.edits.category = Some(moved(&category)?);
            }
        }
        let below = Vec::from_iter(
            register
                .categories
                .extract_if(.., |category| category.is_within(&from)),
        );
        for category in below {
            register.categories.insert(moved(&category)?);
        }
        register.categories.extend(to.line());
        self.note("category moved", None, None, format!("{from} → {to}"));
        Ok(())
    }

    pub(super) fn remove_category(&mut self, text: &str) -> Answer<()> {
        let category = self.existing_category(text)?;
        if self.register.tree(self.register.shares.values())[&category] > 0 {
            return Err(conflict(
                self.by
                    .voice
                    .count("a share is in {n}; move it first", category),
            ));
        }
        self.register
            .categories
            .retain(|other| !other.is_within(&category));
        self.note("category removed", None, None, category);
        Ok(())
    }

    fn existing_category(&self, text: &str) -> Answer<Category> {
        self.require_network_admin()?;
        let category = self.fields().category("category", text)?;
        match self
            .register
            .tree(self.register.shares.values())
            .contains_key(&category)
        {
            true => Ok(category),
            false => Err(missing(
                self.by.voice.count("there is no category {n}", category),
            )),
        }
    }
}

/// `None` unless each line that is not blank is `name=value`.
fn pairs(lines: &[String]) -> Option<BTreeMap<String, String>> {
    let pair = |line: &String| {
        let (name, value) = line.split_once('=')?;
        Some((name.trim().to_owned(), value.trim().to_owned()))
    };
    lines
        .iter()
        .filter(|line| !line.trim().is_empty())
        .map(pair)
        .collect()
}

/// What differs, for the audit log.
fn changes(before: &ShareRecord, after: &ShareRecord) -> Vec<String> {
    let parts = |share: &ShareRecord| {
        let about = share.about();
        let metadata = about
            .metadata
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        [
            format!("title: {}", about.title),
            format!("description: {}", about.description),
            format!("category: {}", to_strings(about.category.as_ref()).concat()),
            format!("metadata: {}", to_strings(metadata).join(", ")),
            format!("groups: {}", to_strings(&share.groups).join(", ")),
        ]
    };
    parts(before)
        .into_iter()
        .zip(parts(after))
        .filter(|(old, new)| old != new)
        .map(|(_, new)| new)
        .collect()
}
