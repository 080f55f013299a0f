//! Whom this node believes, and whom it lets read: its keys, and its copy of the directory.
//!
//! Every message passes `outward` or `inward`, so no role signs, seals or checks anything by itself.

mod adopt;
mod follow;
mod identity;
mod inward;
mod outward;
mod replays;
mod share_keys;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Notify, watch};
use towpath_config::Config;
use towpath_store::{Store, now};
use towpath_wire::{
    Address, Cause, Name, ShareId, cause,
    status::DirectoryStatus,
    trust::{
        Directory, DirectoryMember, MembershipState, NodeGrants, NodeKeys, PublicKeys,
        SignedDirectory,
    },
};

use adopt::Unmerged;
pub use identity::Identity;
pub use inward::Incoming;
use inward::Suspicions;
use replays::Replays;
use share_keys::ShareKeys;

pub struct Trust {
    node: Name,
    store: Store,
    /// `None` if the node has joined no monitor.
    identity: Option<Identity>,
    view: watch::Sender<Arc<DirectoryView>>,
    /// Held while the view is changed.
    adopting: tokio::sync::Mutex<()>,
    /// Whether all that the broker had of the directory has been read since the node connected.
    has_read_queue: watch::Sender<bool>,
    unmerged: watch::Sender<Option<Unmerged>>,
    commanders: Mutex<Vec<Name>>,
    /// The monitor has news, or the broker is back.
    pub registration_due: Notify,
    run: AtomicI64,
    signed: AtomicI64,
    replays: Replays,
    share_keys: Mutex<ShareKeys>,
    suspicions: Mutex<Suspicions>,
}

/// What the monitor has last said. It is empty for a node that has joined none.
#[derive(Clone, Default)]
pub struct DirectoryView {
    pub directory: Arc<Directory>,
    pub signed: Option<SignedDirectory>,
    pub grants: NodeGrants,
    owners: Arc<HashMap<Address, Name>>,
}

impl DirectoryView {
    fn with(self, directory: Directory, signed: Option<SignedDirectory>) -> Self {
        let owners = directory.members.iter().flat_map(|(name, member)| {
            member
                .addresses
                .iter()
                .map(move |address| (address.clone(), name.clone()))
        });
        Self {
            owners: Arc::new(owners.collect()),
            directory: directory.into(),
            signed,
            ..self
        }
    }

    /// The joined node that has a mailbox with this address.
    pub fn owner(&self, address: &Address) -> Option<&Name> {
        self.owners.get(address)
    }

    /// Whether `node` belongs to an organisation that `viewer` is not of.
    pub fn is_foreign_to(&self, node: &Name, viewer: &Name) -> bool {
        let organisation = |name| {
            self.directory
                .members
                .get(name)
                .map(|member| &member.organisation)
        };
        organisation(node)
            .is_some_and(|theirs| !theirs.is_empty() && organisation(viewer) != Some(theirs))
    }

    /// Whether the share needs an approval that the node lacks.
    pub fn lacks_approval(&self, share: &ShareId, node: &Name) -> bool {
        self.directory.shares.contains_key(share) && !self.directory.allows(share, node)
    }
}

impl Trust {
    pub(crate) async fn open(
        config: &Config,
        store: &Store,
        joining: Option<Identity>,
    ) -> Result<Arc<Self>> {
        let (node, is_joining) = (config.node.clone(), joining.is_some());
        let identity = if is_joining {
            joining
        } else {
            Identity::of(config)?
        };
        let mut view = DirectoryView::default();
        if let Some(Identity {
            monitor,
            monitor_keys,
            ..
        }) = &identity
        {
            let signed = stored::<SignedDirectory>(store, "directory")
                .await?
                .filter(|_| !is_joining);
            // One that another monitor has signed is from before the node joined this one.
            view = match signed
                .as_ref()
                .and_then(|signed| signed.verify(monitor_keys).ok())
            {
                Some(directory) => {
                    let standing = stored(store, "standing").await?.unwrap_or_default();
                    DirectoryView {
                        grants: standing,
                        ..view
                    }
                    .with(directory, signed)
                }
                None => view.with(only(monitor, *monitor_keys), None),
            };
        }
        let run = run_after(stored(store, "run").await?.unwrap_or(0));
        if identity.is_some() {
            store.commit([keep("run", &run)?]).await?;
        }
        let has_no_queue = identity.is_none();
        Ok(Arc::new(Self {
            node,
            store: store.clone(),
            identity,
            view: watch::Sender::new(view.into()),
            adopting: Default::default(),
            has_read_queue: watch::Sender::new(has_no_queue),
            unmerged: watch::Sender::new(None),
            commanders: Mutex::new(config.accept_commands_from.clone()),
            registration_due: Notify::new(),
            run: run.into(),
            signed: AtomicI64::new(0),
            replays: Replays::load(store).await?,
            share_keys: Mutex::default(),
            suspicions: Mutex::default(),
        }))
    }

    /// The one that this node has joined.
    pub fn monitor(&self) -> Option<&Name> {
        self.identity.as_ref().map(|identity| &identity.monitor)
    }

    pub fn keys(&self) -> Option<&NodeKeys> {
        self.identity.as_ref().map(|identity| &identity.keys)
    }

    pub fn view(&self) -> Arc<DirectoryView> {
        self.view.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<DirectoryView>> {
        self.view.subscribe()
    }

    /// `with` is committed together with it, if it is news.
    pub async fn set_grants(
        &self,
        standing: NodeGrants,
        mut with: towpath_store::Batch,
    ) -> Result<()> {
        let _alone = self.adopting.lock().await;
        if standing != self.view().grants {
            with.push(keep("standing", &standing)?);
            self.store.commit(with).await?;
            self.view.send_replace(
                DirectoryView {
                    grants: standing,
                    ..DirectoryView::clone(&self.view())
                }
                .into(),
            );
        }
        Ok(())
    }

    /// Goes on in a run after this one. A restored state has forgotten the later runs, and the clock may be behind them.
    async fn pass_run(&self, run: i64) -> Result<()> {
        // No member may use up the numbers.
        const FURTHEST: i64 = 1000 * 365 * 86_400_000;
        let _alone = self.adopting.lock().await;
        if (self.run.load(Relaxed) + 1..now() + FURTHEST).contains(&run) {
            let next = run_after(run);
            self.store.commit([keep("run", &next)?]).await?;
            self.run.store(next, Relaxed);
        }
        Ok(())
    }

    /// What lets this node download from an approved share. It is good for that one URL.
    pub fn download_token(&self, share: &ShareId, ticket: &str) -> Option<String> {
        let signature = self.keys()?.sign(
            "download",
            &[share.to_string().as_bytes(), ticket.as_bytes()],
        );
        Some(format!("{}.{signature}", self.node))
    }

    /// The node that made this pass.
    pub fn verify_download_token(&self, share: &ShareId, ticket: &str, pass: &str) -> Option<Name> {
        let (node, signature) = pass.split_once('.')?;
        let (node, view) = (node.parse().ok()?, self.view());
        let parts = [share.to_string().into_bytes(), ticket.into()];
        view.directory
            .active_member(&node)?
            .keys
            .verify("download", &[&parts[0], &parts[1]], signature)
            .then_some(node)
    }

    pub(crate) fn set_commanders(&self, commanders: &[Name]) {
        *crate::lock(&self.commanders) = commanders.to_vec();
    }

    /// The nodes that `accept_commands_from` names.
    pub fn commanders(&self) -> Vec<Name> {
        crate::lock(&self.commanders).clone()
    }

    /// Whether that node may question and command this one. A message in the monitor's name has been checked.
    pub(crate) fn obeys(&self, node: &Name) -> bool {
        self.monitor() == Some(node) || crate::lock(&self.commanders).contains(node)
    }

    /// Whether its health and receipts may quote rows. Anyone on the broker can read those of a node that has not joined.
    pub fn may_quote_rows(&self) -> bool {
        self.monitor().is_some()
    }

    pub(crate) fn status(&self, problems: &mut Vec<Cause>) -> Option<DirectoryStatus> {
        let (identity, view) = (self.identity.as_ref()?, self.view());
        let own = view.directory.members.get(&self.node);
        problems.extend(match own {
            Some(DirectoryMember { state: MembershipState::Active, keys, .. }) if *keys != identity.keys.public() => Some(
                cause!("other-keys-in-directory", "the directory has other keys for this node; have it re-keyed, and run `towpath join`"),
            ),
            Some(DirectoryMember { state: MembershipState::Active, .. }) | None => None,
            Some(_) => Some(cause!("node-disabled", "this node is disabled or removed at {monitor}, and joined nodes ignore it; ask an admin there", monitor = identity.monitor)),
        });
        problems.extend(view.grants.taken_addresses.iter().take(8).map(|(address, holder)| {
            cause!("address-of-unjoined-node", "{address} is a mailbox of {holder}, which has not joined; give this node's mailbox another address, \
                 or run `towpath admin remove {holder}` on the monitor if that node is gone for good", address, holder)
        }));
        Some(DirectoryStatus {
            monitor: identity.monitor.clone(),
            version: view.directory.version,
            organisation: own.map(|own| own.organisation.clone()).unwrap_or_default(),
            forgeries: crate::lock(&self.suspicions).recent(),
        })
    }
}

/// The time, unless the clock has been set back. Then the step varies, so that a restored state does not repeat a run.
fn run_after(last: i64) -> i64 {
    Some(now())
        .filter(|now| *now > last)
        .unwrap_or_else(|| last + 1 + now().rem_euclid(1_000_000))
}

/// What a node knows before its first directory.
fn only(monitor: &Name, keys: PublicKeys) -> Directory {
    let member = DirectoryMember {
        keys,
        previous_keys: None,
        state: MembershipState::Active,
        joined_at: Default::default(),
        organisation: String::new(),
        organisation_changes: Vec::new(),
        previous_shares: Default::default(),
        addresses: Default::default(),
    };
    Directory {
        members: [(monitor.clone(), member)].into(),
        ..Directory::default()
    }
}

async fn stored<T: DeserializeOwned>(store: &Store, name: &str) -> Result<Option<T>> {
    let body: Option<String> = sqlx::query_scalar("SELECT body FROM trust WHERE name = ?")
        .bind(name)
        .fetch_optional(store.reader())
        .await?;
    Ok(body.as_deref().map(serde_json::from_str).transpose()?)
}

fn keep(name: &'static str, value: &impl Serialize) -> Result<towpath_store::StoreQuery> {
    Ok(sqlx::query("REPLACE INTO trust VALUES (?, ?)")
        .bind(name)
        .bind(serde_json::to_string(value)?))
}
