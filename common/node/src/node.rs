//! The services that a node offers to its roles.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::watch;
use towpath_bus::{EmbeddedBus, ExternalBroker, RabbitBus, SharedBus};
use towpath_config::{BrokerConfig, Config};
use towpath_fs::StateLock;
use towpath_http::{HttpClients, HttpListener, read_authorities};
use towpath_messaging::{Identity, Messenger, NODE_MIGRATIONS, Outbox, Trust, read_replies};
use towpath_runtime::Scope;
use towpath_runtime::log::NodeLog;
use towpath_store::Store;
use towpath_wire::status::Status;
use towpath_wire::trust::Invitation;
use towpath_wire::{Name, cause};

use crate::broker::{external_options, rabbit_options};

/// The name and the type of each published column, by share and table.
pub type PublishedColumns = BTreeMap<Name, BTreeMap<String, Vec<(String, String)>>>;

/// An open node. It holds the lock on its state folder until it is dropped.
pub struct Node {
    pub name: Name,
    pub state_dir: PathBuf,
    pub packet_size: u32,
    /// The settings of the node's own broker.
    pub broker: BrokerConfig,
    pub store: Store,
    pub messenger: Messenger,
    pub outbox: Outbox,
    pub trust: Arc<Trust>,
    pub listener: HttpListener,
    pub clients: HttpClients,
    pub scope: Scope,
    pub log: NodeLog,
    /// The subscriptions that have had nothing left to fetch at some time since the start. The share
    /// of a relay waits for that.
    pub caught_up_subscriptions: Mutex<HashSet<String>>,
    /// The producer fills this in, and the agent lists it in the monitor's catalogue.
    pub columns: watch::Sender<PublishedColumns>,
    /// The PEM text of `ca_file`.
    authorities: Option<String>,
    status_source: OnceLock<Weak<dyn StatusSource>>,
    _lock: StateLock,
}

/// Collects the status of all roles. The roles hold the node, so the node holds this only weakly.
#[async_trait]
pub(crate) trait StatusSource: Send + Sync {
    async fn status(&self) -> Result<Status>;
}

impl Node {
    /// Locks and migrates the state folder, and starts to connect to the broker.
    pub async fn open(config: &Config, log: NodeLog) -> Result<Arc<Self>> {
        Self::open_with(config, log, None).await
    }

    /// With an invitation, the node has new keys, and knows only the monitor that has invited it.
    pub(crate) async fn open_with(
        config: &Config,
        log: NodeLog,
        invitation: Option<&Invitation>,
    ) -> Result<Arc<Self>> {
        let state_dir = config.state_dir.clone();
        let lock = StateLock::take(&state_dir)
            .with_context(|| format!("cannot use the state folder {}", state_dir.display()))?;
        log.configure(config);
        let store = Store::open(&state_dir).await?;
        store.migrate("node", &NODE_MIGRATIONS).await?;
        let joining = invitation.map(|invitation| Identity::pending(&state_dir, invitation));
        let trust = Trust::open(config, &store, joining.transpose()?).await?;

        let scope = Scope::default();
        let bus: SharedBus = match rabbit_options(config)? {
            Some(options) => Arc::new(RabbitBus::start(options)),
            None => Arc::new(EmbeddedBus::default()),
        };
        let messenger = Messenger::start(config.node.clone(), bus, trust.clone(), &scope);
        scope.supervise(
            cause!("task-reading-replies", "reading replies"),
            &messenger,
            read_replies,
        );
        Ok(Arc::new(Self {
            name: config.node.clone(),
            packet_size: config.packet_size,
            broker: config.broker.clone(),
            outbox: Outbox::open(config, &store, trust.monitor()).await?,
            listener: HttpListener::new(&config.listener, &state_dir, &scope),
            clients: HttpClients::new(config)?,
            authorities: read_authorities(config)?,
            state_dir,
            store,
            messenger,
            trust,
            scope,
            log,
            caught_up_subscriptions: Mutex::default(),
            columns: watch::Sender::default(),
            status_source: OnceLock::new(),
            _lock: lock,
        }))
    }

    /// What `towpath status` would show. This waits until all roles run and the broker is connected.
    pub async fn status(&self) -> Result<Status> {
        self.until_answering().await;
        let source = self.status_source.get().and_then(Weak::upgrade);
        let source = source.with_context(|| cause!("node-stopping", "the node is stopping"))?;
        source.status().await
    }

    /// Waits until another node's request would reach this one.
    pub async fn until_answering(&self) {
        self.messenger.until_answering().await;
    }

    /// Connects to a broker on which another system, such as Sarracenia, has its exchanges.
    pub fn connect_external_broker(&self, broker: &BrokerConfig) -> ExternalBroker {
        ExternalBroker::start(external_options(
            broker,
            &self.name,
            self.authorities.clone(),
        ))
    }

    pub(crate) fn set_status_source(&self, source: Weak<dyn StatusSource>) {
        let _ = self.status_source.set(source);
    }
}
