//! How much of the catalogue and the directory one node may take, so that it cannot fill them for the others.

use axum::http::StatusCode;
use towpath_config::{MAX_DIRECTORY_BYTES, MAX_REGISTERED};
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{Name, ShareId};

use super::register::RegistryDraft;

const MAX_CATALOGUE_SHARES: usize = 20_000;
const MEMBER_QUOTA: Quota = Quota {
    shares: MAX_REGISTERED,
    listings: 4 << 20,
    names: MAX_DIRECTORY_BYTES,
};
/// A node that has not joined can take any name, so all of those have one room between them.
const UNJOINED_QUOTA: Quota = Quota {
    shares: 10_000,
    listings: 32 << 20,
    names: 512 << 10,
};

#[derive(Clone, Copy, Default)]
struct Quota {
    shares: usize,
    /// Bytes of JSON in the catalogue.
    listings: usize,
    /// Bytes in the directory, before it is compressed: addresses, and the names of shares that need approval.
    names: usize,
}

impl Quota {
    fn take(&mut self, more: Self) {
        self.shares += more.shares;
        self.listings += more.listings;
        self.names += more.names;
    }

    /// What `used` has too much of.
    fn excess(self, used: Self) -> Option<String> {
        if used.shares > self.shares {
            Some(format!("{} shares", self.shares))
        } else if used.listings > self.listings {
            Some(format!("{} MiB of descriptions", self.listings >> 20))
        } else if used.names > self.names {
            Some(format!(
                "{} KiB of addresses and names of approved shares",
                self.names >> 10
            ))
        } else {
            None
        }
    }
}

impl RegistryDraft {
    /// Refuses what a node has just registered if that does not fit. Withdrawn shares stay as far as they fit
    /// beside the others, the latest first.
    pub(super) fn fit(&mut self, name: &Name) -> Answer<()> {
        let register = &self.register;
        let member = |name: &Name| {
            register
                .nodes
                .get(name)
                .filter(|node| node.member.is_some())
        };
        let (own, mut used) = (member(name), Quota::default());
        let (quota, whose) = match own {
            Some(_) => (MEMBER_QUOTA, "a node has"),
            None => (
                UNJOINED_QUOTA,
                "the nodes that have not joined have, together,",
            ),
        };
        let addresses = match own {
            Some(node) => vec![&node.claims],
            None => register.unjoined_addresses.values().collect(),
        };
        used.names = addresses
            .into_iter()
            .flatten()
            .map(|address| address.as_str().len())
            .sum();
        if let Some(limit) = quota.excess(used) {
            return Err(full(format!("{whose} room for {limit}; register less")));
        }
        let counts = |id: &ShareId| {
            if own.is_some() {
                id.source == *name
            } else {
                member(&id.source).is_none()
            }
        };
        let mut shares = Vec::from_iter(register.shares.iter().filter(|(id, _)| counts(id)));
        shares.sort_by_key(|(_, share)| share.withdrawn_at.map(std::cmp::Reverse));

        let mut forgotten = Vec::new();
        for (id, share) in shares {
            let names = if own.is_some() && share.needs_approval() {
                id.share.as_str().len()
            } else {
                0
            };
            used.take(Quota {
                shares: 1,
                listings: serde_json::to_vec(&share.listing)?.len(),
                names,
            });
            match quota.excess(used) {
                Some(_) if share.withdrawn_at.is_some() => forgotten.push(id.clone()),
                Some(limit) => {
                    return Err(full(format!("{whose} room for {limit}; register less")));
                }
                None => {}
            }
        }
        self.forget_shares(&forgotten.into_iter().collect());
        if self.register.shares.len() > MAX_CATALOGUE_SHARES {
            return Err(full(format!(
                "the catalogue is full, with {MAX_CATALOGUE_SHARES} shares"
            )));
        }
        Ok(())
    }
}

fn full(why: String) -> Refusal {
    Refusal::new(StatusCode::INSUFFICIENT_STORAGE, why)
}

#[cfg(test)]
mod tests {
    use chrono::{TimeDelta, Utc};
    use towpath_wire::{
        Hash,
        trust::{Access, Keys, Listing, Registration},
    };

    use super::{
        super::{Actor, Register},
        *,
    };

    fn with_members(names: &[&str]) -> RegistryDraft {
        let mut draft = RegistryDraft::of(&Register::default(), &Actor::shell(), Utc::now());
        names
            .iter()
            .for_each(|name| draft.found(&name.parse().unwrap(), Keys::generate().public()));
        draft
    }

    /// Their names have `length` characters, and do not compress well.
    fn shares(seed: u32, count: u32, length: usize, listing: &Listing) -> Registration {
        let name = |number| {
            Hash::of(format!("{seed} {number}").as_bytes()).to_string()[..length]
                .parse()
                .unwrap()
        };
        let shares = (0..count)
            .map(|number| (name(number), listing.clone()))
            .collect();
        Registration {
            shares,
            ..Registration::default()
        }
    }

    /// As the keeper does it: a refused registration changes nothing.
    fn register(draft: &mut RegistryDraft, node: &str, new: &Registration) -> Result<(), String> {
        let node = node.parse().unwrap();
        let mut next = RegistryDraft::of(
            &draft.register,
            &Actor::shell(),
            draft.now + TimeDelta::seconds(1),
        );
        let is_member = draft.register.nodes.contains_key(&node);
        next.register_node(&node, is_member, new)
            .map_err(|refusal| refusal.why)?;
        *draft = next;
        Ok(())
    }

    fn approved() -> Listing {
        Listing {
            access: Access::Approved,
            ..Listing::default()
        }
    }

    #[test]
    fn a_member_that_keeps_renaming_its_shares_pushes_out_only_its_own_oldest() {
        let mut draft = with_members(&["busy", "calm"]);
        register(&mut draft, "calm", &shares(0, 1, 20, &approved())).unwrap();
        register(&mut draft, "calm", &Registration::default()).unwrap();
        let rounds = Vec::from_iter((1..=4).map(|seed| shares(seed, 1000, 20, &approved())));
        rounds
            .iter()
            .for_each(|round| register(&mut draft, "busy", round).unwrap());

        let known = |round: &Registration| {
            draft
                .register
                .shares
                .keys()
                .filter(|id| round.shares.contains_key(&id.share))
                .count()
        };
        assert_eq!(Vec::from_iter(rounds.iter().map(known)), [0, 0, 1000, 1000]);
        assert_eq!(
            (draft.register.shares.len(), draft.register.rights.len()),
            (2001, 2001)
        );
    }

    #[test]
    fn a_member_has_a_tenth_of_the_directory_and_its_own_room_for_descriptions() {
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

        let wordy = Listing {
            patterns: vec!["x".repeat(1_000_000)],
            ..Listing::default()
        };
        let mut draft = with_members(&["busy"]);
        (0..6).for_each(|seed| register(&mut draft, "busy", &shares(seed, 1, 20, &wordy)).unwrap());
        assert_eq!(draft.register.shares.len(), 4);
    }

    #[test]
    fn nodes_that_have_not_joined_leave_half_of_the_catalogue_to_members() {
        let (mut draft, most) = (
            with_members(&["member"]),
            shares(0, 2000, 20, &Listing::default()),
        );
        (0..5).for_each(|number| register(&mut draft, &format!("guest-{number}"), &most).unwrap());
        let one = shares(0, 1, 20, &Listing::default());
        assert!(
            register(&mut draft, "guest-5", &one)
                .unwrap_err()
                .contains("room for 10000 shares")
        );
        register(&mut draft, "member", &most).unwrap();
        register(&mut draft, "guest-0", &Registration::default()).unwrap();
        register(&mut draft, "guest-5", &one).unwrap();
        assert_eq!(draft.register.shares.len(), 12_000);
    }
}
