//! The state that all the mailboxes of one node share.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use chrono::{DateTime, NaiveDate, Utc};
use chrono_tz::Tz;
use tokio::sync::Semaphore;
use towpath_config::Config;
use towpath_node::Node;
use towpath_runtime::lock;
use towpath_wire::Address;

use crate::spool::LetterSpool;

const MAX_CONCURRENT_SUBMITS: usize = 8;

/// Lives as long as the node, while single mailboxes start and stop with each reload.
pub(crate) struct MailService {
    pub(crate) node: Arc<Node>,
    pub(crate) spool: LetterSpool,
    /// Limits how many letters are submitted at once by command or API, since each may be in
    /// memory whole.
    pub(crate) submit_permits: Semaphore,
    /// The addresses and aliases of all the node's mailboxes.
    local_addresses: Mutex<Vec<Address>>,
    time_zone: Mutex<Tz>,
}

impl MailService {
    pub(crate) async fn open(node: &Arc<Node>) -> Result<Self> {
        Ok(Self {
            node: node.clone(),
            spool: LetterSpool::open(node).await?,
            submit_permits: Semaphore::new(MAX_CONCURRENT_SUBMITS),
            local_addresses: Mutex::default(),
            time_zone: Mutex::new(Tz::UTC),
        })
    }

    /// Takes over the node-wide settings, at the start and at each reload.
    pub(crate) fn configure(&self, config: &Config) {
        let addresses = config
            .mailboxes
            .iter()
            .flat_map(|mailbox| mailbox.addresses());
        *lock(&self.local_addresses) = addresses.collect();
        *lock(&self.time_zone) = config.zone;
    }

    /// Whether a mailbox of this node has the address. If such an address has no queue yet, a
    /// letter to it is only early, and not misaddressed.
    pub(crate) fn is_local(&self, address: &Address) -> bool {
        lock(&self.local_addresses).contains(address)
    }

    pub(crate) fn local_address_count(&self) -> usize {
        lock(&self.local_addresses).len()
    }

    /// The date in the node's time zone. BAK has a folder for each such date.
    pub(crate) fn local_date(&self, time: DateTime<Utc>) -> NaiveDate {
        time.with_timezone(&*lock(&self.time_zone)).date_naive()
    }
}
