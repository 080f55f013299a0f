//! Which subscriptions should be running: those of the config and of the console, as far as they are approved.

use std::collections::{BTreeMap, BTreeSet};

use towpath_config::{Offer, Subscription};
use towpath_node::View;
use towpath_wire::{
    Cause, Name, ShareId, cause,
    status::{SubscriptionState, SubscriptionStatus},
    trust::{EndReason, Membership, Request, RequestState},
};

#[derive(Clone, PartialEq)]
pub(crate) struct DesiredSubscription {
    pub(crate) settings: Subscription,
    /// The shares that it matches, and lacks the approval for.
    pub(crate) unapproved: BTreeSet<ShareId>,
}

/// By id. A place that the node does not offer gets nothing, whatever the monitor says.
pub(crate) fn desired_subscriptions(
    own: &[Subscription],
    offers: &[Offer],
    view: &View,
    node: &Name,
) -> BTreeMap<String, DesiredSubscription> {
    let from_console = view
        .standing
        .requests
        .iter()
        .filter_map(|(share, request)| {
            let offer = offers
                .iter()
                .find(|offer| Some(offer.name()) == request.place.as_ref())?;
            (request.state != RequestState::Withdrawn).then(|| offer.subscription(share))
        });
    let desired = |settings: Subscription| {
        let barred = view
            .directory
            .shares
            .keys()
            .filter(|share| settings.from.matches(share) && view.bars(share, node));
        (
            settings.id(),
            DesiredSubscription {
                unapproved: barred.cloned().collect(),
                settings,
            },
        )
    };
    // Of two with one id, the config's stays.
    from_console
        .chain(own.iter().cloned())
        .map(desired)
        .collect()
}

impl DesiredSubscription {
    /// One that can have nothing has no queue either.
    pub(crate) fn may_run(&self) -> bool {
        self.settings.from.exact().is_none() || self.unapproved.is_empty()
    }

    /// One for each share that it lacks the approval for. A `*` leaves out those that it has no request for.
    pub(crate) fn statuses(&self, view: &View, node: &Name) -> Vec<SubscriptionStatus> {
        let status = |share: &ShareId| {
            let request = view
                .standing
                .requests
                .get(share)
                .cloned()
                .or_else(|| (!self.may_run()).then(Default::default))?;
            let membership = view.directory.members.get(node).map(|member| member.state);
            let (state, problem) = why_unapproved(share, &request, membership);
            Some(SubscriptionStatus {
                name: self.settings.id(),
                from: share.to_string(),
                of: self.settings.kind(),
                path: self.settings.place(Some(share)).display().to_string(),
                state,
                problems: vec![problem],
                ..SubscriptionStatus::default()
            })
        };
        self.unapproved.iter().filter_map(status).collect()
    }
}

fn why_unapproved(
    share: &ShareId,
    request: &Request,
    membership: Option<Membership>,
) -> (SubscriptionState, Cause) {
    match (membership, request.state) {
        (Some(Membership::Disabled), _) => (
            SubscriptionState::Halted,
            cause!(
                "subscriber-disabled",
                "this node is disabled, so it does not get {share}; ask an admin of the monitor to enable it",
                share
            ),
        ),
        (Some(Membership::Removed), _) => (
            SubscriptionState::Halted,
            cause!(
                "subscriber-removed",
                "this node was removed, so it does not get {share}; have it invited again, and run `towpath join`",
                share
            ),
        ),
        // An approval counts once the directory that has it has come.
        (_, RequestState::Awaiting | RequestState::Approved) => (
            SubscriptionState::AwaitingApproval,
            cause!(
                "awaiting-approval",
                "awaiting approval by the owner of {share}",
                share
            ),
        ),
        (_, state) => (
            SubscriptionState::Unapproved,
            not_approved(state, &request.reason),
        ),
    }
}

fn not_approved(state: RequestState, reason: &str) -> Cause {
    let reason = match reason {
        "" => Cause::default(),
        stored => cause!(
            "request-reason",
            ": {reason}",
            reason = EndReason::restore(stored)
        ),
    };
    let advice = cause!(
        "how-to-ask-again",
        "to ask again, request it in the console, or change the `purpose` of its [[subscribe]]"
    );
    cause!(
        "request-not-approved",
        "its request is {state}{reason}; {advice}",
        state = state.as_cause(),
        reason,
        advice
    )
}

pub(crate) fn note_withdrawal(status: &mut SubscriptionStatus, view: &View) {
    if status
        .from
        .parse()
        .is_ok_and(|share| view.standing.withdrawn.contains(&share))
    {
        status.state = SubscriptionState::Withdrawn;
        status.problems = vec![cause!(
            "share-withdrawn",
            "{share} is no longer published; ask its owner, or remove the subscription",
            share = status.from
        )];
    }
}
