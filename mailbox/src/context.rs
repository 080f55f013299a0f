//! What the sending and the receiving tasks of one mailbox share: its config, folders and node.

use std::sync::Arc;

use anyhow::Result;
use towpath_config::MailboxConfig;
use towpath_messaging::DirectoryView;
use towpath_node::Node;
use towpath_runtime::Scope;
use towpath_store::Store;
use towpath_wire::{Address, Queue};

use crate::folders::guarded::GuardedFolder;
use crate::folders::mail_folder::MailFolder;
use crate::service::MailService;

/// The fixed parts of a mailbox. A change of its config stops the mailbox and makes a new context.
pub(crate) struct MailboxContext {
    pub(crate) service: Arc<MailService>,
    pub(crate) config: MailboxConfig,
    /// Owns the mailbox's tasks, and stops them when the mailbox stops.
    pub(crate) scope: Scope,
    /// OUT, where users put the files to be sent.
    pub(crate) out_folder: GuardedFolder,
    /// IN, where letters and receipt files arrive.
    pub(crate) inbox: MailFolder,
    /// BAK, which keeps the letters that were sent, in a folder for each day.
    pub(crate) bak: MailFolder,
    /// ERR, which keeps the letters that failed, each with a note that says why.
    pub(crate) err: MailFolder,
}

impl MailboxContext {
    /// Builds the context without touching the disk, which may be away.
    pub(crate) fn new(service: &Arc<MailService>, config: MailboxConfig, scope: Scope) -> Self {
        let node = &service.node;
        let [out_folder, inbox, bak, err] =
            GuardedFolder::in_mailbox(&node.state_dir, &config.path, ["OUT", "IN", "BAK", "ERR"]);
        let mail_folder =
            |name, folder| MailFolder::new(&node.store, &scope, &config.address, name, folder);
        Self {
            service: service.clone(),
            out_folder,
            inbox: mail_folder("IN", inbox),
            bak: mail_folder("BAK", bak),
            err: mail_folder("ERR", err),
            config,
            scope,
        }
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

    /// One of the two queues by which letters reach this mailbox.
    pub(crate) fn queue(&self, urgent: bool) -> Queue {
        Queue::mail(self.address(), &self.config.aliases, urgent)
    }

    /// The first of the mailbox's addresses that the directory does not give to this node. Always
    /// `None` on a node that has not joined a monitor.
    pub(crate) fn unregistered_address(&self, view: &DirectoryView) -> Option<Address> {
        let node = self.node();
        node.trust.monitor()?;
        let mut addresses = self.config.addresses().into_iter();
        addresses.find(|address| view.owner(address) != Some(&node.name))
    }

    /// Waits until the directory gives all the mailbox's addresses to this node. Before that, other
    /// nodes would not seal their letters for it, and an address may belong to another node.
    pub(crate) async fn wait_until_registered(&self) -> Result<()> {
        let mut views = self.node().trust.directory.watch();
        views
            .wait_for(|view| self.unregistered_address(view).is_none())
            .await?;
        Ok(())
    }
}
