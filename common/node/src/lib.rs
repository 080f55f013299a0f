//! What every role runs on: supervised tasks, the post, the HTTP listener and commands.
//!
//! This crate knows roles only as [`Role`].

pub mod api;
mod arrivals;
pub mod backup;
mod broker;
mod clients;
pub mod commands;
pub mod crash;
mod door;
mod fleet;
mod hints;
mod http_failure;
mod join;
mod linger;
mod listener;
pub mod log;
mod orders;
mod outbox;
mod post;
mod program;
mod refusals;
mod requests;
mod run;
mod running;
mod schedule;
mod scope;
mod silent_queues;
mod stalls;
mod supervisor;
mod tail;
mod trust;
mod upload;

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::watch;
use towpath_bus::{EmbeddedBus, ExternalBroker, RabbitBus, SharedBus};
use towpath_config::{BrokerConfig, Config};
use towpath_disk::StateLock;
use towpath_store::{Batch, ParkedJob, Store};
use towpath_wire::{
    Body, Message, Name, ReceiptOutcome, cause, command::Command, status::Status, trust::Invitation,
};

pub use arrivals::{ArrivalLog, FileOrigin};
use broker::{authorities, guest_options};
pub use broker::{check_external_broker, rabbit_options};
pub use clients::HttpClients;
pub use fleet::Reconciler;
pub use hints::HintSource;
pub use http_failure::http_failure;
pub use join::join;
pub use listener::{Endpoint, HttpListener};
pub use outbox::Outbox;
pub use post::{IncomingStream, Messenger, RequestError};
pub use program::UserProgram;
pub use refusals::RefusalBackoff;
pub use schedule::every;
pub use scope::Scope;
pub use stalls::{blocking, stall_in_scope, waiting_for_input};
pub use supervisor::supervise;
pub use tail::tail;
pub use trust::{DirectoryView, Identity, Incoming, Trust};

use commands::ReplySender;
use log::NodeLog;
use running::Running;

/// The node's own tables. The roles write to some of them, such as the outbox.
pub const MIGRATIONS: [&str; 4] = [
    include_str!("../migrations/1_arrivals.sql"),
    include_str!("../migrations/2_trust.sql"),
    include_str!("../migrations/3_growing_arrivals.sql"),
    include_str!("../migrations/4_outbox.sql"),
];

/// One part that a node plays. Roles never call each other: they meet on the bus.
#[async_trait]
pub trait Role: Send + Sync {
    /// Makes what runs match the config. It is called at start and at each reload.
    async fn configure(&self, config: &Config) -> Result<()>;

    /// Adds its part to the node's status.
    async fn report_status(&self, status: &mut Status) -> Result<()>;

    /// Carries out the command, if it is one of this role's.
    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()>;

    /// Adds the receipts of this role's jobs to the batch in which an operator retries or drops parked ones.
    async fn add_parked_receipts(
        &self,
        _jobs: &[ParkedJob],
        _outcome: ReceiptOutcome,
        _batch: &mut Batch,
    ) -> Result<()> {
        Ok(())
    }

    /// Answers another node's request, if it is one for this role.
    async fn answer_request(&self, _request: &Message) -> Option<Result<Body>> {
        None
    }
}

pub type PublishedColumns = BTreeMap<Name, BTreeMap<String, Vec<(String, String)>>>;

pub struct Node {
    pub name: Name,
    pub state_dir: PathBuf,
    pub packet_size: u32,
    pub store: Store,
    pub messenger: Messenger,
    pub outbox: Outbox,
    pub trust: Arc<Trust>,
    pub listener: HttpListener,
    pub clients: HttpClients,
    pub scope: Scope,
    pub log: NodeLog,
    /// The subscriptions that have had nothing left to fetch at some time since the start. Relays wait for that.
    pub caught_up_subscriptions: Mutex<HashSet<String>>,
    /// By share and table: the names and types of the columns that are published. The catalogue lists them.
    pub columns: watch::Sender<PublishedColumns>,
    answering: watch::Sender<bool>,
    running: OnceLock<Weak<Running>>,
    _lock: StateLock,
}

impl Node {
    pub async fn open(config: &Config, log: NodeLog) -> Result<Arc<Self>> {
        Self::open_as(config, log, None).await
    }

    /// With an invitation, it has new keys, and knows only the monitor that made that.
    async fn open_as(
        config: &Config,
        log: NodeLog,
        invitation: Option<&Invitation>,
    ) -> Result<Arc<Self>> {
        let state_dir = config.state_dir.clone();
        let lock = StateLock::take(&state_dir)
            .with_context(|| format!("cannot use the state folder {}", state_dir.display()))?;
        log.configure(config);
        let store = Store::open(&state_dir).await?;
        store.migrate("node", &MIGRATIONS).await?;
        let pending = invitation
            .map(|invitation| Identity::pending(&state_dir, invitation))
            .transpose()?;
        let trust = Trust::open(config, &store, pending).await?;
        let scope = Scope::default();
        scope.supervise(
            cause!("task-forgetting-arrivals", "forgetting old arrivals"),
            &store,
            arrivals::trim_daily,
        );
        let bus: SharedBus = match rabbit_options(config)? {
            Some(options) => Arc::new(RabbitBus::start(options)),
            None => Arc::new(EmbeddedBus::default()),
        };
        Ok(Arc::new(Self {
            name: config.node.clone(),
            messenger: Messenger::start(config.node.clone(), bus, trust.clone(), &scope),
            outbox: Outbox::open(config, &store, &trust).await?,
            trust,
            columns: Default::default(),
            listener: HttpListener::new(&config.listener, &state_dir, &scope),
            clients: HttpClients::new(config)?,
            state_dir,
            packet_size: config.packet_size,
            store,
            scope,
            log,
            running: OnceLock::new(),
            caught_up_subscriptions: Mutex::default(),
            answering: watch::channel(false).0,
            _lock: lock,
        }))
    }

    /// What `towpath status` would show. It waits until all roles run, and the broker is there.
    pub async fn status(&self) -> Result<Status> {
        self.until_answering().await;
        self.running
            .get()
            .and_then(Weak::upgrade)
            .with_context(|| cause!("node-stopping", "the node is stopping"))?
            .status()
            .await
    }

    /// Connects to a broker for the sake of another system.
    pub fn connect_external_broker(&self, broker: &BrokerConfig) -> ExternalBroker {
        ExternalBroker::start(guest_options(
            broker,
            &self.name,
            self.clients.authorities.clone(),
        ))
    }

    /// Waits until another node's request would reach this one.
    pub async fn until_answering(&self) {
        let _ = self
            .answering
            .subscribe()
            .wait_for(|answering| *answering)
            .await;
    }
}

/// Locks a mutex whose value stays sound even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
