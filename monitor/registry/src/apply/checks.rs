//! The permission checks, look-ups and refusals that several changes share.

use axum::http::StatusCode;
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::{Cause, Name, ShareId};

use crate::draft::RegistryDraft;
use crate::records::{NodeRecord, ShareRecord};

pub(super) fn require_network_admin(draft: &RegistryDraft) -> ApiResult<()> {
    if draft.actor.is_network_admin() {
        return Ok(());
    }
    let locale = draft.actor.locale;
    Err(forbidden(
        locale.say("that needs an admin who has no organisation"),
    ))
}

/// Requires an operator or admin of the node's organisation, or an admin of the whole network. The
/// refusal is the same whether or not the node exists.
pub(super) fn require_operator_of(draft: &RegistryDraft, node: &Name) -> ApiResult<()> {
    if draft.registry.may_operate(&draft.actor, node) {
        return Ok(());
    }
    Err(forbidden(draft.actor.locale.count(
        "that is for the operators and admins of {n}'s organisation",
        node,
    )))
}

/// The node's record, or a refusal if there is none.
pub(super) fn node_mut<'a>(
    draft: &'a mut RegistryDraft,
    name: &Name,
) -> ApiResult<&'a mut NodeRecord> {
    let locale = draft.actor.locale;
    let unknown = || {
        not_found(locale.count(
            "there is no node {n} in the directory; invite it first",
            name,
        ))
    };
    draft.registry.nodes.get_mut(name).ok_or_else(unknown)
}

/// The share's record, or a refusal if there is none.
pub(super) fn share_mut<'a>(
    draft: &'a mut RegistryDraft,
    id: &ShareId,
) -> ApiResult<&'a mut ShareRecord> {
    let why = draft.actor.locale.count(
        "there is no share {n} in the catalogue; its node must have joined, and have run since",
        id,
    );
    draft
        .registry
        .shares
        .get_mut(id)
        .ok_or_else(|| not_found(why))
}

pub(super) fn conflict(why: impl Into<Cause>) -> ApiError {
    ApiError::new(StatusCode::CONFLICT, why)
}

pub(super) fn forbidden(why: impl Into<Cause>) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, why)
}

pub(super) fn not_found(why: impl Into<Cause>) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, why)
}
