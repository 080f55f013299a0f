//! The parts of the monitor. Each part owns its state, and is given the other parts that it needs.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use tokio::sync::watch;
use towpath_alerts::{AlertService, SettingsEditor};
use towpath_config::{Config, MonitorConfig};
use towpath_console::{ConsoleServices, OrderService};
use towpath_http::HttpListener;
use towpath_ledger::LedgerWriter;
use towpath_node::Node;
use towpath_pager::Pager;
use towpath_registry::{AccountService, MIGRATIONS, RegistryService};

/// Everything that the tasks of a running monitor share.
pub(crate) struct MonitorServices {
    pub(crate) node: Arc<Node>,
    pub(crate) pager: Pager,
    pub(crate) ledger_writer: LedgerWriter,
    pub(crate) accounts: Arc<AccountService>,
    pub(crate) registry: Arc<RegistryService>,
    pub(crate) alerts: Arc<AlertService>,
    pub(crate) settings_editor: Arc<SettingsEditor>,
    pub(crate) orders: Arc<OrderService>,
    pub(crate) listener: HttpListener,
    /// How many of the monitor's queues have got a reader since the start.
    pub(crate) started_readers: watch::Sender<u8>,
}

impl MonitorServices {
    /// Migrates the state and loads every part from it. No task is started.
    pub(crate) async fn open(
        node: &Arc<Node>,
        pager: &Pager,
        config: &Config,
        monitor_config: &MonitorConfig,
    ) -> Result<Self> {
        node.store.migrate("monitor", MIGRATIONS).await?;
        let accounts = AccountService::open(&node.store, &node.state_dir).await?;
        let registry = Arc::new(RegistryService::open(node).await?);
        let owners = registry.snapshot().node_owners();
        let alerts = Arc::new(AlertService::open(node, pager, config, owners).await?);
        let settings_editor = SettingsEditor::new(&node.store, alerts.clone(), registry.clone());
        let ledger_writer = LedgerWriter::new(&monitor_config.database)?;
        let orders = OrderService::new(node.clone(), ledger_writer.ledger().clone());
        Ok(Self {
            node: node.clone(),
            pager: pager.clone(),
            ledger_writer,
            accounts: Arc::new(accounts),
            registry,
            alerts,
            settings_editor: Arc::new(settings_editor),
            orders: Arc::new(orders),
            listener: HttpListener::new(&monitor_config.listener, &node.state_dir, &node.scope),
            started_readers: watch::Sender::new(0),
        })
    }

    /// The parts that the console gets. The ledger's writer is not among them.
    pub(crate) fn for_console(&self) -> ConsoleServices {
        ConsoleServices {
            node: self.node.clone(),
            pager: self.pager.clone(),
            ledger: self.ledger_writer.ledger().clone(),
            accounts: self.accounts.clone(),
            registry: self.registry.clone(),
            alerts: self.alerts.clone(),
            settings_editor: self.settings_editor.clone(),
            orders: self.orders.clone(),
            url: OnceLock::new(),
        }
    }
}
