//! Connects the mailboxes to their node: configuration, `towpath status` and `towpath send`.

use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use towpath_config::Config;
use towpath_node::commands::ReplySender;
use towpath_node::{Node, Role};
use towpath_runtime::Reconciler;
use towpath_runtime::time::Instant;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::status::Status;
use towpath_wire::{Address, cause};

use crate::mailbox::{Mailbox, Mailboxes};
use crate::outgoing::intake::send_command;
use crate::service::MailService;
use crate::{api, cleanup};

/// How long `status` waits for the disks of all mailboxes together.
const STATUS_DISK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_mail.sql"),
    include_str!("../migrations/2_letters_in_out.sql"),
    include_str!("../migrations/3_cause_codes.sql"),
];

/// The role that runs all the mailboxes of a node.
pub struct MailRole {
    service: Arc<MailService>,
    mailboxes: Mailboxes,
    /// Starts the node-wide cleanup after the first configuration. Before that, the cleanup would
    /// treat every mailbox as removed.
    start_cleanup: Once,
}

impl MailRole {
    /// Migrates the role's tables and mounts its HTTP API. Mailboxes start in [`Role::configure`].
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        node.store.migrate("mailbox", MIGRATIONS).await?;
        let service = Arc::new(MailService::open(node).await?);
        let mailboxes = Arc::new(Reconciler::new(&node.scope));
        api::mount(node, &mailboxes);
        Ok(Self {
            service,
            mailboxes,
            start_cleanup: Once::new(),
        })
    }

    /// Finds the mailbox that `towpath send` should use. The error is advice for the user.
    fn sending_mailbox(&self, from: Option<&Address>) -> Result<Arc<Mailbox>, String> {
        let mut candidates = self.mailboxes.members();
        if let Some(from) = from {
            candidates.retain(|mailbox| mailbox.context.config.addresses().contains(from));
        }
        match (&candidates[..], from) {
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
impl Role for MailRole {
    async fn configure(&self, config: &Config) -> Result<()> {
        let service = &self.service;
        let node = &service.node;
        let needs_api = config
            .mailboxes
            .iter()
            .any(|mailbox| mailbox.token.is_some());
        if needs_api {
            node.listener
                .serve(cause!("served-letters", "letters"))
                .await?;
        }
        service.configure(config);

        let desired = config
            .mailboxes
            .iter()
            .map(|mailbox| (mailbox.address.to_string(), mailbox.clone()));
        let start = |config, scope| std::future::ready(Ok(Mailbox::start(service, config, scope)));
        self.mailboxes.reconcile(desired.collect(), start).await?;

        self.start_cleanup.call_once(|| {
            node.scope.repeat(
                cause!("task-forgetting-letters", "forgetting old letters"),
                cleanup::SCHEDULE,
                &(node.store.clone(), self.mailboxes.clone()),
                |(store, mailboxes)| cleanup::clean_up_node(store, move || mailboxes.names()),
            )
        });
        Ok(())
    }

    async fn report_status(&self, status: &mut Status) -> Result<()> {
        let deadline = Instant::now() + STATUS_DISK_TIMEOUT;
        for mailbox in self.mailboxes.members() {
            status.mailboxes.push(mailbox.status(deadline).await?);
        }
        Ok(())
    }

    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        let Command::Send {
            file,
            from,
            options,
        } = command
        else {
            return Ok(());
        };
        match self.sending_mailbox(from.as_ref()) {
            Ok(mailbox) => send_command::run(&mailbox.sender, file, options, replies).await,
            Err(why) => replies.send(CommandReply::UsageError(why.into())).await,
        }
    }
}
