//! The keys under which the notices of approved shares are sealed. They are only ever in memory.
//!
//! A key is for exactly the nodes that were approved when it was made, so any change among those
//! makes a new one. A subscriber requests a key when it meets the key's id. A notice whose key it
//! cannot get is dropped, and caught up like any other loss.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::trust::{Directory, KeyId, PublicKeys, ShareAccess, ShareKey};
use towpath_wire::{Name, ShareId};

/// This many keys of each share are kept, for the notices that are still in queues.
const MAX_KEYS_PER_SHARE: usize = 8;
/// A key that was not given is not requested again for this long.
const REQUEST_COOLDOWN: Duration = Duration::from_secs(30);

/// The keys of this node's own shares, newest first. Exactly the shares that need approval have an entry.
#[derive(Default)]
pub(super) struct IssuedKeys(Mutex<HashMap<Name, VecDeque<IssuedKey>>>);

struct IssuedKey {
    key: ShareKey,
    readers: BTreeMap<Name, PublicKeys>,
    /// The version of the directory that `readers` was last checked against.
    checked_version: i64,
}

impl IssuedKeys {
    pub(super) fn set_access(&self, share: &Name, access: ShareAccess) {
        let mut shares = lock(&self.0);
        match access {
            ShareAccess::Approved => _ = shares.entry(share.clone()).or_default(),
            ShareAccess::Open => _ = shares.remove(share),
        }
    }

    pub(super) fn needs_approval(&self, share: &Name) -> bool {
        lock(&self.0).contains_key(share)
    }

    /// The key for the nodes that `directory` approves. It is a new one if they have changed.
    pub(super) fn current(&self, share: &ShareId, directory: &Directory) -> ShareKey {
        let mut shares = lock(&self.0);
        let keys = shares.entry(share.share.clone()).or_default();
        if keys
            .front()
            .is_none_or(|newest| newest.checked_version < directory.version)
        {
            let readers = readers_of(share, directory);
            match keys.front_mut() {
                Some(newest) if newest.readers == readers => {
                    newest.checked_version = directory.version
                }
                _ => keys.push_front(IssuedKey {
                    key: ShareKey::random(share.share.clone()),
                    readers,
                    checked_version: directory.version,
                }),
            }
            keys.truncate(MAX_KEYS_PER_SHARE);
        }
        keys[0].key.clone()
    }

    /// The key with this id, if it is still kept and was made for `reader`.
    pub(super) fn find(&self, id: &KeyId, reader: &Name) -> Option<ShareKey> {
        let shares = lock(&self.0);
        let mut keys = shares.get(&id.share)?.iter();
        let issued =
            keys.find(|issued| issued.key.key_id == *id && issued.readers.contains_key(reader))?;
        Some(issued.key.clone())
    }
}

/// The active members that are approved for the share, and its producer.
fn readers_of(share: &ShareId, directory: &Directory) -> BTreeMap<Name, PublicKeys> {
    let approved = directory.shares.get(share).into_iter().flatten();
    let readers = approved.chain([&share.source]);
    readers
        .filter_map(|node| Some((node.clone(), directory.active_member(node)?.keys)))
        .collect()
}

/// The outcomes of this node's requests for the keys of other nodes' shares, newest first.
#[derive(Default)]
pub(crate) struct ReceivedKeys(Mutex<HashMap<ShareId, VecDeque<KeyRequestOutcome>>>);

struct KeyRequestOutcome {
    id: KeyId,
    at: Instant,
    key: Option<ShareKey>,
}

impl ReceivedKeys {
    /// Returns `None` if the key must be requested, and `Some(None)` if a recent request has failed.
    pub(crate) fn get(&self, share: &ShareId, id: &KeyId) -> Option<Option<ShareKey>> {
        let shares = lock(&self.0);
        let outcome = shares
            .get(share)?
            .iter()
            .find(|outcome| outcome.id == *id)?;
        let is_valid = outcome.key.is_some() || outcome.at.elapsed() < REQUEST_COOLDOWN;
        is_valid.then(|| outcome.key.clone())
    }

    pub(crate) fn insert(&self, share: ShareId, id: KeyId, key: Option<ShareKey>) {
        let mut shares = lock(&self.0);
        let outcomes = shares.entry(share).or_default();
        outcomes.push_front(KeyRequestOutcome {
            id,
            at: Instant::now(),
            key,
        });
        outcomes.truncate(MAX_KEYS_PER_SHARE);
    }
}
