//! Answers the roles' questions of trust: who may have a share, and who may command this node.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use towpath_config::Config;
use towpath_runtime::lock;
use towpath_store::Store;
use towpath_wire::status::DirectoryStatus;
use towpath_wire::trust::{DirectoryMember, KeyId, MembershipState, NodeKeys, ShareKey};
use towpath_wire::{Body, Cause, Message, Name, ShareId, cause};

use super::identity::Identity;
use super::replays::ReplayWindows;
use super::replica::DirectoryReplica;
use super::serials::SerialCounter;
use super::share_keys::{IssuedKeys, ReceivedKeys};
use super::view::DirectoryView;

/// The purpose under which a download token is signed, so that the signature is good for nothing else.
const DOWNLOAD_PURPOSE: &str = "download";
/// `status` names at most this many mailbox addresses that another node holds.
const MAX_NAMED_ADDRESSES: usize = 8;

/// A node's keys, and all that it knows of other nodes' keys and approvals.
pub struct Trust {
    pub directory: DirectoryReplica,
    pub(crate) serials: SerialCounter,
    pub(crate) replays: ReplayWindows,
    pub(crate) received_keys: ReceivedKeys,
    pub(super) node: Name,
    store: Store,
    /// This is `None` if the node has joined no monitor.
    identity: Option<Identity>,
    issued_keys: IssuedKeys,
    commanders: Mutex<Vec<Name>>,
}

impl Trust {
    /// Loads the node's keys and directory. With `joining`, the node uses that new identity instead.
    pub async fn open(
        config: &Config,
        store: &Store,
        joining: Option<Identity>,
    ) -> Result<Arc<Self>> {
        let is_joining = joining.is_some();
        let identity = if is_joining {
            joining
        } else {
            Identity::load(config)?
        };
        Ok(Arc::new(Self {
            directory: DirectoryReplica::open(store, identity.as_ref(), is_joining).await?,
            serials: SerialCounter::open(store, identity.is_some()).await?,
            replays: ReplayWindows::load(store).await?,
            received_keys: ReceivedKeys::default(),
            node: config.node.clone(),
            store: store.clone(),
            identity,
            issued_keys: IssuedKeys::default(),
            commanders: Mutex::new(config.accept_commands_from.clone()),
        }))
    }

    /// Notes which shares need approval. Call this before the shares start. A share that has left the
    /// config stays protected, since its tasks may still be running.
    pub fn configure_shares(&self, config: &Config) {
        for (name, publication) in &config.publications {
            self.issued_keys.set_access(name, publication.access);
        }
    }

    /// The monitor that this node has joined. On a monitor, that is the node itself.
    pub fn monitor(&self) -> Option<&Name> {
        self.identity.as_ref().map(|identity| &identity.monitor)
    }

    pub fn keys(&self) -> Option<&NodeKeys> {
        self.identity.as_ref().map(|identity| &identity.keys)
    }

    pub fn view(&self) -> Arc<DirectoryView> {
        self.directory.view()
    }

    /// Whether this node's share needs approval. Only the node's own config decides that.
    pub fn protects(&self, share: &Name) -> bool {
        self.issued_keys.needs_approval(share)
    }

    /// Whether `node` may have this node's share now.
    pub fn admits(&self, share: &Name, node: &Name) -> bool {
        !self.protects(share) || self.view().directory.allows(&self.own_share(share), node)
    }

    /// Like [`Self::admits`] for the sender of a message, which must then be proven.
    pub fn admits_sender(&self, share: &Name, message: &Message) -> bool {
        !self.protects(share) || (message.is_verified && self.admits(share, &message.source))
    }

    /// Why this node's share is given to nobody for now, whatever is approved.
    pub fn why_withheld(&self, share: &Name) -> Option<Cause> {
        self.directory
            .why_not_current()
            .filter(|_| self.protects(share))
    }

    /// Answers a subscriber's request for the key of one of this node's shares.
    pub fn give_key(&self, request: &Message, id: &KeyId) -> Result<Body> {
        if let Some(why) = self.why_withheld(&id.share) {
            bail!(why);
        }
        let key = self.issued_keys.find(id, &request.source);
        key.filter(|_| self.admits_sender(&id.share, request))
            .map(Body::ShareKey)
            .with_context(|| {
                cause!(
                    "share-key-gone",
                    "that key is gone, or is not for this node"
                )
            })
    }

    pub(super) fn current_key(&self, share: &Name, view: &DirectoryView) -> ShareKey {
        self.issued_keys
            .current(&self.own_share(share), &view.directory)
    }

    /// Makes the token with which this node downloads from another's approved share. It is good for
    /// the one URL that has this `ticket`.
    pub fn download_token(&self, share: &ShareId, ticket: &str) -> Option<String> {
        let share = share.to_string();
        let signature = self
            .keys()?
            .sign(DOWNLOAD_PURPOSE, &[share.as_bytes(), ticket.as_bytes()]);
        Some(format!("{}.{signature}", self.node))
    }

    /// The active member that has made this [download token](Self::download_token), if it is valid.
    pub fn verify_download_token(
        &self,
        share: &ShareId,
        ticket: &str,
        token: &str,
    ) -> Option<Name> {
        let (node, signature) = token.split_once('.')?;
        let node = node.parse().ok()?;
        let keys = self.view().directory.active_member(&node)?.keys;
        let share = share.to_string();
        keys.verify(
            DOWNLOAD_PURPOSE,
            &[share.as_bytes(), ticket.as_bytes()],
            signature,
        )
        .then_some(node)
    }

    /// The nodes that `accept_commands_from` names.
    pub fn commanders(&self) -> Vec<Name> {
        lock(&self.commanders).clone()
    }

    pub fn set_commanders(&self, commanders: &[Name]) {
        *lock(&self.commanders) = commanders.to_vec();
    }

    /// Whether `node` may question and command this one. A message in the monitor's name has always
    /// had its signature checked.
    pub fn obeys(&self, node: &Name) -> bool {
        self.monitor() == Some(node) || lock(&self.commanders).contains(node)
    }

    /// Whether the node's health reports and receipts may quote rows. Those of a node that has not
    /// joined are not sealed, so anyone on the broker can read them.
    pub fn may_quote_rows(&self) -> bool {
        self.monitor().is_some()
    }

    /// Stores which signed messages have been handled, so that a replay is noticed after a restart too.
    pub async fn save_serials(&self) -> Result<()> {
        self.replays.save(&self.store).await
    }

    /// The directory's part of `status`. What keeps the node from working is added to `problems`.
    pub fn status(&self, problems: &mut Vec<Cause>) -> Option<DirectoryStatus> {
        let identity = self.identity.as_ref()?;
        let view = self.view();
        let own = view.directory.members.get(&self.node);
        problems.extend(own.and_then(|own| membership_problem(own, identity)));
        for (address, holder) in view.grants.taken_addresses.iter().take(MAX_NAMED_ADDRESSES) {
            problems.push(cause!(
                "address-of-unjoined-node",
                "{address} is a mailbox of {holder}, which has not joined; give this node's mailbox another address, \
                 or run `towpath admin remove {holder}` on the monitor if that node is gone for good",
                address,
                holder
            ));
        }
        Some(DirectoryStatus {
            monitor: identity.monitor.clone(),
            version: view.directory.version,
            organisation: own.map(|own| own.organisation.clone()).unwrap_or_default(),
            forgeries: self.directory.forgeries.recent(),
        })
    }

    pub(super) fn own_share(&self, share: &Name) -> ShareId {
        ShareId {
            source: self.node.clone(),
            share: share.clone(),
        }
    }
}

fn membership_problem(own: &DirectoryMember, identity: &Identity) -> Option<Cause> {
    if own.state != MembershipState::Active {
        Some(cause!(
            "node-disabled",
            "this node is disabled or removed at {monitor}, and joined nodes ignore it; ask an admin there",
            monitor = identity.monitor
        ))
    } else if own.keys != identity.keys.public() {
        Some(cause!(
            "other-keys-in-directory",
            "the directory has other keys for this node; have it re-keyed, and run `towpath join`"
        ))
    } else {
        None
    }
}
