//! Applies a person's change to a draft, if that person may make it. A refusal is in the person's
//! language.
//!
//! Each file has the changes of one kind. `checks` has the permissions and look-ups that they
//! share.

mod catalogue;
mod checks;
mod members;
mod requests;
mod rights;
mod routes;

use towpath_http::api::ApiResult;
use towpath_wire::Name;
use towpath_wire::trust::{Invitation, MembershipState, PublicKeys, RequestState};

use super::commands::{RegistryChange, RegistryChangeRequest};
use super::draft::RegistryDraft;
use super::outcome::RegistryChangeOutcome;
use super::reconcile::reconcile;
use super::versions;

/// What a change needs from outside the registry.
pub(super) struct ChangeContext<'a> {
    /// The name of the monitor's node.
    pub(super) monitor: &'a Name,
    pub(super) monitor_keys: PublicKeys,
    /// The earlier version of a route table that the change asks for, if it exists.
    pub(super) restored_routes: Option<String>,
}

/// Applies a change and its consequences. The draft must be committed only if the outcome says that
/// the change is done.
pub(super) fn apply_request(
    draft: &mut RegistryDraft,
    request: RegistryChangeRequest,
    context: ChangeContext,
) -> ApiResult<RegistryChangeOutcome> {
    let locale = draft.actor.locale;
    let version_check = match &request.seen {
        Some(seen) => versions::check_seen(&draft.registry, &request.change, seen, locale),
        None => Ok(()),
    };
    let token = apply_change(draft, request.change, context)?;
    // The version was checked before the change, but is reported only now. So only an actor who may
    // make the change learns whether the thing exists, or has changed.
    version_check?;
    let ended = reconcile(draft);
    let warnings = std::mem::take(&mut draft.warnings);
    Ok(RegistryChangeOutcome::new(
        token,
        ended,
        warnings,
        request.confirm,
        locale,
    ))
}

/// Returns the token with which a node can join, if the change makes one.
fn apply_change(
    draft: &mut RegistryDraft,
    change: RegistryChange,
    context: ChangeContext,
) -> ApiResult<Option<String>> {
    let ChangeContext {
        monitor,
        monitor_keys,
        restored_routes,
    } = context;
    let token = |node, secret| {
        Invitation {
            node,
            monitor: monitor.clone(),
            monitor_keys,
            secret,
        }
        .token()
    };
    match change {
        RegistryChange::Invite {
            node,
            about,
            valid_for,
        } => {
            let node = members::administered_node(draft, &node, monitor)?;
            let secret = members::invite(draft, &node, about, valid_for)?;
            return Ok(Some(token(node, secret)));
        }
        RegistryChange::Rekey { node, valid_for } => {
            let node = members::administered_node(draft, &node, monitor)?;
            let secret = members::rekey(draft, &node, valid_for)?;
            return Ok(Some(token(node, secret)));
        }
        RegistryChange::Node { node, about } => {
            let node = draft.fields().name("node", &node)?;
            members::edit_node(draft, &node, about)?;
        }
        RegistryChange::Disable { node } => {
            let node = members::administered_node(draft, &node, monitor)?;
            members::set_membership(draft, &node, MembershipState::Disabled)?;
        }
        RegistryChange::Enable { node } => {
            let node = members::administered_node(draft, &node, monitor)?;
            members::set_membership(draft, &node, MembershipState::Active)?;
        }
        RegistryChange::Remove { node } => {
            let node = members::administered_node(draft, &node, monitor)?;
            members::remove(draft, &node)?;
        }
        RegistryChange::Approve { share, node } => {
            requests::decide(draft, &share, &node, RequestState::Approved, "")?
        }
        RegistryChange::Return {
            share,
            node,
            reason,
        } => requests::decide(draft, &share, &node, RequestState::Returned, &reason)?,
        RegistryChange::Revoke {
            share,
            node,
            reason,
        } => {
            let reason = reason.unwrap_or_default();
            requests::decide(draft, &share, &node, RequestState::Revoked, &reason)?;
        }
        RegistryChange::Request {
            share,
            node,
            purpose,
            place,
        } => requests::request(draft, &share, &node, purpose, place)?,
        RegistryChange::Withdraw { share, node } => requests::withdraw(draft, &share, &node)?,
        RegistryChange::Allow(selection) => rights::allow(draft, &selection)?,
        RegistryChange::Disallow(selection) => rights::disallow(draft, &selection)?,
        RegistryChange::Describe { share, about } => {
            let share = draft.fields().share("share", &share)?;
            catalogue::describe_share(draft, &share, about)?;
        }
        RegistryChange::AddCategory { category } => catalogue::add_category(draft, &category)?,
        RegistryChange::MoveCategory { category, to } => {
            catalogue::move_category(draft, &category, &to)?
        }
        RegistryChange::RemoveCategory { category } => {
            catalogue::remove_category(draft, &category)?
        }
        RegistryChange::SetRoutes { name, csv } => routes::set_routes(draft, &name, csv)?,
        RegistryChange::RestoreRoutes { name, .. } => {
            routes::restore_routes(draft, &name, restored_routes)?
        }
        RegistryChange::RemoveRoutes { name } => routes::remove_routes(draft, &name)?,
    }
    Ok(None)
}
