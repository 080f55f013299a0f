//! Works out which subscriptions should run: those of the config and those made in the console, as
//! far as their shares are approved.

use std::collections::{BTreeMap, BTreeSet};

use towpath_config::{OfferConfig, SubscriptionConfig};
use towpath_messaging::DirectoryView;
use towpath_wire::status::{SubscriptionState, SubscriptionStatus};
use towpath_wire::trust::{AccessRequest, EndReason, MembershipState, RequestState};
use towpath_wire::{Cause, Name, ShareId, cause};

/// A running subscription is restarted whenever this value changes.
#[derive(Clone, PartialEq)]
pub(crate) struct DesiredSubscription {
    pub(crate) settings: SubscriptionConfig,
    /// The shares that it matches, and that this node lacks the approval for.
    pub(crate) unapproved: BTreeSet<ShareId>,
}

/// Returns the subscriptions by id. A destination that is not among the node's `offers` gets none,
/// whatever the monitor says.
pub(crate) fn desired_subscriptions(
    configured: &[SubscriptionConfig],
    offers: &[OfferConfig],
    view: &DirectoryView,
    node: &Name,
) -> BTreeMap<String, DesiredSubscription> {
    let from_console = view.grants.requests.iter().filter_map(|(share, request)| {
        let offer = offers
            .iter()
            .find(|offer| Some(offer.name()) == request.offer.as_ref())?;
        (request.state != RequestState::Withdrawn).then(|| offer.subscription(share))
    });
    let mut desired = BTreeMap::new();
    // The config's come last, so that of two with the same id, the config's stays.
    for settings in from_console.chain(configured.iter().cloned()) {
        let unapproved = view
            .directory
            .shares
            .keys()
            .filter(|share| settings.from.matches(share) && view.lacks_approval(share, node))
            .cloned()
            .collect();
        desired.insert(
            settings.id(),
            DesiredSubscription {
                settings,
                unapproved,
            },
        );
    }
    desired
}

impl DesiredSubscription {
    /// A subscription to a single share that is not approved does not run, and has no queue.
    pub(crate) fn may_run(&self) -> bool {
        self.settings.from.exact().is_none() || self.unapproved.is_empty()
    }

    /// One status for each unapproved share. A `*` leaves out the shares that were never requested.
    pub(crate) fn unapproved_statuses(
        &self,
        view: &DirectoryView,
        node: &Name,
    ) -> Vec<SubscriptionStatus> {
        let membership = view.directory.members.get(node).map(|member| member.state);
        let status = |share: &ShareId| {
            let request = match view.grants.requests.get(share) {
                Some(request) => request.clone(),
                None if self.may_run() => return None,
                None => AccessRequest::default(),
            };
            let (state, problem) = why_unapproved(share, &request, membership);
            Some(SubscriptionStatus {
                name: self.settings.id(),
                from: share.to_string(),
                kind: self.settings.kind(),
                path: self.settings.location(Some(share)).display().to_string(),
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
    request: &AccessRequest,
    membership: Option<MembershipState>,
) -> (SubscriptionState, Cause) {
    match (membership, request.state) {
        (Some(MembershipState::Disabled), _) => (
            SubscriptionState::Halted,
            cause!(
                "subscriber-disabled",
                "this node is disabled, so it does not get {share}; ask an admin of the monitor to enable it",
                share
            ),
        ),
        (Some(MembershipState::Removed), _) => (
            SubscriptionState::Halted,
            cause!(
                "subscriber-removed",
                "this node was removed, so it does not get {share}; have it invited again, and run `towpath join`",
                share
            ),
        ),
        // An approved request is still waiting here: it counts once the directory lists it.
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

/// If the status is of a share that is no longer published, replaces its state and its problems.
pub(crate) fn mark_if_withdrawn(status: &mut SubscriptionStatus, view: &DirectoryView) {
    let is_withdrawn = status
        .from
        .parse()
        .is_ok_and(|share| view.grants.withdrawn.contains(&share));
    if is_withdrawn {
        status.state = SubscriptionState::Withdrawn;
        status.problems = vec![cause!(
            "share-withdrawn",
            "{share} is no longer published; ask its owner, or remove the subscription",
            share = status.from
        )];
    }
}
