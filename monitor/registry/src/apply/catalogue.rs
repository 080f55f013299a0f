//! Changes to the catalogue: the descriptions of shares, and the tree of categories.

use std::collections::BTreeMap;

use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::ShareId;
use towpath_wire::trust::Category;

use super::checks::{conflict, not_found, require_network_admin, require_operator_of, share_mut};
use crate::commands::AboutShare;
use crate::draft::RegistryDraft;
use crate::form_fields::to_strings;
use crate::records::ShareRecord;

/// Overrides parts of a share's description. An empty value brings back the config's.
pub(super) fn describe_share(
    draft: &mut RegistryDraft,
    id: &ShareId,
    about: AboutShare,
) -> ApiResult<()> {
    require_operator_of(draft, &id.source)?;
    let locale = draft.actor.locale;
    let fields = draft.fields();
    let before = share_mut(draft, id)?.clone();
    let mut share = before.clone();
    let edits = &mut share.edits;
    if let Some(title) = about.title {
        edits.title = fields.text("title", &title, 200)?;
    }
    if let Some(description) = about.description {
        edits.description = fields.text("description", &description, 4000)?;
    }
    let current = before.category().map(|category| category.to_string());
    if let Some(text) = about.category.filter(|text| Some(text) != current.as_ref()) {
        edits.category = if text.trim().is_empty() {
            None
        } else {
            Some(fields.new_category("category", &text)?)
        };
    }
    if let Some(lines) = about.metadata {
        let mistaken = |why: &str| ApiError::bad_request(why).in_field("metadata");
        edits.metadata = parse_metadata(&lines)
            .ok_or_else(|| mistaken(locale.say("write metadata as name=value")))?;
        let too_much = locale.say("the limit is 50 names of 60 characters, with values of 500");
        edits.check().map_err(|_| mistaken(too_much))?;
    }
    if let Some(groups) = about.groups {
        share.groups = fields.groups(&groups)?;
    }
    share.drop_edits_that_equal_the_config();

    let changes = changed_fields(&before, &share);
    if !changes.is_empty() {
        share.updated_at = draft.now;
        draft.audit("share described", Some(id), None, changes.join("; "));
    }
    *share_mut(draft, id)? = share;
    Ok(())
}

/// Adds a category, and the categories above it.
pub(super) fn add_category(draft: &mut RegistryDraft, text: &str) -> ApiResult<()> {
    require_network_admin(draft)?;
    let category = draft.fields().new_category("category", text)?;
    draft.registry.categories.extend(category.ancestry());
    draft.audit("category added", None, None, category);
    Ok(())
}

/// Renames or moves a category, with its shares and the categories below it.
pub(super) fn move_category(draft: &mut RegistryDraft, from: &str, to: &str) -> ApiResult<()> {
    let from = existing_category(draft, from)?;
    let to = draft.fields().new_category("to", to)?;
    let too_deep = draft.actor.locale.say("a category lies at most 5 deep");
    let moved = |category: &Category| {
        category
            .moved(&from, &to)
            .map_err(|_| ApiError::bad_request(too_deep).in_field("to"))
    };
    let registry = &mut draft.registry;
    for share in registry.shares.values_mut() {
        if share.is_published()
            && let Some(category) = share.category()
            && category.is_within(&from)
        {
            share.edits.category = Some(moved(&category)?);
        }
    }
    let below = Vec::from_iter(
        registry
            .categories
            .extract_if(.., |category| category.is_within(&from)),
    );
    for category in below {
        registry.categories.insert(moved(&category)?);
    }
    registry.categories.extend(to.ancestry());
    draft.audit("category moved", None, None, format!("{from} → {to}"));
    Ok(())
}

/// Removes a category and those below it, if no share is in any of them.
pub(super) fn remove_category(draft: &mut RegistryDraft, text: &str) -> ApiResult<()> {
    let category = existing_category(draft, text)?;
    let share_counts = draft.registry.category_tree(draft.registry.shares.values());
    if share_counts[&category] > 0 {
        let locale = draft.actor.locale;
        let why = locale.count("a share is in {n}; move it first", category);
        return Err(conflict(why));
    }
    draft
        .registry
        .categories
        .retain(|other| !other.is_within(&category));
    draft.audit("category removed", None, None, category);
    Ok(())
}

/// Parses the name of a category that exists. Only an admin of the whole network may change one.
fn existing_category(draft: &RegistryDraft, text: &str) -> ApiResult<Category> {
    require_network_admin(draft)?;
    let category = draft.fields().category("category", text)?;
    let registry = &draft.registry;
    let tree = registry.category_tree(registry.shares.values());
    if !tree.contains_key(&category) {
        let locale = draft.actor.locale;
        return Err(not_found(
            locale.count("there is no category {n}", category),
        ));
    }
    Ok(category)
}

/// Parses lines of the form `name=value`, and skips blank lines. Returns `None` for any other line.
fn parse_metadata(lines: &[String]) -> Option<BTreeMap<String, String>> {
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

/// Describes the fields that differ, for the audit log.
fn changed_fields(before: &ShareRecord, after: &ShareRecord) -> Vec<String> {
    let parts = |share: &ShareRecord| {
        let about = share.description();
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
