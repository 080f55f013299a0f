//! The role that keeps mailboxes: both ends of a letter.
//!
//! A letter is routed at its sender, which keeps it until every recipient's receipt. The broker holds it
//! meanwhile, so the two need not run together. It is converted at its recipient.

mod api;
mod folder;
mod incoming;
mod mailbox;
mod outgoing;
mod parked;
mod ranges;
mod retention;
mod tray;

use std::{
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use chrono_tz::Tz;
use tokio::{sync::Semaphore, time::Instant};
use towpath_config::Config;
use towpath_node::{Fleet, Node, Role, commands::Replies, lock};
use towpath_store::time;
use towpath_wire::{
    Address, cause,
    command::{Command, Reply},
    status::Status,
};

use mailbox::Mailbox;
use outgoing::LetterSpool;
pub use outgoing::{SPOOLED_LETTERS, read_routes};

const MAX_CONCURRENT_SUBMITS: usize = 8;
/// How long `status` waits for the disks of all mailboxes together.
const STATUS_DISK_TIMEOUT: Duration = Duration::from_secs(2);

type Mailboxes = Arc<Fleet<towpath_config::Mailbox, Mailbox>>;

/// What the mailboxes of a node have in common.
struct MailService {
    node: Arc<Node>,
    spool: LetterSpool,
    /// A letter that is handed in may be in memory whole, so only a few are entered at once.
    submit_permits: Semaphore,
    /// Those of all of them. A letter to one of these can only be too early, never misaddressed.
    addresses: Mutex<Vec<Address>>,
    zone: Mutex<Tz>,
}

pub struct Mail {
    service: Arc<MailService>,
    mailboxes: Mailboxes,
    start_cleanup: Once,
}

impl Mail {
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        let migrations = [
            include_str!("../migrations/1_mail.sql"),
            include_str!("../migrations/2_letters_in_out.sql"),
            include_str!("../migrations/3_cause_codes.sql"),
        ];
        node.store.migrate("mailbox", &migrations).await?;
        let (spool, mailboxes) = (
            LetterSpool::open(node).await?,
            Arc::new(Fleet::new(&node.scope)),
        );
        let office = MailService {
            node: node.clone(),
            spool,
            submit_permits: Semaphore::new(MAX_CONCURRENT_SUBMITS),
            addresses: Mutex::default(),
            zone: Mutex::new(Tz::UTC),
        };
        api::mount(node, &mailboxes);
        Ok(Self {
            service: Arc::new(office),
            mailboxes,
            start_cleanup: Once::new(),
        })
    }

    fn sender(&self, from: Option<&Address>) -> Result<Arc<Mailbox>, String> {
        let mut all = self.mailboxes.members();
        all.retain(|mailbox| from.is_none_or(|from| mailbox.config.addresses().contains(from)));
        match (&all[..], from) {
            ([only], _) => Ok(only.clone()),
            (_, Some(from)) => Err(format!(
                "this node has no mailbox {from}; see `towpath status`"
            )),
            ([], _) => Err("this node has no mailbox; add a [[mailbox]] to its config".into()),
            _ => Err("this node has several mailboxes; name the sender with --from".into()),
        }
    }
}

#[async_trait]
impl Role for Mail {
    async fn configure(&self, config: &Config) -> Result<()> {
        let office = &self.service;
        if config
            .mailboxes
            .iter()
            .any(|mailbox| mailbox.token.is_some())
        {
            office
                .node
                .listener
                .serve(cause!("served-letters", "letters"))
                .await?;
        }
        *lock(&office.addresses) = config
            .mailboxes
            .iter()
            .flat_map(|mailbox| mailbox.addresses())
            .collect();
        *lock(&office.zone) = config.zone;
        let desired = config
            .mailboxes
            .iter()
            .map(|mailbox| (mailbox.address.to_string(), mailbox.clone()));
        let start =
            |settings, scope| std::future::ready(Ok(Mailbox::start(office, settings, scope)));
        self.mailboxes.reconcile(desired.collect(), start).await?;
        let state = (office.clone(), self.mailboxes.clone());
        self.start_cleanup.call_once(|| {
            office.node.scope.supervise(
                cause!("task-forgetting-letters", "forgetting old letters"),
                &state,
                retention::trim_all,
            )
        });
        Ok(())
    }

    async fn report(&self, status: &mut Status) -> Result<()> {
        let deadline = Instant::now() + STATUS_DISK_TIMEOUT;
        for mailbox in self.mailboxes.members() {
            status.mailboxes.push(mailbox.status(deadline).await?);
        }
        Ok(())
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        let Command::Send { file, from, wishes } = command else {
            return Ok(());
        };
        match self.sender(from.as_ref()) {
            Ok(mailbox) => mailbox.send(file, wishes, replies).await,
            Err(why) => replies.send(Reply::Mistaken(why.into())).await,
        }
    }
}
