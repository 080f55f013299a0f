//! One running mailbox: the list of its tasks, and its part of `towpath status`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use towpath_config::MailboxConfig;
use towpath_runtime::time::{Instant, timeout_at};
use towpath_runtime::{Periodic, Reconciler, Scope};
use towpath_store::now;
use towpath_wire::status::{MailboxState, MailboxStatus};
use towpath_wire::{Cause, cause};

use crate::context::MailboxContext;
use crate::folders::parked::ParkedLetterCounter;
use crate::incoming::receiver::MailReceiver;
use crate::outgoing::archive::{archiver, late_writes, recovery};
use crate::outgoing::intake::out_reader;
use crate::outgoing::publish::publisher;
use crate::outgoing::receipts::receipt_reader;
use crate::outgoing::resend::prober;
use crate::outgoing::sender::MailSender;
use crate::service::MailService;
use crate::{cleanup, duplicate_address};

/// The running mailboxes of a node, by address.
pub(crate) type Mailboxes = Arc<Reconciler<MailboxConfig, Mailbox>>;

/// An address with its four folders, and the tasks that send from it and receive for it.
pub(crate) struct Mailbox {
    pub(crate) context: Arc<MailboxContext>,
    pub(crate) sender: Arc<MailSender>,
    receiver: Arc<MailReceiver>,
    parked: Arc<ParkedLetterCounter>,
}

impl Mailbox {
    /// Starts the mailbox's tasks. They run until `scope` stops.
    pub(crate) fn start(
        service: &Arc<MailService>,
        config: MailboxConfig,
        scope: Scope,
    ) -> Arc<Self> {
        let context = Arc::new(MailboxContext::new(service, config, scope));
        let mailbox = Self {
            sender: Arc::new(MailSender::new(&context)),
            receiver: Arc::new(MailReceiver::new(&context)),
            parked: Arc::new(ParkedLetterCounter::new(context.err.folder.path.clone())),
            context,
        };
        mailbox.start_tasks();
        Arc::new(mailbox)
    }

    fn start_tasks(&self) {
        let sender = &self.sender;
        self.supervise(
            cause!("task-receiving", "receiving"),
            &self.receiver,
            MailReceiver::run,
        );
        self.supervise(
            cause!("task-reading-out", "reading OUT"),
            sender,
            out_reader::run,
        );
        self.supervise(cause!("task-posting", "posting"), sender, publisher::run);
        self.repeat(
            cause!("task-calling-roll", "calling the roll"),
            prober::SCHEDULE,
            prober::probe_overdue_routes,
        );
        self.supervise(
            cause!("task-reading-receipts", "reading receipts"),
            sender,
            receipt_reader::run,
        );
        self.supervise(
            cause!("task-filing", "filling BAK and ERR"),
            sender,
            archiver::run,
        );
        self.supervise(
            cause!(
                "task-checking-filed",
                "checking filed letters against the state"
            ),
            sender,
            recovery::run,
        );
        self.repeat(
            cause!("task-looking-for-late-writes", "looking for late writes"),
            late_writes::SCHEDULE,
            |sender| async move { sender.late_writes.check(&sender.mailbox).await },
        );
        self.repeat(
            cause!("task-forgetting-letters", "forgetting old letters"),
            cleanup::SCHEDULE,
            cleanup::clean_up_mailbox,
        );
        self.supervise(
            cause!("task-using-address", "using its address"),
            &self.context,
            duplicate_address::watch,
        );
    }

    /// Runs a task and restarts it when it fails. `doing` names the task in the log and the status.
    fn supervise<S, F>(&self, doing: Cause, state: &Arc<S>, task: fn(Arc<S>) -> F)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.context
            .scope
            .supervise(self.task_name(doing), state, task);
    }

    /// Like [`Self::supervise`], for work of the sender that runs on a schedule.
    fn repeat<F>(&self, doing: Cause, schedule: Periodic, work: fn(Arc<MailSender>) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let name = self.task_name(doing);
        self.context
            .scope
            .repeat(name, schedule, &self.sender, work);
    }

    fn task_name(&self, doing: Cause) -> Cause {
        cause!(
            "task-of-mailbox",
            "mailbox {address}, {doing}",
            address = self.context.address(),
            doing
        )
    }

    /// Reports on the mailbox. If its disk has not answered by `deadline`, the report has the last
    /// count of ERR.
    pub(crate) async fn status(&self, deadline: Instant) -> Result<MailboxStatus> {
        let config = &self.context.config;
        let sender = &self.sender;
        let open = sender.deliveries.count_open().await?;
        // A failed letter is not in ERR until it is archived, so until then the list of parked
        // letters would be incomplete.
        let is_all_archived = !sender.letters.has_pending_changes().await?;
        let is_count_fresh = timeout_at(deadline, self.parked.clone().recount())
            .await
            .is_ok();
        let parked = self.parked.last_count();

        let state = if !sender.is_reading_receipts() || !self.receiver.is_receiving() {
            MailboxState::Waiting
        } else if open.waiting + open.published == 0 {
            MailboxState::Idle
        } else {
            MailboxState::Sending
        };
        let mut problems = Vec::from_iter(self.registration_problem());
        problems.extend(sender.problems());
        let lag_millis = open
            .oldest_taken_at
            .map_or(0, |oldest| (now() - oldest).max(0));
        Ok(MailboxStatus {
            address: config.address.clone(),
            aliases: config.aliases.clone(),
            path: config.path.display().to_string(),
            state,
            problems,
            pending: sender.pending_files.load(Relaxed),
            backlog: open.waiting,
            unreceipted: open.published,
            lag_seconds: lag_millis as u64 / 1000,
            parked: parked.file_count,
            parked_letters: parked.ids.filter(|_| is_count_fresh && is_all_archived),
            delivered: sender.delivered_count.load(Relaxed),
            received: self.receiver.received_count(),
        })
    }

    /// Explains why the mailbox waits for the monitor's directory, if it does.
    fn registration_problem(&self) -> Option<Cause> {
        let view = self.context.node().trust.view();
        let address = self.context.unregistered_address(&view)?;
        Some(match view.owner(&address) {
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
        })
    }
}
