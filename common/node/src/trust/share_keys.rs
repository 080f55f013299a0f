//! The keys that notices of approved shares are sealed under. They are only ever in memory.
//!
//! A key is for exactly the nodes that were approved when it was made, so any change among those makes a new
//! one. A subscriber asks for a key when it meets its id. A notice whose key it cannot get is caught up.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use towpath_config::Config;
use towpath_wire::{
    Body, Message, Name, ShareId, cause,
    trust::{KeyId, PublicKeys, ShareAccess, ShareKey},
};

use super::{DirectoryView, Trust};
use crate::{Messenger, lock};

/// Of each share, so many keys are kept for the notices that are still in queues.
const KEPT: usize = 8;
const PATIENCE: Duration = Duration::from_secs(5);
/// A key that was not given is not asked for again for this long.
const RESPITE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct ShareKeys {
    /// It has an entry for each of this node's approved shares. The newest key comes first.
    own: HashMap<Name, VecDeque<Issued>>,
    /// With each, when it was asked for.
    others: HashMap<ShareId, VecDeque<(KeyId, Instant, Option<ShareKey>)>>,
}

struct Issued {
    key: ShareKey,
    readers: BTreeMap<Name, PublicKeys>,
    /// The version of the directory that they were last checked against.
    version: i64,
}

impl Trust {
    /// A share that has left the config stays protected, since its tasks may still be running.
    pub(crate) fn configure(&self, config: &Config) {
        let own = &mut lock(&self.share_keys).own;
        for (name, publication) in &config.publications {
            match publication.access {
                ShareAccess::Approved => _ = own.entry(name.clone()).or_default(),
                ShareAccess::Open => _ = own.remove(name),
            }
        }
    }

    /// Whether this share of this node's needs approval. That is for its config alone to say.
    pub fn protects(&self, share: &Name) -> bool {
        lock(&self.share_keys).own.contains_key(share)
    }

    /// Whether a node may have this share of this node's now.
    pub fn admits(&self, share: &Name, node: &Name) -> bool {
        !self.protects(share)
            || self.view().directory.allows(
                &ShareId {
                    source: self.node.clone(),
                    share: share.clone(),
                },
                node,
            )
    }

    /// The same for the sender of a message.
    pub fn admits_sender(&self, share: &Name, message: &Message) -> bool {
        !self.protects(share) || (message.is_verified && self.admits(share, &message.source))
    }

    pub(super) fn current_key(
        &self,
        share: &Name,
        DirectoryView { directory, .. }: &DirectoryView,
    ) -> ShareKey {
        let mut keys = lock(&self.share_keys);
        let (issued, version) = (
            keys.own.entry(share.clone()).or_default(),
            directory.version,
        );
        if issued.front().is_none_or(|newest| newest.version < version) {
            let approved = directory.shares.get(&ShareId {
                source: self.node.clone(),
                share: share.clone(),
            });
            let readers = approved.into_iter().flatten().chain([&self.node]);
            let readers = readers
                .filter_map(|node| Some((node.clone(), directory.active_member(node)?.keys)))
                .collect();
            match issued
                .front_mut()
                .filter(|newest| newest.readers == readers)
            {
                Some(newest) => newest.version = version,
                None => issued.push_front(Issued {
                    key: ShareKey::random(share.clone()),
                    readers,
                    version,
                }),
            }
            issued.truncate(KEPT);
        }
        issued[0].key.clone()
    }

    /// Answers a request for a key.
    pub(crate) fn give_key(&self, request: &Message, id: &KeyId) -> Result<Body> {
        if let Some(why) = self.why_withheld(&id.share) {
            bail!(why);
        }
        let (is_admitted, keys) = (
            self.admits_sender(&id.share, request),
            lock(&self.share_keys),
        );
        let mut issued = keys
            .own
            .get(&id.share)
            .filter(|_| is_admitted)
            .into_iter()
            .flatten();
        let found =
            issued.find(|one| one.key.key_id == *id && one.readers.contains_key(&request.source));
        found
            .map(|one| Body::ShareKey(one.key.clone()))
            .with_context(|| {
                cause!(
                    "share-key-gone",
                    "that key is gone, or is not for this node"
                )
            })
    }
}

impl Messenger {
    pub(super) async fn share_key(&self, source: Name, id: KeyId) -> Option<ShareKey> {
        let (trust, share) = (
            self.trust(),
            ShareId {
                source,
                share: id.share.clone(),
            },
        );
        if !trust.view().directory.allows(&share, &trust.node) {
            return None;
        }
        let known = lock(&trust.share_keys)
            .others
            .get(&share)
            .into_iter()
            .flatten()
            .find(|(known, ..)| *known == id)
            .cloned();
        if let Some((.., key)) =
            known.filter(|(_, asked_at, key)| key.is_some() || asked_at.elapsed() < RESPITE)
        {
            return key;
        }
        let key = match self
            .request(
                &share.source,
                Body::ShareKeyRequest { key_id: id.clone() },
                PATIENCE,
            )
            .await
        {
            Ok(Body::ShareKey(key)) => Some(key),
            _ => None,
        };
        let mut keys = lock(&trust.share_keys);
        let known = keys.others.entry(share).or_default();
        known.push_front((id, Instant::now(), key.clone()));
        known.truncate(KEPT);
        key
    }
}
