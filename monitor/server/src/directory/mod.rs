//! The directory: who has joined, what is shared, and who may have it.
//!
//! The `register` holds all that. A `change` by a person, or the `news` of a node, is made on a copy, and `settle`
//! draws its consequences. Those are pure; this file commits the copy, signs the directory and tells the nodes.

mod actor;
mod apply;
mod audit;
mod change;
mod departure;
mod fields;
mod merge;
mod news;
pub(crate) mod owners;
mod quota;
mod reconcile;
mod records;
mod register;
mod rights;
mod route_tables;
mod scopes;
mod suggestions;
mod versions;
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
use towpath_store::{Batch, now};
use towpath_wire::{
    Body, Message, Name,
    trust::{
        Directory, Invitation, Keys, Membership, Registered, Registration, Revision,
        SignedDirectory,
    },
};

use crate::accounts;
pub(crate) use actor::Actor;
pub(crate) use audit::AuditSearch;
pub(crate) use change::Outcome;
pub use change::{Asked, Change, List, Task};
pub(crate) use fields::{Fields, is_only_dots};
use merge::DirectoryFact;
pub(crate) use register::Register;
use register::RegistryDraft;
pub(crate) use route_tables::{EarlierRoutes, RouteTable};
pub(crate) use suggestions::Suggestions;
pub(crate) use versions::{changed_meanwhile, version_of};
pub(crate) use views::{Branch, MemberView, RequestView, RightView, ShareView};

/// After a start, the nodes have this long to show a directory that the monitor has forgotten.
const STARTUP_WAIT_TIMEOUT: Duration = Duration::from_secs(5);

fn to_strings<T: ToString>(all: impl IntoIterator<Item = T>) -> Vec<String> {
    all.into_iter().map(|one| one.to_string()).collect()
}

pub(crate) struct Keeper {
    node: Arc<Node>,
    /// Marks the directories that this process signs.
    run: u32,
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
            run: Revision::random_run(),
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

    /// The register with every change that has been decided by now, those that a restored monitor must recover included.
    pub(crate) async fn settled_register(&self) -> Arc<Register> {
        self.until_roll_called().await;
        let _no_change_under_way = self.editing.lock().await;
        self.register()
    }

    /// Waits until the nodes have had their chance to show a directory that the monitor has forgotten.
    async fn until_roll_called(&self) {
        let _ = self.unheard.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    fn keys(&self) -> Result<&Keys> {
        self.node.trust.keys().context("a monitor has keys")
    }

    /// Enrols the monitor itself, and signs a directory if a crash came before that.
    async fn found(&self) -> Result<()> {
        let (keys, itself) = (self.keys()?.public(), Actor::node(&self.node.name));
        let founding = self.edit(&itself, |draft| {
            Ok((draft.found(&self.node.name, keys), true))
        });
        founding
            .await
            .map_err(|refusal| anyhow::anyhow!(refusal.why))
    }

    /// Has `work` make a change, and say whether it is to be kept.
    async fn edit<T>(
        &self,
        by: &Actor,
        work: impl FnOnce(&mut RegistryDraft) -> Answer<(T, bool)>,
    ) -> Answer<T> {
        self.until_roll_called().await;
        let (_alone, before) = (self.editing.lock().await, self.register());
        let mut draft = RegistryDraft::of(&before, by, Utc::now());
        let (made, is_kept) = work(&mut draft)?;
        if is_kept {
            self.sign_and_keep(&before, draft, None).await?;
        }
        Ok(made)
    }

    /// Signs a new directory if the draft differs from the latest, or if a forgotten one has been merged into it.
    async fn sign_and_keep(
        &self,
        before: &Register,
        mut draft: RegistryDraft,
        merged: Option<&Directory>,
    ) -> Result<()> {
        draft.reconcile();
        let latest = self.node.trust.view().directory.clone();
        let logins = BTreeSet::from_iter(accounts::logins(&self.node.store).await?.into_keys());
        let mut next = Directory {
            lineage: latest.lineage.clone(),
            logins: Some(logins.clone()),
            ..draft.register.directory(latest.version)
        };
        if next == *latest && latest.version > 0 && merged.is_none() {
            return self.keep(before, draft, None).await;
        }
        let parents = || merged.into_iter().chain([&*latest]);
        // It rises even if the clock is set back, or else the state is restored.
        next.version = parents()
            .map(|parent| parent.version + 1)
            .fold(now(), i64::max);
        let revision = Revision {
            run: self.run,
            version: next.version,
        };
        next.lineage = Directory::lineage_of(revision, parents());
        for fact in merge::differences(&latest, &next).difference(&draft.recovered) {
            draft.register.changed_in.insert(fact.clone(), revision);
        }
        let changed_in = &mut draft.register.changed_in;
        changed_in.retain(
            |fact, _| !matches!(fact, DirectoryFact::Login(login) if !logins.contains(login)),
        );
        for login in logins {
            changed_in
                .entry(DirectoryFact::Login(login))
                .or_insert(revision);
        }
        let signed = next.sign(self.keys()?)?;
        self.keep(before, draft, Some(signed)).await
    }

    /// The register comes first: a directory that a crash loses is made from it again.
    async fn keep(
        &self,
        before: &Register,
        draft: RegistryDraft,
        signed: Option<SignedDirectory>,
    ) -> Result<()> {
        let mut batch = records::changes(before, &draft.register);
        draft
            .events
            .iter()
            .for_each(|line| batch.push(line.insert()));
        route_tables::keep_earlier(&mut batch, before, &draft);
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

    /// A change that would end subscriptions for lack of a right, or that raises a question, is made only if it is confirmed.
    pub(crate) async fn change(
        self: &Arc<Self>,
        Asked {
            change,
            confirm,
            seen,
        }: Asked,
        by: Actor,
    ) -> Answer<Outcome> {
        let keeper = self.clone();
        // A caller that hangs up must not leave the register committed and the directory unsigned.
        let changing = tokio::spawn(async move {
            let (monitor, monitor_keys) = (&keeper.node.name, keeper.keys()?.public());
            let restored_routes = match &change {
                Change::RestoreRoutes { name, version } => {
                    keeper.earlier_csv(&by, name, *version).await?
                }
                _ => None,
            };
            let work = |draft: &mut RegistryDraft| {
                let as_seen = seen.map(|seen| draft.register.check_seen(&change, &seen, by.voice));
                draft.restored_routes = restored_routes;
                let invited = draft.apply(change, monitor)?;
                // Only who may make the change is told whether the thing exists, or has changed.
                as_seen.transpose()?;
                let secret = invited.map(|(node, secret)| {
                    Invitation {
                        node,
                        monitor: monitor.clone(),
                        monitor_keys,
                        secret,
                    }
                    .token()
                });
                let ends = draft.reconcile();
                let outcome = Outcome::new(
                    secret,
                    ends,
                    std::mem::take(&mut draft.questions),
                    confirm,
                    by.voice,
                );
                let is_done = outcome.is_done;
                Ok((outcome, is_done))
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
                let joined = self
                    .edit(&by, |draft| draft.join(source, join).map(|()| ((), true)))
                    .await;
                joined.and_then(|()| {
                    Ok(Body::Directory(
                        self.node
                            .trust
                            .view()
                            .signed
                            .clone()
                            .context("there is no directory")?,
                    ))
                })
            }
            Body::Register(registration) => self
                .registered(request, registration)
                .await
                .map(Body::Registered),
            Body::Search(search) => {
                let asker = request.is_verified.then_some(source);
                self.catalogue_for_node(asker, search)
                    .await
                    .map(Body::Catalogue)
                    .map_err(Into::into)
            }
            _ => return None,
        };
        Some(answer.map_err(|refusal| anyhow::anyhow!(refusal.why)))
    }

    async fn registered(
        &self,
        request: &Message,
        registration: &Registration,
    ) -> Answer<Registered> {
        let (source, trust) = (&request.source, &self.node.trust);
        if let Some(signed) = &registration.newer {
            self.take_back(signed).await?;
        }
        let own = trust.view().directory.clone();
        let is_known = match registration.directory_run {
            Some(run) => own.includes(Revision {
                run,
                version: registration.directory,
            }),
            None => registration.directory <= own.version,
        };
        if !is_known {
            return Ok(Registered {
                wants_directory: true,
                ..Registered::default()
            });
        }
        self.unheard
            .send_if_modified(|unheard| request.is_verified && unheard.remove(source));
        // A member whose registration is passed over now is nudged when the time is up. Any other node waits for that.
        let is_passed_over = request.is_verified && !self.unheard.borrow().is_empty();
        if !is_passed_over && !self.register().knows(source, registration) {
            self.edit(&Actor::node(source), |draft| {
                draft
                    .register_node(source, request.is_verified, registration)
                    .map(|()| ((), true))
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

    /// Merges a directory that this monitor signed after the backup that it was restored from.
    async fn take_back(&self, signed: &SignedDirectory) -> Result<()> {
        let forgotten = signed.open(&self.keys()?.public())?;
        let _alone = self.editing.lock().await;
        if !self
            .node
            .trust
            .view()
            .directory
            .includes(forgotten.revision())
        {
            tracing::warn!(
                "this monitor was restored, and recovers a directory that it had forgotten; check the rights and requests"
            );
            let before = self.register();
            let mut draft = RegistryDraft::of(&before, &Actor::node(&self.node.name), Utc::now());
            draft.merge(&forgotten);
            self.end_logins(&mut draft, &forgotten).await?;
            self.sign_and_keep(&before, draft, Some(&forgotten)).await?;
        }
        Ok(())
    }

    /// Ends the logins that were removed or changed after the backup.
    async fn end_logins(&self, draft: &mut RegistryDraft, forgotten: &Directory) -> Result<()> {
        let mut batch = Batch::default();
        for (id, login) in accounts::logins(&self.node.store).await? {
            if merge::has_ended(&draft.register, forgotten, &id) {
                let what = login.end(&mut batch);
                // Viewers read the log, and must not learn the names of users from it.
                tracing::warn!(
                    "a login was removed or changed after the backup, and no longer works; `towpath admin list audit` names it"
                );
                draft.note("login ended", None, None, what);
            }
        }
        self.node.store.commit(batch).await.map(drop)
    }

    /// Has the directory list the logins as they are now.
    pub(crate) async fn refresh_logins(&self) -> Result<()> {
        let noted = self
            .edit(&Actor::node(&self.node.name), |_| Ok(((), true)))
            .await;
        noted.map_err(|refusal| anyhow::anyhow!(refusal.why))
    }

    /// Takes back the directories that the monitor finds in its own queue, which keeps the newest.
    pub(crate) async fn recover(self: Arc<Self>) -> Result<()> {
        loop {
            self.take_back(&self.node.trust.forgotten_directory().await?)
                .await?;
        }
    }

    /// Sends each new directory to all nodes, and nudges those that have news of their own.
    pub(crate) async fn publish(self: Arc<Self>) -> Result<()> {
        let (post, trust) = (&self.node.post, &self.node.trust);
        self.node.until_answering().await;
        if !self.unheard.borrow().is_empty() {
            while let Err(error) = post.announce([Body::Nudge]).await {
                // One queue that refuses the call must not hold up the directory and the ledger.
                if post.unless_disconnected(error).await.is_err() {
                    break;
                }
                post.bus().connected().await;
            }
            let _ = timeout(STARTUP_WAIT_TIMEOUT, self.until_roll_called()).await;
            self.unheard.send_replace(BTreeSet::new());
            self.found().await?;
            lock(&self.to_nudge).extend(self.register().members().map(|(name, _)| name.clone()));
        }
        let mut published = 0;
        loop {
            post.bus().connected().await;
            let (view, nudged) = (trust.view(), std::mem::take(&mut *lock(&self.to_nudge)));
            nudged
                .contains(&self.node.name)
                .then(|| trust.nudged.notify_one());
            let directory = view
                .signed
                .clone()
                .filter(|_| view.directory.version > published)
                .map(|signed| (None, Body::Directory(signed)));
            let messages = directory
                .into_iter()
                .chain(nudged.iter().map(|name| (Some(name.clone()), Body::Nudge)));
            let frames = messages
                .map(|(to, body)| post.frame(&Message::new(self.node.name.clone(), to, body)));
            match post
                .bus()
                .publish(&frames.collect::<Result<Vec<_>>>()?)
                .await
            {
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
