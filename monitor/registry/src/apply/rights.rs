//! Gives and takes away the right to request shares.

use std::collections::BTreeSet;

use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::Name;

use super::checks::{node_mut, not_found, require_network_admin, require_operator_of, share_mut};
use crate::commands::RightsSelection;
use crate::draft::RegistryDraft;
use crate::rights::{RequestRight, RightSubject};

const MAX_RIGHTS_AT_ONCE: usize = 10_000;

/// Gives the selected rights. A right that already exists is skipped.
pub(super) fn allow(draft: &mut RegistryDraft, selection: &RightsSelection) -> ApiResult<()> {
    let rights = parse_rights(draft, selection)?;
    warn_of_empty_groups(draft, &rights);
    for right in rights {
        if draft.registry.rights.insert(right.clone()) {
            audit_right(draft, "right given", &right);
        }
    }
    Ok(())
}

/// Takes away the selected rights. At least one of them must exist.
pub(super) fn disallow(draft: &mut RegistryDraft, selection: &RightsSelection) -> ApiResult<()> {
    for right in parse_rights(draft, selection)? {
        if draft.registry.rights.remove(&right) {
            audit_right(draft, "right taken", &right);
        }
    }
    if draft.audit_lines.is_empty() {
        let why = draft
            .actor
            .locale
            .say("there is no such right; a node may have its right through a group, such as @all");
        return Err(not_found(why).in_field("nodes"));
    }
    Ok(())
}

/// Parses a right for each pair of a share and a node, and checks that the actor may decide on it.
fn parse_rights(
    draft: &mut RegistryDraft,
    RightsSelection { nodes, shares }: &RightsSelection,
) -> ApiResult<Vec<RequestRight>> {
    let fields = draft.fields();
    if !(1..=MAX_RIGHTS_AT_ONCE).contains(&(nodes.len() * shares.len())) {
        let why = draft
            .actor
            .locale
            .say("name some nodes and some shares, for up to 10,000 rights at once");
        return Err(ApiError::bad_request(why));
    }
    let in_shares = |refusal: ApiError| refusal.in_field("shares");
    let mut rights = Vec::new();
    for text in shares {
        let shares = fields.subject("shares", text, |text| fields.share("shares", text))?;
        match &shares {
            RightSubject::One(share) => {
                require_operator_of(draft, &share.source).map_err(in_shares)?;
                share_mut(draft, share).map_err(in_shares)?;
            }
            // A group may hold the shares of many organisations.
            RightSubject::Group(_) => require_network_admin(draft).map_err(in_shares)?,
        }
        for text in nodes {
            let nodes = fields.subject("nodes", text, |text| fields.name("nodes", text))?;
            if let RightSubject::One(node) = &nodes {
                node_mut(draft, node).map_err(|refusal| refusal.in_field("nodes"))?;
            }
            rights.push(RequestRight {
                shares: shares.clone(),
                nodes,
            });
        }
    }
    Ok(rights)
}

/// A right may be given to a group that has no members yet, but more often the name is misspelt. So
/// the actor must confirm it.
fn warn_of_empty_groups(draft: &mut RegistryDraft, rights: &[RequestRight]) {
    let locale = draft.actor.locale;
    let node_groups =
        BTreeSet::from_iter(draft.registry.nodes.values().flat_map(|node| &node.groups));
    let share_groups = BTreeSet::from_iter(
        draft
            .registry
            .shares
            .values()
            .flat_map(|share| &share.groups),
    );
    let mut warnings = BTreeSet::new();
    for right in rights {
        if let Some(group) = empty_group(&right.nodes, &node_groups) {
            warnings.insert(locale.count("No node is in the group @{n}.", group));
        }
        if let Some(group) = empty_group(&right.shares, &share_groups) {
            warnings.insert(locale.count("No share is in the group @{n}.", group));
        }
    }
    draft.warnings.extend(warnings);
}

fn audit_right(draft: &mut RegistryDraft, action: &str, right: &RequestRight) {
    let share = match &right.shares {
        RightSubject::One(share) => Some(share),
        RightSubject::Group(_) => None,
    };
    draft.audit(
        action,
        share,
        None,
        format!("shares: {}; nodes: {}", right.shares, right.nodes),
    );
}

/// The subject's group, if it is a group that nothing is in. `used` are the groups that have
/// members.
fn empty_group<'a, T: Clone + PartialEq>(
    subject: &'a RightSubject<T>,
    used: &BTreeSet<&Name>,
) -> Option<&'a Name> {
    match subject {
        RightSubject::Group(group) if *subject != RightSubject::all() && !used.contains(group) => {
            Some(group)
        }
        _ => None,
    }
}
