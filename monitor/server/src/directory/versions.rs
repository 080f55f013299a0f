//! The versions of nodes, requests, shares and route tables, for optimistic locking.
//!
//! Each view of such a thing includes its `version`. A change that sends it back as `seen` is
//! refused if the thing has another version by then.

use axum::http::StatusCode;
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::trust::MembershipState;
use towpath_wire::{Name, ShareId};
use towpath_words::Locale;

use super::commands::DirectoryChange;
use super::form_fields::FieldParser;
use super::registry::Registry;
use crate::edit_checks::{ABSENT_VERSION, version_conflict, version_of};

/// Refuses the change if the thing that it is about does not have the version `seen`.
pub(super) fn check_seen(
    registry: &Registry,
    change: &DirectoryChange,
    seen: &str,
    locale: Locale,
) -> ApiResult<()> {
    let fields = FieldParser(locale);
    let (field, version) = match change {
        DirectoryChange::Invite { node, .. } | DirectoryChange::Node { node, .. } => {
            ("node", node_version(registry, &fields.name("node", node)?))
        }
        DirectoryChange::Approve { share, node }
        | DirectoryChange::Return { share, node, .. }
        | DirectoryChange::Revoke { share, node, .. }
        | DirectoryChange::Request { share, node, .. }
        | DirectoryChange::Withdraw { share, node } => (
            "node",
            request_version(
                registry,
                &fields.share("share", share)?,
                &fields.name("node", node)?,
            ),
        ),
        DirectoryChange::Describe { share, .. } => (
            "share",
            share_version(registry, &fields.share("share", share)?),
        ),
        DirectoryChange::SetRoutes { name, .. }
        | DirectoryChange::RestoreRoutes { name, .. }
        | DirectoryChange::RemoveRoutes { name } => (
            "name",
            routes_version(registry, &fields.name("name", name)?),
        ),
        _ => return Ok(()),
    };
    if version == seen {
        Ok(())
    } else if seen == ABSENT_VERSION {
        let why = locale.say("that name is taken; choose another, or edit the one that has it");
        Err(ApiError::new(StatusCode::CONFLICT, why).in_field(field))
    } else {
        Err(version_conflict(locale))
    }
}

/// A removed node counts as absent until it is invited again, so a form may add its name anew.
pub(super) fn node_version(registry: &Registry, name: &Name) -> String {
    let node = registry.nodes.get(name);
    let node = node.filter(|node| {
        node.membership() != Some(MembershipState::Removed) || node.invitation.is_some()
    });
    version_of(node.map(|node| (&node.organisation, &node.contact, &node.groups)))
}

pub(super) fn request_version(registry: &Registry, share: &ShareId, node: &Name) -> String {
    version_of(registry.request(share, node).map(|record| &record.request))
}

pub(super) fn share_version(registry: &Registry, id: &ShareId) -> String {
    version_of(
        registry
            .shares
            .get(id)
            .map(|share| (share.description(), &share.groups)),
    )
}

pub(super) fn routes_version(registry: &Registry, name: &Name) -> String {
    version_of(registry.routes.get(name))
}
