//! Requests for shares, and the owners' decisions on them.

use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::trust::{MembershipState, RequestState};
use towpath_wire::{Name, ShareId};
use towpath_words::Locale;

use super::checks::{conflict, node_mut, not_found, require_operator_of, share_mut};
use crate::draft::RegistryDraft;
use crate::form_fields::to_strings;
use crate::records::{NodeRecord, ShareRecord};

/// Approves, returns or revokes a request, as `state` says. An approval may come before the
/// request.
pub(super) fn decide(
    draft: &mut RegistryDraft,
    share: &str,
    node: &str,
    state: RequestState,
    reason: &str,
) -> ApiResult<()> {
    use RequestState::{Approved, Awaiting, Returned, Revoked};

    let locale = draft.actor.locale;
    let share = &draft.fields().share("share", share)?;
    let node = &draft.fields().name("node", node)?;
    require_operator_of(draft, &share.source)?;
    let is_removed = node_mut(draft, node)?.membership() == Some(MembershipState::Removed);
    let needs_approval = share_mut(draft, share)?.needs_approval();
    let reason = draft.fields().text("reason", reason, 1000)?;
    let record = draft.registry.request(share, node);
    let current = record.map(|record| record.request.state);
    // Approving a second time accepts a purpose that has been rewritten.
    let accepts_purpose =
        state == Approved && record.is_some_and(|record| record.approved_for.is_some());
    let names: [(&str, &dyn std::fmt::Display); 2] = [("share", share), ("node", node)];

    if !needs_approval {
        return Err(conflict(
            locale.count("{n} is open to all, so there is nothing to decide", share),
        ));
    }
    if share.source == *node {
        return Err(conflict(locale.fill("{share} is {node}'s own", &names)));
    }
    if current == Some(state) && state != Returned && !accepts_purpose {
        return Ok(());
    }
    if state == Approved && (is_removed || !draft.registry.may_request(node, share)) {
        let why = locale.fill("{node} has no right to {share}; allow it first", &names);
        return Err(conflict(why));
    }
    if state == Returned && reason.is_empty() {
        let why = locale.say("say why the request is returned");
        return Err(ApiError::bad_request(why).in_field("reason"));
    }
    let why = match (state, current) {
        (Approved, _) | (Returned, Some(Awaiting)) | (Revoked, Some(Approved)) => {
            draft.set_request_state(share, node, state, &reason);
            return Ok(());
        }
        (_, None) => locale.fill("{node} has not requested {share}", &names),
        (_, Some(current)) => locale.fill(
            "the request of {node} for {share} is {state}",
            &[names[0], names[1], ("state", &locale.say(current.as_str()))],
        ),
    };
    Err(conflict(why))
}

/// Requests a share for a node, or changes its request. A purpose or a place that is not given
/// stays as it is.
pub(super) fn request(
    draft: &mut RegistryDraft,
    share: &str,
    node: &str,
    purpose: Option<String>,
    place: Option<String>,
) -> ApiResult<()> {
    let locale = draft.actor.locale;
    let fields = draft.fields();
    let share = &fields.share("share", share)?;
    let node = &fields.name("node", node)?;
    let place = place.filter(|text| !text.trim().is_empty());
    let place = place.map(|text| fields.name("place", &text)).transpose()?;
    require_operator_of(draft, node)?;
    let requester = node_mut(draft, node)?.clone();
    let names: [(&str, &dyn std::fmt::Display); 2] = [("share", share), ("node", node)];

    // An actor whose node may not request the share is not told that it exists.
    let published = draft.registry.published_share(share);
    let Some(published) = published.filter(|_| draft.registry.may_request(node, share)) else {
        return Err(not_found(
            locale.fill("there is no share {share} that {node} may request", &names),
        ));
    };
    if share.source == *node {
        return Err(ApiError::bad_request(
            locale.fill("{share} is {node}'s own", &names),
        ));
    }
    let existing = draft
        .registry
        .request(share, node)
        .map(|record| record.request.clone())
        .unwrap_or_default();
    let place = place.or(existing.offer.clone());
    check_destination(node, &requester, share, published, place.as_ref(), locale)?;
    if let (Some(old), Some(new)) = (&existing.offer, &place)
        && old != new
    {
        draft.warnings.push(locale.fill(
            "{node} saves {share} in {old}. A share has one such place, so saving it in {new} stops that.",
            &[names[0], names[1], ("old", old), ("new", new)],
        ));
    }
    let purpose = fields.text("purpose", &purpose.unwrap_or(existing.purpose), 1000)?;
    draft.submit_request(share, node, &purpose).request.offer = place;
    Ok(())
}

/// Checks that the node has somewhere to save the share: the offered `place`, or else a
/// subscription in its config.
fn check_destination(
    name: &Name,
    node: &NodeRecord,
    id: &ShareId,
    share: &ShareRecord,
    place: Option<&Name>,
    locale: Locale,
) -> ApiResult<()> {
    let offered = node.places_for(share.listing.kind);
    let has_destination = match place {
        Some(place) => offered.contains(&place),
        None => node.has_subscription_to(id),
    };
    if has_destination {
        return Ok(());
    }
    let why = if offered.is_empty() {
        locale.count(
            "{n} offers no place for such a share; its config needs an [[offer]]",
            name,
        )
    } else {
        locale.count(
            "name a place that the node offers: {n}",
            to_strings(offered).join(", "),
        )
    };
    Err(ApiError::bad_request(why).in_field("place"))
}

/// Withdraws a node's request, which also ends its subscription.
pub(super) fn withdraw(draft: &mut RegistryDraft, share: &str, node: &str) -> ApiResult<()> {
    let share = &draft.fields().share("share", share)?;
    let node = &draft.fields().name("node", node)?;
    require_operator_of(draft, node)?;
    if draft.registry.request(share, node).is_none() {
        let why = draft.actor.locale.fill(
            "{node} has not requested {share}",
            &[("share", share), ("node", node)],
        );
        return Err(not_found(why));
    }
    draft.set_request_state(share, node, RequestState::Withdrawn, "");
    Ok(())
}
