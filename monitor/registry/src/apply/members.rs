//! Changes to nodes: inviting, re-keying, describing, disabling and removing them.

use std::time::Duration;

use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::Name;
use towpath_wire::trust::{EndReason, MembershipState, OrganisationChange, RandomSecret};

use super::checks::{conflict, forbidden, node_mut, not_found, require_network_admin};
use crate::accounts::AccountRole;
use crate::commands::AboutNode;
use crate::departure::{clear_removed, end_grants, leave_organisation};
use crate::draft::RegistryDraft;
use crate::form_fields::to_strings;
use crate::records::{NodeRecord, PendingInvitation};

const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(86_400);
const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// Parses the name of a node that the actor administers. The monitor's own node is refused.
pub(super) fn administered_node(
    draft: &RegistryDraft,
    text: &str,
    monitor: &Name,
) -> ApiResult<Name> {
    let node = draft.fields().name("node", text)?;
    require_admin_of(draft, &node)?;
    if node == *monitor {
        let why = draft.actor.locale.count("{n} is the monitor itself", node);
        return Err(conflict(why).in_field("node"));
    }
    Ok(node)
}

/// Invites a node that has not joined, or was removed. Returns the secret of its token.
pub(super) fn invite(
    draft: &mut RegistryDraft,
    name: &Name,
    about: AboutNode,
    valid_for: Option<String>,
) -> ApiResult<RandomSecret> {
    let locale = draft.actor.locale;
    require_may_readmit(draft, name)?;
    if name.check_not_reserved().is_err() {
        let why = locale.count("a node cannot be named {n}; choose another name", name);
        return Err(ApiError::bad_request(why).in_field("node"));
    }
    let node = draft.registry.nodes.entry(name.clone()).or_default();
    if node.has_joined() {
        let why = locale.count(
            "a node named {n} has joined already; choose another name, or re-key it",
            name,
        );
        return Err(conflict(why).in_field("node"));
    }
    describe_node(draft, name, about, true)?;
    make_token(draft, name, valid_for, "invited")
}

/// Makes a token with which a member takes new keys. Returns its secret.
pub(super) fn rekey(
    draft: &mut RegistryDraft,
    name: &Name,
    valid_for: Option<String>,
) -> ApiResult<RandomSecret> {
    require_may_readmit(draft, name)?;
    let node = draft.registry.nodes.get(name);
    if !node.is_some_and(NodeRecord::has_joined) {
        let locale = draft.actor.locale;
        return Err(conflict(
            locale.count("{n} has not joined; invite it", name),
        ));
    }
    make_token(draft, name, valid_for, "re-key token made")
}

/// Makes a token that replaces the node's previous one. `action` is for the audit log.
fn make_token(
    draft: &mut RegistryDraft,
    name: &Name,
    valid_for: Option<String>,
    action: &str,
) -> ApiResult<RandomSecret> {
    let locale = draft.actor.locale;
    let mistaken = |why: String| ApiError::bad_request(why).in_field("valid_for");
    let lifetime = match valid_for.filter(|text| !text.trim().is_empty()) {
        Some(text) => locale.parse_duration(&text).map_err(mistaken)?,
        None => DEFAULT_TOKEN_LIFETIME,
    };
    if lifetime > MAX_TOKEN_LIFETIME {
        return Err(mistaken(locale.say("a token lasts up to 30d").into()));
    }
    let secret = RandomSecret::random();
    let expires_at = draft.now + lifetime;
    node_mut(draft, name)?.invitation = Some(PendingInvitation {
        digest: secret.digest(),
        expires_at,
        used_by: None,
    });
    draft.audit(
        action,
        None,
        Some(name),
        format!("valid until: {}", locale.time(expires_at)),
    );
    Ok(secret)
}

/// Changes the organisation, the contact or the groups of a node.
pub(super) fn edit_node(draft: &mut RegistryDraft, name: &Name, about: AboutNode) -> ApiResult<()> {
    require_admin_of(draft, name)?;
    describe_node(draft, name, about, false)
}

/// Sets the fields of a node that `about` gives. Only an admin of the whole network may change its
/// organisation or its groups.
fn describe_node(
    draft: &mut RegistryDraft,
    name: &Name,
    about: AboutNode,
    is_invitation: bool,
) -> ApiResult<()> {
    let fields = draft.fields();
    let before = node_mut(draft, name)?.clone();
    let groups = about
        .groups
        .as_deref()
        .map(|names| fields.groups(names))
        .transpose()?;
    let contact = about
        .contact
        .map(|contact| fields.text("contact", &contact, 200))
        .transpose()?;
    let organisation = about
        .organisation
        .as_deref()
        .map_or(before.organisation.as_str(), str::trim);
    let has_new_organisation = organisation != before.organisation;
    let has_new_groups = groups.as_ref().is_some_and(|new| *new != before.groups);
    // A group may carry rights to the shares of other organisations.
    if has_new_organisation || has_new_groups {
        require_network_admin(draft)?;
    }
    if has_new_organisation {
        hand_over_node(
            draft,
            name,
            &before.organisation,
            organisation,
            is_invitation,
        )?;
    }
    let node = node_mut(draft, name)?;
    node.organisation = organisation.to_owned();
    if let Some(contact) = contact {
        node.contact = contact;
    }
    if let Some(groups) = groups {
        node.groups = groups;
    }
    let changes = changed_fields(&before, node);
    if !changes.is_empty() {
        draft.audit("node described", None, Some(name), changes.join("; "));
    }
    Ok(())
}

/// Prepares the passing of a node from the organisation `from` to `to`. Either may be empty.
fn hand_over_node(
    draft: &mut RegistryDraft,
    name: &Name,
    from: &str,
    to: &str,
    is_invitation: bool,
) -> ApiResult<()> {
    let other_nodes = draft
        .registry
        .nodes
        .iter()
        .filter(|(other, _)| *other != name);
    let existing = other_nodes.map(|(_, node)| node.organisation.as_str());
    draft.fields().organisation(to, existing)?;
    // Giving an organisation to a node that has none only says whose it already is, so it keeps its
    // grants. An invitation may be for a different party, so it does not.
    if is_invitation || !from.is_empty() {
        leave_organisation(draft, name);
    }
    if !from.is_empty() {
        let handover = OrganisationChange {
            from: from.to_owned(),
            at: draft.now,
        };
        node_mut(draft, name)?.handovers.push(handover);
    }
    Ok(())
}

/// Describes the fields that differ, for the audit log.
fn changed_fields(before: &NodeRecord, after: &NodeRecord) -> Vec<String> {
    let mut changes = Vec::new();
    if after.organisation != before.organisation {
        changes.push(format!("organisation: {}", after.organisation));
    }
    if after.contact != before.contact {
        changes.push(format!("contact: {}", after.contact));
    }
    if after.groups != before.groups {
        changes.push(format!("groups: {}", to_strings(&after.groups).join(", ")));
    }
    changes
}

/// Enables, disables or removes a member.
pub(super) fn set_membership(
    draft: &mut RegistryDraft,
    name: &Name,
    state: MembershipState,
) -> ApiResult<()> {
    require_may_readmit(draft, name)?;
    let locale = draft.actor.locale;
    let is_own_admin = !draft.actor.is_network_admin();
    let node = node_mut(draft, name)?;
    let Some(member) = node
        .member
        .as_mut()
        .filter(|member| member.state != MembershipState::Removed)
    else {
        return Err(conflict(
            locale.count("{n} has not joined, or is removed", name),
        ));
    };
    member.state = state;
    node.is_blocked_by_own_admin = is_own_admin && state != MembershipState::Active;
    if state != MembershipState::Active {
        // An unused token would let the node back in.
        node.invitation = None;
    }
    let action = match state {
        MembershipState::Active => "enabled",
        MembershipState::Removed => "removed",
        MembershipState::Disabled => "disabled",
    };
    draft.audit(action, None, Some(name), "");
    Ok(())
}

/// Removes a node. The name of a node that has joined stays in the directory, so that nobody can
/// use it without signing. A node that has never joined is deleted.
pub(super) fn remove(draft: &mut RegistryDraft, name: &Name) -> ApiResult<()> {
    let had_addresses = draft.registry.unjoined_addresses.remove(name).is_some();
    if had_addresses && !draft.registry.nodes.contains_key(name) {
        draft.audit("removed", None, Some(name), "");
        return Ok(());
    }
    let node = node_mut(draft, name)?;
    if node.member.is_none() {
        draft.audit("removed", None, Some(name), "");
        end_grants(draft, name, &EndReason::NodeRemoved(name.as_str()).cause());
        draft.registry.nodes.remove(name);
        return Ok(());
    }
    let was_invited_again = !node.has_joined() && node.invitation.take().is_some();
    if was_invited_again {
        draft.audit("removed", None, Some(name), "");
    } else {
        set_membership(draft, name, MembershipState::Removed)?;
    }
    clear_removed(draft, name);
    Ok(())
}

/// Requires an admin who represents the node.
///
/// A name that the organisation does not have yet may be in use, and taking it would bring that
/// node's records into the organisation's scope. So only an admin of the whole network can give a
/// name to an organisation.
fn require_admin_of(draft: &RegistryDraft, node: &Name) -> ApiResult<()> {
    let locale = draft.actor.locale;
    if draft.actor.role < AccountRole::Admin {
        return Err(forbidden(
            locale.count("that needs the role {n}", locale.say("admin")),
        ));
    }
    if !draft.registry.represents(&draft.actor, node) {
        let why = locale.count(
            "your organisation has no node {n}; an admin of the whole network invites new ones",
            node,
        );
        return Err(not_found(why).in_field("node"));
    }
    Ok(())
}

/// Refuses an organisation's admin if an admin of the whole network has disabled or removed the
/// node.
fn require_may_readmit(draft: &RegistryDraft, name: &Name) -> ApiResult<()> {
    let is_blocked_by_network = draft.registry.nodes.get(name).is_some_and(|node| {
        node.membership()
            .is_some_and(|state| state != MembershipState::Active)
            && !node.is_blocked_by_own_admin
    });
    if is_blocked_by_network && !draft.actor.is_network_admin() {
        let why = draft.actor.locale.count(
            "an admin of the whole network has shut {n} out, and must undo that",
            name,
        );
        return Err(forbidden(why));
    }
    Ok(())
}
