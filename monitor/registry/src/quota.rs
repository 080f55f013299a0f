//! Limits how much of the catalogue and the directory one node may use, so that it cannot fill them
//! for the others.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use axum::http::StatusCode;
use towpath_config::{MAX_DIRECTORY_BYTES, MAX_REGISTERED_ITEMS};
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::{Name, ShareId};

use crate::draft::RegistryDraft;

const MAX_CATALOGUE_SHARES: usize = 20_000;
const MEMBER_QUOTA: RegistrationQuota = RegistrationQuota {
    shares: MAX_REGISTERED_ITEMS,
    listing_bytes: 4 << 20,
    name_bytes: MAX_DIRECTORY_BYTES,
};
/// A node that has not joined can take any name, so all such nodes share one quota.
const UNJOINED_QUOTA: RegistrationQuota = RegistrationQuota {
    shares: 10_000,
    listing_bytes: 32 << 20,
    name_bytes: 512 << 10,
};

/// Refuses what a node has just registered, if it exceeds the node's quota.
///
/// Withdrawn shares count after the published ones, the most recently withdrawn first. Those that
/// no longer fit are deleted.
pub(crate) fn enforce(draft: &mut RegistryDraft, name: &Name) -> ApiResult<()> {
    let registry = &draft.registry;
    let member = registry
        .nodes
        .get(name)
        .filter(|node| node.member.is_some());
    let (quota, holder) = match member {
        Some(_) => (MEMBER_QUOTA, "a node has"),
        None => (
            UNJOINED_QUOTA,
            "the nodes that have not joined have, together,",
        ),
    };
    let exceeded = |limit| storage_full(format!("{holder} room for {limit}; register less"));

    let addresses = match member {
        Some(node) => vec![&node.claimed_addresses],
        None => registry.unjoined_addresses.values().collect(),
    };
    let mut used = RegistrationQuota {
        name_bytes: addresses
            .into_iter()
            .flatten()
            .map(|address| address.as_str().len())
            .sum(),
        ..RegistrationQuota::default()
    };
    if let Some(limit) = quota.exceeded_limit(used) {
        return Err(exceeded(limit));
    }

    let is_counted = |id: &ShareId| match member {
        Some(_) => id.source == *name,
        None => registry.membership(&id.source).is_none(),
    };
    let mut shares = Vec::from_iter(registry.shares.iter().filter(|(id, _)| is_counted(id)));
    shares.sort_by_key(|(_, share)| share.withdrawn_at.map(Reverse));
    let mut evicted = BTreeSet::new();
    for (id, share) in shares {
        used.shares += 1;
        used.listing_bytes += serde_json::to_vec(&share.listing)?.len();
        if member.is_some() && share.needs_approval() {
            used.name_bytes += id.share.as_str().len();
        }
        if let Some(limit) = quota.exceeded_limit(used) {
            if share.is_published() {
                return Err(exceeded(limit));
            }
            evicted.insert(id.clone());
        }
    }
    draft.delete_shares(&evicted);
    if draft.registry.shares.len() > MAX_CATALOGUE_SHARES {
        return Err(storage_full(format!(
            "the catalogue is full, with {MAX_CATALOGUE_SHARES} shares"
        )));
    }
    Ok(())
}

/// Amounts of the catalogue and the directory: either a limit, or what is used of it.
#[derive(Clone, Copy, Default)]
struct RegistrationQuota {
    shares: usize,
    /// Bytes of JSON in the catalogue.
    listing_bytes: usize,
    /// Bytes in the directory, before it is compressed: addresses, and the names of shares that
    /// need approval.
    name_bytes: usize,
}

impl RegistrationQuota {
    /// Describes the first of these limits that `used` exceeds.
    fn exceeded_limit(self, used: Self) -> Option<String> {
        if used.shares > self.shares {
            Some(format!("{} shares", self.shares))
        } else if used.listing_bytes > self.listing_bytes {
            Some(format!("{} MiB of descriptions", self.listing_bytes >> 20))
        } else if used.name_bytes > self.name_bytes {
            Some(format!(
                "{} KiB of addresses and names of approved shares",
                self.name_bytes >> 10
            ))
        } else {
            None
        }
    }
}

fn storage_full(why: String) -> ApiError {
    ApiError::new(StatusCode::INSUFFICIENT_STORAGE, why)
}

#[cfg(test)]
mod tests {
    use chrono::{TimeDelta, Utc};
    use towpath_wire::Hash;
    use towpath_wire::trust::{NodeKeys, NodeRegistration, ShareAccess, ShareListing};

    use super::*;
    use crate::accounts::Actor;
    use crate::joining::enrol_monitor;
    use crate::registration::register_node;
    use crate::registry::Registry;

    fn with_members(names: &[&str]) -> RegistryDraft {
        let mut draft = RegistryDraft::new(&Registry::default(), &Actor::shell(), Utc::now());
        for name in names {
            enrol_monitor(
                &mut draft,
                &name.parse().unwrap(),
                NodeKeys::generate().public(),
            );
        }
        draft
    }

    /// Makes `count` shares whose names have `length` characters, and do not compress well.
    fn shares(seed: u32, count: u32, length: usize, listing: &ShareListing) -> NodeRegistration {
        let name = |number| {
            Hash::of(format!("{seed} {number}").as_bytes()).to_string()[..length]
                .parse()
                .unwrap()
        };
        let shares = (0..count)
            .map(|number| (name(number), listing.clone()))
            .collect();
        NodeRegistration {
            shares,
            ..NodeRegistration::default()
        }
    }

    /// Registers as the service does: a refused registration changes nothing.
    fn register(
        draft: &mut RegistryDraft,
        node: &str,
        new: &NodeRegistration,
    ) -> Result<(), String> {
        let node = node.parse().unwrap();
        let mut next = RegistryDraft::new(
            &draft.registry,
            &Actor::shell(),
            draft.now + TimeDelta::seconds(1),
        );
        let is_member = draft.registry.nodes.contains_key(&node);
        register_node(&mut next, &node, is_member, new).map_err(|refusal| refusal.cause)?;
        *draft = next;
        Ok(())
    }

    fn approved() -> ShareListing {
        ShareListing {
            access: ShareAccess::Approved,
            ..ShareListing::default()
        }
    }

    #[test]
    fn a_member_that_keeps_renaming_its_shares_pushes_out_only_its_own_oldest() {
        let mut draft = with_members(&["busy", "calm"]);
        register(&mut draft, "calm", &shares(0, 1, 20, &approved())).unwrap();
        register(&mut draft, "calm", &NodeRegistration::default()).unwrap();
        let rounds = Vec::from_iter((1..=4).map(|seed| shares(seed, 1000, 20, &approved())));
        for round in &rounds {
            register(&mut draft, "busy", round).unwrap();
        }

        let known = |round: &NodeRegistration| {
            draft
                .registry
                .shares
                .keys()
                .filter(|id| round.shares.contains_key(&id.share))
                .count()
        };
        assert_eq!(Vec::from_iter(rounds.iter().map(known)), [0, 0, 1000, 1000]);
        assert_eq!(draft.registry.shares.len(), 2001);
        assert_eq!(draft.registry.rights.len(), 2001);
    }

    #[test]
    fn a_member_has_a_tenth_of_the_directory_and_its_own_quota_for_descriptions() {
        let mut draft = with_members(&["busy"]);
        register(&mut draft, "busy", &shares(0, 1024, 60, &approved())).unwrap();
        let mut more = shares(0, 1024, 60, &approved());
        more.addresses = (0..205)
            .map(|number| format!("P-PEKFM-ILINK{number:07}").parse().unwrap())
            .collect();
        assert!(
            register(&mut draft, "busy", &more)
                .unwrap_err()
                .contains("64 KiB of addresses")
        );
        more.addresses.pop_last();
        register(&mut draft, "busy", &more).unwrap();

        let wordy = ShareListing {
            patterns: vec!["x".repeat(1_000_000)],
            ..ShareListing::default()
        };
        let mut draft = with_members(&["busy"]);
        for seed in 0..6 {
            register(&mut draft, "busy", &shares(seed, 1, 20, &wordy)).unwrap();
        }
        assert_eq!(draft.registry.shares.len(), 4);
    }

    #[test]
    fn nodes_that_have_not_joined_leave_half_of_the_catalogue_to_members() {
        let mut draft = with_members(&["member"]);
        let largest = shares(0, 2000, 20, &ShareListing::default());
        for number in 0..5 {
            register(&mut draft, &format!("guest-{number}"), &largest).unwrap();
        }
        let one = shares(0, 1, 20, &ShareListing::default());
        assert!(
            register(&mut draft, "guest-5", &one)
                .unwrap_err()
                .contains("room for 10000 shares")
        );
        register(&mut draft, "member", &largest).unwrap();
        register(&mut draft, "guest-0", &NodeRegistration::default()).unwrap();
        register(&mut draft, "guest-5", &one).unwrap();
        assert_eq!(draft.registry.shares.len(), 12_000);
    }
}
