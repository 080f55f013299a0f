//! The versions of nodes, requests, shares and route tables, for optimistic locking.
//!
//! Each view of such a thing includes its `version`. A change that sends it back as `seen` is
//! refused if the thing has another version by then.

use axum::http::StatusCode;
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::trust::MembershipState;
use towpath_wire::{Name, ShareId};
use towpath_words::Locale;

use crate::commands::RegistryChange;
use crate::edit_checks::{ABSENT_VERSION, version_conflict, version_of};
use crate::form_fields::FieldParser;
use crate::registry::Registry;

/// Refuses the change if the thing that it is about does not have the version `seen`.
pub(crate) fn check_seen(
    registry: &Registry,
    change: &RegistryChange,
    seen: &str,
    locale: Locale,
) -> ApiResult<()> {
    let fields = FieldParser(locale);
    let (field, version) = match change {
        RegistryChange::Invite { node, .. } | RegistryChange::Node { node, .. } => {
            ("node", node_version(registry, &fields.name("node", node)?))
        }
        RegistryChange::Approve { share, node }
        | RegistryChange::Return { share, node, .. }
        | RegistryChange::Revoke { share, node, .. }
        | RegistryChange::Request { share, node, .. }
        | RegistryChange::Withdraw { share, node } => (
            "node",
            request_version(
                registry,
                &fields.share("share", share)?,
                &fields.name("node", node)?,
            ),
        ),
        RegistryChange::Describe { share, .. } => (
            "share",
            share_version(registry, &fields.share("share", share)?),
        ),
        RegistryChange::SetRoutes { name, .. }
        | RegistryChange::RestoreRoutes { name, .. }
        | RegistryChange::RemoveRoutes { name } => (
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
pub(crate) fn node_version(registry: &Registry, name: &Name) -> String {
    let node = registry.nodes.get(name);
    let node = node.filter(|node| {
        node.membership() != Some(MembershipState::Removed) || node.invitation.is_some()
    });
    version_of(node.map(|node| (&node.organisation, &node.contact, &node.groups)))
}

pub(crate) fn request_version(registry: &Registry, share: &ShareId, node: &Name) -> String {
    version_of(registry.request(share, node).map(|record| &record.request))
}

pub(crate) fn share_version(registry: &Registry, id: &ShareId) -> String {
    version_of(
        registry
            .shares
            .get(id)
            .map(|share| (share.description(), &share.groups)),
    )
}

pub(crate) fn routes_version(registry: &Registry, name: &Name) -> String {
    version_of(registry.routes.get(name))
}
