//! The versions of nodes, requests, shares and route tables, for optimistic locking.
//!
//! Each view of such a thing includes its `version`. A change that sends it back as `seen` is
//! refused if the thing has another version by then.

use axum::http::StatusCode;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{Name, ShareId, trust::Membership};
use towpath_words::Voice;

use super::{commands::Change, form_fields::Fields, registry::Register};
use crate::edit_checks::{ABSENT_VERSION, version_conflict, version_of};

/// Refuses the change if the thing that it is about does not have the version `seen`.
pub(super) fn check_seen(
    registry: &Register,
    change: &Change,
    seen: &str,
    voice: Voice,
) -> Answer<()> {
    let fields = Fields(voice);
    let (field, version) = match change {
        Change::Invite { node, .. } | Change::Node { node, .. } => {
            ("node", node_version(registry, &fields.name("node", node)?))
        }
        Change::Approve { share, node }
        | Change::Return { share, node, .. }
        | Change::Revoke { share, node, .. }
        | Change::Request { share, node, .. }
        | Change::Withdraw { share, node } => (
            "node",
            request_version(
                registry,
                &fields.share("share", share)?,
                &fields.name("node", node)?,
            ),
        ),
        Change::Describe { share, .. } => (
            "share",
            share_version(registry, &fields.share("share", share)?),
        ),
        Change::SetRoutes { name, .. }
        | Change::RestoreRoutes { name, .. }
        | Change::RemoveRoutes { name } => (
            "name",
            routes_version(registry, &fields.name("name", name)?),
        ),
        _ => return Ok(()),
    };
    if version == seen {
        Ok(())
    } else if seen == ABSENT_VERSION {
        let why = voice.say("that name is taken; choose another, or edit the one that has it");
        Err(Refusal::new(StatusCode::CONFLICT, why).of_field(field))
    } else {
        Err(version_conflict(voice))
    }
}

/// A removed node counts as absent until it is invited again, so a form may add its name anew.
pub(super) fn node_version(registry: &Register, name: &Name) -> String {
    let node = registry.nodes.get(name);
    let node = node
        .filter(|node| node.membership() != Some(Membership::Removed) || node.invitation.is_some());
    version_of(node.map(|node| (&node.organisation, &node.contact, &node.groups)))
}

pub(super) fn request_version(registry: &Register, share: &ShareId, node: &Name) -> String {
    version_of(registry.request(share, node).map(|record| &record.request))
}

pub(super) fn share_version(registry: &Register, id: &ShareId) -> String {
    version_of(
        registry
            .shares
            .get(id)
            .map(|share| (share.description(), &share.groups)),
    )
}

pub(super) fn routes_version(registry: &Register, name: &Name) -> String {
    version_of(registry.routes.get(name))
}
