//! Keeps the node registered with the monitor, and applies the directory and the grants that the
//! monitor answers with.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use towpath_config::{AlertLevel, ChannelName, Metric};
use towpath_node::Node;
use towpath_pager::{AlertEvent, AlertUpdate, Page, PageRoute, Pager};
use towpath_runtime::time::sleep;
use towpath_runtime::{Backoff, jitter, lock};
use towpath_store::Batch;
use towpath_wire::trust::{NodeRegistration, RegistrationResponse};
use towpath_wire::{Address, Body, Cause, Queue, ShareId, ShareKind, cause};

use crate::request::{quote_refusal, request_monitor};

/// How often the node registers again while nothing changes.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// The delays after failed registrations.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
/// How often the node checks whether an address that another node reads has become free.
const IN_USE_RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Columns that take this much are left out, before they make the message too large.
const MAX_COLUMN_BYTES: usize = 512 << 10;

/// The task that registers the node: at its start, when the monitor prompts it, when the columns of
/// its tables change, and every [`REFRESH_INTERVAL`].
#[derive(Clone)]
pub(crate) struct Registrar {
    node: Arc<Node>,
    pager: Pager,
    /// What the config says. It lacks the tables' columns, which only the databases know.
    registration: NodeRegistration,
    /// The channels through which the node itself pages.
    notify: Vec<ChannelName>,
    /// The addresses that the node does not claim, because another node is reading their letters.
    in_use: Arc<Mutex<BTreeSet<Address>>>,
    /// The monitor's refusal, if it knows this node as a member while the node has no keys.
    missing_keys: Arc<Mutex<Option<Cause>>>,
}

impl Registrar {
    pub(crate) fn new(
        node: &Arc<Node>,
        pager: &Pager,
        registration: NodeRegistration,
        notify: Vec<ChannelName>,
    ) -> Self {
        Self {
            node: node.clone(),
            pager: pager.clone(),
            registration,
            notify,
            in_use: Arc::default(),
            missing_keys: Arc::default(),
        }
    }

    pub(crate) async fn run(self) -> Result<()> {
        let trust = &self.node.trust;
        let mut columns = self.node.columns.subscribe();
        let mut failures: u32 = 0;
        // A restored monitor may ask for the node's directory, which is newer than its own.
        let mut wants_directory = false;
        let mut logged_failure = None;
        loop {
            self.node.until_answering().await;
            let mut registration = self.current_registration(wants_directory);
            let in_use = self.addresses_in_use().await;
            registration
                .addresses
                .retain(|address| !in_use.contains(address));
            lock(&self.in_use).clone_from(&in_use);
            let known_columns = columns.borrow_and_update().clone();
            if !wants_directory && serde_json::to_vec(&known_columns)?.len() < MAX_COLUMN_BYTES {
                for (name, tables) in known_columns {
                    if let Some(listing) = registration.shares.get_mut(&name)
                        && listing.kind == ShareKind::Rows
                    {
                        listing.tables.extend(tables);
                    }
                }
            }

            let response = tokio::select! {
                response = request_monitor(&self.node, Body::Register(registration)) => response,
                // The monitor may have just started, or know something that the response will lack.
                () = self.prompted_again() => continue,
            };
            if let Ok(response) = &response {
                *lock(&self.missing_keys) =
                    missing_keys_cause(response).filter(|_| trust.keys().is_none());
            }
            let delay = match response {
                Ok(Body::Registered(response)) => {
                    let is_new_request = response.wants_directory && !wants_directory;
                    wants_directory = response.wants_directory;
                    failures = 0;
                    self.apply_response(response).await?;
                    if is_new_request {
                        Duration::ZERO
                    } else {
                        REFRESH_INTERVAL
                    }
                }
                failure => {
                    self.log_failure(&failure, &mut logged_failure);
                    let delay = RETRY_BACKOFF.delay_after(failures);
                    failures = failures.saturating_add(1);
                    delay
                }
            };

            let wait = if in_use.is_empty() {
                delay
            } else {
                delay.min(IN_USE_RECHECK_INTERVAL)
            };
            tokio::select! {
                () = sleep(jitter(wait)) => {}
                () = trust.directory.registration_due.notified() => {}
                _ = columns.changed() => {}
            }
        }
    }

    /// The config's registration, with the version of the node's directory. The directory itself is
    /// added if the monitor `wants_directory`.
    fn current_registration(&self, wants_directory: bool) -> NodeRegistration {
        let view = self.node.trust.view();
        let mut registration = self.registration.clone();
        registration.directory_version = view.directory.version;
        registration.directory_run = Some(view.directory.revision().run);
        registration.requested_directory = view.signed.clone().filter(|_| wants_directory);
        registration
    }

    /// Logs why a registration failed, unless that is the cause that was `logged` last. For a node
    /// that has not joined, getting no response is normal.
    fn log_failure(&self, failure: &Result<Body>, logged: &mut Option<Cause>) {
        let cause = match failure {
            Ok(Body::Refusal(refusal)) => Some(quote_refusal(refusal)),
            Err(error) if self.node.trust.monitor().is_some() => Some(Cause::from_display(error)),
            _ => None,
        };
        if let Some(why) = &cause
            && cause != *logged
        {
            if failure.is_ok() {
                tracing::warn!("this node is not registered anew: {why}");
            } else {
                tracing::info!("this node is not registered anew: {why}");
            }
        }
        *logged = cause;
    }

    /// Returns those of the node's addresses whose queues another node is reading.
    ///
    /// The monitor may not know yet of a running mailbox whose node has not joined, so the broker
    /// is asked too. This node reads no queue before the address is its own, so any reader is
    /// another node.
    async fn addresses_in_use(&self) -> BTreeSet<Address> {
        let view = self.node.trust.view();
        let mut in_use = BTreeSet::new();
        if self.node.trust.monitor().is_none() {
            return in_use;
        }
        let addresses = self.registration.addresses.iter();
        for address in addresses.filter(|address| view.owner(address).is_none()) {
            let queue = Queue::mail(address, &[], false);
            // The request fails if there is no such queue.
            let readers = self.node.messenger.bus().reader_count(&queue.name).await;
            if readers.is_ok_and(|readers| readers > 0) {
                in_use.insert(address.clone());
            }
        }
        in_use
    }

    /// What `towpath status` should say about the registration.
    pub(crate) fn problems(&self) -> Vec<Cause> {
        let describe = |address: &Address| {
            cause!(
                "address-in-use",
                "{address} is a running mailbox of another node; stop that one, or give this node's mailbox another address",
                address
            )
        };
        lock(&self.in_use)
            .iter()
            .take(8)
            .map(describe)
            .chain(lock(&self.missing_keys).clone())
            .collect()
    }

    /// Waits for the monitor's next prompt to register, but for at least a second. Otherwise
    /// frequent prompts could cancel every request before its response.
    async fn prompted_again(&self) {
        sleep(Duration::from_secs(1)).await;
        self.node.trust.directory.registration_due.notified().await;
    }

    /// Adopts the directory and the node's grants, if the node has joined this monitor. Pages about
    /// newly withdrawn shares are committed together with the grants.
    async fn apply_response(&self, response: RegistrationResponse) -> Result<()> {
        let RegistrationResponse {
            grants, directory, ..
        } = response;
        let trust = &self.node.trust;
        let Some(grants) = grants.filter(|_| trust.monitor().is_some()) else {
            return Ok(());
        };
        if let Some(directory) = directory {
            trust.directory.adopt(directory).await?;
        }
        let view = trust.view();
        let newly_withdrawn = Vec::from_iter(grants.withdrawn.difference(&view.grants.withdrawn));
        let mut pages = Batch::default();
        self.page_withdrawals(&mut pages, &newly_withdrawn);
        trust.directory.set_grants(grants, pages).await
    }

    fn page_withdrawals(&self, batch: &mut Batch, withdrawn: &[&ShareId]) {
        if withdrawn.is_empty() {
            return;
        }
        for share in withdrawn {
            tracing::warn!("the share {share} has been withdrawn");
        }
        let channels = self
            .notify
            .iter()
            .filter_map(|name| self.pager.channel(name));
        let pages = channels
            .flat_map(|channel| PageRoute::to_channel_recipients(&channel))
            .map(|route| {
                let news = withdrawn.iter().map(|share| AlertUpdate {
                    alert: None,
                    event: AlertEvent::Opened,
                    level: AlertLevel::Major,
                    metric: Some(Metric::SubscriptionEnded),
                    node: self.node.name.clone(),
                    text: self
                        .pager
                        .locale(route.language)
                        .count("the share {n} has been withdrawn", share),
                    detail: String::new(),
                    at: Utc::now(),
                    unwatched: false,
                });
                let news = news.collect();
                Page::new(route, news)
            });
        self.pager.enqueue(batch, pages);
    }
}

/// Returns the monitor's reason, if it refused because the node has lost its keys.
fn missing_keys_cause(response: &Body) -> Option<Cause> {
    let Body::Refusal(refusal) = response else {
        return None;
    };
    let is_about_keys = refusal.reason.coded()?.code == "keys-missing";
    is_about_keys.then(|| quote_refusal(refusal))
}
