//! One mailbox: its tasks, and its part of `status`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout_at},
};
use towpath_node::{Node, Scope, View, blocking, lock};
use towpath_store::{Store, now};
use towpath_wire::{
    Address, Cause, Queue, cause,
    status::{MailboxState, MailboxStatus},
};

use crate::{
    MailService,
    folder::GuardedFolder,
    incoming,
    outgoing::{self, MailSender},
    parked::ParkedLetters,
    tray::MailFolder,
};

fn duplicate_address() -> Cause {
    cause!(
        "mailbox-namesake",
        "another node on this broker has this mailbox too; give each its own `address`"
    )
}

pub(crate) struct Mailbox {
    pub(crate) service: Arc<MailService>,
    pub(crate) config: towpath_config::Mailbox,
    pub(crate) scope: Scope,
    pub(crate) out_folder: GuardedFolder,
    pub(crate) inbox: MailFolder,
    pub(crate) bak: MailFolder,
    pub(crate) err: MailFolder,
    pub(crate) out: MailSender,
    /// Whether its two queues are being read.
    pub(crate) is_receiving: AtomicBool,
    pub(crate) received: AtomicU64,
    /// The letters in ERR when they were last counted.
    parked: std::sync::Mutex<ParkedLetters>,
    /// Held while they are counted, so that a disk that hangs holds one thread and no more.
    counting: Arc<Mutex<()>>,
}

impl Mailbox {
    pub(crate) fn start(
        office: &Arc<MailService>,
        settings: towpath_config::Mailbox,
        scope: Scope,
    ) -> Arc<Self> {
        let [outbox, inbox, bak, err] = GuardedFolder::all(
            &office.node.state_dir,
            &settings.path,
            ["OUT", "IN", "BAK", "ERR"],
        );
        let tray = |name, folder| {
            MailFolder::new(&office.node.store, &scope, &settings.address, name, folder)
        };
        let inbox = tray("IN", inbox);
        let bak = tray("BAK", bak);
        let err = tray("ERR", err);
        let (out, (is_receiving, received)) = (
            MailSender::new(&office.node.store, &settings),
            Default::default(),
        );
        let mailbox = Arc::new(Self {
            service: office.clone(),
            config: settings,
            scope,
            out_folder: outbox,
            inbox,
            bak,
            err,
            out,
            is_receiving,
            received,
            parked: Default::default(),
            counting: Arc::default(),
        });
        mailbox.supervise(cause!("task-receiving", "receiving"), incoming::run);
        mailbox.supervise(
            cause!("task-reading-out", "reading OUT"),
            outgoing::take::run,
        );
        mailbox.supervise(cause!("task-posting", "posting"), outgoing::post::run);
        mailbox.supervise(
            cause!("task-calling-roll", "calling the roll"),
            outgoing::roll::run,
        );
        mailbox.supervise(
            cause!("task-reading-receipts", "reading receipts"),
            outgoing::receipts::run,
        );
        mailbox.supervise(
            cause!("task-filing", "filling BAK and ERR"),
            outgoing::file::run,
        );
        mailbox.supervise(
            cause!(
                "task-checking-filed",
                "checking filed letters against the state"
            ),
            outgoing::slips::run,
        );
        mailbox.supervise(
            cause!("task-looking-for-late-writes", "looking for late writes"),
            outgoing::late::run,
        );
        mailbox.supervise(
            cause!("task-forgetting-letters", "forgetting old letters"),
            Self::trim,
        );
        mailbox.supervise(
            cause!("task-using-address", "using its address"),
            Self::watch_for_namesakes,
        );
        mailbox
    }

    fn supervise<F>(self: &Arc<Self>, doing: Cause, task: fn(Arc<Self>) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.scope.supervise(
            cause!(
                "task-of-mailbox",
                "mailbox {address}, {doing}",
                address = self.address(),
                doing
            ),
            self,
            task,
        );
    }

    pub(crate) fn address(&self) -> &Address {
        &self.config.address
    }

    pub(crate) fn node(&self) -> &Node {
        &self.service.node
    }

    pub(crate) fn store(&self) -> &Store {
        &self.service.node.store
    }

    pub(crate) fn queue(&self, urgent: bool) -> Queue {
        Queue::mail(self.address(), &self.config.aliases, urgent)
    }

    /// The first of its addresses that a joined node does not have in the directory.
    fn unregistered(&self, view: &View) -> Option<Address> {
        let (node, addresses) = (self.node(), self.config.addresses());
        node.trust.monitor().and(
            addresses
                .into_iter()
                .find(|address| view.owner(address) != Some(&node.name)),
        )
    }

    /// Until then, other nodes would not seal their letters for it, and its address may be another's.
    pub(crate) async fn until_registered(&self) -> Result<()> {
        Ok(self
            .node()
            .trust
            .watch()
            .wait_for(|view| self.unregistered(view).is_none())
            .await
            .map(drop)?)
    }

    /// Fails while another node reads this address's letters, so that the one that came first gets them all.
    pub(crate) async fn require_unread_queue(&self) -> Result<()> {
        // This node's own former reader may take a moment to go.
        for _ in 0..10 {
            if self.readers().await == 0 {
                return Ok(());
            }
            sleep(Duration::from_millis(200)).await;
        }
        bail!(cause!(
            "mailbox-idles",
            "{why}. This one takes no letters meanwhile",
            why = duplicate_address()
        ))
    }

    /// It is 0 where the broker cannot tell.
    async fn readers(&self) -> u32 {
        self.node()
            .post
            .bus()
            .readers(&self.queue(false).name)
            .await
            .unwrap_or(0)
    }

    /// Two mailboxes with one address that connect at the same moment take each other's letters.
    async fn watch_for_namesakes(self: Arc<Self>) -> Result<()> {
        loop {
            sleep(Duration::from_secs(1)).await;
            ensure!(self.readers().await < 2, duplicate_address());
            // All the mailboxes of a node together ask the broker no more than ten times a second.
            let addresses = lock(&self.service.addresses).len() as u32;
            sleep(Duration::from_secs(14).max(addresses * Duration::from_millis(100))).await;
        }
    }

    async fn count_parked(self: Arc<Self>) {
        let counting = self.counting.clone().lock_owned().await;
        let count = move || {
            let parked = ParkedLetters::in_folder(&self.err.folder.path);
            *lock(&self.parked) = parked;
            drop(counting);
        };
        blocking(count).await;
    }

    /// It waits for the disk no longer than until `deadline`, and then gives the last count of ERR.
    pub(crate) async fn status(self: &Arc<Self>, deadline: Instant) -> Result<MailboxStatus> {
        let (backlog, unreceipted, oldest) = self.out.deliveries.open().await?;
        // A letter that has failed is not in ERR until it is filed.
        let is_all_filed = !self.out.letters.has_news().await?;
        let is_fresh = timeout_at(deadline, self.clone().count_parked())
            .await
            .is_ok();
        let parked = lock(&self.parked).clone();
        let view = self.node().trust.view();
        let unregistered = self.unregistered(&view).map(|address| match view.owner(&address) {
            Some(owner) => cause!(
                "address-owned",
                "{address} is a mailbox of {owner}; give this one another address",
                address,
                owner
            ),
            None => cause!(
                "address-unregistered",
                "it opens when the monitor has registered {address}; check that the monitor is running",
                address
            ),
        });
        Ok(MailboxStatus {
            address: self.address().clone(),
            aliases: self.config.aliases.clone(),
            path: self.config.path.display().to_string(),
            state: match backlog + unreceipted {
                _ if !*self.out.listening.borrow() || !self.is_receiving.load(Relaxed) => {
                    MailboxState::Waiting
                }
                0 => MailboxState::Idle,
                _ => MailboxState::Sending,
            },
            problems: unregistered
                .into_iter()
                .chain(self.out.problems())
                .collect(),
            pending: self.out.pending.load(Relaxed),
            backlog,
            unreceipted,
            lag_seconds: oldest.map_or(0, |oldest| (now() - oldest).max(0) as u64 / 1000),
            parked: parked.files,
            parked_letters: parked.letters.filter(|_| is_fresh && is_all_filed),
            delivered: self.out.delivered.load(Relaxed),
            received: self.received.load(Relaxed),
        })
    }
}
