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
use towpath_bus::{Embedded, Guest, Rabbit, SharedBus};
use towpath_config::{Broker, Config};
use towpath_disk::StateLock;
use towpath_store::{Batch, ParkedJob, Store};
use towpath_wire::{
    Body, Message, Name, Outcome, cause, command::Command, status::Status, trust::Invitation,
};

pub use arrivals::{Arrival, Arrivals};
use broker::{authorities, guest_options};
pub use broker::{check_guest, rabbit_options};
pub use clients::Clients;
pub use fleet::Fleet;
pub use hints::Hints;
pub use http_failure::http_failure;
pub use join::join;
pub use listener::{Endpoint, Listener};
pub use outbox::Outbox;
pub use post::{AskError, Messages, Post};
pub use program::Program;
pub use refusals::Refusals;
pub use schedule::every;
pub use scope::Scope;
pub use stalls::{blocking, stall_in_scope, waiting_for_input};
pub use supervisor::supervise;
pub use tail::tail;
pub use trust::{Identity, Incoming, Trust, View};

use commands::Replies;
use log::Log;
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
    async fn report(&self, status: &mut Status) -> Result<()>;

    /// Carries out the command, if it is one of this role's.
    async fn command(&self, command: &Command, replies: &Replies) -> Result<()>;

    /// Adds the receipts of this role's jobs to the batch in which an operator retries or drops parked ones.
    async fn note_parked(
        &self,
        _jobs: &[ParkedJob],
        _outcome: Outcome,
        _batch: &mut Batch,
    ) -> Result<()> {
        Ok(())
    }

    /// Answers another node's request, if it is one for this role.
    async fn answer(&self, _request: &Message) -> Option<Result<Body>> {
        None
    }
}

pub type Columns = BTreeMap<Name, BTreeMap<String, Vec<(String, String)>>>;

pub struct Node {
    pub name: Name,
    pub state_dir: PathBuf,
    pub packet_size: u32,
    pub store: Store,
    pub post: Post,
    pub outbox: Outbox,
    pub trust: Arc<Trust>,
    pub listener: Listener,
    pub clients: Clients,
    pub scope: Scope,
    pub log: Log,
    /// The subscriptions that have had nothing left to fetch at some time since the start. Relays wait for that.
    pub filled: Mutex<HashSet<String>>,
    /// By share and table: the names and types of the columns that are published. The catalogue lists them.
    pub columns: watch::Sender<Columns>,
    answering: watch::Sender<bool>,
    running: OnceLock<Weak<Running>>,
    _lock: StateLock,
}

impl Node {
    pub async fn open(config: &Config, log: Log) -> Result<Arc<Self>> {
        Self::open_as(config, log, None).await
    }

    /// With an invitation, it has new keys, and knows only the monitor that made that.
    async fn open_as(
        config: &Config,
        log: Log,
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
            Some(options) => Arc::new(Rabbit::start(options)),
            None => Arc::new(Embedded::default()),
        };
        Ok(Arc::new(Self {
            name: config.node.clone(),
            post: Post::start(config.node.clone(), bus, trust.clone(), &scope),
            outbox: Outbox::open(config, &store, &trust).await?,
            trust,
            columns: Default::default(),
            listener: Listener::new(&config.listener, &state_dir, &scope),
            clients: Clients::new(config)?,
            state_dir,
            packet_size: config.packet_size,
            store,
            scope,
            log,
            running: OnceLock::new(),
            filled: Mutex::default(),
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
    pub fn guest(&self, broker: &Broker) -> Guest {
        Guest::start(guest_options(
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
