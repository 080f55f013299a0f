//! The directory: who has joined, what is shared, and who may have it.
//!
//! The `register` holds all that. A `change` by a person, or the `news` of a node, is made on a copy, and `settle`
//! draws its consequences. Those are pure; this file commits the copy, signs the directory and tells the nodes.

mod apply;
mod audit;
mod change;
mod news;
mod records;
mod register;
mod rights;
mod room;
mod settle;
mod views;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use chrono::Utc;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use towpath_node::{Node, api::Answer, crash, lock};
use towpath_store::now;
use towpath_wire::{
    Body, Message, Name,
    trust::{Directory, Invitation, Keys, Membership, Registered, Registration, SignedDirectory},
};

pub(crate) use audit::AuditSearch;
pub(crate) use change::Outcome;
pub use change::{Asked, Change, List, Task};
use register::Draft;
pub(crate) use register::{Actor, Register};
pub(crate) use views::{Branch, MemberView, RequestView, RightView, ShareView};

/// After a start, the nodes have this long to show a directory that the monitor has forgotten.
const ROLL_CALL: Duration = Duration::from_secs(5);

pub(crate) struct Keeper {
    node: Arc<Node>,
    register: Mutex<Arc<Register>>,
    /// Held while the register is changed.
    editing: tokio::sync::Mutex<()>,
    /// The nodes that have not registered since the start. Nothing is changed until none is left, or their time is up.
    unheard: watch::Sender<BTreeSet<Name>>,
    /// The nodes whose standing has changed.
    to_nudge: Mutex<BTreeSet<Name>>,
    has_news: Notify,
}

impl Keeper {
    pub(crate) async fn open(node: &Arc<Node>) -> Result<Self> {
        let register = records::load(&node.store).await?;
        let others = register
            .members()
            .filter(|(name, member)| member.state == Membership::Active && **name != node.name);
        let unheard = watch::Sender::new(others.map(|(name, _)| name.clone()).collect());
        let (editing, to_nudge, has_news) = Default::default();
        let keeper = Self {
            node: node.clone(),
            register: Mutex::new(register.into()),
            editing,
            unheard,
            to_nudge,
            has_news,
        };
        if keeper.unheard.borrow().is_empty() {
            keeper.found().await?;
        }
        Ok(keeper)
    }

    pub(crate) fn register(&self) -> Arc<Register> {
        lock(&self.register).clone()
    }

    fn keys(&self) -> Result<&Keys> {
        self.node.trust.keys().context("a monitor has keys")
    }

    /// Enrols the monitor itself, and signs a directory if a crash came before that.
    async fn found(&self) -> Result<()> {
        let (keys, itself) = (self.keys()?.public(), Actor::node(&self.node.name));
        let founding = self.edit(&itself, |draft| Ok((draft.found(&self.node.name, keys), true)));
        founding.await.map_err(|refusal| anyhow::anyhow!(refusal.why))
    }

    /// Has `work` make a change, and say whether it is to be kept.
    async fn edit<T>(&self, by: &Actor, work: impl FnOnce(&mut Draft) -> Answer<(T, bool)>) -> Answer<T> {
        let _ = self.unheard.subscribe().wait_for(BTreeSet::is_empty).await;
        let (_alone, before) = (self.editing.lock().await, self.register());
        let mut draft = Draft::of(&before, by, Utc::now());
        let (made, is_kept) = work(&mut draft)?;
        if is_kept {
            draft.settle();
            let latest = self.node.trust.view().directory.clone();
            let directory = draft.register.directory(latest.version);
            // It rises even if the clock is set back, or else the state is restored.
            let next = Directory { version: now().max(latest.version + 1), ..directory.clone() };
            let signed = (directory != *latest || latest.version == 0)
                .then(|| next.sign(self.keys()?).map_err(anyhow::Error::from));
            self.keep(&before, draft, signed.transpose()?).await?;
        }
        Ok(made)
    }

    /// The register comes first: a directory that a crash loses is made from it again.
    async fn keep(&self, before: &Register, draft: Draft, signed: Option<SignedDirectory>) -> Result<()> {
        let mut batch = records::changes(before, &draft.register);
        draft.events.iter().for_each(|event| batch.push(audit::record(event, &draft.register)));
        self.node.store.commit(batch).await?;
        crash::point("register-committed");
        let register = Arc::new(draft.register);
        *lock(&self.register) = register.clone();
        if let Some(signed) = signed {
            self.node.trust.adopt(signed).await?;
        }
        let touched = register
            .members()
            .map(|(name, _)| name)
            .filter(|name| before.standing(name) != register.standing(name));
        lock(&self.to_nudge).extend(touched.cloned());
        self.has_news.notify_one();
        Ok(())
    }

    /// A change that would end subscriptions for lack of a right is made only if it is confirmed.
    pub(crate) async fn change(
        self: &Arc<Self>,
        Asked { change, confirm }: Asked,
        by: Actor,
    ) -> Answer<Outcome> {
        let keeper = self.clone();
        // A caller that hangs up must not leave the register committed and the directory unsigned.
        let changing = tokio::spawn(async move {
            let (monitor, monitor_keys) = (&keeper.node.name, keeper.keys()?.public());
            let work = |draft: &mut Draft| {
                let invited = draft.apply(change, monitor)?;
                let secret = invited.map(|(node, secret)| {
                    Invitation { node, monitor: monitor.clone(), monitor_keys, secret }.token()
                });
                let ends = draft.settle();
                let is_done = confirm || ends.is_empty();
                Ok((Outcome { is_done, secret, ends }, is_done))
            };
            keeper.edit(&by, work).await
        });
        changing.await?
    }

    /// Answers a node's request, if it is one for the directory.
    pub(crate) async fn answer(&self, request: &Message) -> Option<Result<Body>> {
        let (source, by) = (&request.source, Actor::node(&request.source));
        let answer = match &request.body {
            Body::Join(join) => {
                let joined = self.edit(&by, |draft| draft.join(source, join).map(|()| ((), true))).await;
                joined.and_then(|()| {
                    Ok(Body::Directory(
                        self.node.trust.view().signed.clone().context("there is no directory")?,
                    ))
                })
            }
            Body::Register(registration) => {
                self.registered(request, registration).await.map(Body::Registered)
            }
            Body::Search(search) => {
                let asker = request.is_verified.then_some(source);
                self.catalogue_for_node(asker, search).await.map(Body::Catalogue).map_err(Into::into)
            }
            _ => return None,
        };
        Some(answer.map_err(|refusal| anyhow::anyhow!(refusal.why)))
    }

    async fn registered(&self, request: &Message, registration: &Registration) -> Answer<Registered> {
        let (source, trust) = (&request.source, &self.node.trust);
        if let Some(signed) = &registration.newer {
            self.take_back(signed).await?;
        }
        if registration.directory > trust.view().directory.version {
            return Ok(Registered { wants_directory: true, ..Registered::default() });
        }
        self.unheard.send_if_modified(|unheard| request.is_verified && unheard.remove(source));
        // A node whose registration is passed over now is nudged when the time is up.
        if self.unheard.borrow().is_empty() && !self.register().knows(source, registration) {
            self.edit(&Actor::node(source), |draft| {
                draft.register_node(source, request.is_verified, registration).map(|()| ((), true))
            })
            .await?;
        }
        let (view, is_open) = (trust.view(), self.unheard.borrow().is_empty());
        Ok(Registered {
            standing: (request.is_verified && is_open).then(|| self.register().standing(source)),
            directory: view
                .signed
                .clone()
                .filter(|_| request.is_verified && registration.directory < view.directory.version),
            wants_directory: false,
        })
    }

    /// Takes on a directory that this monitor signed after the backup that it was restored from.
    async fn take_back(&self, signed: &SignedDirectory) -> Result<()> {
        let (directory, _alone) = (signed.open(&self.keys()?.public())?, self.editing.lock().await);
        if directory.version > self.node.trust.view().directory.version {
            tracing::warn!(
                "a node has a newer directory than this monitor, which takes it on; check the rights and requests"
            );
            let before = self.register();
            let mut draft = Draft::of(&before, &Actor::node(&self.node.name), Utc::now());
            draft.absorb(directory);
            self.keep(&before, draft, Some(signed.clone())).await?;
        }
        Ok(())
    }

    /// Sends each new directory to all nodes, and nudges those that have news of their own.
    pub(crate) async fn publish(self: Arc<Self>) -> Result<()> {
        let (post, trust) = (&self.node.post, &self.node.trust);
        self.node.until_answering().await;
        if !self.unheard.borrow().is_empty() {
            post.announce([Body::Nudge]).await?;
            let _ = timeout(ROLL_CALL, self.unheard.subscribe().wait_for(BTreeSet::is_empty)).await;
            self.unheard.send_replace(BTreeSet::new());
            self.found().await?;
            lock(&self.to_nudge).extend(self.register().members().map(|(name, _)| name.clone()));
        }
        let mut published = 0;
        loop {
            post.bus().connected().await;
            let (view, nudged) = (trust.view(), std::mem::take(&mut *lock(&self.to_nudge)));
            nudged.contains(&self.node.name).then(|| trust.nudged.notify_one());
            let directory = view
                .signed
                .clone()
                .filter(|_| view.directory.version > published)
                .map(|signed| (None, Body::Directory(signed)));
            let messages =
                directory.into_iter().chain(nudged.iter().map(|name| (Some(name.clone()), Body::Nudge)));
            let frames =
                messages.map(|(to, body)| post.frame(&Message::new(self.node.name.clone(), to, body)));
            match post.bus().publish(&frames.collect::<Result<Vec<_>>>()?).await {
                Ok(()) => published = view.directory.version,
                Err(error) => {
                    lock(&self.to_nudge).extend(nudged);
                    post.unless_disconnected(error.into()).await?;
                    continue;
                }
            }
            self.has_news.notified().await;
        }
    }
}
